"""Finds what the server would reject in a file, without sending it or running it.

An error is something that the server or its runner would certainly do. The rest are warnings.
"""

import base64
import json
import zlib
from collections.abc import Iterator

from harness.core.directives import BOARD_KEY, GPU_KEYS, read_directives
from harness.core.findings import Finding, Kind, error, warning
from harness.core.problem import Problem
from harness.core.variant import MAX_SOURCE_BYTES, Variant
from harness.popcorn.guard import guard_findings
from harness.popcorn.python_source import python_findings

SUFFIXES = (".py", ".cu", ".cuh", ".cpp")
FORBIDDEN_LETTERS = "stream"
MAX_LINES_NAMED = 20

# These GPUs run jobs as GitHub workflows. The task and the file travel as one compressed input,
# and GitHub caps inputs at 65,535 characters. The MXFP4 task, evaluator included, takes 9,950.
WORKFLOW_GPUS = frozenset({"MI250", "MI300", "MI300x8", "MI355X", "B200_Nebius", "NVIDIA"})
WORKFLOW_INPUT_CHARS = 65_535
TYPICAL_TASK_CHARS = 9_950


def source_findings(variant: Variant, problem: Problem, screen: bool = True) -> list[Finding]:
    """Findings about the file's contents. With `screen`, KernelGuard is run on it too."""
    if unreadable := _unreadable(variant):
        return [unreadable]
    findings = [
        *_forbidden_letters(variant),
        *_bad_directives(variant, problem.board),
        *_too_large_to_dispatch(variant, problem),
    ]
    if problem.language == "py":
        findings += python_findings(variant, problem)
    if screen and not any(finding.kind is Kind.SYNTAX for finding in findings):
        findings += guard_findings(variant.text)
    return findings


def name_findings(variant: Variant) -> list[Finding]:
    """Findings about the file's name, which can change while its contents stay the same."""
    from better_profanity import profanity  # the server's own filter; it loads its list on import

    name = variant.path.name
    if not name.endswith(SUFFIXES):
        message = f"the server takes only names that end in {', '.join(SUFFIXES)}. Rename {name}."
    elif profanity.contains_profanity(name):
        message = (
            f"the server's profanity filter, which reads digits as letters, rejects the name "
            f"{name}. Rename the file."
        )
    else:
        return []
    return [error(Kind.FILE_NAME, message)]


def _unreadable(variant: Variant) -> Finding | None:
    if len(variant.source) > MAX_SOURCE_BYTES:
        message = f"the file is over the server's limit of {MAX_SOURCE_BYTES:,} bytes. Shorten it."
        return error(Kind.FILE_SIZE, message)
    if not variant.text:
        return error(Kind.FILE_SIZE, "the file is empty. Write the submission, and save it.")
    try:
        variant.source.decode()
    except UnicodeDecodeError as undecodable:
        byte = variant.source[undecodable.start]
        return error(
            Kind.ENCODING,
            f"the file is not UTF-8 (byte {byte:#04x}), which the server needs. Save it as UTF-8.",
            line=len(variant.source[: undecodable.start + 1].splitlines()),
        )
    return None


def _forbidden_letters(variant: Variant) -> Iterator[Finding]:
    hits = [
        (number, line.decode("utf-8-sig").strip())
        for number, line in enumerate(variant.source.splitlines(), start=1)
        if FORBIDDEN_LETTERS.encode() in line.lower()
    ]
    if not hits:
        return
    detail = [f"line {number}: {line[:120]}" for number, line in hits[:MAX_LINES_NAMED]]
    if len(hits) > MAX_LINES_NAMED:
        detail.append(f"and {len(hits) - MAX_LINES_NAMED} more lines")
    yield error(
        Kind.FORBIDDEN_WORD,
        f"the server rejects any file with the letters `{FORBIDDEN_LETTERS}` in it, even in a "
        "comment or a longer word, because work on another stream is against the rules. "
        "Reword a comment, and launch with no such argument, as in `kernel<<<grid, block>>>`.",
        line=hits[0][0],
        detail="\n".join(detail),
    )


def _bad_directives(variant: Variant, board: str) -> Iterator[Finding]:
    first_lines: dict[str, int] = {}
    for directive in read_directives(variant.text):
        key = GPU_KEYS[0] if directive.key in GPU_KEYS else directive.key
        other_board = key == BOARD_KEY and directive.values[:1] not in ((), (board,))
        if not directive.in_header:
            if other_board:
                message = (
                    f"this line names the board {directive.values[0]}, not {board}. The server "
                    "ignores it, as it is below the opening comments. Correct or remove it."
                )
                yield warning(Kind.DIRECTIVE, message, directive.line)
            continue
        if key and key not in (BOARD_KEY, *GPU_KEYS):
            fault = f"the unknown key `{key}`. Use `{BOARD_KEY}` or `gpu`, or remove the line"
        elif not directive.values:
            fault = f"no value. Write `#!POPCORN {BOARD_KEY} {board}` or `#!POPCORN gpu NAME`"
        elif first_lines.setdefault(key, directive.line) != directive.line:
            fault = f"a second `{key}`; line {first_lines[key]} has the first. Remove one"
        elif other_board:
            fault = f"another board's name, {directive.values[0]}. Change it to {board}"
        else:
            continue
        yield error(Kind.DIRECTIVE, f"the server rejects a directive with {fault}.", directive.line)


def _too_large_to_dispatch(variant: Variant, problem: Problem) -> Iterator[Finding]:
    if problem.gpu not in WORKFLOW_GPUS:
        return
    # A workspace may lack the evaluator that the server sends along.
    task_chars = _packed_chars(problem.files) if problem.main else TYPICAL_TASK_CHARS
    room, size = WORKFLOW_INPUT_CHARS - task_chars, _packed_chars(variant.text)
    if size > room:
        yield warning(
            Kind.FILE_SIZE,
            f"the file compresses to {size * 3 / 4000:.0f} kB, and a job for {problem.gpu} has "
            f"room for about {room * 3 / 4000:.0f} kB. The upload would probably use a run and "
            "then fail to start. Shorten the file.",
        )


def _packed_chars(value: object) -> int:
    return len(base64.b64encode(zlib.compress(json.dumps(value).encode())))
