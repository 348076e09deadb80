"""Pairs reads with sends. An exchange is a request and its response, before they are measured."""

from dataclasses import dataclass

import numpy as np

from tracer import tables
from tracer.analysis.calls import CallLinker
from tracer.analysis.datagrams import DatagramPairing
from tracer.analysis.history import MEMORY, History
from tracer.analysis.streams import EXCHANGE, PORT_BITS, StreamPairing
from tracer.recording.chunk import Chunk
from tracer.records import C
from tracer.tables import Array, Table


def listener_of(table: Table) -> Array:
    listener: Array = table["transport"] << PORT_BITS | table["port"]
    return listener


@dataclass
class Paired:
    answered: Table
    unanswered: Table


class SocketTracker:
    def __init__(self, history: History) -> None:
        self._history = history
        self._streams, self._datagrams = StreamPairing(history), DatagramPairing()
        self._calls = CallLinker()
        self._accounted = tables.empty("tid", "ts")  # up to when each thread's CPU time has an owner

    def _operations(self, chunk: Chunk) -> Table:
        """Reads and sends together, in order of time."""
        read, send = chunk.tables["read"], chunk.tables["send"]
        order = np.argsort(np.append(read["ts"], send["ts"]), kind="stable")
        merged = {name: np.append(read[name], send[name])[order] for name in ("ts", "socket", "tid", "bytes")}
        merged["is_read"] = order < tables.size(read)
        merged["listener"] = np.append(listener_of(read), listener_of(send))[order]
        merged["left"] = np.append(read["left"], np.zeros_like(send["ts"]))[order]
        # When the data arrived, or when the last of it left.
        merged["wire"] = merged["ts"] - np.append(read["unread"], send["late"])[order]
        merged["own_cpu"] = self._own_cpu(merged, chunk.end)
        return merged | self._calls.link(merged, chunk.tables["call"], chunk.end)

    def _own_cpu(self, operations: Table, now: int) -> Array:
        """CPU time after a read is that request's. Other time before a send is that response's.

        A read that was not seen is dated at its answer, so it counts as a send.
        """
        known = tables.size(self._accounted)
        tids = np.append(self._accounted["tid"], operations["tid"])
        order = tables.group_order(tids)
        tids, times = tids[order], np.append(self._accounted["ts"], operations["ts"])[order]
        is_read = np.append(np.zeros(known, bool), operations["is_read"] & (operations["bytes"] > 0))[order]
        is_last = tables.last_of(tables.changes(tids))
        until = np.where(is_last, np.where(is_read, now, times), np.roll(times, -1))
        wanted = np.flatnonzero(is_read | (~np.roll(is_read, -1) & ~is_last))
        spent = self._history.running.covered(tids[wanted], times[wanted], until[wanted])
        self._accounted = tables.take({"tid": tids, "ts": until}, is_last & (until > now - MEMORY))
        return tables.sum_by(order[wanted + ~is_read[wanted]], spent, len(tids))[known:]

    def feed(self, chunk: Chunk, is_last: bool = False) -> Paired:
        operations = self._operations(chunk)
        is_datagram = operations["listener"] >> PORT_BITS == C.SOCKET_UDP
        both = [
            self._streams.feed(tables.take(operations, ~is_datagram), chunk.tables["close"], chunk.end, is_last),
            self._datagrams.feed(tables.take(operations, is_datagram), chunk.tables["arrive"], chunk.end, is_last),
        ]
        exchanges = tables.concat([tables.empty(*EXCHANGE), *both])
        is_answered = exchanges["sender"] > 0
        return Paired(tables.take(exchanges, is_answered), tables.take(exchanges, ~is_answered))

    def provisional(self, now: int) -> Table:
        """Exchanges that have an answer, though more of it may follow."""
        exchanges = tables.concat([tables.empty(*EXCHANGE), self._streams.open, self._datagrams.provisional(now)])
        return tables.take(exchanges, (exchanges["sender"] > 0) & (exchanges["reader"] > 0))
