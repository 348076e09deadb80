"""export --format json"""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, BinaryIO

import orjson

from tracer.analysis.timeline import Timeline
from tracer.render.rows import origin, published
from tracer.tables import Json


def write_array(stream: BinaryIO, batches: Iterable[list[Any]]) -> None:
    separator = b""
    stream.write(b"[")
    for batch in filter(None, batches):
        stream.writelines((separator, memoryview(orjson.dumps(batch))[1:-1]))
        separator = b",\n"
    stream.write(b"]")


def write(stream: BinaryIO, timeline: Timeline, summary: Json) -> None:
    opening = {"schema": "cgtrace.timeline/1", "origin": origin(timeline.evidence.header), "summary": summary}
    stream.write(orjson.dumps(opening)[:-1])
    for name, batches in published(timeline).items():
        stream.write(f',\n"{name}":'.encode())
        write_array(
            stream, (list(map(dict, map(zip, repeat(list(b)), zip(*b.values(), strict=True)))) for b in batches)
        )
    stream.write(b"}\n")
