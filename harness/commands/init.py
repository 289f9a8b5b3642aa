"""`harness init`: a new workspace for the home problem, a server's board or a `task.yml`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from harness.core.chips import MI355X
from harness.core.errors import HarnessError
from harness.core.findings import Verdict, verdict_of
from harness.core.problem import Problem
from harness.core.variant import Variant
from harness.popcorn.preflight import source_findings
from harness.workspace.draft import TaskBundle, draft_files
from harness.workspace.scaffold import home_files, load_draft, write_files
from harness.workspace.starter import Origin, Starter, make_starter, reference_has
from harness.workspace.task_file import read_task

_INTERFACE = ("generate_input", "check_implementation")


@dataclass(frozen=True)
class NewWorkspace:
    folder: Path
    problem: Problem
    files: tuple[str, ...]
    starter: Starter | None
    # What was assumed, and what will not work here.
    notes: tuple[str, ...]


def init_home(folder: Path) -> NewWorkspace:
    files = home_files()
    problem = load_draft(files, "the packaged leaderboard.yaml")
    write_files(folder, files)
    return NewWorkspace(folder, problem, tuple(files), None, tuple(_limits(problem)))


def init_from_task(folder: Path, path: Path, name: str | None, gpu: str | None) -> NewWorkspace:
    task = read_task(path, name)
    if board := name or task.board:
        return init_from(folder, task, board, gpu)
    board = re.sub(r"[^\w.+-]", "-", Path(task.origin).absolute().parent.resolve().name)
    note = (
        f"No competition file names this task's board, so it is called {board}, after its folder. "
        "Use --name if the server calls it something else."
    )
    return init_from(folder, task, board, gpu, note)


def init_from(
    folder: Path, task: TaskBundle, board: str, wanted_gpu: str | None, *notes: str
) -> NewWorkspace:
    gpu, gpu_notes = _choose_gpu(task, wanted_gpu)
    for what, word in (("board", board), ("GPU", gpu)):
        # Both go into a `#!POPCORN` line and into a URL.
        if not re.fullmatch(r"\w[\w.+-]*", word):
            raise HarnessError(f"{word!r} cannot name a {what}. Use letters, digits and _ . + -")
    files = draft_files(task, board, gpu)
    problem = load_draft(files, task.origin)
    _refuse_other_interface(problem, task.origin)
    starter = make_starter(problem, task.templates)
    if starter.origin is Origin.TEMPLATE and _would_be_rejected(starter, problem):
        starter = make_starter(problem, {})
    files[starter.name] = starter.text.encode()
    write_files(folder, files)
    notes = (*notes, *gpu_notes, *_limits(problem))
    return NewWorkspace(folder, problem, tuple(files), starter, notes)


def _choose_gpu(task: TaskBundle, wanted: str | None) -> tuple[str, list[str]]:
    listed = ", ".join(task.gpus)
    if wanted:
        # The server's names are case-sensitive.
        spellings = {gpu.casefold(): gpu for gpu in (MI355X.name, *task.gpus)}
        gpu = spellings.get(wanted.casefold(), wanted)
        unlisted = task.gpus and gpu not in task.gpus
        return gpu, [f"The board lists {listed}, and not {gpu}."] if unlisted else []
    if not task.gpus:
        note = f"The task names no GPU, so it is set to the emulator's, {MI355X.name}."
        return MI355X.name, [f"{note} Use --gpu to choose another."]
    note = f"The board runs on {listed}. The first was taken; use --gpu to choose another."
    return task.gpus[0], [note] if task.gpus[1:] else []


def _refuse_other_interface(problem: Problem, origin: str) -> None:
    if problem.language != "py":
        return
    if missing := [name for name in _INTERFACE if not reference_has(problem, name)]:
        raise HarnessError(
            f"{origin} has an interface of its own: its reference.py has no "
            f"{' and no '.join(missing)}. The harness cannot check it; use the popcorn CLI."
        )


def _would_be_rejected(starter: Starter, problem: Problem) -> bool:
    """Some official templates are older than the server's rules."""
    variant = Variant(Path(starter.name), starter.text.encode())
    return verdict_of(source_findings(variant, problem)) is Verdict.FAIL


def _limits(problem: Problem) -> Iterator[str]:
    remote = "`--on remote` and `submit` send it to the board."
    if problem.multi_gpu:
        yield f"This is a multi-GPU task, which the harness cannot run locally. {remote}"
    if problem.language != "py":
        yield f"This is a CUDA-language task, which the harness cannot run locally. {remote}"
    if problem.deadline and problem.deadline < datetime.now(UTC):
        yield f"The board's deadline, {problem.deadline:%Y-%m-%d %H:%M} UTC, has passed."
