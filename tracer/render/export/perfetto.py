"""export --format perfetto: Chrome's trace JSON."""

from collections.abc import Iterator
from itertools import count
from typing import Any, BinaryIO

from tracer.arrays import tables
from tracer.model.requests import PARTS, PORT_MASK, Ending, Requests, Segments
from tracer.model.summary import Summary
from tracer.model.table import UNKNOWN
from tracer.model.timeline import SeriesRow, StateRows, Timeline, WaitRows
from tracer.render.export.rows import path_rows
from tracer.render.export.timeline_json import write_array
from tracer.units import MS, SECOND, US

FIRST_MADE_UP_ID = 1 << 23  # above every real one
Event = dict[str, Any]
Track = tuple[int, int]  # a process and a thread


def _slice(name: str, track: Track, start: int, end: int, **arguments: Any) -> Event:
    pid, tid = track
    return {
        "ph": "X",
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": start / US,
        "dur": (end - start) / US,
        "args": arguments,
    }


def _name(kind: str, track: Track, name: str) -> Event:
    return {"ph": "M", "name": f"{kind}_name", "pid": track[0], "tid": track[1], "args": {"name": name}}


class _Events:
    def __init__(self, timeline: Timeline, summary: Summary) -> None:
        self._timeline, self._summary = timeline, summary
        self._threads = {each.tid: (each.pid or each.tid, each.tid) for each in summary.threads if each.tid}
        self._tracks: dict[tuple[str, str], Track] = {}
        self._ids = count(FIRST_MADE_UP_ID)
        self._names = [_name("thread", self._threads[each.tid], each.comm) for each in summary.threads if each.tid]
        leaders = [(each.tid, each.comm) for each in summary.threads if each.tid and each.tid == each.pid]
        self._names += [_name("process", (pid, 0), comm) for pid, comm in leaders]

    def _track(self, heading: str, name: str = "") -> Track:
        """A made-up process, or a made-up thread in it."""
        if (heading, name) not in self._tracks:
            track = (self._track(heading)[0], next(self._ids)) if name else (next(self._ids), 0)
            self._names.append(_name("thread" if name else "process", track, name or heading))
            self._tracks[heading, name] = track
        return self._tracks[heading, name]

    def _heading(self, path: str) -> str:
        return f"{self._summary.names.get(path, '')} cgroup {path}".lstrip()

    def _cgroup(self, group: int, name: str) -> Track:
        return self._track(self._heading(self._timeline.cgroups[group].path), name)

    def _states(self, name: str, batch: StateRows | WaitRows) -> list[Event]:
        rows = tables.rows(batch.tid, batch.start, batch.end)
        return [_slice(name, self._threads[tid], start, end) for tid, start, end in rows if tid in self._threads]

    def _async(self, name: str, request: int, start: int, end: int, arguments: dict[str, Any]) -> list[Event]:
        """Slices with the same id and category share a track."""
        shared = {"cat": "request", "name": name, "pid": self._track("requests")[0], "id2": {"local": hex(request)}}
        return [shared | {"ph": "b", "ts": start / US, "args": arguments}, shared | {"ph": "e", "ts": end / US}]

    def _requests(self, batch: Requests) -> list[Event]:
        events, labels = [], self._timeline.labels
        for request, start, end, listener, label, ending, *parts in tables.rows(
            self._timeline.ids_of(batch),
            batch.start,
            batch.end,
            batch.listener,
            batch.label,
            batch.ending,
            *batch.parts,
        ):
            unlabelled = f"port {listener & PORT_MASK}" if listener > 0 else "request"
            name = unlabelled if label == UNKNOWN else labels[label]
            name += f" ({Ending(ending).name.lower()})" if ending else ""
            arguments = {f"{part}_ms": time / MS for part, time in zip(PARTS, parts, strict=True)}
            events += self._async(name, request, start, end, arguments)
        return events

    def _paths(self, batch: Segments) -> list[Event]:
        """Each path gets a track beside its request's."""
        columns, events = path_rows(self._timeline, batch), []
        for values in zip(
            *(list(each) if isinstance(each, list) else each.tolist() for each in columns.values()), strict=True
        ):
            row = {name: value for name, value in zip(columns, values, strict=True) if value not in (None, UNKNOWN)}
            slices = self._async(row.pop("state"), row.pop("request"), row.pop("start_ns"), row.pop("end_ns"), row)
            events += [each | {"cat": "path"} for each in slices]
        return events

    def _counters(self, row: SeriesRow) -> list[Event]:
        length, pid = row.end_ns - row.start_ns, self._track(self._heading(row.cgroup))[0]
        values = {
            "CPU used, millicores": row.cpu_ns * 1000 / length,
            "stalled, ms a second": row.stalled_ns * SECOND / length / MS,
            **({} if row.latency_ns.p99 is None else {"p99, ms": row.latency_ns.p99 / MS}),
        }
        return [
            {"ph": "C", "name": name, "pid": pid, "ts": row.start_ns / US, "args": {"value": value}}
            for name, value in values.items()
        ]

    def __iter__(self) -> Iterator[list[Event]]:
        timeline, gaps = self._timeline, self._timeline.gaps
        for throttles in timeline.throttles:
            rows = tables.rows(throttles.group, throttles.cpu, throttles.start, throttles.end)
            yield [_slice("throttle", self._cgroup(group, f"CPU {cpu}"), start, end) for group, cpu, start, end in rows]
        for bursts in timeline.bursts:
            yield [
                _slice("burst", self._cgroup(group, "bursts"), start, end, requests_delayed=None if n == UNKNOWN else n)
                for group, n, start, end in tables.rows(bursts.group, bursts.delayed, bursts.start, bursts.end)
            ]
        yield [_slice("gap", self._track("events lost", "gaps"), *span) for span in tables.rows(gaps.start, gaps.end)]
        yield from (self._states("running", batch) for batch in timeline.running)
        yield from (self._states("runnable", batch) for batch in timeline.waits)
        yield from (self._states("throttled", batch) for batch in timeline.stalls)
        yield from map(self._requests, timeline.requests())
        yield from map(self._paths, timeline.paths)
        yield from (self._counters(row) for second in timeline.series() for row in second)
        yield self._names


def write(stream: BinaryIO, timeline: Timeline, summary: Summary) -> None:
    stream.write(b'{"traceEvents":')
    write_array(stream, _Events(timeline, summary))
    stream.write(b"}\n")
