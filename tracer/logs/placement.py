"""Puts a log's requests on the trace's clock. The trace settles what the log leaves open: a unit, a zone, an offset."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np

from tracer.arrays import tables
from tracer.errors import CgtraceError
from tracer.logs import align
from tracer.logs.fitness import FEWEST, Fitness
from tracer.logs.log import Log
from tracer.logs.traced import Traced
from tracer.measure.evidence import Evidence
from tracer.model.table import Column, Spans
from tracer.units import LONGEST_TIME, MS, SECOND, US

USUAL_SKEW, LARGEST_SKEW = 40 * MS, 300 * SECOND  # between two hosts' wall clocks
ZONE_STEP, FARTHEST_ZONE = 900 * SECOND, 14 * 3600 * SECOND
LONGEST_LOG = 400 * 86400 * SECOND
# A guessed unit is believed if it makes the log's mean this close to the sockets'. A client sees more than they do.
SHORTEST_CREDIBLE, LONGEST_CREDIBLE = 0.1, 20
RESOLUTION_SAMPLE = 1000


@dataclass(frozen=True)
class Placement:
    requests: Spans  # in the log's order
    offset: int  # that was added to its times
    offset_is: Literal["given", "estimated", "assumed"]
    stamps: str  # which edge its times were taken for
    resolution: int  # of its times; 0 if they are finer than a millisecond


def _likeliest_unit(value: float, expected: float) -> int:
    return min((1, US, MS, SECOND), key=lambda unit: abs(math.log(max(value, 1e-9) * unit / max(expected, 1))))


def _in_nanoseconds(log: Log, traced: Traced, evidence: Evidence) -> tuple[Column, Column]:
    """The log's stamps and durations."""
    times, durations = log.rows.time, log.rows.duration
    time_unit = 1 if log.clock.unit else _likeliest_unit(float(np.ptp(times)), evidence.duration)
    unit = 1 if log.duration_unit else time_unit if log.format.duration_is_end else None
    if not unit:
        expected = float(traced.requests.length.mean()) if len(traced.requests) else 0
        unit = _likeliest_unit(durations.mean(), expected)
        if not SHORTEST_CREDIBLE * expected < durations.mean() * unit < LONGEST_CREDIBLE * expected:
            name = log.format.duration
            raise CgtraceError(f"{log.name} does not give the unit of {name}; rename it {name}_ms or the like")
    if max(np.ptp(times) * time_unit, durations.max() * unit) > LONGEST_LOG or times.max() * time_unit > LONGEST_TIME:
        raise CgtraceError(f"the times in {log.name} span over a year; cut it down to the run that was traced")
    return (times * time_unit).astype(np.int64), np.round(durations * unit).astype(np.int64)


def _zones(times: Column, evidence: Evidence) -> list[int]:
    """For dates that name no zone: each offset under which the log reaches the trace."""
    lowest = evidence.header.wall_ns + evidence.start - times.max() - LARGEST_SKEW
    highest = evidence.header.wall_ns + evidence.end - times.min() + LARGEST_SKEW
    return [zone for zone in range(-FARTHEST_ZONE, FARTHEST_ZONE + 1, ZONE_STEP) if lowest <= zone <= highest] or [0]


def place(
    log: Log, traced: Traced, matcher: align.Matcher | None, fitness: Fitness, evidence: Evidence, offset: int | None
) -> Placement:
    """`offset` is the user's, if they gave one."""
    times, durations = _in_nanoseconds(log, traced, evidence)
    resolution = 0 if (np.round(times[:RESOLUTION_SAMPLE] / US) % (MS // US)).any() else MS
    is_relative = log.clock.kind == "relative"
    trusted = -evidence.header.monotonic_ns if is_relative else 0  # a relative clock may well be CLOCK_MONOTONIC
    offsets = _zones(times, evidence) if log.clock.kind == "local" and offset is None else [offset or 0]

    def read_as(added: int, stamp: str) -> Spans:
        stamps = times + added if is_relative else traced.on_trace_clock(times + added)
        return Spans(stamps - durations, stamps) if stamp == "end" else Spans(stamps, stamps + durations)

    def within(reach: int, logged: Spans) -> Spans:
        return tables.take(logged, (logged.end > evidence.start - reach) & (logged.start < evidence.end + reach))

    def fit(near: Spans, farthest: int) -> align.Alignment | None:
        if len(near) and offset is None:
            return align.estimate(near, traced.activity, matcher, farthest, resolution, trusted)
        return align.refine(align.sample(near), matcher, 0, resolution, rounds=0) if len(near) and matcher else None

    def best_within(farthest: int) -> tuple[Placement, align.Alignment | None]:
        readings = product(offsets, ("start", "end") if log.format.stamps == "either" else [log.format.stamps])
        fits = [(fit(within(farthest, read_as(*each)), farthest), each) for each in readings]
        found, (added, stamp) = max(fits, key=lambda each: each[0].score if each[0] else -1)
        shift, logged = found.shift if found else 0, read_as(added, stamp)
        how: Any = "given" if offset is not None else "estimated" if found else "assumed"
        return Placement(Spans(logged.start + shift, logged.end + shift), added + shift, how, stamp, resolution), found

    def is_evident(placed: Placement, found: align.Alignment | None) -> bool:
        return bool(found and fitness.is_evident(within(0, placed.requests), found))

    placed, found = best_within(LONGEST_TIME if is_relative else USUAL_SKEW)
    if offset is None and not is_relative and not is_evident(placed, found):
        # A long log holds other runs, and one of them may look much like this. So the clocks need good cause to lose.
        moved, far = best_within(LARGEST_SKEW)
        is_only_chance = far and len(moved.requests) < FEWEST and not len(within(0, placed.requests))
        placed, found = (moved, far) if is_evident(moved, far) or is_only_chance else (placed, found)
    if offset is None and not found and (is_relative or len(offsets) > 1):
        lacks, example = ("wall clock", "0.05s") if is_relative else ("time zone", "-2h")
        fix = f"say what to add to its times, such as --clock-offset {example}"
        raise CgtraceError(f"{log.name} has no {lacks}, and its requests match nothing in the trace; {fix}")
    return placed
