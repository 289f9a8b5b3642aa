"""The `new` and `list` commands."""

from typing import Annotated

import typer

from harness.cli.options import JsonOption, workspace_context
from harness.commands.versions import list_versions, new_version
from harness.report.documents import versions_document
from harness.report.terminal import print_json
from harness.report.versions import print_new_version, print_versions


def new(
    name: Annotated[str, typer.Argument(help="A new name, or a variant to continue.")],
    source: Annotated[
        str | None, typer.Option("--from", metavar="VARIANT", help="Copy this variant instead.")
    ] = None,
) -> None:
    """Start the next version of a variant from its newest one."""
    with workspace_context() as context:
        variant, parent = new_version(context, name, source)
    print_new_version(variant, parent)


def list_(as_json: JsonOption = False) -> None:
    """Show each version with its parent, its verdict and its best time."""
    with workspace_context() as context:
        versions = list_versions(context)
    if as_json:
        print_json(versions_document(versions))
    else:
        print_versions(versions)
