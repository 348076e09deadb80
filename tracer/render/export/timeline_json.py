"""export --format json"""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, BinaryIO

import numpy as np
import orjson

from tracer.model.summary import Summary
from tracer.model.table import Column
from tracer.model.timeline import Timeline
from tracer.render.export.rows import Batch, origin_time, published


def write_array(stream: BinaryIO, batches: Iterable[list[Any]]) -> None:
    separator = b""
    stream.write(b"[")
    for batch in filter(None, batches):
        stream.writelines((separator, memoryview(orjson.dumps(batch))[1:-1]))
        separator = b",\n"
    stream.write(b"]")


def _values(column: Column | list[Any]) -> list[Any]:
    if isinstance(column, list):
        return column
    values: list[Any] = (np.where(column < 0, np.array(None), column) if (column < 0).any() else column).tolist()
    return values


def _objects(batch: Batch) -> list[dict[str, Any]]:
    return list(map(dict, map(zip, repeat(list(batch)), zip(*map(_values, batch.values()), strict=True))))


def write(stream: BinaryIO, timeline: Timeline, summary: Summary) -> None:
    origin = {"time": origin_time(timeline.header), "monotonic_ns": timeline.header.monotonic_ns}
    stream.write(orjson.dumps({"schema": "cgtrace.timeline/1", "origin": origin, "summary": summary})[:-1])
    for name, batches in published(timeline).items():
        stream.write(f',\n"{name}":'.encode())
        write_array(stream, map(_objects, batches))
    stream.write(b"}\n")
