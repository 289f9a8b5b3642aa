"""`harness profile`, on reports that Nsight Compute 2025.3 made on an H100."""

import lzma
import shutil
from dataclasses import replace

import pytest

from harness.nsight.bounds import Bound, diagnose
from harness.nsight.counters import read_report
from tests.support.workspaces import ROOT, Harness

# For each file, its bound and a part of the line to blame.
KNOWN = {
    "uncoalesced": ("uncoalesced-access", "x[column * size + row]"),
    "bank_conflicts": ("bank-conflicts", "tile[lane][row]"),
    "few_blocks": ("too-few-blocks", "tl.store"),
    "padded": ("memory-bandwidth", "tile[row][lane] = x["),
}
# In place of a GPU and its worker. Each file's CUDA string begins on the line of `SOURCE = `.
RECORDED_GPU = """
from pathlib import Path
from harness.core.jobs import FoundGpu, Outcome, Report
from harness.core.profiles import REPORT_FILE, KernelTime, Measurements
from harness.executors.local import LocalExecutor

def run_all(self, jobs, *rest):
    source = jobs[0].setup.files["submission.py"]
    first = source.partition("SOURCE = ")[0].count("\\n")
    lines = {"submission-1.cu": {line: first + line for line in range(1, 30)}}
    files = {REPORT_FILE: path.read_bytes() for path in Path().glob("recorded")}
    measured = Measurements((KernelTime("transpose", 44e3),), "" if files else "no ncu", lines)
    yield 0, Outcome(Report(finished=True, measurements=measured), "", "", files)

LocalExecutor.gpu = lambda self: FoundGpu("H100", "a recording", "0")
LocalExecutor.run_all = run_all
"""


@pytest.fixture
def transpose(tmp_path):
    return Harness(shutil.copytree(ROOT / "tests" / "cases" / "transpose", tmp_path / "transpose"))


def unpack(name, path):
    recorded = ROOT / "tests" / "data" / "nsight" / f"{name}.ncu-rep.xz"
    path.write_bytes(lzma.decompress(recorded.read_bytes()))
    return path


def replay(harness, name):
    unpack(name, harness.folder / "recorded")
    harness.prelude = RECORDED_GPU


def assert_bound_is_named(harness, name):
    run = harness("profile", name, "--json")
    (kernel,) = run.json["kernels"]
    lines = (harness.folder / "submissions" / f"{name}_v1.py").read_text().splitlines()
    bound, text = KNOWN[name]
    assert (run.status, kernel["bound"]) == (0, bound)
    assert text in lines[kernel["line"] - 1]
    assert all(stall["line"] for stall in kernel["stalls"])
    assert (harness.folder / run.json["report"]).stat().st_size > 100_000


@pytest.mark.parametrize("name", KNOWN)
def test_the_bound_and_its_line_are_named(transpose, name):
    replay(transpose, name)
    assert_bound_is_named(transpose, name)


def test_waste_that_a_full_dram_hides_is_not_the_bound(tmp_path):
    # The tuned grayscale entry. Each load takes half of its sectors, and the next ones the rest.
    (launch,) = read_report(unpack("grayscale", tmp_path / "gray.ncu-rep"), lambda *_: None)
    assert diagnose(launch).bound is Bound.DRAM
    assert diagnose(replace(launch, dram_percent=50)).bound is Bound.UNCOALESCED
    assert diagnose(replace(launch, dram_sectors=launch.sectors)).bound is Bound.UNCOALESCED

    (launch,) = read_report(unpack("bank_conflicts", tmp_path / "banks.ncu-rep"), lambda *_: None)
    assert diagnose(replace(launch, dram_percent=90)).bound is Bound.DRAM


def test_the_text_gives_the_peaks_the_occupancy_and_the_stalls(transpose):
    replay(transpose, "uncoalesced")
    shown = transpose("profile", "uncoalesced").stdout
    assert "transpose: 82.78 us" in shown and "memory 90% (DRAM 44%), compute 24%" in shown
    assert "occupancy  83%, and nothing limits it" in shown
    assert "93% at uncoalesced_v1.py:12, waiting for a global or local load" in shown


def test_without_a_report_or_with_a_damaged_one_it_says_why_and_gives_the_times(transpose):
    transpose.prelude = RECORDED_GPU
    run = transpose("profile", "padded")
    assert run.status == 0 and "no counters: no ncu" in run.stdout and "44.00 us" in run.stdout
    (transpose.folder / "recorded").write_text("not a report")
    run = transpose("profile", "padded", "--json")
    assert ".ncu-rep" in run.json["why_no_counters"] and run.json["times"]


def test_the_emulator_cannot_profile(transpose):
    run = transpose("profile", "padded", "--on", "emulator")
    assert run.status == 2 and "needs a real GPU" in run.stderr
