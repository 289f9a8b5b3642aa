"""Fixtures for the whole suite."""

from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of recordings and sample submissions that maintainers keep beside the clone."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs ../shared, which only maintainers have")
    return folder


@pytest.fixture(scope="session")
def golden():
    """Outputs of aiter's own code; the key README describes them."""
    return np.load(ROOT / "tests" / "data" / "mxfp4-golden.npz")
