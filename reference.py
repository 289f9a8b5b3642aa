"""The reference for amd-mxfp4-mm, in plain torch: quantise A to MXFP4, multiply by MXFP4 B.

MXFP4 stores each run of 32 values of a row as 32 four-bit codes (E2M1) and one power-of-two scale
(E8M0). The board's reference calls aiter; this file gives the same bits on any device.
"""

import torch

from task import input_t, output_t

RTOL = ATOL = 0.01
GROUP = 32
FP4 = torch.float4_e2m1fn_x2
E8M0 = torch.float8_e8m0fnu
LEVELS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# On a CPU, slabs of this many values stay in cache through all the passes of a conversion.
CPU_SLAB_VALUES = 1 << 19


def generate_input(m: int, n: int, k: int, seed: int) -> input_t:
    if n % 16 or k % 64:
        raise ValueError(f"n must be a multiple of 16 and k of 64; got n = {n}, k = {k}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device=device)
    generator.manual_seed(seed)
    # Every dtype in this file is named, since a submission may change torch's default.
    a = torch.randn((m, k), dtype=torch.float32, device=device, generator=generator).bfloat16()
    b = torch.randn((n, k), dtype=torch.float32, device=device, generator=generator).bfloat16()
    return pack_input(a, b)


def pack_input(a: torch.Tensor, b: torch.Tensor) -> input_t:
    """Derive the task's five tensors from the two bf16 operands."""
    codes, scales = quantise(b)
    return a, b, codes.view(FP4), shuffle_codes(codes).view(FP4), shuffle_scales(scales).view(E8M0)


def ref_kernel(data: input_t) -> output_t:
    return multiply(dequantise(*quantise(data[0])), data).bfloat16()


def check_implementation(data: input_t, output: output_t) -> tuple[bool, str]:
    """Apply the board's test, which looks at the shape and the values but not the dtype."""
    expected = ref_kernel(data).float()
    if output.shape != expected.shape:
        return False, f"expected shape {tuple(expected.shape)}, got {tuple(output.shape)}"
    close = torch.isclose(output.float(), expected, rtol=RTOL, atol=ATOL, equal_nan=True)
    wrong = close.numel() - int(close.sum())
    return (False, f"{wrong} of {close.numel()} values are wrong") if wrong else (True, "")


def multiply(a: torch.Tensor, data: input_t) -> torch.Tensor:
    """Return float32 `a` times the transpose of the quantised B in `data`."""
    n, k = data[1].shape
    codes = data[2].view(torch.uint8)
    scales = unshuffle_scales(data[4].view(torch.uint8))[:n, : k // GROUP]
    rows = _slab_rows(codes, k)
    slabs = zip(codes.split(rows), scales.split(rows), strict=True)
    return torch.cat([a @ dequantise(*slab).T for slab in slabs], dim=1)


def quantise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Turn (rows, k) values into uint8 code pairs (rows, k/2) and scale bytes (rows, k/32)."""
    slabs = [_quantise_slab(slab) for slab in x.split(_slab_rows(x, x.shape[1]))]
    codes, scales = zip(*slabs, strict=True)
    return torch.cat(codes), torch.cat(scales)


def dequantise(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """The float32 values (rows, k) that `quantise`'s results stand for."""
    levels = torch.tensor(LEVELS, dtype=torch.float32, device=codes.device)
    levels = torch.cat([levels, -levels])
    # Byte -> (low code's value, high code's value), gathered as one eight-byte word.
    pairs = torch.stack([levels.repeat(16), levels.repeat_interleave(16)], dim=1).view(torch.int64)
    values = pairs.flatten().index_select(0, codes.flatten().int()).view(torch.float32)
    blocks = values.view(len(codes), -1, GROUP)  # (row, group, value)
    return blocks.mul_(scales.view(E8M0).float()[..., None]).flatten(1)


def shuffle_codes(codes: torch.Tensor) -> torch.Tensor:
    rows, columns = codes.shape
    # (row / 16, row % 16, byte / 16, byte % 16) -> (row / 16, byte / 16, row % 16, byte % 16)
    tiles = codes.reshape(rows // 16, 16, columns // 16, 16).transpose(1, 2)
    return tiles.contiguous().view(rows, columns)


def unshuffle_codes(shuffled: torch.Tensor) -> torch.Tensor:
    rows, columns = shuffled.shape
    tiles = shuffled.reshape(rows // 16, columns // 16, 16, 16).transpose(1, 2)
    return tiles.contiguous().view(rows, columns)


def shuffle_scales(scales: torch.Tensor, padding: int = 0) -> torch.Tensor:
    """Pad to 256 rows and 8 groups, and interleave. On the board the padding is undefined."""
    rows, groups = scales.shape
    padded = torch.nn.functional.pad(scales, (0, -groups % 8, 0, -rows % 256), value=padding)
    # (row / 32, row half, row % 16, group / 8, group half, group % 4)
    # -> (row / 32, group / 8, group % 4, row % 16, group half, row half)
    tiles = padded.reshape(-1, 2, 16, padded.shape[1] // 8, 2, 4).permute(0, 3, 5, 2, 4, 1)
    return tiles.contiguous().view(padded.shape)


def unshuffle_scales(shuffled: torch.Tensor) -> torch.Tensor:
    """The inverse of `shuffle_scales`, with the padding still in place."""
    tiles = shuffled.reshape(-1, shuffled.shape[1] // 8, 4, 16, 2, 2).permute(0, 5, 3, 1, 4, 2)
    return tiles.contiguous().view(shuffled.shape)


def _slab_rows(x: torch.Tensor, k: int) -> int:
    # Ask the storage: on the emulator a tensor in CPU memory says that it is on the GPU.
    on_cpu = x.untyped_storage().device.type == "cpu"
    return max(1, CPU_SLAB_VALUES // k if on_cpu else len(x))


def _quantise_slab(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    blocks = x.float().reshape(len(x), -1, GROUP)  # (row, group, value)
    sizes = blocks.abs()
    # Adding a quarter to the mantissa carries into the exponent from 1.75 up.
    exponents = (sizes.amax(-1).view(torch.int32) + (1 << 21)) >> 23
    scales = (exponents - 2).clamp(min=0)
    sizes *= ((254 - scales) << 23).view(torch.float32)[..., None]
    # The levels lie 0.5 apart up to 2, 1 apart up to 4, then 2 apart. Each line below numbers one
    # of those stretches, and the least of the three is the right one. `round` ties to even.
    codes = torch.minimum(torch.minimum(sizes * 2, sizes + 2), sizes.mul(0.5).add_(4))
    codes = codes.round_().clamp_(max=7).add_(blocks.signbit(), alpha=8).view(len(x), -1, 2)
    return codes[..., 0].add(codes[..., 1], alpha=16).to(torch.uint8), scales.to(torch.uint8)
