"""Exchanges on UDP sockets: first in, first answered."""

from itertools import pairwise

import numpy as np

from tracer import tables
from tracer.analysis.history import MEMORY
from tracer.analysis.streams import EXCHANGE
from tracer.tables import Array, Table
from tracer.units import SECOND

PATIENCE = 3 * SECOND  # from the read, after which a datagram counts as never answered


def _by_socket(table: Table) -> dict[int, Table]:
    table = tables.take(table, tables.group_order(table["socket"]))
    edges = [*np.flatnonzero(tables.changes(table["socket"])).tolist(), tables.size(table)]
    return {int(table["socket"][a]): tables.take(table, slice(a, b)) for a, b in pairwise(edges)}


def _pair(operations: Table, given_up_before: int) -> tuple[Table, Table]:
    """The exchanges of one socket, and the operations that cannot be paired yet."""
    walk = np.cumsum(np.where(operations["is_read"], 1, -1))
    deficit = np.minimum.accumulate(np.minimum(walk, 0))
    is_wanted = np.diff(deficit, prepend=0) == 0  # not a send that answers nothing
    operations, depth = tables.take(operations, is_wanted), (walk - deficit)[is_wanted]
    is_read = operations["is_read"].astype(bool)
    # The backlog never again falls below a datagram that is not answered.
    is_unanswered = is_read & (np.minimum.accumulate(depth[::-1])[::-1] >= depth)
    undecided = np.flatnonzero(is_unanswered & (operations["ts"] >= given_up_before))
    cut = undecided[0] if len(undecided) else len(depth)
    reads, sends = np.flatnonzero(is_read[:cut]), np.flatnonzero(~is_read[:cut])

    def answer(column: str) -> Array:
        values = np.zeros(len(reads), np.int64)
        values[~is_unanswered[reads]] = operations[column][sends]
        return values

    read = tables.take(operations, reads)
    exchanges = read | {"start": read["wire"], "read": read["ts"], "reader": read["tid"], "bytes_in": read["bytes"]}
    exchanges |= {"end": np.maximum(answer("ts"), read["ts"]), "sender": answer("tid"), "bytes_out": answer("bytes")}
    exchanges |= {"own_cpu": read["own_cpu"] + answer("own_cpu")} | dict.fromkeys(
        ("ordinal", "overlapped", "pauses"), 0 * reads
    )
    exchanges |= {name: answer(name) for name in ("call_start", "call_end")}
    return exchanges, tables.take(operations, slice(cut, None))


class DatagramPairing:
    def __init__(self) -> None:
        self._queued: dict[int, Array] = {}  # arrival times, for each socket
        self._undecided: dict[int, Table] = {}

    def _date(self, socket: int, operations: Table) -> None:
        """Finds each read's arrival by counting back from the end of the queue, so that no error lasts."""
        reads, queued = np.flatnonzero(operations["is_read"]), self._queued.get(socket)
        if queued is None or not len(reads):
            return
        times = operations["ts"][reads]
        position = np.searchsorted(queued, times, "right") - operations["left"][reads] - 1
        # A datagram can be read, or counted as queued, a moment before its arrival is stamped.
        position += position == np.append(-1, position[:-1])
        is_known = position >= 0
        arrivals = np.append(queued, times[-1])[position[is_known]]
        operations["wire"][reads[is_known]] = np.minimum(arrivals, times[is_known])
        self._queued[socket] = queued[max(position[-1] + 1, 0) :]

    def feed(self, operations: Table, arrivals: Table, now: int, is_last: bool) -> Table:
        for socket, arrived in _by_socket(arrivals).items():
            self._queued[socket] = np.append(self._queued.get(socket, arrived["ts"][:0]), arrived["ts"])
        for socket, fresh in _by_socket(operations).items():
            self._date(socket, fresh)
            self._undecided[socket] = tables.concat([self._undecided.get(socket, tables.take(fresh, slice(0))), fresh])
        self._queued = {key: times for key, times in self._queued.items() if len(times) and times[-1] > now - MEMORY}
        paired = {key: _pair(each, now + 1 if is_last else now - PATIENCE) for key, each in self._undecided.items()}
        self._undecided = {socket: rest for socket, (_, rest) in paired.items() if tables.size(rest)}
        return tables.concat([tables.empty(*EXCHANGE), *(exchanges for exchanges, _ in paired.values())])

    def provisional(self, now: int) -> Table:
        return tables.concat([tables.empty(*EXCHANGE), *(_pair(each, now + 1)[0] for each in self._undecided.values())])
