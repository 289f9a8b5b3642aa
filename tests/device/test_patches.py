"""Every name of torch and Triton that the emulated GPU replaces, each of them once."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton

from harness.core.chips import chip_named
from harness.core.errors import Unsupported
from harness.device.extensions import BuildSettings
from harness.device.install import installed
from harness.device.patches import Patches, patched_names
from harness.device.triton.launch_hooks import hooking_launches

LISTED = Path(__file__).with_name("patched_names.txt")


def test_the_patched_names_are_those_listed_and_are_taken_back(tmp_path):
    for module in ("torch.utils.cpp_extension", "cuda.bindings.runtime"):
        importlib.import_module(module)
    names = set()
    for gpu in ("MI355X", "H100"):
        with installed(chip_named(gpu), BuildSettings(tmp_path)):
            names.update(patched_names())
        assert patched_names() == []
    listed = set(LISTED.read_text().split())
    assert names == listed, f"{LISTED.name} lacks {names - listed}, and has {listed - names}"


def test_a_torch_that_lacks_a_patched_name_is_told_apart_and_left_as_it_was(monkeypatch):
    monkeypatch.delattr(torch.compiler, "cudagraph_mark_step_begin")
    is_available = torch.cuda.is_available
    message = r"torch\.compiler\.cudagraph_mark_step_begin, which this release of torch does not"
    with pytest.raises(Unsupported, match=message), installed():
        pass
    assert torch.cuda.is_available is is_available


def test_a_name_cannot_be_patched_twice():
    owner = SimpleNamespace(value=1)
    with Patches() as first, Patches() as second:
        first.replace(owner, value=2)
        with pytest.raises(AssertionError, match="patched twice"):
            second.replace(owner, value=3)
    assert owner.value == 1


def test_hooks_of_a_launch_share_one_patch_and_the_newest_runs_first(monkeypatch):
    monkeypatch.setattr(triton.JITFunction, "run", lambda kernel, seen: seen)

    def adding(name):
        return lambda launch, kernel, seen: launch(kernel, [*seen, name])

    with hooking_launches(adding("older")), hooking_launches(adding("newer")):
        assert triton.JITFunction.run(None, []) == ["newer", "older"]
        assert patched_names() == ["triton.runtime.jit.JITFunction.run"]
    assert triton.JITFunction.run(None, []) == []


def test_two_patches_that_wait_for_one_import_are_both_applied(tmp_path, monkeypatch):
    (tmp_path / "imported_later.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    applied = []
    with Patches() as patches:
        patches.after_import("imported_later", lambda module: applied.append("first"))
        patches.after_import("imported_later", lambda module: applied.append("second"))
        importlib.import_module("imported_later")
    del sys.modules["imported_later"]
    assert applied == ["first", "second"]
