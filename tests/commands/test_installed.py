"""The harness as users get it: installed outside the checkout, and met through a shell."""

import os
import pty
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from harness.executors.cluster import harness_version
from harness.workspace.scaffold import home_files
from tests.loopback import serve, write_id
from tests.support.open_board import NAME, served_board
from tests.support.workspaces import ROOT

ESCAPE = "\x1b"
PIP_INSTALL = ("-m", "pip", "install", "--no-deps", "--no-build-isolation")
# aiter's assembly GEMM needs a whole tile of columns.
CASE = {"m": 8, "n": 256, "k": 512, "seed": 1}


def run(*command, cwd=None, **variables):
    variables = os.environ | {"PYTHONPATH": ""} | variables  # not the caller's
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def try_installed(source, tmp_path):
    """Install into a new environment that borrows this one's libraries, but not its harness."""
    prefix, folder = tmp_path / "environment", tmp_path / "workspace"
    venv.create(prefix, symlinks=True)
    python, harness = prefix / "bin" / "python", prefix / "bin" / "harness"
    [packages] = prefix.glob("lib/*/site-packages")
    # A folder named in a .pth file is searched, but its own .pth files are not read.
    borrowed = dict.fromkeys([sysconfig.get_path("purelib"), *site.getsitepackages()])
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    run(python, *PIP_INSTALL, "--no-index", "--ignore-installed", source, cwd=tmp_path)
    where = run(python, "-c", "import harness; print(harness.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(packages)
    assert {path.name.partition("-")[0] for path in packages.iterdir() if path.is_dir()} == {
        "harness",
        "popcorn_harness",
    }
    tracked = {path.relative_to(ROOT) for path in (ROOT / "harness").rglob("*.*") if path.is_file()}
    data = [path for path in tracked if path.suffix not in (".py", ".pyc")]
    assert [path for path in data if not (packages / path).exists()] == []
    # A Ray cluster accepts a node that has the same code, whether installed or in a checkout.
    ask_version = "from harness.executors.cluster import harness_version; print(harness_version())"
    assert run(python, "-c", ask_version, cwd=tmp_path).strip() == harness_version()

    run(harness, "init", folder, cwd=tmp_path)
    assert {name: (folder / name).read_bytes() for name in home_files()} == home_files()
    config = yaml.safe_load((folder / "leaderboard.yaml").read_text())
    config |= {"tests": [], "benchmarks": [CASE], "probes": None}
    (folder / "leaderboard.yaml").write_text(yaml.safe_dump(config))
    cache = os.environ.get("HARNESS_CACHE", str(ROOT / ".harness" / "cache"))
    run(harness, "bench", "baseline", "--on", "emulator", cwd=folder, HARNESS_CACHE=cache)
    run(harness, "report", "--output", "page.html", cwd=folder)
    assert "Estimates by shape" in (folder / "page.html").read_text()

    folder = tmp_path / "open"
    write_id(tmp_path / "home")
    with serve([served_board()]) as server:
        variables = {**server.variables, "HOME": str(tmp_path / "home"), "HARNESS_CACHE": cache}
        run(harness, "init", folder, "--board", NAME, cwd=tmp_path, **variables)
        run("make", "submit", "VARIANT=plain", cwd=folder, PATH="/usr/bin:/bin", **variables)
    entry = (ROOT / "boards" / NAME / "submissions" / "plain_v1.py").read_bytes()
    assert [(s.gpu, s.source) for s in server.site.submissions if s.score_s] == [("H100", entry)]


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.glob("*.whl")
    try_installed(wheel, tmp_path)


@pytest.mark.slow
def test_a_git_url_works_outside_the_checkout(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "harness", clone / "harness")
    shutil.copytree(ROOT / "boards" / NAME / "submissions", clone / "boards" / NAME / "submissions")
    (clone / "submissions").mkdir()
    for name in (*home_files(), "pyproject.toml", ".gitignore", "README.md"):
        with suppress(FileNotFoundError):
            shutil.copy(ROOT / name, clone / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "The working tree"]):
        run(*git, *arguments, cwd=clone)
    try_installed(f"git+{clone.as_uri()}", tmp_path)


def on_a_terminal(folder, **variables):
    ours, theirs = pty.openpty()
    inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "FORCE_COLOR")}
    command = [sys.executable, "-P", "-m", "harness", "init", folder]
    subprocess.run(
        command, stdout=theirs, env=inherited | {"TERM": "xterm"} | variables, check=True
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
        while chunk := terminal.read(4096):
            shown += chunk
    return shown.decode()


def test_colour_is_for_terminals_without_no_color(outside, tmp_path):
    yellow = f"{ESCAPE}[33m"
    assert yellow in on_a_terminal(tmp_path / "coloured")
    assert yellow not in on_a_terminal(tmp_path / "plain", NO_COLOR="1")
    piped = outside("init")
    assert "Made a workspace" in piped.stdout
    assert ESCAPE not in piped.stdout + piped.stderr


def test_version(outside):
    assert outside("--version").stdout == f"harness {version('popcorn-harness')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"), [("harness rep", "report"), ("harness check --on em", "emulator")]
)
def test_bash_completes_commands_and_values(outside, typed, offered):
    position = str(len(typed.split()) - 1)
    outside.variables = {
        "_HARNESS_COMPLETE": "complete_bash",
        "COMP_WORDS": typed,
        "COMP_CWORD": position,
    }
    assert outside().stdout.split() == [offered]
