"""Gives a log's requests their parts, and the evidence with them in place of the sockets'."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.errors import CgtraceError
from tracer.logs import align
from tracer.logs.fitness import FEWEST, Fitness
from tracer.logs.log import Log
from tracer.logs.notes import misses_the_stalls, notes_on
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
from tracer.units import MS, US, show_time

MATCHING = 2 * MS  # how far the edges of a logged request may lie inside those of its traced one
EDGE = MS  # a logged request may stick out of the trace by this much, as the error of the alignment
LISTED_LABELS = 20
UNKNOWN_IN_32_BITS = (1 << 32) - 1
OF_REPLICAS = 1.5  # a log with so many times the traced requests is of other servers too
OTHERS_REQUEST = "request of another server"


@dataclass(frozen=True)
class Joined:
    evidence: Evidence
    requests: Requests  # in order of time
    for_verdict: Evidence  # without the log, if that misses the stalls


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
    # Streams in lock-step under TLS are one traced request.
    is_known = taken["own_cpu"] != UNKNOWN
    taken["own_cpu"][is_known] //= np.bincount(row[is_known])[row[is_known]]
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


def _served_here(logged: Spans, log: Log, matcher: align.Matcher) -> Column:
    """The rows that are the target's. Of a log with far more than it served, that is the nearest to each of those."""
    traced = matcher.traced
    served = np.count_nonzero((traced.end >= logged.end.min()) & (traced.start <= logged.start.max()))
    if len(logged) <= OF_REPLICAS * served + FEWEST:
        return np.arange(len(logged))
    if log.format.is_access_log:
        logged, traced = Spans(logged.end, logged.end), Spans(traced.end, traced.end)
    # In order of time, so that the requests of one batch each get a row of their own.
    nearest = np.argsort(logged.end, kind="stable")
    wanted = np.sort(np.argsort(nearest)[align.Matcher(logged).match(traced)[0]])
    rows: Column = np.unique(
        nearest[runs.first_come_first_served(wanted, np.arange(len(logged))).clip(0, len(logged) - 1)]
    )
    return rows


def join(log: Log, traced: Traced, evidence: Evidence, offset: int | None) -> Joined:
    matcher = align.Matcher(traced.requests) if len(traced.requests) else None
    has_all = matcher and evidence.sees_every_request and not evidence.ports.sealed()
    fitness = Fitness(traced.activity, matcher if evidence.sees_every_request else None, log.format.is_access_log)
    placed = place(log, traced, matcher, fitness, evidence, offset)
    logged, labels = _inside(placed.requests, log, evidence)
    placed = replace(placed, requests=tables.empty(Spans))  # with a million requests, the memory matters
    if not fitness.is_plausible(logged):
        raise CgtraceError(
            f"{log.name} does not fit this trace: its requests are no nearer to the traced ones than by chance; give "
            "the log of this run and this replica alone"
            + ", or its clock's error with --clock-offset"
            * (offset is None)
        )
    outside, inside = len(log.rows) - len(logged), len(logged)
    if matcher and has_all and len(rows := _served_here(logged, log, matcher)) < inside:
        logged, labels = tables.take(logged, rows), labels[rows]
        log = replace(log, left_out={**log.left_out, OTHERS_REQUEST: inside - len(rows)})
    requests, matched = _split(logged, labels, traced, matcher, MATCHING + 2 * placed.resolution, evidence)
    del matcher, fitness
    latencies = _latencies(requests)
    figures = LoggedRequests(
        **vars(figures_of(latencies, evidence)),
        source=log.format.name,
        clock_offset_ns=placed.offset,
        clock_offset_is=placed.offset_is,
        stamps=placed.stamps,
        matched=matched,
        outside=outside,
        cut_lines=log.cut_lines,
        left_out=sum(log.left_out.values()),
        labels=_by_label(requests, log.labels, evidence),
    )
    is_blind, bursts = misses_the_stalls(log, latencies, evidence), recounted(evidence.bursts, requests)
    notes = evidence.notes + notes_on(log, latencies, figures, evidence, is_blind)
    logged_evidence = replace(
        evidence, logged=Logged(latencies, figures), bursts=bursts, arrival_slots=slots_of(requests.start), notes=notes
    )
    return Joined(logged_evidence, requests, evidence if is_blind else logged_evidence)
