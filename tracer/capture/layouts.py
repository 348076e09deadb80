"""The layouts and constants of bpf/records.h, read from the header itself."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

BPF_DIRECTORY = Path(__file__).parents[1] / "bpf"
_HEADER = re.sub(r"/\*.*?\*/", "", (BPF_DIRECTORY / "records.h").read_text(), flags=re.S)
# Signed 64-bit columns subtract without surprises, and no value comes near the sign bit.
_TYPES = {"u8": "u1", "u16": "<u2", "u32": "<u4", "u64": "<i8"}

C = SimpleNamespace(**{name: int(value) for name, value in re.findall(r"(\w+) = (\d+),", _HEADER)})


def _field(kind: str, name: str, length: str) -> tuple[Any, ...]:
    if kind == "char":
        return name, f"S{length}"
    return (name, _TYPES[kind], (int(vars(C).get(length, length)),)) if length else (name, _TYPES[kind])


def _layout(body: str) -> np.dtype[Any]:
    return np.dtype([_field(*each) for each in re.findall(r"(\w+) (\w+)(?:\[(\w+)\])?;", body)])


STRUCTS = {name: _layout(body) for name, body in re.findall(r"struct (\w+) \{(.*?)\};", _HEADER, re.S)}
RECORDS = {name.removesuffix("_record"): kind for name, kind in STRUCTS.items() if name.endswith("_record")}
KIND_NUMBERS = {name: getattr(C, f"KIND_{name.upper()}") for name in RECORDS}
