"""The instruction set: one table, filled by one module for each family of instructions."""
