"""An emulator of the MI355X: it runs gfx950 machine code on the CPU, and counts what it does."""
