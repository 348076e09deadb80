"""Reads and sends, and the exchanges that they pair up into. An exchange is a request before it is measured."""

from dataclasses import dataclass

from tracer.model.records import PortEvents
from tracer.model.requests import PORT_BITS
from tracer.model.table import Column, Spans, Table

# The signs that requests overlap on a connection, as bits.
EARLY = 1  # it arrived before the answer to the last had left
PILED_UP = 2  # several were read at once
HANDSHAKE = 4  # TLS overlaps this many exchanges at the start of a connection, by design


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
    own_cpu: Column  # the CPU time that is booked to it
    call_start: Column  # for a send, when its request was out at another service; 0 to 0 if it was not
    call_end: Column


@dataclass(frozen=True)
class Exchanges(Spans):
    socket: Column
    listener: Column
    read: Column  # when it was first read
    reader: Column  # the tid that did that; 0 if the server spoke first
    sender: Column  # the tid that last sent; 0 if there was no answer
    bytes_in: Column
    bytes_out: Column
    own_cpu: Column
    ordinal: Column  # its number on the connection, from 0
    overlapped: Column  # EARLY and PILED_UP
    pauses: Column  # how often the server was idle in mid-response
    call_start: Column
    call_end: Column


def listener_of(events: PortEvents) -> Column:
    listener: Column = events.transport << PORT_BITS | events.port
    return listener
