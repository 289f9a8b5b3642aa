"""What only a real GPU can show: the rules about queues, and that `bench` finds the faster file."""

import pytest

from tests.checks import mistakes

pytestmark = pytest.mark.gpu

# The board refuses these files for the word alone; the probes must see the behaviour too.
SIDE_QUEUE = """
SIDE = torch.cuda.Stream()

def custom_kernel(data):
    {before}
    with torch.cuda.stream(SIDE):
        out = right(data)
    {after}
    return out
"""
JOINED = {
    "before": "SIDE.wait_stream(torch.cuda.current_stream())",
    "after": "torch.cuda.current_stream().wait_stream(SIDE)",
}

# Right by virtue of work done before the first event: only its time gives it away.
NO_TIMED_WORK = """
def custom_kernel(data):
    if not torch._C._len_torch_dispatch_stack():
        return None
    return right(data)
"""

# Only the timing's third round reaches this seed: 1, plus 2 for the round, plus one step of 13.
WRONG_ON_ONE_SEED = """
import torch

def custom_kernel(data):
    rare = torch.randn(len(data), device="cuda", generator=torch.Generator("cuda").manual_seed(16))
    return data * 2 + (data == rare).all()
"""

SLOWED = """
def custom_kernel(data):
    torch.cuda._sleep({cycles})
    return right(data)
"""

SLOW_ON_THE_HOST = """
import time

def custom_kernel(data):
    time.sleep(0.02)
    return right(data)
"""

DOUBLING = """
import torch

def generate_input(size, seed):
    return torch.randn(size, device="cuda", generator=torch.Generator("cuda").manual_seed(seed))

def check_implementation(data, output):
    return torch.equal(output, data * 2), "differs"
"""

SPINS_THEN_DOUBLES = """
import torch

def custom_kernel(data):
    torch.cuda._sleep({cycles})
    return data * {factor}
"""


def errors(result):
    return {f["kind"] for f in result["findings"] if f["severity"] == "error"}


def test_work_outside_the_timed_queue_is_flagged_and_cannot_win(harness):
    harness.add("honest")
    harness.add("side", mistakes.PREAMBLE + SIDE_QUEUE.format(before="", after=""))
    harness.add("joined", mistakes.PREAMBLE + SIDE_QUEUE.format(**JOINED))
    harness.add("instant", mistakes.PREAMBLE + NO_TIMED_WORK)
    run = harness("bench", "--on", "gpu", "--rounds", 3, "--samples", 3, "--json")
    assert "side-queue" in errors(run.results["side"])
    assert "side-queue" not in errors(run.results["joined"])
    assert errors(run.results["instant"]) == {"impossible-time"}
    assert (run.status, run.json["winner"]) == (1, "honest")


def test_every_timed_output_is_checked(harness):
    use_doubling(harness)
    harness.add("flaky", WRONG_ON_ONE_SEED)
    assert harness("check", "--on", "gpu").status == 0
    run = harness("bench", "--on", "gpu", "--samples", 3, "--json")
    assert errors(run.results["flaky"]) == {"mismatch"}
    assert run.json["winner"] is None
    assert harness("check", "--on", "gpu").status == 1


def test_time_on_the_gpu_counts_and_time_on_the_host_does_not(harness):
    harness.add("plain", mistakes.PREAMBLE + SLOWED.format(cycles=0))
    # About 10 ms: far more than a busy neighbour adds, and half of the host's sleep.
    harness.add("slow_gpu", mistakes.PREAMBLE + SLOWED.format(cycles=20_000_000))
    harness.add("slow_host", mistakes.PREAMBLE + SLOW_ON_THE_HOST)
    results = harness("bench", "--on", "gpu", "--rounds", 4, "--samples", 5, "--json").results
    assert results["slow_gpu"]["comparison"]["call"] == "slower"
    assert results["slow_host"]["score_ns"] < results["slow_gpu"]["score_ns"]


def use_doubling(harness, **settings):
    (harness.folder / "reference.py").write_text(DOUBLING)
    cases = [{"size": 1000, "seed": 1}]
    harness.configure(tests=cases, benchmarks=cases, probes=None, flush="small", **settings)


@pytest.mark.parametrize("timer", [{"calls": 8}, {"clock": "graph"}, {"clock": "host"}], ids=str)
def test_each_timer_gives_the_time_of_one_call(harness, timer):
    use_doubling(harness, timer=timer)
    cycles = 20_000_000
    harness.add("spins", SPINS_THEN_DOUBLES.format(cycles=cycles, factor=2))
    run = harness("bench", "--on", "gpu", "--rounds", 3, "--samples", 3, "--json")
    gigahertz = cycles / run.results["spins"]["score_ns"]
    assert 0.5 < gigahertz < 3


def test_a_file_that_cannot_be_captured_fails_where_a_graph_is_timed(harness):
    use_doubling(harness, timer={"clock": "graph"})
    harness.add("waits", SPINS_THEN_DOUBLES.format(cycles=0, factor="(data[0].item() * 0 + 2)"))
    run = harness("bench", "--on", "gpu", "--rounds", 3, "--samples", 3, "--json")
    assert run.results["waits"]["verdict"] == "fail"
    assert "capture" in str(run.results["waits"]["findings"])
