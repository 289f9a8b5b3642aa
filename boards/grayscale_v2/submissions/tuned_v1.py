#!POPCORN leaderboard grayscale_v2
"""RGB to grayscale, at the speed of memory.

Four pixels are three 16-byte loads and one 16-byte store, and each thread converts four. A warp's
three loads together cover whole cache lines, so L1 fetches each byte once. Blocks are large and
short-lived, which keeps the whole GPU on one narrow window of the image.
"""

import ctypes

from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# Every size uses the ranked case's tile. `harness tune` searches SEARCH_SPACE for a better one.
TILES = {16384: {"THREADS": 1024}}
SEARCH_SPACE = {"THREADS": [64, 128, 256, 512, 1024]}
(tile,) = TILES.values()
CONSTANTS = "".join(f"constexpr int {name} = {value};" for name, value in tile.items())

SOURCE = r"""
constexpr float RED = 0.2989f, GREEN = 0.5870f, BLUE = 0.1140f;
constexpr int WIDTH = 4;  // pixels for each thread

__device__ float gray_of(float r, float g, float b) { return RED * r + GREEN * g + BLUE * b; }

__global__ void __launch_bounds__(THREADS) grayscale(const float* rgb, float* gray, size_t pixels) {
    size_t first = ((size_t)blockIdx.x * THREADS + threadIdx.x) * WIDTH;
    if (first + WIDTH <= pixels) {
        auto colors = (const float4*)(rgb + 3 * first);
        float4 a = __ldg(colors), b = __ldg(colors + 1), c = __ldg(colors + 2);
        float4 four = {gray_of(a.x, a.y, a.z), gray_of(a.w, b.x, b.y),
                       gray_of(b.z, b.w, c.x), gray_of(c.y, c.z, c.w)};
        __stcs((float4*)(gray + first), four);
    } else {
        for (size_t i = first; i < pixels; i++)
            gray[i] = gray_of(rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2]);
    }
}

// Returns a message if the launch failed.
extern "C" const char* launch(const float* rgb, float* gray, size_t pixels) {
    constexpr int TILE = THREADS * WIDTH;
    grayscale<<<(pixels + TILE - 1) / TILE, THREADS>>>(rgb, gray, pixels);
    cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : nullptr;
}
"""

# Without torch's headers the build takes seconds, and ctypes calls the result.
library_path = load_inline(
    "grayscale_tuned_v1",
    cpp_sources="",
    cuda_sources=CONSTANTS + SOURCE,
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(library_path).launch
launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_size_t]
launch.restype = ctypes.c_char_p


def custom_kernel(data: input_t) -> output_t:
    rgb, gray = data
    if error := launch(rgb.data_ptr(), gray.data_ptr(), gray.numel()):
        raise RuntimeError(f"the launch failed: {error.decode()}")
    return gray
