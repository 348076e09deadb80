"""Reads and sends, and the exchanges that they pair up into. An exchange is a request before it is measured."""

from dataclasses import dataclass

import numpy as np

from tracer.model.records import Message, PortEvents
from tracer.model.requests import INNER, PORT_BITS, TRANSPORT_MASK
from tracer.model.table import Column, Spans, Table

# The signs that requests overlap on a connection, as bits.
EARLY = 1  # it arrived before the answer to the last had left
PILED_UP = 2  # several were read at once
ASKED_AGAIN = 4  # a further message came before any answer
ANSWERED_AGAIN = 8  # and a further one was sent with no read between
SEALED = Message.SEALED  # no sign by itself, but the others count for more
CERTAIN = Message.MULTIPLEXED
HANDSHAKE = 4  # where they cannot be told from requests, TLS overlaps this many exchanges by design

# Besides the Endings: what is counted, but gets no latency.
IGNORED = -1  # read and never answered, with no sign that anyone waited
STREAM = -2  # the server pushes as things happen
UNREQUESTED = -3  # sends that follow no read: a push, or the answer to a request from before the trace
NO_REQUEST = -4  # not even counted: a handshake, a goodbye, or a notice


@dataclass(frozen=True)
class Operations(Table):
    """Reads and sends together, in order of time."""

    ts: Column
    wire: Column  # when the data arrived, or when the last of it left
    is_read: Column  # boolean
    socket: Column
    listener: Column
    tid: Column
    bytes: Column
    left: Column  # as in Reads
    flags: Column


@dataclass(frozen=True)
class Exchanges(Spans):
    """With no read or no send, the times of those are `end`."""

    socket: Column
    listener: Column
    ending: Column
    is_evident: Column  # it cannot be a message that needs no answer
    read: Column  # when it was first read
    reader: Column  # the tid that did that; 0 if none did
    last_arrival: Column
    first_sent: Column
    last_sent: Column  # `end`, unless the client had given up by then
    done: Column  # when that send returned
    sender: Column  # the tid that last sent; 0 if none did
    is_answered: Column
    bytes_in: Column
    bytes_out: Column
    ordinal: Column  # its number on the connection, from 0
    overlapped: Column  # the signs above


def unread_exchanges(spans: Spans, socket: Column, listener: Column, ending: Column) -> Exchanges:
    nothing, end = np.zeros(len(spans), np.int64), spans.end
    return Exchanges(
        **dict.fromkeys(("reader", "sender", "bytes_in", "bytes_out", "ordinal", "overlapped"), nothing),
        **dict.fromkeys(("end", "read", "first_sent", "last_sent", "done"), end),
        start=spans.start,
        last_arrival=spans.start,
        socket=socket,
        listener=listener,
        ending=ending,
        is_evident=nothing == 0,
        is_answered=nothing > 0,
    )


def is_established(ordinal: Column, signs: Column) -> Column:
    """Marks the exchanges that are past any handshake."""
    return np.logical_or(ordinal >= HANDSHAKE, signs & SEALED)


def listener_of(events: PortEvents) -> Column:
    listener: Column = events.transport << PORT_BITS | events.port
    return listener


def with_tier(listeners: Column, flags: Column) -> Column:
    marked: Column = listeners | (flags & Message.INNER) * INNER
    return marked


def transport_of(listeners: Column) -> Column:
    transports: Column = (listeners & TRANSPORT_MASK) >> PORT_BITS
    return transports
