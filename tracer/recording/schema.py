"""Headers and chunks as payloads, and back, trusting nothing.

A field that a payload lacks gets its default, and one that this version does not know is ignored.
"""

from dataclasses import MISSING, fields
from typing import Any, get_args, get_origin

from tracer.model.names import Name
from tracer.model.trace import CHUNK_TIME, Chunk, Header
from tracer.recording import columns, frames
from tracer.recording.frames import DamageError
from tracer.units import LONGEST_TIME, SECOND

FORMAT_VERSION = 2
LONGEST_RECORDING = 366 * 86400 * SECOND
EARLIEST_RECORD = -600 * SECOND  # those from before time 0 are made while the probes start up
MOST_GAPS = 10_000  # in one chunk
LARGEST_KEY = 1 << 32  # of a group or a CPU


def checked(value: Any, kind: Any) -> Any:
    """The value as that type. JSON has no tuples, and its keys are text."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is dict and isinstance(value, dict):
        keys = [int(key) for key in value] if parts[0] is int else list(value)
        if parts[0] is not int or all(0 <= key < LARGEST_KEY for key in keys):
            return dict(zip(keys, (checked(each, parts[1]) for each in value.values()), strict=True))
    if origin is list and isinstance(value, list):
        return [checked(each, parts[0]) for each in value]
    if origin is tuple and isinstance(value, list):
        return tuple(checked(*each) for each in zip(value, parts, strict=True))
    if kind is Name:
        return Name(*checked(value, tuple[str, str, str]))
    if origin is None and isinstance(value, kind) and (kind is not int or abs(value) < LONGEST_TIME):
        return value
    raise DamageError


def _known_fields(shape: type[Header] | type[Chunk], meta: Any) -> dict[str, Any]:
    return {
        each.name: checked(meta[each.name], each.type)
        for each in fields(shape)
        if each.name != "records" and (each.name in meta or (each.default is each.default_factory is MISSING))
    }


def opening(header: Header) -> dict[str, Any]:
    """The first frame's JSON, which every keyframe repeats."""
    return {"format": FORMAT_VERSION, "header": header}


def header_from(meta: dict[str, Any]) -> Header:
    return Header(**_known_fields(Header, meta["header"]))


def chunk_payload(chunk: Chunk) -> bytes:
    layout, data = columns.encode(chunk.records, chunk.start)
    meta = {
        name: value for name, value in vars(chunk).items() if name != "records" and (value or name in ("start", "end"))
    }
    return frames.pack(meta | {"columns": layout}, data)


def chunk_from(meta: dict[str, Any], data: memoryview, earliest: int) -> Chunk:
    known = _known_fields(Chunk, meta)
    start, end = known["start"], known["end"]
    if (
        not earliest <= start <= end <= min(start + CHUNK_TIME, LONGEST_RECORDING)
        or len(known.get("gaps", ())) > MOST_GAPS
    ):
        raise DamageError
    return Chunk(records=columns.decode(meta["columns"], data, start, start if end else EARLIEST_RECORD, end), **known)
