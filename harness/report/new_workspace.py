"""The output of `init`, for the terminal and as JSON."""

import shlex
from pathlib import Path

from harness.commands.init import NewWorkspace
from harness.report.terminal import say


def print_new_workspace(made: NewWorkspace) -> None:
    problem = made.problem
    say(f"Made a workspace for {problem.board} on {problem.gpu} in {made.folder}.", "bold")
    say(
        f"Test cases: {len(problem.tests)}. Benchmark cases: {len(problem.benchmarks)}, "
        f"ranked by `{problem.ranking}`."
    )
    for name in sorted(made.files, key=lambda name: ("/" in name, name)):
        origin = made.starter.origin if made.starter and name == made.starter.name else None
        say(f"  {name}  ({origin})" if origin else f"  {name}", "dim")
    for note in made.notes:
        say(note, "yellow")
    here = made.folder.resolve() == Path.cwd()
    enter = "" if here else f"cd {shlex.quote(str(made.folder))} && "
    local = problem.language == "py" and not problem.multi_gpu
    say(f"Next: {enter}harness check{'' if local else ' --on remote'}")


def new_workspace_document(made: NewWorkspace) -> dict[str, object]:
    return {
        "folder": made.folder.absolute(),
        "board": made.problem.board,
        "gpu": made.problem.gpu,
        "files": sorted(made.files),
        "notes": made.notes,
    }
