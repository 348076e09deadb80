"""Gives a log's requests their parts, and the evidence with them in place of the sockets'."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import tables
from tracer.errors import CgtraceError
from tracer.logs import align, fitness
from tracer.logs.log import Log, show_left_out
from tracer.logs.placement import place
from tracer.logs.traced import IDS, TIMES, Traced
from tracer.measure.bursts import recounted
from tracer.measure.coverage import slots_of
from tracer.measure.evidence import Evidence, Logged
from tracer.measure.figures import figures_of
from tracer.measure.latencies import Latencies, coarse_breakdown
from tracer.model.requests import Ending, Requests
from tracer.model.sched import NO_GROUP
from tracer.model.summary import LabelFigures, LoggedRequests
from tracer.model.table import UNKNOWN, Column, Spans
from tracer.units import MS, SECOND, US, counted, show_time

MATCHING = 2 * MS  # how far the edges of a logged request may lie inside those of its traced one
EDGE = MS  # a logged request may stick out of the trace by this much, as the error of the alignment
LISTED_LABELS = 20
UNKNOWN_IN_32_BITS = (1 << 32) - 1
# The sockets' p99 must be this many times the log's, and this much more, before the log is said to miss something.
FAR_SLOWER, NOTABLY_SLOWER = 2, 5 * MS


@dataclass(frozen=True)
class Joined:
    evidence: Evidence
    requests: Requests  # in order of time


def _inside(logged: Spans, log: Log, evidence: Evidence) -> tuple[Spans, Column]:
    """Those that the trace covers, in order of time, and their labels."""
    start, end = evidence.start, evidence.end
    rows = np.flatnonzero((logged.start >= start - EDGE) & (logged.end <= end + EDGE) & evidence.gaps.is_whole(logged))
    if not len(rows):
        is_early = np.median(logged.start) < start
        distance = show_time(abs(start - logged.start.max() if is_early else logged.start.min() - end))
        raise CgtraceError(
            f"{log.name} does not overlap the trace: it lies {distance} {'before' if is_early else 'after'} it; "
            "record while the load runs, or correct the log's clock with --clock-offset"
        )
    rows = rows[np.argsort(logged.start[rows], kind="stable")]
    durations = logged.length[rows]
    starts = logged.start[rows].clip(start, np.maximum(end - durations, start))
    return Spans(starts, np.minimum(starts + durations, end)), log.rows.label[rows]


def _from_matches(
    logged: Spans, traced: Traced, matcher: align.Matcher, slack: int
) -> tuple[dict[str, Column], Column]:
    """The columns that each logged request takes from its traced one, and marks on those that have one."""
    row, distance = matcher.match(logged, align.PRECISION)
    match, latency = tables.take(matcher.traced, row), logged.length
    # The network and the client add time on both sides, which is booked as blocked.
    is_inside = (match.start > logged.start - slack) & (match.end < logged.end + slack)
    is_matched = is_inside & (distance < slack + 2 * max(np.median(latency - match.length), 0) + latency // 4)
    scale, taken = US * np.minimum(latency / np.maximum(match.length, 1), 1), {}
    for name in (*IDS, *TIMES):
        brief = getattr(traced.requests, name)[row]
        taken[name] = (brief * scale if name in TIMES else brief).astype(np.int64)
        taken[name][~is_matched | (brief == UNKNOWN_IN_32_BITS)] = UNKNOWN
    return taken, is_matched


def _split(
    logged: Spans, labels: Column, traced: Traced, matcher: align.Matcher | None, slack: int, evidence: Evidence
) -> tuple[Requests, int]:
    """The requests with their parts, and how many matched. The others take the parts of the whole target."""
    unknown = np.broadcast_to(np.int64(UNKNOWN), len(logged))
    columns: dict[str, Column] = dict.fromkeys(tables.column_types(Requests), unknown)
    if matcher:
        taken, is_matched = _from_matches(logged, traced, matcher, slack)
    else:
        taken = {name: unknown.copy() for name in ("running", "throttled", "runqueue", "culprit")}
        is_matched = np.zeros(len(logged), bool)
    whole = np.broadcast_to(np.int64(Ending.WHOLE), len(logged))
    # A row's number stands in for its socket, to give it an id.
    own = {"start": logged.start, "end": logged.end, "label": labels, "ending": whole, "socket": np.arange(len(logged))}
    requests = Requests(**columns | taken | own)
    rest = np.flatnonzero(~is_matched)
    guessed, held_by = traced.activity.split(tables.take(logged, rest)), evidence.usage.target_held_by
    requests.running[rest], requests.throttled[rest], requests.runqueue[rest], _ = guessed
    requests.culprit[rest] = max(held_by, key=held_by.__getitem__, default=NO_GROUP) * (guessed.throttled > 0)
    blocked = logged.length - requests.running - requests.throttled - requests.runqueue
    return replace(requests, blocked=blocked), len(logged) - len(rest)


def _latencies(requests: Requests) -> Latencies:
    return Latencies.of(requests, coarse_breakdown(requests))


def _by_label(requests: Requests, names: list[str], evidence: Evidence) -> list[LabelFigures]:
    """Those that took the most time."""
    time = np.bincount(requests.label + 1, requests.length + 1)[1:]
    longest = np.argsort(-time, kind="stable")[: min(LISTED_LABELS, np.count_nonzero(time))].tolist()
    figures = (figures_of(_latencies(tables.take(requests, requests.label == label)), evidence) for label in longest)
    return [LabelFigures(**vars(each), label=names[label]) for label, each in zip(longest, figures, strict=True)]


def _notes(log: Log, figures: LoggedRequests, evidence: Evidence) -> list[str]:
    notes = [
        f"Read {counted(figures.count, 'request')} from {log.name} ({log.format.name}); clock offset "
        f"{round(figures.clock_offset_ns / SECOND, 4) or 0:+.4f}s, {figures.clock_offset_is}."
    ]
    if figures.outside:
        notes.append(f"Left out {counted(figures.outside, 'logged request')} from outside the traced time.")
    if log.format.stamps == "either":
        how = "assumed" if figures.clock_offset_is == "assumed" else "found from the trace"
        notes.append(f"Its times are the {figures.stamps}s of the requests, as {how}.")
    if log.left_out:
        notes.append(f"Left out {show_left_out(log)}.")
    if log.cut_lines:
        notes.append(f"Dropped 1 line of {log.name}: the last is cut short.")
    if log.format.omits_failures and (abandoned := evidence.ports.paired().total - evidence.ports.paired().count):
        notes.append(
            f"{log.format.name} does not log requests that time out or fail, and the sockets show "
            f"{counted(abandoned, 'incomplete request')}. Leave out --requests to count them."
        )
    elif (ours := evidence.ports.paired().p99 or 0) > FAR_SLOWER * (figures.latency_ns.p99 or 0) + NOTABLY_SLOWER:
        notes.append(
            f"The sockets show a p99 of {show_time(ours)}: a server's own log misses the time before it reads."
        )
    return notes


def join(log: Log, traced: Traced, evidence: Evidence, offset: int | None) -> Joined:
    matcher = align.Matcher(traced.requests) if len(traced.requests) else None
    placed = place(log, traced, matcher, evidence, offset)
    logged, labels = _inside(placed.requests, log, evidence)
    placed = replace(placed, requests=tables.empty(Spans))  # with a million requests, the memory matters
    if not fitness.fits(logged, traced, matcher, log.format.is_access_log):
        raise CgtraceError(
            f"{log.name} does not fit this trace: its requests are no nearer to the traced ones than by chance; give "
            "the log of this run and this target, or correct its clock with --clock-offset"
        )
    requests, matched = _split(logged, labels, traced, matcher, MATCHING + 2 * placed.resolution, evidence)
    del matcher
    latencies = _latencies(requests)
    figures = LoggedRequests(
        **vars(figures_of(latencies, evidence)),
        source=log.format.name,
        clock_offset_ns=placed.offset,
        clock_offset_is=placed.offset_is,
        stamps=placed.stamps,
        matched=matched,
        outside=len(log.rows) - len(requests),
        cut_lines=log.cut_lines,
        left_out=sum(log.left_out.values()),
        labels=_by_label(requests, log.labels, evidence),
    )
    bursts, notes = recounted(evidence.bursts, requests), evidence.notes + _notes(log, figures, evidence)
    logged_evidence = replace(
        evidence, logged=Logged(latencies, figures), bursts=bursts, arrival_slots=slots_of(requests.start), notes=notes
    )
    return Joined(logged_evidence, requests)
