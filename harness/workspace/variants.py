"""The files in `submissions/`: finding them by name, and writing the next version."""

import difflib
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.paths import expand_home
from harness.core.variant import MAX_SOURCE_BYTES, Variant, split_name
from harness.workspace.folder import BOARDS_FOLDER, Workspace
from harness.workspace.unfinished import require_finished
from harness.workspace.whole_files import write_atomically

# The longest name that is made from a path, in bytes of UTF-8.
MADE_NAME_BYTES = 80


def all_variants(workspace: Workspace) -> list[Variant]:
    """Every version of every variant, by name and then by version."""
    return [_load(path) for path in _paths(workspace)]


def select_variants(workspace: Workspace, names: Sequence[str]) -> list[Variant]:
    """The named variants, each once, or all of them if none is named."""
    if not names:
        if variants := all_variants(workspace):
            return variants
        raise HarnessError(f"{workspace.submissions} has no variants. Run `harness new NAME`.")
    chosen: dict[str, Variant] = {}
    for variant in (find_variant(workspace, name) for name in names):
        twin = chosen.setdefault(variant.name, variant)
        if not twin.path.samefile(variant.path):
            raise HarnessError(f"{twin.path} and {variant.path} have one name. Rename one of them.")
    return list(chosen.values())


def find_variant(workspace: Workspace, name: str) -> Variant:
    """Resolve a path, a name with its version, or a bare name for its newest version."""
    paths = _paths(workspace)
    if "/" not in name:
        exact = [path for path in paths if name in (path.stem, path.name)]
        family = [path for path in paths if split_name(path.stem)[0] == name]
        if exact and not Path(name).is_file():
            return _load(exact[0])
        if family:
            newest = _load(family[-1])
            require_finished(workspace, newest)
            return newest
    path = expand_home(name)
    if path.is_file():
        return _load(path)
    if path.is_dir():
        raise HarnessError(f"{name} is a folder. Name a file in it.")
    if "/" in name or path.suffix:
        raise HarnessError(f"there is no file {name}. Check the path.")
    known = {path.stem for path in paths} | {split_name(path.stem)[0] for path in paths}
    close = difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean {close[0]}?" if close else "`harness list` shows them all."
    if boards := _other_boards_with(workspace, name):
        hint = f"Name its board, with --board or BOARD=: {', '.join(boards)}."
    raise HarnessError(f"there is no variant named {name!r} for {workspace.problem.board}. {hint}")


def find_unambiguous(workspace: Workspace, name: str) -> Variant:
    """As `find_variant`, but refuse `fused` if there are both fused.py and versions of it.

    Either may be the current work: `harness new` goes on from such a file, and people also keep
    editing it and save numbered copies.
    """
    variant = find_variant(workspace, name)
    newest = newest_version(workspace, name)
    if newest and newest.source != variant.source:
        raise HarnessError(
            f"{name} could mean {variant.path.name} or its newest version, {newest.name}. "
            "Name one of them in full."
        )
    return variant


def newest_version(workspace: Workspace, family: str) -> Variant | None:
    paths = [path for path in _paths(workspace) if split_name(path.stem)[0] == family]
    return _load(paths[-1]) if paths else None


def write_next_version(workspace: Workspace, family: str, source: bytes) -> Variant:
    """Save `source` as the family's next version. No existing file is ever replaced."""
    # A file whose name starts with `_` is no variant.
    if not re.fullmatch(r"(?!_)\w[\w-]{0,99}", family):
        raise HarnessError(
            f"{family!r} cannot name a variant. Start with a letter or a digit, and go on with "
            "those, _ and -."
        )
    newest = newest_version(workspace, family)
    version = split_name(newest.name)[1] + 1 if newest else 1
    return write_version(workspace, family, version, source)


def family_name(*parts: str) -> str:
    """A variant's name, made from file and folder names that may hold any character."""
    name = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", "_".join(parts)))
    end = name.encode()[-MADE_NAME_BYTES:].decode(errors="ignore")
    return end.strip("_-") or "submission"


def write_version(workspace: Workspace, family: str, version: int, source: bytes) -> Variant:
    """Save `source` as this version, or as the first free one after it."""
    workspace.submissions.mkdir(exist_ok=True)
    while True:
        path = workspace.submissions / f"{family}_v{version}{_suffix(workspace)}"
        try:
            write_atomically(path, source, overwrite=False)
        except FileExistsError:  # another harness took this number
            version += 1
        else:
            return Variant(path, source)


def read_source(path: Path) -> bytes:
    """Read at most one byte past the server's limit, which is enough to refuse the file."""
    with path.open("rb") as file:
        return file.read(MAX_SOURCE_BYTES + 1)


def snapshot_key(workspace: Workspace, path: Path) -> str:
    """The key of a file's snapshots in the ledger: its name, or outside submissions/ its path."""
    folder = path.parent.resolve()
    return path.stem if folder == workspace.submissions.resolve() else (folder / path.name).as_uri()


def _other_boards_with(workspace: Workspace, name: str) -> list[str]:
    files = (workspace.root / BOARDS_FOLDER).glob("*/submissions/*")
    named = (path for path in files if name in (path.stem, split_name(path.stem)[0]))
    return sorted({path.parts[-3] for path in named})


def _suffix(workspace: Workspace) -> str:
    return f".{workspace.problem.language}"


def _paths(workspace: Workspace) -> list[Path]:
    suffix = _suffix(workspace)
    files = (path for path in workspace.submissions.glob("[!._]*") if path.suffix.lower() == suffix)
    return sorted(filter(Path.is_file, files), key=lambda path: split_name(path.stem))


def _load(path: Path) -> Variant:
    readable = os.fsencode(path.name).decode(errors="backslashreplace")
    if readable != path.name:
        raise HarnessError(f"the name of {path.parent / readable} is not UTF-8. Rename the file.")
    return Variant(path, read_source(path))
