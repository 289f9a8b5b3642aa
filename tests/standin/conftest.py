"""Fixtures for the `*_cases.py` files, which test_standin.py runs in other processes."""

import os
from pathlib import Path

import pytest

from harness.gfx950.attach import attach
from harness.standin.install import install


@pytest.fixture(scope="session")
def backend():
    return os.environ.get("STANDIN_BACKEND", "standin")


@pytest.fixture(scope="session")
def aiter(backend, tmp_path_factory):
    if backend != "nvidia":
        attach()
    source = Path(os.environ["HARNESS_TEST_AITER_SOURCE"]) if backend == "checkout" else None
    install(tmp_path_factory.mktemp("scratch"), source)
    return __import__("aiter")


@pytest.fixture
def hazards(aiter, backend):
    """A function that gives the kinds of hazard met since the test began."""
    if backend == "nvidia":
        pytest.skip("only the emulator sees hazards")
    launches = attach().launches
    launches.clear()
    return lambda: {str(hazard.kind) for launch in launches for hazard in launch.hazards}
