"""Gives requests the demand that the trace shows under another name: a log's row, or a call to an inner tier."""

from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.requests import Amounts, Requests
from tracer.model.table import Column, Spans
from tracer.units import MS
from tracer.whatif.sample import Served

CLOCK_ERROR = MS  # of a log
WELL_LINKED = 0.8  # of the requests that must have called an inner tier


def for_log(logged: Requests, traced: Served) -> Served:
    """Each takes the demand of the next request that the sockets show, if they show any."""
    by_start = np.argsort(traced.requests.start, kind="stable")
    taken = runs.first_come_first_served(logged.start - CLOCK_ERROR, traced.requests.start[by_start])
    rows = np.full(len(by_start) + 1, -1)
    rows[np.append(by_start, len(by_start))[taken]] = np.arange(len(logged))
    sockets = logged.socket.copy()  # which tell the replay about streams, and about clients that wait
    sockets[rows[:-1][rows[:-1] >= 0]] = traced.requests.socket[rows[:-1] >= 0]
    return traced.given_to(replace(logged, socket=sockets), rows[:-1])


def _callers(calls: Spans, requests: Spans) -> Column:
    """For each call, the oldest request that spans it and has made none yet; or else the last that has, or -1."""
    by_start = np.argsort(requests.start, kind="stable")
    waiting = list(tables.rows(by_start, requests.start[by_start], requests.end[by_start]))[::-1]
    order, callers = np.argsort(calls.start, kind="stable"), np.full(len(calls), -1)
    row, until = -1, 0
    for call, start, end in tables.rows(order, calls.start[order], calls.end[order]):
        while waiting and waiting[-1][2] < end:
            waiting.pop()
        if waiting and waiting[-1][1] <= start:
            row, _, until = waiting.pop()
        callers[call] = row if end <= until else -1
    return callers


def with_calls(served: Served, calls: Served) -> Served:
    """A helper thread may make a request's call, as in Varnish, and its own path then misses that tier's work. Of calls
    that share a connection, a path may have another's.
    """
    linked, shown = (runs.totals(each.costs.key, each.costs.amount > 0) for each in (served, calls))
    groups = [
        group for group, count in shown.items() if linked.get(group, 0) < WELL_LINKED * min(count, len(served.requests))
    ]
    groups += np.unique(calls.costs.key[calls.requests.is_stream[calls.costs.request]]).tolist()
    if not groups:
        return served
    given = calls.given_to(served.requests, _callers(calls.requests, served.requests)).costs
    costs = (
        tables.take(served.costs, ~np.isin(served.costs.key, groups)),
        tables.take(given, np.isin(given.key, groups)),
    )
    return served._replace(costs=tables.concat(Amounts, costs))
