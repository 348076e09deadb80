"""The timeline's tables under their published names, for JSON and Parquet alike."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

import numpy as np

from tracer.arrays import tables
from tracer.model.requests import PARTS, PORT_MASK, Ending, Requests, Segments
from tracer.model.table import UNKNOWN, Column, Spans
from tracer.model.timeline import SeriesRow, Timeline
from tracer.model.trace import Header
from tracer.units import SECOND

# By column. One that is an array has numbers, and UNKNOWN for null; one that is a list has values as they are.
Batch = dict[str, Column | list[Any]]
SERIES_BATCH = 5000


def origin_time(header: Header) -> str:
    whole = datetime.fromtimestamp(header.wall_ns // SECOND, UTC)
    return f"{whole:%Y-%m-%dT%H:%M:%S}.{header.wall_ns % SECOND:09}Z"


def _named(column: Column, name: Callable[[int], str | None]) -> list[Any]:
    distinct, index = np.unique(column, return_inverse=True)
    names: list[Any] = np.array([None if each < 0 else name(each) for each in distinct.tolist()], object)[
        index
    ].tolist()
    return names


def _times(spans: Spans) -> Batch:
    return {"start_ns": spans.start, "end_ns": spans.end}


def _series(timeline: Timeline) -> Iterator[Batch]:
    def batch(rows: list[SeriesRow]) -> Batch:
        return {each.name: [getattr(row, each.name) for row in rows] for each in fields(SeriesRow)}

    pending: list[SeriesRow] = []
    for rows in timeline.series():
        if len(pending := pending + rows) >= SERIES_BATCH:
            yield batch(pending)
            pending = []
    yield batch(pending)


def path_rows(timeline: Timeline, batch: Segments) -> Batch:
    def path_of(group: int) -> str | None:
        return timeline.cgroups[group].path if group else None

    limit, reason = (
        np.where(batch.state == PARTS.index(each), batch.detail, UNKNOWN) for each in ("throttled", "blocked")
    )
    return {
        "request": batch.request,
        **_times(batch),
        "tid": batch.tid,
        "cgroup": _named(batch.group, path_of),
        "state": _named(batch.state, PARTS.__getitem__),
        "throttled_by": _named(limit, path_of),
        "blocked_on": _named(reason, lambda each: timeline.reasons[each][0]),
        "peer": _named(reason, lambda each: timeline.reasons[each][1]),
        "peer_cgroup": _named(reason, lambda each: path_of(timeline.reasons[each][2])),
    }


def published(timeline: Timeline) -> dict[str, Iterable[Batch]]:
    def cgroups(groups: Column) -> Batch:
        return {"cgroup": _named(groups, lambda group: timeline.cgroups[group].path)}

    def requests(batch: Requests) -> Batch:
        port = np.maximum(batch.listener, 0) & PORT_MASK
        return {
            "id": timeline.ids_of(batch),
            **_times(batch),
            "own_cpu_ns": batch.own_cpu,
            "unread_ns": batch.unread,
            **{f"{part}_ns": column for part, column in batch.parts.named().items()},
            "tid": batch.tid,
            "bytes_in": batch.bytes_in,
            "bytes_out": batch.bytes_out,
            "port": np.where(port > 0, port, UNKNOWN),
            "label": _named(batch.label, timeline.labels.__getitem__),
        }

    def with_endings(batch: Requests) -> Batch:
        return requests(batch) | {"ending": _named(batch.ending, lambda each: Ending(each).name.lower())}

    return {
        "throttles": ({**cgroups(each.group), "cpu": each.cpu, **_times(each)} for each in timeline.throttles),
        "bursts": (
            {**cgroups(each.group), **_times(each), "requests_delayed": each.delayed} for each in timeline.bursts
        ),
        "waits": (
            {"tid": each.tid, "cpu": each.cpu, **_times(each), "throttled_ns": each.throttled}
            for each in timeline.waits
        ),
        "requests": (requests(tables.take(each, each.ending == Ending.WHOLE)) for each in timeline.requests()),
        "incomplete_requests": map(with_endings, timeline.incomplete()),
        "inner_requests": map(with_endings, timeline.inner()),
        "paths": (path_rows(timeline, each) for each in timeline.paths),
        "series": _series(timeline),
        "gaps": [_times(timeline.gaps)],
    }
