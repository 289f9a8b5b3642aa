"""Estimating the time that a call would take on an MI355X, from what the emulator saw it do."""
