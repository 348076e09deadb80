"""The timeline's tables under their published names, for JSON and Parquet alike."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timezone
from typing import Any

import numpy as np

from tracer import tables
from tracer.analysis.attribution import PARTS
from tracer.analysis.spool import BATCH
from tracer.analysis.summary import describe_bursts
from tracer.analysis.timeline import Timeline
from tracer.recording.chunk import Header
from tracer.tables import Array, Json, Table
from tracer.units import SECOND


def origin(header: Header) -> Json:
    whole = datetime.fromtimestamp(header.wall_ns // SECOND, timezone.utc)
    return {"time": f"{whole:%Y-%m-%dT%H:%M:%S}.{header.wall_ns % SECOND:09}Z", "monotonic_ns": header.monotonic_ns}


def _known(column: Array) -> list[Any]:
    values: list[Any] = (np.where(column < 0, None, column) if (column < 0).any() else column).tolist()  # type: ignore[call-overload]
    return values


def _named(column: Array, name: Callable[[int], str]) -> list[str | None]:
    distinct, index = np.unique(column, return_inverse=True)
    names: list[str | None] = np.array([None if each < 0 else name(each) for each in distinct.tolist()], object)[
        index
    ].tolist()
    return names


def _times(batch: Table, *columns: str) -> Json:
    return {f"{name}_ns": _known(batch[name]) for name in ("start", "end", *columns)}


def pieces(table: Table) -> Iterator[Table]:
    return (tables.take(table, slice(first, first + BATCH)) for first in range(0, tables.size(table), BATCH))


def _transposed(rows: list[Json]) -> Json:
    return {name: [row[name] for row in rows] for name in rows[0]}


def _series(timeline: Timeline) -> Iterator[Json]:
    rows = timeline.series()
    while batch := [row for _, row in zip(range(BATCH // 10), rows, strict=False)]:
        yield _transposed(batch)


def published(timeline: Timeline) -> dict[str, Iterable[Json]]:
    """Each table in batches, and each batch as lists by column."""
    evidence, pipeline = timeline.evidence, timeline.evidence.pipeline

    def requests(batch: Table) -> Json:
        port = np.where(batch["listener"] < 0, 0, batch["listener"] & 0xFFFF)
        return (
            _times(batch, "own_cpu", "unread", *PARTS)
            | {name: _known(batch[name]) for name in ("tid", "bytes_in", "bytes_out")}
            | {"port": _known(port - (port == 0)), "label": _named(batch["label"], timeline.labels.__getitem__)}
        )

    return {
        "throttles": (
            {"cgroup": _named(b["group"], evidence.path), "cpu": _known(b["cpu"])} | _times(b)
            for b in timeline.throttles
        ),
        "bursts": (_transposed(describe_bursts(evidence, batch)) for batch in pieces(evidence.bursts())),
        "waits": ({"tid": _known(b["tid"]), "cpu": _known(b["cpu"])} | _times(b, "throttled") for b in timeline.waits),
        "requests": map(requests, timeline.requests()),
        "series": _series(timeline),
        "gaps": map(_times, pieces(pipeline.gaps_in_span())),
    }
