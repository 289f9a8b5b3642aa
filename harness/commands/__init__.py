"""The workflows behind the commands. They return values and never print."""
