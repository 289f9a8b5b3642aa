"""Make this process behave as if it had an MI355X."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.gfx950 import triton_driver
from harness.gfx950.facade import graphs, placement, runtime
from harness.gfx950.facade.patches import Patches
from harness.gfx950.machine import Machine

_machine = Machine()
_installed: list[Patches] = []


def attach() -> Machine:
    """From now on torch's "cuda" device is host memory, and Triton's launches are emulated."""
    if not _installed:
        _installed.append(patches := Patches())
        runtime.install(patches)
        placement.install(patches)
        graphs.install(patches, _machine)
        triton_driver.install(patches, _machine)
    return _machine


@contextmanager
def attached() -> Iterator[Machine]:
    """`attach` for the length of a block, for a process that goes on to do other things."""
    is_outermost = not _installed
    try:
        yield attach()
    finally:
        if is_outermost:
            _installed.pop().close()
