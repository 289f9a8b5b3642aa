"""Plain values and pure functions shared by every layer. Nothing here does I/O."""
