"""How long `harness check --watch` takes from a save of `fused` to the smallest case's verdict.

    taskset -c 0,1 python benchmarks/edit_loop.py

It starts with an empty compile cache. No two edits are the same, so no verdict is reused and each
edit to the kernel is compiled. Each save cancels the check of the one before.
"""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SAVES = 7
SMALLEST = "4x2880x512"
COLUMNS = "columns = first_column + tl.arange(0, BLOCK_N)"
SPLIT = 'split = tile["SPLIT_K"]'
# What is replaced, by what, and the verdict that the case must then get.
EDITS = {
    "host code": (SPLIT, SPLIT + " + 0 * {}", "pass"),
    # Triton keys its cache on a kernel's line number too.
    "lines added above": ("SUM_BLOCK = 256\n", "SUM_BLOCK = 256\n\n{lines}", "pass"),
    "kernel": (COLUMNS, COLUMNS + " + 0 * {}", "pass"),
    "kernel, made wrong": (COLUMNS, COLUMNS + " % 64 + 0 * {}", "fail"),
}


def main() -> None:
    source = (ROOT / "submissions" / "fused_v1.py").read_text()
    with tempfile.TemporaryDirectory() as folder:
        for name in ("leaderboard.yaml", "task.py", "reference.py", "probes.py"):
            shutil.copy(ROOT / name, folder)
        path = Path(folder, "submissions", "fused_v1.py")
        path.parent.mkdir()
        path.write_text(source)
        with subprocess.Popen(
            [sys.executable, "-m", "harness", "check", "fused", "--watch", "--on", "emulator"],
            cwd=folder,
            env=os.environ | {"HARNESS_CACHE": f"{folder}/.harness/cache", "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as watch:
            assert watch.stdout
            try:
                measure(path, source, watch.stdout)
            finally:
                watch.send_signal(signal.SIGINT)
    print(f"{len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}")


def measure(path: Path, source: str, lines: Iterator[str]) -> None:
    started = time.perf_counter()
    next_verdict(lines)
    print(f"{'start':<20} {time.perf_counter() - started:.2f} s")
    for name, (old, new, verdict) in EDITS.items():
        assert source.count(old) == 1
        times_s = []
        for number in range(SAVES):
            time.sleep(1)  # the other cases are running by then
            draft = path.with_suffix(".tmp")
            draft.write_text(source.replace(old, new.format(number, lines="\n" * number)))
            started = time.perf_counter()
            draft.replace(path)
            assert next_verdict(lines) == verdict
            times_s.append(time.perf_counter() - started)
        spread = f"{min(times_s):.2f} to {max(times_s):.2f} s"
        print(f"{name:<20} {statistics.median(times_s):.2f} s  (median of {SAVES}; {spread})")


def next_verdict(lines: Iterator[str]) -> str:
    """The smallest case's, on a line such as `1.2 s  pass  benchmark  4x2880x512`."""
    words = next(line for line in lines if line.endswith(f"benchmark  {SMALLEST}\n")).split()
    return words[2]


if __name__ == "__main__":
    main()
