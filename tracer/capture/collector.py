"""Gathers every CPU's records into tables, and counts those that went missing."""

import select
import struct
import time
from collections import defaultdict

import numpy as np

from tracer.arrays import tables
from tracer.arrays.records import KINDS
from tracer.capture.batches import BATCH_SIZE, Batch
from tracer.capture.layouts import KIND_NUMBERS, RECORDS, C, column_of
from tracer.capture.perf import PerfBuffer
from tracer.capture.probes import Probes
from tracer.host.processes import cpu_list
from tracer.model.records import Records

COPY_ATTEMPTS = 4  # even on the busiest CPU, few copies are torn
KIND_OFFSET = 8
BACKLOG_HEADER = 16  # bytes of struct backlog before its records, starting with their count
ALL_BUFFERS, SMALLEST_BUFFER, LARGEST_BUFFER = 64 << 20, 1 << 20, 8 << 20
RETURN_POLL = 10  # ms; a CPU that comes back online has only its batch until it gets a buffer
LONG_SIZES = {KIND_NUMBERS[name]: each.itemsize for name, each in RECORDS.items() if each.itemsize > C.RECORD_SIZE}


class Collector:
    def __init__(self, probes: Probes) -> None:
        self._probes = probes
        self._possible = cpu_list("possible")
        self._buffers: dict[int, PerfBuffer] = {}
        self._poll = select.poll()
        self._short: list[memoryview] = []
        self._long: dict[int, list[memoryview]] = defaultdict(list)
        self._next: dict[int, int] = defaultdict(int)
        self._last_time: dict[int, int] = defaultdict(int)
        self._dropped: dict[int, int] = {}
        self._skipped = 0
        self._dead: set[int] = set()
        self.pending = 0
        self.gaps: list[tuple[int, int]] = []
        probes.cleanup.callback(self._close)
        self._follow_cpus()

    def _follow_cpus(self) -> None:
        online = cpu_list("online")
        size = 1 << min(max(ALL_BUFFERS // len(online), SMALLEST_BUFFER), LARGEST_BUFFER).bit_length() - 1
        # A buffer stays dead after its CPU has been offline, however briefly, so it is replaced.
        for cpu in self._buffers.keys() - set(online) | self._dead & self._buffers.keys():
            self._drain(cpu)
            self._poll.unregister(self._buffers[cpu].fd)
            self._buffers.pop(cpu).close()
        self._dead.clear()
        for cpu in set(online) - self._buffers.keys():
            buffer = self._buffers[cpu] = PerfBuffer(cpu, size)
            self._probes.update("events", cpu, struct.pack("<I", buffer.fd))
            self._poll.register(buffer.fd, select.POLLIN)

    def _close(self) -> None:
        for buffer in self._buffers.values():
            buffer.close()

    @property
    def lost(self) -> int:
        return self._skipped + sum(self._dropped.values())

    def wait(self, milliseconds: float) -> None:
        is_cpu_away = any(made and cpu not in self._buffers for cpu, made in self._next.items())
        self._poll.poll(max(min(milliseconds, RETURN_POLL) if is_cpu_away else milliseconds, 0))

    def _drain(self, cpu: int) -> None:
        for sample in self._buffers[cpu].samples():
            kind = sample[KIND_OFFSET]
            if kind == C.KIND_BATCH:
                self._add_batch(cpu, Batch.of(sample))
            elif kind in LONG_SIZES:
                self._long[kind].append(sample[: LONG_SIZES[kind]])
            else:
                self._short.append(sample[: len(sample) - len(sample) % C.RECORD_SIZE])

    def _add_batch(self, cpu: int, batch: Batch) -> None:
        self._dropped[cpu] = batch.dropped
        seen = self._next[cpu] - batch.first
        fresh = batch.records[max(seen, 0) * C.RECORD_SIZE :]
        if seen < 0:
            self._skipped -= seen
            self.gaps.append((self._last_time[cpu], int.from_bytes(fresh[:8], "little") or time.monotonic_ns()))
        self._next[cpu] = max(self._next[cpu], batch.first + len(batch.records) // C.RECORD_SIZE)
        if fresh:
            self._short.append(fresh)
            self.pending += len(fresh) // C.RECORD_SIZE
            self._last_time[cpu] = int.from_bytes(fresh[-C.RECORD_SIZE :][:8], "little")

    def _take_copy(self, cpu: int, batch: Batch) -> bool:
        """Takes the copy of a CPU's part-filled batch, unless it is torn or ahead of the buffer."""
        if cpu in self._buffers:
            self._drain(cpu)
        is_after_jump = batch.first > self._next[cpu]
        has_failed = is_after_jump or batch.dropped > self._dropped.get(cpu, 0)
        if has_failed and cpu in self._buffers and self._buffers[cpu].is_dead():
            self._dead.add(cpu)
        if is_usable := batch.is_whole() and (batch.follows_loss or not is_after_jump):
            self._add_batch(cpu, batch)
        return is_usable

    def collect(self) -> Records:
        """Everything since the last call, part-filled batches included. What cannot be copied now comes later."""
        wanted = list(enumerate(self._possible))
        for _ in range(COPY_ATTEMPTS):
            copy = memoryview(self._probes.lookup("batches", 0, BATCH_SIZE * len(self._possible)))
            wanted = [(row, cpu) for row, cpu in wanted if not self._take_copy(cpu, Batch.of(copy[row * BATCH_SIZE :]))]
            if not wanted:
                break
        return self._take_records()

    def take_backlog(self) -> None:
        """The arrivals of data that was already waiting for the target."""
        if self._probes.visit_open_files():
            table = memoryview(self._probes.lookup("backlog", 0, BACKLOG_HEADER + C.BACKLOG_RECORDS * C.RECORD_SIZE))
            self._short.append(table[BACKLOG_HEADER:][: int.from_bytes(table[:8], "little") * C.RECORD_SIZE])

    def drain(self) -> None:
        self._follow_cpus()
        for cpu in self._buffers:
            self._drain(cpu)

    def _take_records(self) -> Records:
        """Not yet in order of time."""
        short = np.frombuffer(b"".join(self._short), f"V{C.RECORD_SIZE}")
        kinds = short.view(np.uint8)[KIND_OFFSET :: C.RECORD_SIZE].copy()
        found = {}
        for name, kind in KINDS.items():
            if (number := KIND_NUMBERS[name]) in LONG_SIZES:
                raw = np.frombuffer(b"".join(self._long[number]), RECORDS[name])
            else:
                raw = short.take(np.flatnonzero(kinds == number)).view(RECORDS[name])
            found[name] = kind(*(column_of(raw, name, field) for field in tables.column_types(kind)))
        self._short, self._long, self.pending = [], defaultdict(list), 0
        return Records(**found)
