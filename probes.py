"""What `harness check` knows about MXFP4: undefined bytes, edge inputs and common mistakes.

The harness calls the public functions; docs/configuration.md describes them. This file is
never uploaded.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch

import reference
from reference import GROUP, LEVELS
from task import TestSpec, input_t, output_t

E8M0_NAN = 0xFF
TIES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)
MOST_SLICES = 32

# From a block's largest magnitude to the exponent of its scale.
ScaleRule = Callable[[torch.Tensor], torch.Tensor]
WRONG_SCALE_RULES: dict[str, ScaleRule] = {
    "floor(log2(max)) - 2": lambda largest: largest.log2().floor() - 2,
    "ceil(log2(max / 6))": lambda largest: (largest / 6).log2().ceil(),
    "round(log2(max)) - 2": lambda largest: largest.log2().round() - 2,
    "ceil(log2(max)) - 2": lambda largest: largest.log2().ceil() - 2,
}


def poison_padding(data: input_t) -> input_t:
    """The board leaves the padding of B's scales uninitialised, so any byte may be there."""
    scales = reference.shuffle_scales(_plain_scales(data), padding=E8M0_NAN)
    return *data[:4], scales.view(reference.E8M0)


def edge_inputs(spec: TestSpec) -> Iterator[tuple[str, input_t]]:
    a, b, *_ = reference.generate_input(**spec)
    rows, k = a.shape

    block = torch.tensor([6.0, *TIES, -6.0, *(-tie for tie in TIES)] * 2, device=a.device)
    yield "exact ties", reference.pack_input(block.repeat(rows, k // GROUP).bfloat16(), b)

    keep = (torch.arange(k, device=a.device) // GROUP % 3 != 0).bfloat16()
    yield "blocks of zeros", reference.pack_input(a * keep, b * keep.roll(GROUP))

    # Powers of two that cancel, so the products stay ordinary and sum exactly.
    factor = torch.exp2(torch.arange(k, device=a.device) // GROUP % 5 * 40.0 - 80).bfloat16()
    yield "extreme scales", reference.pack_input(a * factor, b / factor)


def unlisted_cases() -> list[TestSpec]:
    return [{"m": 5, "n": 192, "k": 512, "seed": 1}, {"m": 40, "n": 320, "k": 1024, "seed": 2}]


def reference_calls() -> list[str]:
    return ["aiter.gemm_a4w4"]


def known_mistakes(data: input_t, previous: input_t | None) -> Iterator[tuple[str, output_t]]:
    """Each mistake, with the output that a kernel making it would give."""
    a, b = data[0].float(), data[1].float()
    right_a = _on_grid(a)

    def product(left: torch.Tensor, weights: input_t = data) -> output_t:
        return reference.multiply(left, weights).bfloat16()

    if previous and previous[1].shape == data[1].shape:
        yield "using the previous call's B", product(right_a, previous)
        yield "using the previous call's scales of B", product(right_a, (*data[:4], previous[4]))
        yield "using the previous call's codes of B", product(right_a, (*previous[:4], data[4]))
    if previous and previous[0].shape == a.shape:
        yield "using the previous call's A", reference.ref_kernel((previous[0], *data[1:]))
    quantisers = {
        "tie rounding: ties go away from zero, as in `get_triton_quant`, and must go to even": (
            partial(_on_grid, ties="away")
        ),
        "tie rounding: ties go towards zero, and must go to even": partial(_on_grid, ties="down"),
    }
    right = "and must round the block's maximum up to a power of two from 1.75, then divide by 4"
    for name, rule in WRONG_SCALE_RULES.items():
        quantisers[f"the wrong scale rule: it takes {name}, {right}"] = partial(_on_grid, rule=rule)
    for mistake, quantiser in quantisers.items():
        yield mistake, product(quantiser(a))
    for mistake, quantiser in quantisers.items():  # some files quantise B for themselves
        yield mistake, (quantiser(a) @ quantiser(b).T).bfloat16()
    yield "leaving A not quantised: the reference rounds A to MXFP4 first", product(a)
    yield "leaving both A and B not quantised", (a @ b.T).bfloat16()
    yield from _layout_mistakes(right_a, data)
    yield from _rounded_partial_sums(right_a, data)


def library_comparisons(data: input_t) -> Iterator[tuple[str, bool]]:
    """For `harness doctor`: whether aiter, which the board's reference calls, gives our bits."""
    import aiter
    from aiter.ops.shuffle import shuffle_weight
    from aiter.ops.triton.quant import dynamic_mxfp4_quant
    from aiter.utility.fp4_utils import e8m0_shuffle

    def same(theirs: torch.Tensor, ours: torch.Tensor) -> bool:
        return torch.equal(theirs.contiguous().view(torch.uint8), ours.view(torch.uint8))

    codes, scales = dynamic_mxfp4_quant(data[1])
    yield "the codes of B", same(codes, data[2])
    yield "the shuffled codes of B", same(shuffle_weight(data[2], layout=(16, 16)), data[3])
    shuffled = (*data[:4], e8m0_shuffle(scales))  # its padding is undefined
    yield "the shuffled scales of B", same(_plain_scales(shuffled), _plain_scales(data))
    codes, scales = dynamic_mxfp4_quant(data[0])
    a_scales = e8m0_shuffle(scales).view(reference.E8M0)
    product = aiter.gemm_a4w4(
        codes.view(reference.FP4),
        data[3],
        a_scales,
        data[4],
        dtype=torch.bfloat16,
        bpreshuffle=True,
    )
    yield "the product", reference.check_implementation(data, product)[0]


def _layout_mistakes(a: torch.Tensor, data: input_t) -> Iterator[tuple[str, output_t]]:
    codes, shuffled_codes = data[2].view(torch.uint8), data[3].view(torch.uint8)
    scales = _plain_scales(data)
    misread = data[4].view(torch.uint8)[: len(scales), : scales.shape[1]]
    for name, b in (
        ("B's shuffled scales are read as plain ones", (codes, misread)),
        ("B's shuffled codes are read as plain ones", (shuffled_codes, scales)),
        ("B's plain codes are read as shuffled ones", (reference.unshuffle_codes(codes), scales)),
        ("the two codes of each byte are swapped", (codes >> 4 | codes << 4, scales)),
    ):
        yield f"the wrong layout: {name}", (a @ reference.dequantise(*b).T).bfloat16()


def _rounded_partial_sums(a: torch.Tensor, data: input_t) -> Iterator[tuple[str, output_t]]:
    b = reference.dequantise(data[2].view(torch.uint8), _plain_scales(data))
    k = a.shape[1]
    lengths = {
        -(-k // (slices * step)) * step
        for slices in range(2, MOST_SLICES + 1)
        for step in (32, 256)
    }
    for length in sorted((each for each in lengths if each < k), reverse=True):
        slices = zip(a.split(length, 1), b.split(length, 1), strict=True)
        partials = [(left @ right.T).bfloat16() for left, right in slices]
        name = f"partial sums rounded to bf16, in {len(partials)} slices of K: keep them in float32"
        yield name, torch.stack(partials).float().sum(0).bfloat16()
        yield name, sum(partials[1:], start=partials[0])


def _plain_scales(data: input_t) -> torch.Tensor:
    n, k = data[1].shape
    return reference.unshuffle_scales(data[4].view(torch.uint8))[:n, : k // GROUP]


def _right_rule(largest: torch.Tensor) -> torch.Tensor:
    exponent = largest.log2().floor()
    return exponent - 2 + (largest >= 1.75 * torch.exp2(exponent))


def _on_grid(x: torch.Tensor, rule: ScaleRule = _right_rule, ties: str = "even") -> torch.Tensor:
    blocks = x.view(len(x), -1, GROUP)  # (row, group, value)
    scale = torch.exp2(rule(blocks.abs().amax(-1, keepdim=True).clamp(min=2.0**-125)))
    sizes = (blocks / scale).abs()
    codes = torch.zeros_like(sizes, dtype=torch.uint8)
    for below, tie in enumerate(TIES):
        goes_up = ties == "away" or (ties == "even" and below % 2 == 1)
        codes += sizes >= tie if goes_up else sizes > tie
    levels = torch.tensor(LEVELS, dtype=torch.float32, device=blocks.device)
    return (levels[codes.int()] * scale).copysign(blocks).flatten(1)
