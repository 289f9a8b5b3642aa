"""Writing a new workspace: all of its files or none, and never over an existing one."""

import contextlib
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from string import Template

from harness.core.errors import HarnessError
from harness.core.interrupts import defer_signal
from harness.core.problem import Problem
from harness.workspace.config import CONFIG_FILE
from harness.workspace.folder import BOARDS_FOLDER, find_workspace

_MAKE_COMMANDS = Path(__file__).with_name("commands.mk")
_GUIDE = Path(__file__).with_name("agent_guide.md")
_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the MXFP4 problem and boards/ here. In a checkout they are beside the package.
_PACKAGED_HOME = _PACKAGE / "home"
_HOME_TASK = (CONFIG_FILE, "task.py", "reference.py", "probes.py")
# By name, since in a checkout the user's own files lie beside them.
_HOME_VARIANTS = (
    "aiter_fused_v1",
    "asm_tiles_v1",
    "baseline_v1",
    "fused_v1",
    "hip_quant_v1",
    "hopper_v1",
    "hopper_v2",
    "hopper_v3",
    "hybrid_prequant_v1",
    "triton_shuffle_v1",
)
_ENTRIES = ("plain_v1", "tuned_v1")


def home_files() -> dict[str, bytes]:
    """The workspace that ships with the harness, by relative name."""
    return _shipped(Path(), _HOME_VARIANTS, _HOME_TASK)


def shipped_entries(board: str) -> dict[str, bytes]:
    """Our own submissions for a board, by relative name. Most boards have none."""
    return _shipped(Path(BOARDS_FOLDER, board), _ENTRIES)


def project_files(problem: Problem) -> dict[str, bytes]:
    """The Makefile, and a guide for the user's coding agent."""
    guide = Template(_GUIDE.read_text()).substitute(board=problem.board, gpu=problem.gpu)
    python = shlex.quote(sys.executable).replace("$", "$$").replace("#", r"\#")
    finding_the_command = (
        "# Where `harness` is not on the PATH, use the one that made this workspace.\n"
        f"INSTALLED := {python} -P -m harness\n"
        "HARNESS ?= $(if $(shell command -v harness),harness,$(INSTALLED))\n\n"
    )
    makefile = os.fsencode(finding_the_command) + _MAKE_COMMANDS.read_bytes()
    return {"Makefile": makefile, "AGENTS.md": guide.encode()}


def load_draft(files: Mapping[str, bytes], origin: str) -> Problem:
    """Load the files as a workspace, in a temporary folder. An error names `origin`."""
    with tempfile.TemporaryDirectory(prefix="harness-init-") as name:
        folder = Path(name)
        write_files(folder, files)
        try:
            return find_workspace(folder).problem
        except HarnessError as invalid:
            message = str(invalid).replace(str(folder / CONFIG_FILE), origin)
            raise HarnessError(message) from invalid


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Create the files under `folder`. If one cannot be created, remove the others again."""
    _refuse_clashes(folder, files)
    with defer_signal(signal.SIGINT), contextlib.ExitStack() as undo:
        # The configuration comes last: until it is there, the folder is not a workspace.
        for name in sorted(files, key=lambda name: name == CONFIG_FILE):
            path = folder / name
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            with path.open("xb") as file:
                undo.callback(path.unlink)
                file.write(files[name])
        undo.pop_all()


def _shipped(folder: Path, variants: Iterable[str], others: Iterable[str] = ()) -> dict[str, bytes]:
    root = (_PACKAGED_HOME if _PACKAGED_HOME.is_dir() else _PACKAGE.parent) / folder
    names = [*others, *(f"submissions/{variant}.py" for variant in variants)]
    return {name: (root / name).read_bytes() for name in names if (root / name).is_file()}


def _refuse_clashes(folder: Path, files: Mapping[str, bytes]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise HarnessError(f"{folder} is not a folder. Name a new or an empty one.")
    if (folder / CONFIG_FILE).exists():
        raise HarnessError(f"{folder} is a workspace already. Name a new or an empty folder.")
    for path in (folder / name for name in files):
        if os.path.lexists(path):
            raise HarnessError(f"{path} exists already. Move it, or name a new folder.")
        if not path.resolve().is_relative_to(folder.resolve()):
            raise HarnessError(
                f"{path.parent} is a link to somewhere outside {folder}. Name a new folder."
            )
