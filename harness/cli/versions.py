"""The commands that keep versions: `new`, `import`, `restore`, `note`, `diff` and `list`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import (
    VARIANT_HELP,
    GpuOption,
    JsonOption,
    VariantArgument,
    workspace_context,
)
from harness.commands.diff import diff_variants
from harness.commands.import_files import import_files
from harness.commands.restore import restore_version
from harness.commands.versions import list_versions, new_version, note_version
from harness.core.paths import expand_home
from harness.report.difference import difference_document, print_difference
from harness.report.documents import versions_document
from harness.report.imports import imported_document, print_imported
from harness.report.restore import print_restored, restored_document
from harness.report.terminal import print_json
from harness.report.versions import print_new_version, print_note, print_versions


def new(
    name: Annotated[str, typer.Argument(help="A new name, or a variant to continue.")],
    source: Annotated[
        str | None, typer.Option("--from", metavar="VARIANT", help="Copy this variant instead.")
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="What this version is to try.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Start the next version of a variant from its newest one."""
    with workspace_context() as context:
        variant, parent = new_version(context, name, source, note)
    if as_json:
        names = {"variant": variant.name, "parent": parent and parent.name}
        print_json({**names, "path": variant.path, "note": note or None})
    else:
        print_new_version(variant, parent)


def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Folders or files.")],
    history: Annotated[
        bool, typer.Option("--history", help="Also take each file's past versions from git.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be copied, and write nothing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Copy existing submissions into the workspace, as versions."""
    with workspace_context() as context:
        imported = import_files(context, list(map(expand_home, paths)), history, dry_run)
    if as_json:
        print_json(imported_document(imported))
    else:
        print_imported(imported)


def restore(
    name: VariantArgument,
    hash_start: Annotated[
        str,
        typer.Option(
            "--hash", metavar="HASH", help="Restore the state with this hash, not the latest one."
        ),
    ] = "",
    as_json: JsonOption = False,
) -> None:
    """Get back the bytes that a file had when it was checked or timed, as a new file."""
    with workspace_context() as context:
        restored = restore_version(context, name, hash_start)
    if as_json:
        print_json(restored_document(restored))
    else:
        print_restored(restored)


def note(
    name: VariantArgument,
    text: Annotated[str, typer.Argument(help='It replaces any earlier note; "" removes that.')],
    as_json: JsonOption = False,
) -> None:
    """Say what a version tries, for `list` and the report."""
    with workspace_context() as context:
        variant, replaced = note_version(context, name, text)
    if as_json:
        print_json({"variant": variant.name, "note": text or None, "replaced": replaced})
    else:
        print_note(variant, text, replaced)


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help=VARIANT_HELP)],
    second: Annotated[
        str | None,
        typer.Argument(
            metavar="[B]", help="The newer one. Without it, A is compared with its parent."
        ),
    ] = None,
    since: Annotated[
        bool,
        typer.Option(
            "--since",
            help="Compare A with its own contents when it was last checked or timed, before its "
            "edits. This is the default for a version with no parent.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show how two versions differ: in source, verdict, counts and times."""
    with workspace_context() as context:
        difference = diff_variants(context, first, second, since)
    if as_json:
        print_json(difference_document(difference))
    else:
        print_difference(difference)


def list_(
    word: Annotated[
        str, typer.Argument(metavar="[WORD]", help="Only versions with this in their name or note.")
    ] = "",
    gpu: GpuOption = None,
    whole: Annotated[bool, typer.Option("--all", help="Do not cut a long list or note.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show each version with its parent, its verdict, its best time and its note."""
    with workspace_context(gpu=gpu) as context:
        versions = list_versions(context, word)
    if as_json:
        print_json(versions_document(versions))
    else:
        print_versions(context.problem, versions, whole)
