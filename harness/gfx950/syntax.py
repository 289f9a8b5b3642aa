"""One line of LLVM's gfx950 assembly, split into opcode, operands and modifiers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from harness.core.errors import Unsupported

# All registers share one numbering. The first 128 are the ISA's own operand codes.
VCC, M0, EXEC, SCC, VGPR, AGPR, REGISTERS = 106, 124, 126, 128, 256, 512, 768

# Flat addresses with these upper halves mean LDS and scratch. No host address has them.
SHARED_APERTURE, PRIVATE_APERTURE = 0x1_0000 << 32, 0x2_0000 << 32

_FILES = {"s": (0, 106), "v": (VGPR, 256), "a": (AGPR, 256), "acc": (AGPR, 256)}
_NAMED = {
    "vcc": (VCC, 2),
    "vcc_lo": (VCC, 1),
    "vcc_hi": (VCC + 1, 1),
    "m0": (M0, 1),
    "exec": (EXEC, 2),
    "exec_lo": (EXEC, 1),
    "exec_hi": (EXEC + 1, 1),
    "src_scc": (SCC, 1),
    "scc": (SCC, 1),
}
_CONSTANTS = {"src_shared_base": SHARED_APERTURE, "src_private_base": PRIVATE_APERTURE}
_TOKEN = re.compile(r"(,\s*)?((?:[^\s,\[(]|\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\))+)")
_REGISTER = re.compile(r"(s|v|a|acc)(?:(\d+)|\[(\d+)(?::(\d+))?\])")
_INTEGER = re.compile(r"-?(0x[0-9a-fA-F]+|0b[01]+|[1-9]\d*|0)")
_ENCODING = re.compile(r"_(e32|e64|sdwa|dpp)$")


@dataclass(frozen=True)
class Operand:
    """Registers, a constant, or, with neither, a word such as a label or `off`."""

    text: str
    register: int | None = None
    count: int = 1
    constant: int | float | None = None
    negate: bool = False
    absolute: bool = False
    sign_extend: bool = False

    @property
    def registers(self) -> range:
        return (
            range(0) if self.register is None else range(self.register, self.register + self.count)
        )


class Instruction:
    """A parsed line. A builder takes the modifiers that it understands; any left is refused."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.operands: list[Operand] = []
        self.modifiers: dict[str, Any] = {}
        mnemonic, *tokens = _TOKEN.findall(re.sub(r":\s+", ":", text))
        self.opcode = _ENCODING.sub("", mnemonic[1].lower())
        for position, (comma, token) in enumerate(tokens):
            named = re.fullmatch(r"(\w+):(.+)", token)
            if named:
                self.modifiers[named[1]] = _modifier_value(named[2])
            elif comma or position == 0:
                self.operands.append(_operand(token))
            else:
                self.modifiers[token] = True

    def take(self, modifier: str, default: Any = None) -> Any:
        return self.modifiers.pop(modifier, default)

    def take_bits(self, modifier: str, count: int, default: int = 0) -> list[int]:
        """A per-operand modifier such as op_sel:[0,1], padded to `count` entries."""
        bits = self.take(modifier, [])
        if not isinstance(bits, list) or any(bit != default for bit in bits[count:]):
            self.refuse(f"modifier {modifier}:{bits}")
        return [*bits, *[default] * count][:count]

    def expect(self, count: int) -> list[Operand]:
        if len(self.operands) != count:
            self.refuse(f"form with {len(self.operands)} operands")
        return self.operands

    def refuse(self, what: str) -> NoReturn:
        raise Unsupported(f"the emulator lacks the gfx950 {what}, in `{self.text}`")


def register_set(operands: Iterable[Operand]) -> int:
    """Their registers, as a bit mask."""
    return sum({1 << register for operand in operands for register in operand.registers})


def _modifier_value(text: str) -> Any:
    if text.startswith("["):
        return [_modifier_value(item.strip()) for item in text[1:-1].split(",")]
    return int(text, 0) if _INTEGER.fullmatch(text) else text


def _operand(text: str) -> Operand:
    if _INTEGER.fullmatch(text):
        return Operand(text, constant=int(text, 0))
    if re.fullmatch(r"-?\d+\.\d*(e[-+]?\d+)?", text):
        return Operand(text, constant=float(text))
    if inner := re.fullmatch(r"-(.+)|neg\((.+)\)", text):
        return replace(_operand(inner[1] or inner[2]), text=text, negate=True)
    if inner := re.fullmatch(r"\|(.+)\||abs\((.+)\)", text):
        return replace(_operand(inner[1] or inner[2]), text=text, absolute=True)
    if inner := re.fullmatch(r"lit\((.+)\)", text):  # A small number encoded as a literal.
        return _operand(inner[1])
    if inner := re.fullmatch(r"sext\((.+)\)", text):
        return replace(_operand(inner[1]), text=text, sign_extend=True)
    if text in _NAMED:
        return Operand(text, *_NAMED[text])
    if match := _REGISTER.fullmatch(text):
        base, size = _FILES[match[1]]
        first = int(match[2] or match[3])
        last = int(match[4] or first)
        if first <= last < size:
            return Operand(text, base + first, last - first + 1)
    return Operand(text, constant=_CONSTANTS.get(text))
