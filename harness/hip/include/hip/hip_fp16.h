#pragma once

#include <harness/narrow_float.h>

HARNESS_NARROW_FLOAT(__half, __half2, _Float16, half)
HARNESS_ATOMIC_ADD(__half, __half2, _Float16, __builtin_amdgcn_flat_atomic_fadd_v2f16)

using half = __half;
using half2 = __half2;
