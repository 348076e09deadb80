"""Finds each request's path, and adds up its parts along it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import cut_to
from tracer.model.requests import Amounts, Breakdown, Delays, OwnSleeps, Parts, TimerSigns
from tracer.model.sched import NO_GROUP
from tracer.model.table import UNKNOWN, Column, Spans
from tracer.reconstruct.paths import timers
from tracer.reconstruct.paths.attention import Attention
from tracer.reconstruct.paths.history import CLIENT, History
from tracer.reconstruct.paths.own_cpu import Owned, own_turns
from tracer.reconstruct.paths.own_sleep import own_sleeps
from tracer.reconstruct.paths.turns import Away, cut_at_sleeps, itinerary
from tracer.reconstruct.paths.walk import Trails, Turns, Walk
from tracer.reconstruct.requests.exchanges import Exchanges

GROUP_BITS = 32
NO_REASON = 0


@dataclass(frozen=True)
class Paths:
    """Together these cover each request once."""

    walk: Walk
    away: Away
    last_arrival: Column  # of each request; a later wait for a client is for some other one


@dataclass(frozen=True)
class Attribution:
    paths: Paths
    parts: Parts[Column]
    culprit: Column  # the group that held each request longest
    doubtful: Column
    own_cpu: Column
    own_sleeps: OwnSleeps
    breakdown: Breakdown
    signs: TimerSigns


def _summed(amounts: Amounts) -> Amounts:
    """One row for each request and group."""
    if not len(amounts) or (amounts.key == amounts.key[0]).all():
        totals = runs.sum_by(amounts.request, amounts.amount)
        rows = np.flatnonzero(totals)
        return Amounts(rows, np.full(len(rows), amounts.key[0] if len(rows) else NO_GROUP), totals[rows])
    pairs, index = np.unique(amounts.request << GROUP_BITS | amounts.key, return_inverse=True)
    return Amounts(pairs >> GROUP_BITS, pairs & (1 << GROUP_BITS) - 1, runs.sum_by(index, amounts.amount))


def _main_culprits(delays: Delays, count: int) -> Column:
    held, culprits = _summed(Amounts(delays.request, delays.group, delays.amount)), np.full(count, NO_GROUP)
    shortest_first = np.argsort(held.amount, kind="stable")
    culprits[held.request[shortest_first]] = held.key[shortest_first]
    return culprits


def _delays(walk: Walk, waited: Column, history: History, trails: Trails) -> Delays:
    """Asks, for each burst that a turn overlaps, how long its path was held in that."""
    rows, bursts, found = np.flatnonzero(waited), history.bursts, []
    if not len(rows) or not len(bursts):
        return tables.empty(Delays)
    turns = tables.take(walk.turns, rows)
    bursts = tables.take(bursts, (bursts.end > turns.start.min()) & (bursts.start < turns.end.max()))
    for group, own in runs.by_key(bursts.group):
        if group in history.throttled:
            pieces = Intervals(tables.take(bursts, own)).overlaps(turns)
            inside = replace(walk.until(rows[pieces.span], pieces.end), start=pieces.start)
            amounts = Walk(inside, trails).covered(history.throttled[group])
            delays = Delays(inside.start, inside.end, np.full(len(inside), group), inside.request, amounts)
            found.append(tables.take(delays, amounts > 0))
    return tables.concat(Delays, found)


def _sleeps(paths: Paths, asleep: Column, blocked: Column, history: History) -> Amounts:
    """`asleep` is by turn, and `blocked` by request. What has no reason is given as that."""
    away, walk = paths.away, paths.walk.of(np.flatnonzero(asleep > 0))
    found = [Amounts(away.request, away.reason, away.length)]
    for reason, track in history.sleeps.items() if len(walk.turns) else ():
        amounts = walk.covered(track)
        if reason == CLIENT:
            amounts = np.minimum(amounts, paths.last_arrival[walk.turns.request] - walk.turns.start)
        found.append(tables.take(Amounts(walk.turns.request, np.full(len(amounts), reason), amounts), amounts > 0))
    known = tables.concat(Amounts, found)
    rest = blocked - runs.sum_by(known.request, known.amount, len(blocked))
    rows = np.flatnonzero(rest > 0)
    return tables.concat(Amounts, [known, Amounts(rows, np.full(len(rows), NO_REASON), rest[rows])])


def _with_unread(turns: Turns, exchanges: Exchanges, trails: Trails) -> Turns:
    """Until it is read, a request waits for its reader."""
    if len(turns) == len(exchanges) and not len(trails.page) and (turns.tid == exchanges.reader[turns.request]).all():
        return replace(turns, start=exchanges.start[turns.request])  # a second turn would only double the work
    unread = Turns(exchanges.start, exchanges.read, exchanges.reader, np.arange(len(exchanges)))
    return tables.concat(Turns, [turns, unread])


def _within(turns: Turns, exchanges: Exchanges, trails: Trails) -> Turns:
    """The path of an abandoned request is found from its late answer, but counts only while the client waited."""
    ends = exchanges.end[turns.request]
    if not len(late := np.flatnonzero(turns.end > ends)):
        return turns
    cut = Walk(turns, trails).until(late, np.maximum(ends[late], turns.start[late]))
    return tables.concat(Turns, [tables.take(turns, turns.end <= ends), cut])


def _parts(walk: Walk, ran: Column, waited: Column, delays: Delays, latency: Column) -> Parts[Column]:
    """The oldest history is coarse, so each part gets at most what the ones before it leave."""
    request, count = walk.turns.request, len(latency)
    running = np.minimum(runs.sum_by(request, ran, count), latency)
    throttled = np.minimum(runs.sum_by(delays.request, delays.amount, count), latency - running)
    runqueue = (runs.sum_by(request, waited, count) - throttled).clip(0, latency - running - throttled)
    return Parts(running, throttled, runqueue, latency - running - throttled - runqueue)


def _costs(owned: list[Owned], is_known: Column, history: History, group_of: Callable[[Column], Column]) -> Amounts:
    each_turn = (
        Amounts(each.request, group_of(each.tid), history.running.covered(each, each.tid) // each.sharers)
        for each in owned
    )
    costs = tables.concat(Amounts, each_turn)
    return _summed(tables.take(costs, is_known[costs.request] & (costs.key != UNKNOWN)))


def attribute(exchanges: Exchanges, history: History, group_of: Callable[[Column], Column]) -> Attribution:
    """Quickest if the exchanges are in order of reader and time."""
    reach = Spans(exchanges.start, np.maximum(exchanges.done, exchanges.end))
    touches, trails = history.touches.page(reach), Trails(history.hand_offs.page(reach))
    attention, plan = Attention(touches), itinerary(exchanges, reach, history, touches)
    after_read = Walk(cut_at_sleeps(plan.turns, attention, trails.page), trails)
    has_called = np.zeros(len(exchanges), bool)
    has_called[plan.away.request] = has_called[plan.inner.request] = True

    left_at = attention.left_at(exchanges.reader, exchanges.read)
    is_on_one_thread = (exchanges.is_answered > 0) & (exchanges.sender == exchanges.reader) & ~has_called
    is_shared = is_on_one_thread & (left_at < exchanges.first_sent)
    turns, on_timer = timers.cut_out_proven(after_read, is_shared[after_read.turns.request], history)
    outlasted = attention.went_round(Spans(exchanges.read, exchanges.first_sent), exchanges.reader) & ~has_called

    walk = Walk(_within(_with_unread(turns, exchanges, trails), exchanges, trails), trails)
    away = tables.concat(Away, [plan.away, on_timer])
    away = cut_to(away, Spans(away.start, exchanges.end[away.request]))
    paths = Paths(walk, tables.take(away, away.length > 0), exchanges.last_arrival)
    ran, waited = walk.covered(history.running), walk.covered(history.waiting)
    delays = _delays(walk, waited, history, trails)
    parts = _parts(walk, ran, waited, delays, exchanges.length)

    is_cost_known = exchanges.read >= history.touches.whole_since
    owned = own_turns(exchanges, left_at, plan.inner, after_read, attention, trails.page.events)
    costs = _costs(owned, is_cost_known, history, group_of)
    sleeps = _sleeps(paths, walk.turns.length - ran - waited, parts.blocked, history)
    explained = runs.sum_by(sleeps.request, sleeps.amount * (sleeps.key != NO_REASON), len(exchanges))
    return Attribution(
        paths=paths,
        parts=parts,
        culprit=_main_culprits(delays, len(exchanges)),
        doubtful=timers.doubtful(delays, exchanges.read, has_called),
        own_cpu=np.where(is_cost_known, runs.sum_by(costs.request, costs.amount, len(exchanges)), UNKNOWN),
        own_sleeps=own_sleeps(owned, paths.away, np.minimum(explained, parts.blocked), history),
        breakdown=Breakdown(delays, sleeps, costs),
        signs=TimerSigns(int(np.count_nonzero(~has_called)), len(on_timer), int(np.count_nonzero(outlasted))),
    )
