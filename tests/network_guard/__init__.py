"""A pytest plugin: a test fails if it, or a Python process under it, reaches beyond loopback.

The attempt is refused and written to a log, so catching the exception does not hide it. The suite
also gets a HOME of its own and a dead POPCORN_API_URL, so it never meets a real id or the real
server. Programs that are not Python are outside an audit hook's reach.
"""

import os
import tempfile
from pathlib import Path

import pytest

from tests.network_guard.startup import loopback_only

# Nothing listens on the discard port.
DEAD_URL = "http://127.0.0.1:9"
# Caches that would otherwise start cold in the new HOME.
KEPT_FOLDERS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "PYTHONUSERBASE": ".local",
    "TRITON_HOME": "",
}


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="harness-tests-")
    patch = pytest.MonkeyPatch()
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    for name, place in KEPT_FOLDERS.items():
        patch.setenv(name, os.environ.get(name) or str(Path.home() / place))
    home, log = Path(folder.name, "home"), Path(folder.name, "refused.log")
    home.mkdir()
    log.touch()
    patch.setenv("HOME", str(home))
    patch.setenv("POPCORN_API_URL", DEAD_URL)
    # A proxy on loopback would carry a request out unseen.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        patch.delenv(name)
    patch.setenv(loopback_only.LOG_VARIABLE, str(log))
    patch.setenv("PYTHONPATH", str(Path(loopback_only.__file__).parent), prepend=os.pathsep)
    loopback_only.install()


def take_refusals():
    """The attempts since the last call."""
    log = Path(os.environ[loopback_only.LOG_VARIABLE])
    lines = log.read_text().splitlines()
    if lines:
        log.write_text("")
    return lines


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    result = yield
    if refusals := take_refusals():
        pytest.fail("tried to reach beyond loopback:\n" + "\n".join(refusals), pytrace=False)
    return result
