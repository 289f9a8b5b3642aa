"""Finding the workspace and loading its problem."""

import os
from dataclasses import dataclass
from pathlib import Path

from harness.core.chips import board_spelling
from harness.core.errors import HarnessError
from harness.core.paths import expand_home
from harness.core.problem import Problem
from harness.core.targets import with_chosen_gpu
from harness.workspace.config import CONFIG_FILE, SUBMISSION_SOURCE, Config, read_config

BOARDS_FOLDER = "boards"
REFERENCE_FILE = "reference.py"
MAX_TASK_FILE_BYTES = 1_000_000


@dataclass(frozen=True)
class Workspace:
    root: Path
    problem: Problem
    aiter_source: Path | None
    run_on: str | None
    rental_timeout_s: int

    @property
    def submissions(self) -> Path:
        return self.root / "submissions"

    @property
    def state(self) -> Path:
        return state_folder(self.root)

    @property
    def ledger_path(self) -> Path:
        return self.state / "ledger.sqlite"


def find_workspace(start: Path, gpu: str | None = None) -> Workspace:
    """Load the workspace in `start` or the nearest folder above it. `gpu` is that of `--gpu`."""
    root = find_root(start)
    if root is None:
        raise HarnessError(
            f"no {CONFIG_FILE} in {start} or above it. "
            "Go to a workspace, or run `harness init DIR`."
        )
    config = read_config(root / CONFIG_FILE)
    problem = _problem(root, config)
    if gpu is not None:
        problem = with_chosen_gpu(problem, gpu)
    return Workspace(
        root, problem, _aiter_source(root, config), config.run_on, config.rental_timeout
    )


def find_root(start: Path) -> Path | None:
    return next((each for each in (start, *start.parents) if (each / CONFIG_FILE).is_file()), None)


def state_folder(root: Path) -> Path:
    """The folder for all that the harness writes. It tells git to ignore itself."""
    folder = root / ".harness"
    if not folder.is_dir():
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


def read_task_text(path: Path) -> str:
    """One of a task's own files, such as reference.py."""
    if path.stat().st_size > MAX_TASK_FILE_BYTES:
        raise HarnessError(
            f"{path} is over the limit of {MAX_TASK_FILE_BYTES:,} bytes. Shorten it."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as undecodable:
        raise HarnessError(f"{path} is not UTF-8. Save it as UTF-8.") from undecodable


def _problem(root: Path, config: Config) -> Problem:
    files = {
        file.name: _read_named(root, file.source)
        for file in config.files
        if file.source != SUBMISSION_SOURCE
    }
    if config.lang == "py" and REFERENCE_FILE not in files:
        raise HarnessError(f"{root / CONFIG_FILE}: `files` has no {REFERENCE_FILE}. Add it.")
    main = config.config.get("main")
    return Problem(
        board=config.leaderboard,
        gpu=config.gpu,
        tests=tuple(config.tests),
        benchmarks=tuple(config.benchmarks),
        files=files,
        ranking=config.ranking_by,
        deadline=config.deadline,
        test_timeout_s=config.test_timeout,
        benchmark_timeout_s=config.benchmark_timeout,
        ranked_timeout_s=config.ranked_timeout,
        main=main if isinstance(main, str) and main in files else None,
        language=config.lang,
        multi_gpu=config.multi_gpu,
        probes=_read_named(root, config.probes) if config.probes else None,
        runner_modules=frozenset(config.runner_modules),
        flush=config.flush,
        timer=config.timer,
        default_gpu=config.gpu,
        board_gpus=tuple(map(board_spelling, config.gpus)),
    )


def _read_named(root: Path, source: str) -> str:
    try:
        return read_task_text(root / source)
    except FileNotFoundError as missing:
        raise HarnessError(
            f"{CONFIG_FILE} names {source}, which is not in {root}. Restore it or correct the name."
        ) from missing


def _aiter_source(root: Path, config: Config) -> Path | None:
    if override := os.environ.get("HARNESS_AITER_SOURCE"):
        folder = expand_home(override).resolve()
    elif config.aiter_source:
        folder = (root / expand_home(config.aiter_source)).resolve()
    else:
        return None
    if not (folder / "aiter" / "__init__.py").is_file():
        raise HarnessError(
            f"aiter_source is {folder}, which holds no aiter/__init__.py. "
            "Point it at the top of a ROCm/aiter checkout."
        )
    return folder
