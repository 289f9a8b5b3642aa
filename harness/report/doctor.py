"""The output of `doctor`, for the terminal and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from rich.text import Text

from harness.commands.doctor import Health, Item
from harness.report.terminal import plain, print_table

_STYLES = {Health.OK: "green", Health.MISSING: "yellow", Health.BROKEN: "red"}


def print_items(items: Sequence[Item]) -> None:
    rows = [(item.name, plain(item.health, _STYLES[item.health]), _details(item)) for item in items]
    print_table(("piece", "state", "details"), rows)


def items_document(items: Sequence[Item]) -> dict[str, object]:
    return {"items": [asdict(item) for item in items]}


def _details(item: Item) -> Text:
    found = plain(item.found)
    return found.append(plain(f"\n{item.advice}", "dim")) if item.advice else found
