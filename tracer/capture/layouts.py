"""The layouts and constants of bpf/records.h, read from the header itself."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tracer.model.table import Column

BPF_DIRECTORY = Path(__file__).parents[1] / "bpf"
_HEADER = re.sub(r"/\*.*?\*/", "", (BPF_DIRECTORY / "records.h").read_text(), flags=re.S)
# Signed 64-bit columns subtract without surprises, and no value comes near the sign bit.
_TYPES = {"u8": "u1", "u16": "<u2", "u32": "<u4", "u64": "<i8"}

C = SimpleNamespace(**{name: int(value) for name, value in re.findall(r"(\w+) = (\d+),", _HEADER)})


def _field(kind: str, name: str, length: str) -> tuple[Any, ...]:
    if kind == "char":
        return name, f"S{length}"
    return (name, _TYPES[kind], (int(vars(C).get(length, length)),)) if length else (name, _TYPES[kind])


_FIELD = re.compile(r"(\w+) (\w+)(?:\[(\w+)\])?(?: : (\d+))?;")
_BODIES = dict(re.findall(r"struct (\w+) \{(.*?)\};", _HEADER, re.S))


class Bits(NamedTuple):
    """Where a bit field lies in a word, which has the name of its first field."""

    word: str
    shift: int
    width: int


def _layout(body: str) -> tuple[np.dtype[Any], dict[str, Bits]]:
    words, bit_fields, used = [], {}, 0
    for kind, name, length, width in _FIELD.findall(body):
        if not used:
            words.append(_field(kind, name, length))
        if width:
            bit_fields[name] = Bits(words[-1][0], used, int(width))
            used = (used + int(width)) % (8 * np.dtype(_TYPES[kind]).itemsize)
    return np.dtype(words), bit_fields


def column_of(records: Column, kind: str, field: str) -> Column:
    """One field of an array of records, as a table has it."""
    if bits := BIT_FIELDS[f"{kind}_record"].get(field):
        column = records[bits.word].astype(np.int64)
        column >>= bits.shift
        column &= (1 << bits.width) - 1
        return column
    return records[field] if records.dtype[field].kind == "S" else records[field].astype(np.int64)


STRUCTS = {name: _layout(body)[0] for name, body in _BODIES.items()}
BIT_FIELDS = {name: _layout(body)[1] for name, body in _BODIES.items()}
RECORDS = {name.removesuffix("_record"): kind for name, kind in STRUCTS.items() if name.endswith("_record")}
KIND_NUMBERS = {name: getattr(C, f"KIND_{name.upper()}") for name in RECORDS}
