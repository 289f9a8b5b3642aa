"""Fixtures for the emulator's tests."""

import pytest

from harness.gfx950.attach import attached


@pytest.fixture
def machine():
    """torch and Triton see an MI355X for the length of the test."""
    with attached() as machine:
        machine.launches.clear()
        yield machine
