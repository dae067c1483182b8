"""bosal.h is the one declaration of the options and the enumerations. The runtime and wrappers read them from it."""

import re
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("bosal.h")

_TEXT = HEADER.read_text(encoding="utf-8")
_TYPES = {"uint64_t": "u8", "int32_t": "i4", "float": "f4"}


def _body(kind: str, name: str) -> str:
    return _TEXT.partition(f"typedef {kind} {name} {{")[2].partition(f"}} {name};")[0]


def _enumeration(name: str, prefix: str) -> dict[str, int]:
    return {member.lower(): int(value) for member, value in re.findall(rf"{prefix}(\w+) = (\d+)", _body("enum", name))}


OPTIONS = np.dtype(
    [(name, _TYPES[kind]) for kind, name in re.findall(r"^ +(\w+) (\w+);", _body("struct", "bosal_options"), re.M)],
    align=True,
)
STATUS = _enumeration("bosal_status", "BOSAL_")
FINISH = _enumeration("bosal_finish", "BOSAL_FINISH_")
