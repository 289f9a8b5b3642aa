"""The wall time that one timed sample costs on a GPU: `python -m benchmarks.sample_cost VARIANT`.

It is the difference between a long round and a short one, so starting the process cancels out.
Making the inputs and checking the output are included.
"""

import sys
import time
from pathlib import Path

from harness.core.jobs import Sampling, TimeJob
from harness.core.progress import Silent
from harness.places.context import open_context
from harness.places.gpu import require_gpu
from harness.workspace.variants import find_variant

SHORT, LONG = 3, 200


def main(name: str) -> None:
    with open_context(Path.cwd(), Silent()) as context:
        variant, gpu = find_variant(context.workspace, name), require_gpu(context)
        problem = context.problem
        setup = gpu.setup(variant, problem.benchmark_timeout_s)
        rounds = []
        for samples in (SHORT, SHORT, LONG):  # the first compiles
            started = time.perf_counter()
            ((_, outcome),) = context.executor.run_all(
                [
                    TimeJob(
                        setup,
                        problem.timed_cases,
                        Sampling(samples, problem.flush, timer=problem.timer),
                    )
                ]
            )
            taken = sum(case.samples for case in outcome.report.times)
            rounds.append((time.perf_counter() - started, taken))
    _, (short_s, few), (long_s, many) = rounds
    print(f"{(long_s - short_s) / (many - few) * 1e3:.2f} ms a sample; {short_s:.1f} s a process")


if __name__ == "__main__":
    main(sys.argv[1])
