"""The layouts and constants of bpf/records.h, read from the header itself."""

import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

BPF_DIRECTORY = Path(__file__).parent / "bpf"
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
KINDS = {getattr(C, f"KIND_{name.upper()}"): name for name in RECORDS}
COLUMNS = {
    name: {field: layout[field] for field in layout.names or () if field != "kind" and field[0] != "_"}
    for name, layout in RECORDS.items()
}
TRANSPORTS = {C.SOCKET_TCP: "tcp", C.SOCKET_UDP: "udp", C.SOCKET_UNIX: "unix"}


def text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="backslashreplace")
