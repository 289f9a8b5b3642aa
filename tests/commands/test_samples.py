"""Which calls make up a sample, with a stopwatch that reads one millisecond off each call."""

from itertools import islice
from types import SimpleNamespace

import pytest
import torch

from harness.core.evaluator import RankedLoop
from harness.core.jobs import Sampling
from harness.core.problem import Flush, Timer
from harness.worker.timing.samples import take_samples

INPUT_BYTES = 800


def first_samples(sampling, count, ranked_samples=100):
    """The samples, and the seed of every call that the file got."""
    seeds = []

    def kernel(data):
        seeds.append(int(data[0]))
        return data + 1

    def measure(call):
        before = len(seeds)
        result = call()
        return (len(seeds) - before) * 1e6, result

    reference = SimpleNamespace(generate=lambda spec: torch.full((INPUT_BYTES // 8,), spec["seed"]))
    loop = RankedLoop(samples=ranked_samples)
    loaded = SimpleNamespace(kernel=kernel, reference=reference, ranked_loop=loop)
    samples = take_samples(loaded, SimpleNamespace(measure=measure), {"seed": 100}, sampling)
    return list(islice(samples, count)), seeds


def test_single_calls_get_the_evaluators_seeds_and_the_first_has_no_time():
    samples, seeds = first_samples(Sampling(3), 4)
    assert seeds == [100, 113, 906, 399]
    assert [sample.time_ns for sample in samples] == [None, 1e6, 1e6, 1e6]


@pytest.mark.parametrize("count", [10, 100, 200, 1000])
def test_a_short_round_has_seeds_from_all_of_the_ranked_phase_and_a_long_one_repeats_none(count):
    seeds = first_samples(Sampling(3), 1 + 2 * count, ranked_samples=count)[1][1:]
    ranked = range(113, 113 + 13 * count, 13)
    assert sorted(seeds[:count]) == list(ranked) and len(set(seeds)) == 2 * count
    assert {5 * ranked.index(seed) // count for seed in seeds[:8]} == {0, 1, 2, 3, 4}


def test_later_rounds_have_other_seeds_of_the_same_size():
    assert first_samples(Sampling(3, round=7), 3)[1] == [107, 120, 913]


def test_where_the_host_counts_ten_milliseconds_of_calls_come_first():
    assert first_samples(Sampling(3, Flush.SMALL), 3)[1] == [100] * 12 + [113, 906]


@pytest.mark.parametrize(
    ("input_bytes", "batch"),
    [(None, [100, 142, 184, 226]), (3 * INPUT_BYTES - 1, [100, 142]), (1, [100])],
)
def test_a_batch_is_made_once_and_gives_the_time_of_one_call(input_bytes, batch):
    timer = Timer(calls=4, input_bytes=input_bytes)
    samples, seeds = first_samples(Sampling(3, timer=timer), 3)
    assert seeds == batch * (len(seeds) // len(batch))
    assert [sample.time_ns for sample in samples] == [None, 1e6, 1e6]
    for sample in samples:
        calls = [(spec["seed"], int(data[0]), int(out[0])) for spec, data, out in sample.calls]
        assert calls == [(seed, seed, seed + 1) for seed in batch]
