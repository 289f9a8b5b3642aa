"""Where a file can run: the emulator, a GPU, the task's evaluator and the board."""
