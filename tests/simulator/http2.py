"""Turns a trace in which each request has its own connection into one with a single connection for each port."""

from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Arrivals, Frame, Frames, Message, Packets

REQUEST_SIZE = 50
FIRST_POSITION = (1 << 32) - 120  # so that the sequence numbers wrap round


def as_streams(trace):
    records = trace.records
    place = {socket: number for number, socket in enumerate(records.arrive.socket.tolist())}

    def places(table):
        return np.array([place[each] for each in table.socket.tolist()], np.int64)

    def positions(table):
        return (FIRST_POSITION + REQUEST_SIZE * places(table)) % (1 << 32)

    def shared(table):
        return replace(table, socket=table.port, flags=table.flags | Message.FRAMED)

    def frames(table, kind, is_read, is_last):
        constants = (np.full(len(table), int(each)) for each in (kind, is_read))
        streams = 2 * places(table) + 1
        return Frames(
            table.ts, *constants, is_last, shared(table).socket, streams, table.tid, positions(table), table.bytes
        )

    arrivals, reads, sends = records.arrive, records.read, records.send
    is_last = np.isin(np.arange(len(sends)), runs.last_of_each(sends.socket)).astype(np.int64)
    both = frames(reads, Frame.HEADERS, True, reads.ts * 0 + 1), frames(sends, Frame.DATA, False, is_last)
    every = tables.concat(Frames, both)
    packets = Packets(**vars(shared(arrivals)), position=positions(arrivals), bytes=arrivals.ts * 0 + REQUEST_SIZE)
    changed = {"read": replace(shared(reads), unread=reads.unread * 0), "send": shared(sends), "packet": packets}
    changed |= {"arrive": tables.empty(Arrivals), "frame": tables.sorted_by(every, every.ts)}
    return replace(trace, records=replace(records, **changed))
