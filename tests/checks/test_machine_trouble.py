"""What goes wrong with the machine is never the file's failure."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest

from harness.core.findings import Kind, Verdict, verdict_of
from harness.core.jobs import CheckJob, Phase, Setup
from harness.executors.local import run_job
from harness.worker.process.compile_cache import CheckedCache
from tests.checks.rows import CASES, PREAMBLE, add_case, check, message, rows_harness, summary

FILES = {
    "full_disk": """
        def custom_kernel(x):
            with open("/dev/full", "w") as log:
                log.write("hello")
            return right(x)
        """,
    "full_disk_and_a_fallback": """
        def custom_kernel(x):
            try:
                with open("/dev/full", "w") as log:
                    log.write("hello")
            except OSError:
                return x
        """,
    "no_room_for_the_report": """
        import resource

        def custom_kernel(x):
            resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
            return right(x)
        """,
    "no_memory": """
        def custom_kernel(x):
            torch.empty(1 << 60, dtype=torch.uint8, device="cuda")
        """,
    "compiler_aborts_for_memory": """
        import os, sys

        def custom_kernel(x):
            print("LLVM ERROR: out of memory", file=sys.stderr)
            os.abort()
        """,
    "library_not_mapped": """
        def custom_kernel(x):
            raise ImportError("launcher.so: failed to map segment from shared object")
        """,
    "missing_file": """
        def custom_kernel(x):
            open("no such table.csv")
        """,
}

SPINS = """
@triton.jit
def spin(x, out, steps):
    total = tl.load(x)
    for _ in range(steps):
        total = total * 0.5 + 1
    tl.store(out, total)

def custom_kernel(x):
    spin[(1,)](x, torch.empty_like(x), 2**31 - 1, num_warps=1)
    return right(x)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return check(rows_harness(tmp_path_factory.mktemp("trouble"), FILES))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("full_disk", "the disk is full"),
        ("full_disk_and_a_fallback", "the disk is full"),
        ("no_room_for_the_report", "the disk is full"),
        ("no_memory", "memory ran out"),
        ("library_not_mapped", "TMPDIR is mounted noexec"),
        ("compiler_aborts_for_memory", "memory ran out"),
    ],
)
def test_the_machines_trouble_gives_no_verdict(results, name, words):
    assert summary(results[name]) == ["unchecked", "harness-fault"]
    assert words in message(results[name])


def test_an_os_error_of_the_files_own_making_fails(results):
    assert summary(results["missing_file"]) == ["fail", "exception"]


def job_for(source, timeout_s=180):
    files = {"reference.py": (CASES / "reference.py").read_text(), "submission.py": source}
    return CheckJob(Setup(True, files, timeout_s), Phase.TEST, ({"rows": 2, "seed": 1},))


def test_a_worker_that_cannot_be_given_a_folder_gives_no_verdict(tmp_path):
    with mock.patch("tempfile.tempdir", str(tmp_path / "gone")):
        (finding,) = run_job(job_for(""), tmp_path).report.findings
    assert finding.kind is Kind.HARNESS_FAULT


@pytest.mark.slow
def test_an_exception_that_names_no_cause_is_excused_only_on_a_full_disk(tmp_path):
    job = job_for("def custom_kernel(x):\n    raise RuntimeError('linking failed')")
    assert verdict_of(run_job(job, tmp_path).report.findings) is Verdict.FAIL
    full = SimpleNamespace(f_blocks=100, f_bavail=0, f_frsize=4096, f_files=0)
    with mock.patch("os.statvfs", return_value=full):
        report = run_job(job, tmp_path).report
    assert (verdict_of(report.findings), report.cases) == (Verdict.UNCHECKED, [])


@pytest.mark.slow
def test_a_kernel_that_is_too_slow_to_emulate_gives_no_verdict(tmp_path):
    with mock.patch("harness.executors.supervision.EMULATION_FACTOR", 0.5):
        (finding,) = run_job(job_for(PREAMBLE + SPINS, timeout_s=8), tmp_path).report.findings
    assert finding.kind is Kind.HARNESS_FAULT and "of emulation" in finding.message


@pytest.mark.slow
@pytest.mark.parametrize("on", ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_cache_whose_files_are_cut_is_rebuilt(tmp_path, on):
    harness = rows_harness(tmp_path)
    harness.variables["HARNESS_CACHE"] = str(tmp_path / "cache")
    add_case(harness, "split_atomic_v1")
    assert summary(check(harness, on=on)["split_atomic_v1"]) == ["pass"]
    for path in (tmp_path / "cache").rglob("*"):
        if path.is_file():
            os.truncate(path, 20)
    assert summary(check(harness, "--fresh", on=on)["split_atomic_v1"]) == ["pass"]


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 3)])
def test_one_damaged_member_makes_a_group_miss(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    cache = CheckedCache("key")
    group = {name: cache.put("some text", name) for name in ("k.json", "k.amdgcn")}
    cache.put_group("k.json", group)
    assert cache.get_group("k.json") == group
    damage(group["k.amdgcn"])
    assert cache.get_group("k.json") is None and cache.get_file("k.amdgcn") is None
