"""Keyframes restate the header and every live thread and cgroup, so that reading can start at any of them.

They hold nothing that the chunks before them do not. So they also replace the descriptions in a chunk that is damaged.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.records import NO_RECORDS, merged
from tracer.host.names import id_of
from tracer.model.names import Name
from tracer.model.records import Descriptions, Groups, Records, RecordTable, Role, State, Switches
from tracer.model.table import Table
from tracer.model.trace import Chunk, Header
from tracer.recording import columns, frames, schema
from tracer.units import SECOND

INTERVAL = 5 * SECOND


@dataclass(frozen=True)
class Keyframe:
    time: int
    records: Records  # the latest of each thread and group, at its own time, but with the name and state of `time`
    paths: dict[int, str]
    names: dict[str, Name]

    def payload(self, header: Header) -> bytes:
        layout, data = columns.encode(self.records, self.time)
        own = {"time": self.time, "paths": self.paths, "names": self.names, "columns": layout}
        return frames.pack(schema.opening(header) | own, data)

    @classmethod
    def of(cls, payload: bytes | None) -> Keyframe:
        meta, data = frames.unpack(payload)
        if not 0 <= (time := schema.checked(meta["time"], int)) <= schema.LONGEST_RECORDING:
            raise frames.DamageError
        records = columns.decode(meta["columns"], data, time, schema.EARLIEST_RECORD, time)
        names = schema.checked(meta.get("names", {}), dict[str, Name])
        return cls(time, records, schema.checked(meta["paths"], dict[int, str]), names)

    def restated_in(self, chunk: Chunk) -> Chunk:
        """The chunk, opened by all that had been described before it. It must not start after this keyframe."""
        threads = tables.take(self.records.thread, self.records.thread.ts <= chunk.start)
        groups = tables.take(self.records.group, self.records.group.ts <= chunk.start)
        state = threads.state if chunk.start == self.time else np.full(len(threads), State.UNKNOWN)
        threads = replace(threads, ts=np.full(len(threads), chunk.start), state=state)
        restated = replace(NO_RECORDS, thread=threads, group=replace(groups, ts=np.full(len(groups), chunk.start)))
        paths = {group: self.paths[group] for group in groups.group.tolist() if group in self.paths}
        records = merged(restated, chunk.records)
        return replace(chunk, records=records, paths=paths | chunk.paths, names=self.names | chunk.names)


def _rows(table: RecordTable) -> list[dict[str, Any]]:
    named = tables.columns(table)
    return [dict(zip(named, row, strict=True)) for row in tables.rows(*named.values())]


def _table[T: Table](kind: type[T], rows: list[dict[str, Any]]) -> T:
    rows = sorted(rows, key=lambda row: row["ts"])[-columns.MOST_ROWS :]
    return (
        kind(*(np.array([row[name] for row in rows]) for name in tables.column_types(kind)))
        if rows
        else tables.empty(kind)
    )


class KeyframeMaker:
    def __init__(self) -> None:
        self._threads: dict[int, dict[str, Any]] = {}  # each one's latest description, by tid
        self._states: dict[int, tuple[int, int, int]] = {}  # since when, the state, and the CPU
        self._groups: dict[int, dict[str, Any]] = {}
        self._paths: dict[int, str] = {}
        self._names: dict[str, Name] = {}
        self._time = self._due = 0
        self._unknown_before = schema.EARLIEST_RECORD
        self.has_news = False  # something has been described since the last keyframe

    @property
    def is_due(self) -> bool:
        return self._time >= self._due

    def add(self, chunk: Chunk) -> None:
        records, self._time = chunk.records, chunk.end
        self.has_news |= bool(len(records.thread) or len(records.group) or chunk.names)
        self._unknown_before = max([self._unknown_before, *(end for _, end in chunk.gaps)])
        for row in _rows(records.thread) if len(records.thread) else ():
            self._describe(row)
        for time, tid, comm in tables.rows(records.name.ts, records.name.tid, records.name.comm):
            if tid in self._threads and time >= self._threads[tid]["ts"]:
                self._threads[tid]["comm"] = comm
        self._follow(records.switch)
        self._groups |= {row["group"]: row for row in _rows(records.group)}
        self._paths |= chunk.paths
        self._names |= chunk.names
        for group in records.removal.group.tolist():
            self._groups.pop(group, None)
            self._paths.pop(group, None)

    def _describe(self, row: dict[str, Any]) -> None:
        tid = row["tid"]
        if row["role"] == Role.NONE:
            self._threads.pop(tid, None)
            return
        if row["born"] or tid not in self._threads or self._states[tid][1] == State.GONE:
            self._states[tid] = row["ts"], row["state"], row["cpu"]
        self._threads[tid] = row | {"born": 0}

    def _follow(self, switches: Switches) -> None:
        """Only each thread's last switch on either side matters."""
        latest: list[tuple[int, int, int]] = []  # the row, the tid and its state
        for tids, states in ((switches.prev, switches.state), (switches.next, np.full(len(switches), State.RUNNING))):
            last = runs.last_of_each(tids)
            latest += tables.rows(last, tids[last], states[last])
        for row, tid, state in sorted(latest):
            if tid in self._threads and switches.ts[row] >= self._states[tid][0]:
                self._states[tid] = int(switches.ts[row]), state, int(switches.cpu[row])

    def take(self) -> Keyframe:
        self._threads = {tid: row for tid, row in self._threads.items() if self._states[tid][1] != State.GONE}
        self._states = {tid: self._states[tid] for tid in self._threads}
        threads = [
            self._threads[tid] | {"state": State.UNKNOWN if since < self._unknown_before else state, "cpu": cpu}
            for tid, (since, state, cpu) in self._states.items()
        ]
        records = replace(
            NO_RECORDS, thread=_table(Descriptions, threads), group=_table(Groups, [*self._groups.values()])
        )
        self._due, self.has_news = (self._time // INTERVAL + 1) * INTERVAL, False
        live = set(map(id_of, self._paths.values()))
        self._names = {each: name for each, name in self._names.items() if each in live}
        return Keyframe(self._time, records, dict(self._paths), dict(self._names))
