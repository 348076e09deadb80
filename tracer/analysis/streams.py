"""Exchanges on TCP and Unix connections: reads, then sends, until the next read."""

import numpy as np

from tracer import tables
from tracer.analysis.history import MEMORY, History
from tracer.records import C
from tracer.tables import Array, Table
from tracer.units import MS, SECOND, US

# `reader` or `sender` is 0 where there was none. `pauses` counts idle spells in the response.
EXCHANGE = (
    *("socket", "listener", "start", "read", "end", "reader", "sender"),
    *("bytes_in", "bytes_out", "own_cpu", "ordinal", "overlapped", "pauses", "call_start", "call_end"),
)
PORT_BITS = 16  # a listener is a transport and a port
IDLE = 5 * SECOND
HANDSHAKE = 4  # TLS overlaps the first exchanges of a connection by design
EARLY, PILED_UP = 1, 2  # the bits of `overlapped`
MANY_MESSAGES = 2  # further messages in one read; a single one may be a body after its headers
PROMPT_REPLY = 200 * US
PAUSE = 20 * MS
SMALL_MESSAGE = 8192  # after more than this, a pause is the client's buffer filling


class StreamPairing:
    def __init__(self, history: History) -> None:
        self._history = history
        self.open = tables.empty(*EXCHANGE, "last", "last_bytes")

    def _fragments(self, operations: Table) -> Table:
        """Each operation as an exchange of its own, after the open one of its socket."""
        is_read, tid, size = operations["is_read"], operations["tid"], operations["bytes"]
        nothing = np.zeros_like(tid)
        fresh = operations | {"start": operations["wire"], "end": operations["wire"], "last_bytes": size}
        fresh |= {"read": operations["ts"], "last": operations["ts"], "ordinal": nothing}
        fresh |= {"overlapped": (operations["left"] >= MANY_MESSAGES) * PILED_UP, "pauses": nothing.copy()}
        fresh |= {"reader": tid * is_read, "sender": tid * ~is_read}
        fresh |= {"bytes_in": size * is_read, "bytes_out": size * ~is_read}
        both = tables.concat([self.open, fresh])
        return tables.take(both, tables.group_order(both["socket"]))

    def _pauses(self, parts: Table, continues: Array) -> Array:
        """Marks small sends between which the sender slept: a server that pushes as things happen."""
        since = np.roll(parts["last"], 1)
        rows = np.flatnonzero(continues & (parts["last"] - since > PAUSE))
        rows = rows[(parts["sender"][rows - 1] > 0) & (parts["last_bytes"][rows - 1] < SMALL_MESSAGE)]
        span = parts["sender"][rows], since[rows], parts["last"][rows]
        tracks = self._history.running, self._history.waiting, self._history.inherited
        return rows[2 * sum(track.covered(*span) for track in tracks) < span[2] - span[1]]

    def feed(self, operations: Table, closes: Table, now: int, is_last: bool) -> Table:
        """Returns the exchanges that are over."""
        parts = self._fragments(operations)
        if not tables.size(parts):
            return parts
        is_read, is_new_socket = parts["reader"] > 0, tables.changes(parts["socket"])
        follows_send = np.roll(parts["sender"] > 0, 1) & ~is_new_socket
        # A slow answer is still an answer, but after a long silence more of the same is something new.
        is_after_silence = (parts["start"] - np.roll(parts["last"], 1) > IDLE) & (is_read | follows_send)
        begins = is_new_socket | (is_read & follows_send) | is_after_silence
        parts["pauses"][self._pauses(parts, ~begins)] = 1

        first, last = np.flatnonzero(begins), np.flatnonzero(tables.last_of(begins))
        merged = {name: parts[name][first] for name in ("socket", "listener", "start", "read", "reader", "ordinal")}
        merged |= {name: parts[name][last] for name in ("end", "sender", "last", "last_bytes")}
        for name in ("bytes_in", "bytes_out", "own_cpu", "pauses"):
            merged[name] = np.add.reduceat(parts[name], first)
        for name in ("overlapped", "call_start", "call_end"):
            merged[name] = np.maximum.reduceat(parts[name], first)
        self._separate(merged, is_new_socket[first])

        is_open = tables.last_of(is_new_socket[first]) & ~np.isin(merged["socket"], closes["socket"]) & (not is_last)
        is_open &= now - merged["last"] < np.where(merged["sender"] > 0, IDLE, MEMORY)
        self.open = tables.take(merged, is_open)
        return tables.take(merged, ~is_open & (merged["reader"] > 0))

    @staticmethod
    def _separate(exchanges: Table, is_first: Array) -> None:
        """Marks the requests that arrived before the answer to the last had left."""
        row = np.arange(len(is_first))
        first = tables.latest(is_first)
        exchanges["ordinal"] = exchanges["ordinal"][first] + row - first
        lead = np.roll(exchanges["end"], 1) - exchanges["start"]
        is_early = (lead > 0) & ~is_first & np.roll(exchanges["sender"] > 0, 1) & (exchanges["reader"] > 0)
        # A Unix send is stamped only once it returns, so a prompt client seems to be ahead of it.
        is_prompt = is_early & (exchanges["listener"] >> PORT_BITS == C.SOCKET_UNIX) & (lead < PROMPT_REPLY)
        prompt = np.flatnonzero(is_prompt)
        exchanges["end"][prompt - 1] = exchanges["start"][prompt]
        exchanges["overlapped"] |= (is_early & ~is_prompt & (exchanges["ordinal"] >= HANDSHAKE)) * EARLY
