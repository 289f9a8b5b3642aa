"""The `#!POPCORN key value` lines of a submission."""

import re
from dataclasses import dataclass

_DIRECTIVE = re.compile(r"(?:#|//)!POPCORN(?:\s+(\S+)(.*))?\s*")


@dataclass(frozen=True)
class Directive:
    line: int
    key: str  # lower case; empty for a bare marker
    values: tuple[str, ...]
    # The server reads only the opening run of comment lines; the official CLI reads them all.
    in_header: bool


def read_directives(text: str) -> list[Directive]:
    directives = []
    in_header = True
    for number, line in enumerate(text.splitlines(), start=1):
        in_header = in_header and line.startswith(("#", "//"))
        if found := _DIRECTIVE.fullmatch(line):
            key, values = (found[1] or "").lower(), tuple((found[2] or "").split())
            directives.append(Directive(number, key, values, in_header))
    return directives


def declared_gpus(text: str) -> tuple[str, ...]:
    """The GPUs that a file says it is written for; empty if it does not say."""
    lines = [each for each in read_directives(text) if each.key in ("gpu", "gpus")]
    return lines[-1].values if lines else ()
