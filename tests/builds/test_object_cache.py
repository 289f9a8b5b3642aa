"""Each source is compiled once. The real `load_inline` builds sources with no torch header."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pytest
from torch.utils import cpp_extension

from harness.core.findings import Kind
from harness.core.jobs import Setup
from harness.core.trouble import trouble_in
from harness.worker.builds import cold_start, install
from harness.worker.builds.torch_headers import PRECOMPILE_AFTER
from harness.worker.process.compile_cache import CheckedCache
from harness.worker.process.journal import Journal

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")

SOURCE = '#include "own.h"\nextern "C" int answer() { return %d + HEADER; }'
# What torch writes for a CUDA source, with the host's compiler in nvcc's place.
CUDA_BUILD = """\
cuda_cflags = -DTORCH_EXTENSION_NAME=ext -isystem {headers} -x c++
rule cuda_compile
  depfile = $out.d
  command = {compiler} -MD -MF $out.d $cuda_cflags -c $in -o $out
build cuda.cuda.o: cuda_compile {folder}/cuda.cu
"""
SLOW_HEADER = "#include <regex>\n#include <iostream>\n"


class Workers:
    """Each call stands for a new worker, with a folder of its own and the same cache."""

    def __init__(self, root):
        self.root, self.log = root, root / "commands"
        self.log.touch()
        self.compiler = root / "bin" / "g++"
        self.compiler.parent.mkdir()
        self.compiler.write_text(f'#!/bin/sh\necho "$@" >> {self.log}\nexec c++ "$@"\n')
        self.compiler.chmod(0o755)

    def start(self, text="a file"):
        self.folder = Path(tempfile.mkdtemp(dir=self.root, prefix="a worker "))
        self.journal = Journal(self.folder)
        cpp_extension.JIT_EXTENSION_VERSIONER.entries.clear()
        install._patches.close()
        install.use_build_cache(Setup(False, {"submission.py": text}), self.folder)
        install.watch_builds(self.folder, self.journal, nullcontext)

    def answer(self, source=SOURCE % 1, header=10, flags=(), name="ext", **options):
        self.start(f"a file that has {source}")
        headers = Path(tempfile.mkdtemp(dir=self.root))
        (headers / "own.h").write_text(f"const int HEADER = {header};")
        os.utime(headers / "own.h", (1, 1))
        options = {"no_implicit_headers": True, "is_python_module": False, **options}
        library = cpp_extension.load_inline(
            name, source, extra_cflags=[*flags], extra_include_paths=[str(headers)], **options
        )
        return ctypes.CDLL(library).answer()

    def count(self, word):
        return sum(word in line for line in self.log.read_text().splitlines())


@pytest.fixture
def workers(tmp_path):
    workers = Workers(tmp_path)
    variables = {"HARNESS_CACHE": str(tmp_path / "cache"), "CXX": str(workers.compiler)}
    with mock.patch.dict(os.environ, variables), mock.patch.object(cold_start, "_correction_s", 0):
        yield workers
    install._patches.close()


def test_a_source_is_built_once_and_never_gets_anothers_binary(workers):
    setup = Setup(False, {"submission.py": f"a file that has {SOURCE % 1}"})
    assert not install.was_built(setup)
    assert [workers.answer(), workers.answer()] == [11, 11] and install.was_built(setup)
    assert (workers.count(" -c "), workers.count("-shared")) == (1, 1)
    assert workers.answer(SOURCE % 2) == 12
    assert workers.answer(header=20) == 21
    assert workers.answer(flags=["-O2"]) == 11
    assert [workers.answer(), workers.answer(header=20)] == [11, 21]
    assert workers.count(" -c ") == 4


def test_the_tiles_of_a_search_are_built_once_in_whatever_order_they_are_loaded(workers):
    def answers(*tiles):
        workers.start()
        install.name_builds_by_content()
        options = {"no_implicit_headers": True, "is_python_module": False}
        for source, flag in tiles:
            text = f'extern "C" int answer() {{ return {source} + FLAG; }}'
            path = cpp_extension.load_inline(
                "ext", text, extra_cflags=[f"-DFLAG={flag}"], **options
            )
            yield ctypes.CDLL(path).answer()

    assert [*answers((1, 10), (2, 10), (1, 20))] == [11, 12, 21]
    assert [*answers((1, 20), (2, 10), (1, 10), (1, 20))] == [21, 12, 11, 21]
    assert workers.count(" -c ") == 3


def test_in_a_search_a_module_that_spells_out_its_name_keeps_it(workers):
    workers.start()
    install.name_builds_by_content()
    source = """#include <Python.h>
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "spelled", "its own"};
    PyMODINIT_FUNC PyInit_spelled() { return PyModule_Create(&definition); }"""
    assert (
        cpp_extension.load_inline("spelled", source, no_implicit_headers=True).__doc__ == "its own"
    )


@pytest.mark.slow
def test_another_compiler_or_a_damaged_result_is_built_again(workers):
    workers.answer()
    os.utime(workers.compiler, (1, 1))
    workers.answer()
    for path in (workers.root / "cache").rglob("*.bin"):
        os.truncate(path, 100)
    assert (workers.answer(), workers.count(" -c ")) == (11, 3)


@pytest.mark.slow
def test_a_cached_build_counts_in_the_cold_start_as_if_it_had_run(workers):
    slow = SLOW_HEADER + SOURCE % 1
    workers.answer(slow)
    before = cold_start.correction_s()
    summary = (workers.folder / ".harness-bin" / "last-build.json").read_text()
    with mock.patch.object(install.time, "perf_counter", return_value=0):
        workers.answer(slow)
    assert workers.count(" -c ") == 1
    assert (workers.folder / ".harness-bin" / "last-build.json").read_text() == summary
    assert cold_start.correction_s() - before > 0.1


def test_a_kernel_from_tritons_cache_counts_too(workers, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(workers.root))
    cache = CheckedCache("key")
    with mock.patch("harness.worker.process.compile_cache._wall_and_cpu_s") as clocks:
        clocks.side_effect = [(100, 10), (109, 13), (200, 20)]
        assert cache.get_group("k.json") is None
        cache.put_group("k.json", {"k.json": cache.put("text", "k.json")})
        assert CheckedCache("key").get_group("k.json")
    assert cold_start.correction_s() == 3


def test_an_error_is_the_compilers_own_and_is_not_kept(workers):
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"main.cpp:1:\d+: error: .*nothing") as raised:
            workers.answer("int x = nothing;")
        assert not trouble_in(str(raised.value))
    assert workers.count(" -c ") == 2


def test_a_missing_compiler_is_the_machines_trouble(workers):
    os.environ["CXX"] = "/nowhere/c++"
    with pytest.raises((RuntimeError, subprocess.CalledProcessError)) as raised:
        workers.answer()
    assert trouble_in(str(raised.value)) == "a compiler is missing"


def test_a_build_folder_of_the_files_own_survives_a_killed_worker(workers):
    own = workers.root / "own"
    own.mkdir()
    (own / "lock").touch()
    assert workers.answer(build_directory=str(own)) == 11


@pytest.mark.slow
def test_headers_are_precompiled_once_that_pays_and_damage_costs_only_time(workers):
    (workers.root / "torch").mkdir()
    (workers.root / "torch" / "extension.h").write_text("#pragma once\nconst int TORCH = 100;")

    def answer(number):
        source = f'extern "C" int answer() {{ return TORCH + {number}; }}'
        flags = [f"--include-directory={workers.root}", "-Werror=invalid-pch"]
        return workers.answer(source, flags=flags, name=f"v{number}", no_implicit_headers=False)

    numbers = range(PRECOMPILE_AFTER + 1)
    assert [answer(number) for number in numbers] == [100 + number for number in numbers]
    assert (workers.count("c++-header"), workers.count(" -include ")) == (1, 1)
    [precompiled] = (workers.root / "cache").rglob("*.gch")
    os.truncate(precompiled, precompiled.stat().st_size // 2)
    assert answer(9) == 109


def build_cuda(workers, source):
    """Returns a function that runs the build, as torch would."""
    headers = workers.root / "include"
    (headers / "torch").mkdir(parents=True, exist_ok=True)
    if not (headers / "cuda.h").exists():
        (headers / "cuda.h").touch()
        (headers / "torch" / "types.h").write_text(SLOW_HEADER + "namespace torch { int t; }")
    folder = Path(tempfile.mkdtemp(dir=workers.root))
    (folder / "cuda.cu").write_text(f"#include <torch/types.h>\n#include <cuda.h>\n{source}")
    text = CUDA_BUILD.format(headers=headers, folder=folder, compiler=workers.compiler)
    (folder / "build.ninja").write_text(text)
    return lambda *_, **__: subprocess.run(["ninja", "-v"], cwd=folder, capture_output=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "advised"),
    [("int x;", True), ("int x = torch::t;", False), ("std::regex from_torchs_header;", False)],
)
def test_advice_comes_only_if_the_source_builds_without_torch(workers, source, advised):
    with mock.patch.object(cpp_extension, "load_inline", build_cuda(workers, source)):
        for _ in range(2):  # the second time from the cache
            workers.start()
            assert cpp_extension.load_inline("ext").returncode == 0
            kinds = [finding.kind for finding in workers.journal.report.findings]
            assert kinds == [Kind.SLOW_BUILD] * advised
        install._patches.close()
    assert workers.count("/cuda.cu") == 1


@pytest.mark.slow
def test_workers_that_want_one_source_at_once_share_its_build(workers):
    workers.start()
    builds = [build_cuda(workers, "int x = torch::t;") for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        assert [run.returncode for run in pool.map(lambda build: build(), builds)] == [0] * 3
    assert workers.count("/cuda.cu") == 1


@pytest.mark.slow
def test_another_static_library_of_the_same_name_is_linked_anew(workers):
    source = 'extern int value;\nextern "C" int answer() { return value; }'
    for value in (1, 2):
        (workers.root / "own.cpp").write_text(f"int value = {value};")
        script = "c++ -fPIC -fvisibility=hidden -c own.cpp && ar rc libown.a own.o"
        subprocess.run(script, shell=True, cwd=workers.root, check=True)
        assert workers.answer(source, extra_ldflags=[f"-L{workers.root}", "-lown"]) == value
    assert workers.count(" -c ") == 1


@pytest.mark.slow
def test_a_build_for_the_native_gpu_is_not_used_for_another(workers, monkeypatch):
    for flags, compilations in ((["-march=native"], 2), (["-O2"], 3)):
        for gpu in "010":
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpu)
            assert workers.answer(flags=flags) == 11
        assert workers.count(" -c ") == compilations
