"""A log once it has been read, in its own units and on its own clock."""

import re
from dataclasses import dataclass, field
from typing import Literal

from tracer.logs.formats import Format
from tracer.model.table import Column, Table
from tracer.units import counted


@dataclass(frozen=True)
class Clock:
    """How one column tells the time."""

    spelling: str | None  # of dates; None for numbers
    unit: int | None  # None for numbers that count from somewhere in an unknown unit
    kind: Literal["wall", "local", "relative"]  # local is a date with no zone


EPOCH_NANOSECONDS = Clock(None, 1, "wall")


@dataclass(frozen=True)
class LogRows(Table):
    time: Column  # floats: nanoseconds, if the clock has a unit
    duration: Column  # floats: nanoseconds, if the log has a duration_unit
    label: Column  # a place in the log's labels, or UNKNOWN


@dataclass(frozen=True)
class Log:
    name: str
    format: Format
    clock: Clock
    duration_unit: int | None  # None if it is yet to be found
    rows: LogRows
    labels: list[str]
    cut_lines: int
    left_out: dict[str, int] = field(default_factory=dict)  # the rows that are no requests, by what they are


def show_left_out(log: Log) -> str:
    """Such as "2 lines of other output, 1 outbound call"."""
    nouns = ((count, re.split(r"(?= of | with )", what)) for what, count in log.left_out.items())
    return ", ".join(counted(count, noun) + "".join(rest) for count, (noun, *rest) in nouns)
