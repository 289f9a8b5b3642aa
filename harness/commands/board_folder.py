"""`harness --board NAME`: a workspace for each further board, in boards/NAME, made on first use."""

from pathlib import Path

from filelock import FileLock

from harness.commands.init import init_from_checkout, require_plain_name
from harness.core.errors import HarnessError
from harness.core.paths import short_path
from harness.core.progress import Progress
from harness.workspace.config import CONFIG_FILE, read_config
from harness.workspace.folder import BOARDS_FOLDER, find_root, state_folder


def folder_for(start: Path, board: str | None, tasks: Path | None, progress: Progress) -> Path:
    """The workspace folder for a command started in `start`. `tasks` is a checkout of the tasks."""
    if tasks and not board:
        raise HarnessError("--tasks says where the task of --board is. Give --board too.")
    root = find_root(start)
    if root is None:
        if board:
            raise HarnessError(
                f"there is no workspace here to keep {BOARDS_FOLDER}/{board} in. "
                f"`harness init DIR --board {board}` makes one for that board."
            )
        return start
    board = board or _board_of_folder(root, start)
    if not board or _is_for(root, board):
        return root
    if root.parent.name == BOARDS_FOLDER and (root.parent.parent / CONFIG_FILE).is_file():
        return folder_for(root.parent.parent, board, tasks, progress)
    require_plain_name("board", board)
    folder = root / BOARDS_FOLDER / board
    if not (folder / CONFIG_FILE).is_file():
        with FileLock(state_folder(root) / "boards.lock"):
            if not (folder / CONFIG_FILE).is_file():  # another harness may have held the lock
                _set_up(folder, board, tasks, progress)
    return folder


def _is_for(root: Path, board: str) -> bool:
    return read_config(root / CONFIG_FILE).leaderboard == board


def _board_of_folder(root: Path, start: Path) -> str | None:
    """NAME, if `start` is inside a boards/NAME that has submissions but no task yet."""
    match start.relative_to(root).parts:
        case top, name, *_ if top == BOARDS_FOLDER and (root / top / name / "submissions").is_dir():
            return name
    return None


def _set_up(folder: Path, board: str, tasks: Path | None, progress: Progress) -> None:
    if tasks:
        made = init_from_checkout(folder, tasks, board, None)
    else:
        from harness.commands.init_board import init_from_board

        progress.step(f"asking the server for the task of {board}")
        try:
            made = init_from_board(folder, board, None)
        except HarnessError as failure:
            failure.args = (
                f"{failure} The task can also come from a checkout of gpu-mode/reference-kernels: "
                "name it with --tasks, or with TASKS= for make.",
            )
            raise
    progress.note(
        f"Put the task of {board} in {short_path(folder)}. Its GPU is the {made.problem.gpu}; "
        "--gpu, or GPU= for make, chooses another."
    )
