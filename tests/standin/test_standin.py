"""Runs the `*_cases.py` files, each time in a process of its own: installing aiter is for good.

The contract's cases run on the stand-in, on a real checkout and on a GPU, which is what holds the
stand-in to aiter. Set HARNESS_TEST_AITER_SOURCE to a checkout at the board's commit.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from harness.standin.catalogue import DATA
from harness.standin.folder import is_standin
from tests.standin.survey import survey

HERE = Path(__file__).parent
CONTRACT = ["quantiser_cases.py", "gemm_cases.py", "variant_cases.py", "patch_cases.py"]


@pytest.fixture
def checkout():
    if not (source := os.environ.get("HARNESS_TEST_AITER_SOURCE")):
        pytest.skip("needs HARNESS_TEST_AITER_SOURCE, a checkout of aiter")
    return Path(source)


def run_cases(files, backend, marks="not slow"):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "-m",
        marks,
    ]
    done = subprocess.run(
        [*command, *(HERE / file for file in files)],
        env={**os.environ, "STANDIN_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def run_python(script, *arguments):
    prelude = "import sys; from pathlib import Path; from harness.standin.install import install\n"
    command = [sys.executable, "-c", prelude + script, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
def test_the_stand_in_keeps_aiters_contract():
    run_cases(["import_cases.py", *CONTRACT], "standin")


@pytest.mark.slow
def test_a_checkout_keeps_the_same_contract_and_is_never_written_to(checkout):
    before = listing(checkout)
    run_cases(CONTRACT, "checkout")
    assert listing(checkout) == before


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available() or bool(torch.version.hip), reason="needs NVIDIA")
def test_the_stand_in_keeps_the_contract_on_nvidia():
    run_cases(CONTRACT, "nvidia")


@pytest.mark.slow
def test_variants_and_samples_are_exact_on_the_official_shapes():
    run_cases(["variant_cases.py"], "standin", marks="slow")


@pytest.mark.slow
def test_variants_and_samples_are_exact_on_the_official_shapes_with_a_checkout(checkout):
    run_cases(["variant_cases.py"], "checkout", marks="slow")


def test_the_catalogue_lists_the_checkouts_names(checkout):
    assert json.loads(DATA.read_text()) == survey(checkout)


def test_installing_loads_and_writes_nothing(tmp_path):
    done = run_python("install(Path(sys.argv[1])); print(*sys.modules)", tmp_path)
    assert "harness.standin.install" in done.stdout.split()
    assert not {"torch", "triton", "numpy", "aiter"} & set(done.stdout.split())
    assert not list(tmp_path.iterdir())


def test_a_cached_kernel_is_known_as_the_stand_ins_after_its_clone_has_moved():
    assert is_standin("/old/clone/harness/standin/tiles.py")
    assert not is_standin("/old/clone/standin/submission.py")
    assert not is_standin("")


def test_a_folder_that_is_no_checkout_is_named(tmp_path):
    done = run_python("install(Path(sys.argv[1]), Path(sys.argv[1])); import aiter", tmp_path)
    assert f"Unsupported: {tmp_path} has no aiter folder; point aiter_source" in done.stderr


@pytest.mark.slow
def test_a_checkout_can_be_patched_through_the_runners_path(checkout, tmp_path):
    script = """
install(Path(sys.argv[1]), Path(sys.argv[2]))
with open("/home/runner/aiter/aiter/ops/shuffle.py", "a") as file:
    file.write("PATCHED = 'yes'")
from harness.gfx950.attach import attach; attach()
from aiter.ops.shuffle import PATCHED; print(PATCHED)
"""
    done = run_python(script, tmp_path, checkout)
    assert (done.stdout, done.stderr) == ("yes\n", "")
    assert "PATCHED" not in (checkout / "aiter/ops/shuffle.py").read_text()
