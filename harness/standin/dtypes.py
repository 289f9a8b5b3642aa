"""aiter's names for element types, and its enumerations."""

from enum import IntEnum

import torch

fp4x2 = torch.float4_e2m1fn_x2
fp8 = torch.float8_e4m3fn
fp8_e8m0 = torch.float8_e8m0fnu
fp16 = torch.float16
bf16 = torch.bfloat16
fp32 = torch.float32
i4x2 = torch.int4  # type: ignore[attr-defined]
i8 = torch.int8
i16 = torch.int16
i32 = torch.int32
u32 = torch.uint32

d_dtypes = {name: value for name, value in globals().items() if isinstance(value, torch.dtype)}


class QuantType(IntEnum):
    No = 0
    per_Tensor = 1
    per_Token = 2
    per_1x32 = 3
    per_1x128 = 4
    per_128x128 = 5


class ActivationType(IntEnum):
    No = -1
    Silu = 0
    Gelu = 1
    Swiglu = 2
