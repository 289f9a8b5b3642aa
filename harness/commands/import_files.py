"""`harness import`: copy existing work into `submissions/`. No file is run or changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from harness.core.errors import HarnessError
from harness.core.variant import MAX_SOURCE_BYTES, digest_of, split_name
from harness.ledger.database import transaction
from harness.ledger.lineage import Lineage, set_lineage
from harness.ledger.notes import set_note
from harness.places.context import Context
from harness.workspace.git_history import open_blobs, revisions
from harness.workspace.outside_files import family_names, files_under, objection
from harness.workspace.variants import Shelf


@dataclass(frozen=True)
class Copied:
    origin: str
    variant: str
    parent: str | None
    note: str


@dataclass(frozen=True)
class Skipped:
    origin: str
    reason: str
    # The variant that has its bytes, if that is the reason.
    twin: str | None = None


@dataclass
class Imported:
    dry_run: bool
    copied: list[Copied] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


@dataclass(frozen=True)
class _Found:
    """One version of a file."""

    folder: Path
    path: PurePath
    origin: str
    source: bytes
    note: str
    # The hash of the version that it was edited from.
    parent: str | None = None


def import_files(context: Context, paths: Sequence[Path], history: bool, dry_run: bool) -> Imported:
    for path in paths:
        if not path.exists():
            raise HarnessError(f"there is no file or folder {path}. Check the path.")
    imported, found = Imported(dry_run), []
    for path in paths:
        context.progress.step(f"reading {path}")
        past = list(_past_versions(context, path, imported)) if history else []
        found += [*past, *_present_versions(context, path, past, imported)]

    shelf = Shelf(context.workspace, dry_run)
    families = family_names({(each.folder, each.path) for each in found})
    added = set()
    context.progress.step(f"copying up to {len(found):,} files")
    for each in found:
        if twin := shelf.name_of(digest_of(each.source)):
            if (each.folder, each.path, twin) not in added:  # or it is the last commit's version
                imported.skipped.append(Skipped(each.origin, f"{twin} has the same bytes", twin))
            continue
        parent = shelf.name_of(each.parent) if each.parent else None
        name = shelf.add(families[each.folder, each.path], each.source)
        added.add((each.folder, each.path, name))
        imported.copied.append(Copied(each.origin, name, parent, each.note))
        if not dry_run:
            with transaction(context.ledger):
                set_lineage(context.ledger, name, Lineage(parent, "import"))
                set_note(context.ledger, name, each.note)
    return imported


def _past_versions(context: Context, given: Path, imported: Imported) -> Iterator[_Found]:
    folder = given if given.is_dir() else given.parent
    # For each blob, the hash of the nearest version, itself or before it, that is taken.
    nearest: dict[str, str | None] = {}
    changes = revisions(folder, f"*.{context.problem.language}")
    with open_blobs(folder) as blobs:
        for each in changes:
            if not given.is_dir() and str(each.path) != given.name:
                continue
            origin, source = f"{folder / each.path} at {each.commit}", blobs.read(each.blob)
            parent = nearest[each.blob] = nearest.get(each.earlier_blob)
            if source is None:
                imported.skipped.append(Skipped(origin, "the repository lacks its contents"))
            elif reason := objection(source, context.problem):
                imported.skipped.append(Skipped(origin, reason))
            else:
                nearest[each.blob] = digest_of(source)
                yield _Found(folder.resolve(), each.path, origin, source, each.subject, parent)


def _present_versions(
    context: Context, given: Path, past: Sequence[_Found], imported: Imported
) -> list[_Found]:
    """Oldest first: by the version in their names, and then by when they were changed."""

    def unreadable(failure: OSError, path: Path | None = None) -> None:
        reason = f"it cannot be read ({failure.strerror})"
        imported.skipped.append(Skipped(str(path or failure.filename), reason))

    folder = given if given.is_dir() else given.parent
    committed = {each.path: digest_of(each.source) for each in past}
    found: list[tuple[int, float, int, _Found]] = []
    files = [given]
    if given.is_dir():
        files = list(files_under(given, f".{context.problem.language}", unreadable))
    for file in files:
        try:
            changed_s, source = file.stat().st_mtime, b""
            if file.is_file():
                with file.open("rb") as opened:
                    source = opened.read(MAX_SOURCE_BYTES + 1)
        except OSError as failure:
            unreadable(failure, file)
            continue
        path = file.relative_to(folder)
        if reason := objection(source, context.problem):
            imported.skipped.append(Skipped(str(file), reason))
        else:
            note, parent = f"imported from {path}", committed.get(path)
            version = _Found(folder.resolve(), path, str(file), source, note, parent)
            found.append((split_name(file.stem)[1], changed_s, len(found), version))
    return [version for *_, version in sorted(found)]
