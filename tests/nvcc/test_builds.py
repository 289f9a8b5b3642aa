"""Building as torch does on the runner, whatever this machine has and its shell says."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.core.chips import chip_named
from harness.core.errors import Unsupported
from harness.core.verdict import OVERRIDABLE
from harness.device.cpp.source import CompileError, Source
from harness.device.cuda.compiler import Compiler, runner_seconds
from harness.device.cuda.light_headers import SKIPPED_S, light_headers
from harness.device.cuda.toolkit import Toolkit
from tests.nvcc.conftest import checked, line_of, only_finding

H100 = chip_named("H100")
KERNEL = """\
extern "C" __global__ void twice(const float* x, float* y, int n) {
  int at = blockIdx.x * 256 + threadIdx.x;
  if (at < n) y[at] = x[at] * 2;
}
extern "C" void run(float* x, float* y, int n) { twice<<<(n + 255) / 256, 256>>>(x, y, n); }
"""
CALL = """

def custom_kernel(data):
    x, y = data
    library.run(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), len(x))
    return y
"""
OWN_NVCC = f'''\
import ctypes, pathlib, subprocess, tempfile

folder = pathlib.Path(tempfile.mkdtemp(dir="."))
(folder / "twice.cu").write_text("""{KERNEL}""")
flags = ["-O3", "-gencode=arch=compute_90,code=sm_90", "-shared", "-Xcompiler=-fPIC", "-lcudart"]
subprocess.run(["nvcc", *flags, "twice.cu", "-o", "twice.so"], cwd=folder, check=True)
library = ctypes.CDLL(str(folder.absolute() / "twice.so"))
{CALL}'''


def inline(kernel=KERNEL, **options):
    return f'''\
import ctypes
from torch.utils.cpp_extension import load_inline

SOURCE = """
{kernel}"""
options = dict(no_implicit_headers=True, is_python_module=False, **{options})
library = ctypes.CDLL(load_inline("twice", "", SOURCE, **options))
{CALL}'''


@pytest.fixture
def small(doubling, nvcc):
    doubling.configure(benchmarks=[{"size": 1000, "seed": 2}])
    return doubling


def test_a_cuda_file_passes_whatever_architectures_the_shell_names(small):
    small.variables["TORCH_CUDA_ARCH_LIST"] = "7.5"
    assert checked(small, right=inline())["right"]["verdict"] == "pass"


@pytest.mark.slow
def test_flags_mean_what_they_mean_to_torch(small):
    def needing(condition):
        return f"#if !({condition})\n#error not so\n#endif\n{KERNEL}"

    on_hopper = "!defined(__CUDA_ARCH__) || __CUDA_ARCH__ == 900"
    usual = ["-std=c++17", "-O3", "-Xptxas", "-O3", "-ccbin gcc-99"]
    results = checked(
        small,
        overridden=inline(needing("__cplusplus > 201703L"), extra_cuda_cflags=["--std=c++17"]),
        honoured=inline(needing("__cplusplus == 201703L"), extra_cuda_cflags=usual),
        research=inline(needing(on_hopper), extra_include_paths=["/opt/research/include"]),
        own_list=f"import os; os.environ['TORCH_CUDA_ARCH_LIST'] = '8.0'\n{inline()}",
    )
    verdicts = {name: result["verdict"] for name, result in results.items()}
    assert verdicts == {"own_list": "fail"} | dict.fromkeys(
        ("overridden", "honoured", "research"), "pass"
    )
    finding = only_finding(results["own_list"])
    assert (finding["kind"], finding["line"]) == ("cuda-error", 1)
    assert "built only for sm_80, which the H100" in finding["message"]


def test_an_error_of_another_nvcc_than_the_runners_can_be_overridden(nvcc, tmp_path):
    source, kinds = Source("cuda.cu", "__global__ void k() { nothing; }"), []
    for version in ("13.3.73", "13.0.88"):
        with pytest.raises(CompileError, match='"nothing" is undefined') as caught:
            Compiler(Toolkit(nvcc.nvcc, version), H100, tmp_path).compile(source, [])
        kinds.append(getattr(caught.value, "kind", None))
    assert kinds[0] is None and kinds[1] in OVERRIDABLE
    assert "This is nvcc 13.0.88, and the runner has 13.3" in str(caught.value)


def test_a_long_list_of_overloads_is_cut_and_the_next_error_stays(nvcc, tmp_path):
    source = Source("cuda.cu", "__global__ void k() {\n__ldcg(1);\nnothing; }")
    with pytest.raises(CompileError, match=r'(?s)more notes.*"nothing" is undefined') as caught:
        Compiler(nvcc, H100, tmp_path).compile(source, [])
    assert str(caught.value).count("note #") == 3


@pytest.mark.slow
def test_a_disk_that_fills_during_nvcc_gives_no_verdict_and_is_not_stored(small, nvcc, tmp_path):
    """The script stands first on the path, and fails as nvcc does while the marker exists."""
    marker, script = tmp_path / "full", tmp_path / "nvidia" / "cu13" / "bin" / "nvcc"
    script.parent.mkdir(parents=True)
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *--keep*) if [ -e {marker} ]; then\n'
        'echo "cuda.cu:9:1: fatal error: when writing output: No space left on device"; exit 1\n'
        f'fi;; esac\nexec {nvcc.nvcc} "$@"\n'
    )
    script.chmod(0o755)
    small.variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), os.getenv("PYTHONPATH", "")])
    broken = inline(KERNEL.replace("x[at]", "x[att]"))
    marker.touch()
    result = checked(small, broken=broken)["broken"]
    assert result["verdict"] == "unchecked" and "No space left" in str(result["findings"])
    marker.unlink()
    finding = only_finding(checked(small)["broken"])
    assert (finding["severity"], finding["line"]) == ("error", line_of("x[att]", broken))


def test_an_error_on_a_full_disk_is_not_cached(nvcc, tmp_path, monkeypatch):
    compiler, source = Compiler(nvcc, H100, tmp_path), Source("main.cpp", "int cut_sho")
    with monkeypatch.context() as patch, pytest.raises(Unsupported, match="disk is full"):
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        compiler.compile(source, [])
    with pytest.raises(CompileError, match="g\\+\\+: expected"):
        compiler.compile(source, [])


@pytest.mark.slow
def test_a_file_may_run_nvcc_itself(small):
    by_shell = OWN_NVCC.replace(
        '["nvcc", *flags, "twice.cu", "-o", "twice.so"]', "COMMAND"
    ).replace("COMMAND", '"nvcc -shared -Xcompiler=-fPIC twice.cu -o twice.so", shell=True')
    results = checked(small, right=OWN_NVCC, wrong=OWN_NVCC.replace("* 2", "* 3"), shell=by_shell)
    verdicts = {name: result["verdict"] for name, result in results.items()}
    assert verdicts == {"right": "pass", "wrong": "fail", "shell": "unchecked"}
    assert "NVIDIA's own CUDA runtime" in only_finding(results["shell"])["message"]


@pytest.mark.slow
def test_a_lacking_function_gives_no_verdict_even_if_the_file_exits_over_it(small):
    exits = KERNEL.replace("{ twice", "{ if (cudaMallocArray(0, 0, 0)) exit(1); twice")
    result = checked(small, exits=inline(exits))["exits"]
    assert result["verdict"] == "unchecked" and "lacks cudaMallocArray" in str(result["findings"])


def test_light_headers_declare_the_operators_that_a_source_names():
    headers = light_headers("torch::zeros_like(x); at::add_out(y, x, x); x.sum();")
    assert {Path(name).stem for name in headers if "/ops/" in name} == {
        *("zeros_like", "add", "empty_like")
    }
    assert light_headers("using namespace torch;") == light_headers("torch::tensor({1})") == {}


@pytest.mark.slow
def test_only_an_error_that_torchs_real_headers_would_share_is_the_files(nvcc, build_cache):
    compiler = Compiler(nvcc, H100, build_cache.absolute() / "nvcc")
    typo = Source("cuda.cu", "#include <torch/types.h>\n__global__ void k(int* x) { *x = att; }")
    with pytest.raises(CompileError, match='"att" is undefined'):
        compiler.compile(typo, ["-std=c++20", "--expt-relaxed-constexpr"])
    plain = Source("main.cpp", "#include <ATen/ATen.h>\nat::Tensor value;")
    assert runner_seconds(compiler.compile(plain, [])) > SKIPPED_S
    beyond = Source("main.cpp", "#include <ATen/ATen.h>\nc10::IValue value(1);")
    assert light_headers(beyond.text) and compiler.compile(beyond, []).exists()
