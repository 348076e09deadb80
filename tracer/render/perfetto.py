"""export --format perfetto: Chrome's trace JSON."""

from collections.abc import Iterator
from itertools import count
from typing import Any, BinaryIO

from tracer import tables
from tracer.analysis.attribution import PARTS
from tracer.analysis.timeline import Timeline
from tracer.render.rows import pieces
from tracer.render.timeline_json import write_array
from tracer.tables import Json, Table
from tracer.units import MS, SECOND, US

FIRST_MADE_UP_ID = 1 << 23  # above every real one


def _slice(name: str, pid: int, tid: int, start: int, end: int, **arguments: Any) -> Json:
    return {
        "ph": "X",
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": start / US,
        "dur": (end - start) / US,
        "args": arguments,
    }


class _Events:
    def __init__(self, timeline: Timeline, summary: Json) -> None:
        self._timeline, self._evidence = timeline, timeline.evidence
        self._pids = {each["tid"]: each["pid"] or each["tid"] for each in summary["threads"] if each["tid"]}
        self._tracks: dict[tuple[str, str], tuple[int, int]] = {}
        self._ids, self._request_ids = count(FIRST_MADE_UP_ID), count(1)
        self._names = [
            self._name("thread", self._pids[t["tid"]], t["tid"], t["comm"]) for t in summary["threads"] if t["tid"]
        ]
        self._names += [
            self._name("process", t["pid"], 0, t["comm"])
            for t in summary["threads"]
            if t["tid"] and t["tid"] == t["pid"]
        ]

    @staticmethod
    def _name(kind: str, pid: int, tid: int, name: str) -> Json:
        return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}

    def _track(self, heading: str, name: str = "") -> tuple[int, int]:
        """A made-up process, or a made-up thread in it."""
        if (heading, name) not in self._tracks:
            pid, tid = (self._track(heading)[0], next(self._ids)) if name else (next(self._ids), 0)
            self._names.append(self._name("thread" if name else "process", pid, tid, name or heading))
            self._tracks[heading, name] = pid, tid
        return self._tracks[heading, name]

    def _cgroup(self, group: int, name: str) -> tuple[int, int]:
        return self._track(f"cgroup {self._evidence.path(group)}", name)

    def _states(self, name: str, batch: Table) -> list[Json]:
        return [
            _slice(name, self._pids[t], t, *span)
            for t, *span in tables.rows(batch, "tid", "start", "end")
            if t in self._pids
        ]

    def _requests(self, batch: Table) -> list[Json]:
        events, pid = [], self._track("requests")[0]
        for start, end, listener, label, *parts in tables.rows(batch, "start", "end", "listener", "label", *PARTS):
            name = (
                self._timeline.labels[label]
                if label >= 0
                else f"port {listener & 0xFFFF}"
                if listener > 0
                else "request"
            )
            shared = {"cat": "request", "name": name, "pid": pid, "id2": {"local": hex(next(self._request_ids))}}
            arguments = {f"{part}_ms": time / MS for part, time in zip(PARTS, parts, strict=True)}
            events += [shared | {"ph": "b", "ts": start / US, "args": arguments}, shared | {"ph": "e", "ts": end / US}]
        return events

    def _counters(self, row: Json) -> list[Json]:
        length, p99 = row["end_ns"] - row["start_ns"], row["latency_ns"]["p99"]
        values = {
            "CPU used, millicores": row["cpu_ns"] * 1000 / length,
            "stalled, ms a second": row["stalled_ns"] * SECOND / length / MS,
        }
        values |= {"p99, ms": p99 / MS} if p99 is not None else {}
        pid = self._track(f"cgroup {row['cgroup']}")[0]
        return [
            {"ph": "C", "name": name, "pid": pid, "ts": row["start_ns"] / US, "args": {"value": v}}
            for name, v in values.items()
        ]

    def __iter__(self) -> Iterator[list[Json]]:
        timeline, pipeline = self._timeline, self._evidence.pipeline
        for batch in timeline.throttles:
            yield [
                _slice("throttle", *self._cgroup(g, f"CPU {c}"), *span)
                for g, c, *span in tables.rows(batch, "group", "cpu", "start", "end")
            ]
        for batch in pieces(self._evidence.bursts()):
            rows = tables.rows(batch, "group", "delayed", "start", "end")
            yield [
                _slice("burst", *self._cgroup(g, "bursts"), *span, requests_delayed=None if delayed < 0 else delayed)
                for g, delayed, *span in rows
            ]
        yield [
            _slice("gap", *self._track("events lost", "gaps"), *span)
            for span in tables.rows(pipeline.gaps_in_span(), "start", "end")
        ]
        for name, spool in (
            ("running", timeline.running),
            ("runnable", timeline.waits),
            ("throttled", timeline.stalls),
        ):
            yield from (self._states(name, batch) for batch in spool)
        yield from map(self._requests, timeline.requests())
        yield from map(self._counters, timeline.series())
        yield self._names


def write(stream: BinaryIO, timeline: Timeline, summary: Json) -> None:
    stream.write(b'{"traceEvents":')
    write_array(stream, _Events(timeline, summary))
    stream.write(b"}\n")
