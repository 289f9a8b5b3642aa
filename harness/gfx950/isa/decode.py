"""From a line of assembly to the step that executes it."""

from functools import lru_cache

from harness.gfx950.isa import (  # noqa: F401  (each module fills in its part of the table)
    compare,
    control,
    convert,
    floating,
    global_memory,
    integer,
    lanes,
    local_memory,
    matrix,
    packed,
    scalar,
)
from harness.gfx950.isa.table import TABLE, Step, register_set
from harness.gfx950.syntax import Instruction


@lru_cache(maxsize=1 << 16)
def decode(text: str) -> Step:
    """Raises Unsupported unless the opcode, every operand and every modifier is understood."""
    parsed = Instruction(text)
    builder = TABLE.get(parsed.opcode) or parsed.refuse(f"instruction {parsed.opcode}")
    built = builder(parsed)
    for modifier in parsed.modifiers:
        parsed.refuse(f"modifier {modifier}")
    step = built if isinstance(built, Step) else Step(built)
    if step.uses < 0:
        step.uses = register_set(parsed.operands)
    return step
