"""The board as a place: sending a file, following its job and reading the result."""
