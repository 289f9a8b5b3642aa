"""Pairs of instructions that must stand some wait states apart.

For these the hardware has no interlock: the second instruction simply gets a stale value. A
compiler pads its own code with s_nop, but it cannot see into inline assembly. The rules are the
commonest of those in sections 4.5 and 7.6 of the CDNA4 ISA guide.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from harness.gfx950.syntax import VGPR, Instruction, register_set

# (trait of the writer, trait of the user): wait states
_RULES = {
    ("alu", "matrix"): 2,
    ("alu", "cross-lane"): 2,
    ("alu", "read-lane"): 1,
    ("partial", "alu"): 1,
    ("transcendental", "plain"): 1,
    ("to-scalar", "memory"): 5,
    ("alu", "small matrix"): 2,
    **{("small matrix", user): 4 for user in ("alu", "memory", "lds")},
    # The least that the larger ones need; the longest need 20.
    **{("matrix", user): 7 for user in ("alu", "memory", "lds")},
}
_REACH = max(_RULES.values())
_MATRIX_STATES = 4  # The least time for which a larger one occupies the matrix unit.


@dataclass(frozen=True, slots=True)
class Timing:
    traits: frozenset[str] = frozenset()
    writes: int = 0  # Sets of registers, as bit masks.
    reads: int = 0
    states: int = 1


def timing_of(parsed: Instruction) -> Timing:
    opcode, operands = parsed.opcode, parsed.operands
    if opcode == "s_nop":
        return Timing(states=1 + int(operands[0].constant or 0) % 16)
    if opcode.startswith(("s_branch", "s_setpc", "s_swappc", "s_endpgm")):
        return Timing(states=_REACH)  # The next line is not what runs next.
    if opcode.startswith("s_") or not operands:
        return Timing()
    if not opcode.startswith("v_"):
        loads = re.search("read|load", opcode) and "lds" not in (
            *parsed.modifiers,
            *opcode.split("_"),
        )
        trait = "lds" if opcode.startswith("ds_") else "memory"
        return Timing(frozenset([trait]), reads=register_set(operands[bool(loads) :]))
    writes, reads = register_set(operands[:1]), register_set(operands[1:])
    if "_4x4x" in opcode:
        return Timing(frozenset(["small matrix"]), writes, reads, _MATRIX_STATES // 2)
    if opcode.startswith("v_mfma"):
        return Timing(frozenset(["matrix"]), writes, reads, _MATRIX_STATES)
    selection = parsed.modifiers.get("op_sel", [])
    narrows = re.match(r"v_cvt_(scalef32_)?pk_(fp4|fp8|bf8)", opcode)
    transcendental = re.match("v_(exp|log|rcp|rsq|sqrt|sin|cos)_", opcode)
    traits = {
        "alu": True,
        "transcendental": transcendental,
        "plain": not transcendental,
        "cross-lane": "row_mask" in parsed.modifiers or opcode.startswith("v_permlane"),
        "read-lane": opcode.startswith("v_read"),
        "to-scalar": not writes >> VGPR,
        "partial": parsed.modifiers.get("dst_sel", "DWORD") != "DWORD"
        or (narrows and any(selection)),
    }
    if narrows or opcode.startswith("v_permlane"):
        reads |= writes
    return Timing(frozenset(trait for trait, holds in traits.items() if holds), writes, reads)


def too_close(code: Iterable[Timing | None]) -> Iterator[tuple[int, int, int]]:
    """(writer, user, wait states needed), by position. None stands for a line that never ran."""
    recent: list[tuple[int, Timing, int]] = []  # With the time at which each was over.
    now = 0
    for position, timing in enumerate(code):
        if timing is None:
            recent = []
            continue
        recent = [entry for entry in recent if now - entry[2] < _REACH]
        for earlier, writer, ended in recent:
            if writer.writes & timing.reads:
                pairs = ((first, second) for first in writer.traits for second in timing.traits)
                needed = max(_RULES.get(pair, 0) for pair in pairs)
                if now - ended < needed:
                    yield earlier, position, needed
        now += timing.states
        if timing.writes:
            recent.append((position, timing, now))
