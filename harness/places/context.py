"""What every place and every command works with."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.core.problem import Problem
from harness.core.progress import Progress
from harness.ledger.database import Ledger, open_ledger
from harness.runner.cluster import join_cluster
from harness.runner.executor import Executor
from harness.runner.local import LocalExecutor
from harness.workspace.folder import Workspace, find_workspace


@dataclass(frozen=True)
class Context:
    workspace: Workspace
    ledger: Ledger
    executor: Executor
    progress: Progress

    @property
    def problem(self) -> Problem:
        return self.workspace.problem


@contextmanager
def open_context(
    start: Path, progress: Progress, jobs: int | None = None, ray: str | None = None
) -> Iterator[Context]:
    """Open the workspace at or above `start`. `jobs` limits the workers that run at once."""
    workspace = find_workspace(start)
    with open_ledger(workspace.ledger_path, progress.note) as ledger, ExitStack() as cleanup:
        executor: Executor = LocalExecutor(workspace.cache, jobs, progress)
        if ray is not None:
            progress.step(f"joining the Ray cluster at {ray}")
            executor = cleanup.enter_context(join_cluster(ray, jobs))
        yield Context(workspace, ledger, executor, progress)
