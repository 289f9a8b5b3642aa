"""The types of the amd-mxfp4-mm task, under the names that submissions import."""

from typing import TypeAlias, TypedDict

import torch

# A         (m, k)                bf16
# B         (n, k)                bf16, before quantisation
# B_q       (n, k/2)              FP4 pairs, row-major
# B_shuffle (n, k/2)              FP4 pairs, in tiles of 16 rows by 16 bytes
# B_scale   (n to 256s, k/32 to 8s)  E8M0, shuffled
input_t: TypeAlias = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]

# C (m, n) bf16
output_t: TypeAlias = torch.Tensor


class TestSpec(TypedDict):
    m: int
    n: int
    k: int
    seed: int
