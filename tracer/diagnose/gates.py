"""--fail-if: a limit on a figure, or on its change between two runs."""

import math
import re

from tracer.errors import CgtraceError
from tracer.model.gates import Gate
from tracer.model.records import BPF_SCHEDULER
from tracer.model.requests import PARTS
from tracer.model.summary import PERCENTILES, SocketRequests, Summary
from tracer.units import NUMBER, SECOND, parse_time, show_time

METRICS = (*PERCENTILES, *PARTS, "rps")
EXAMPLES = "write it like 'p99>50ms' or 'throttled>5%'"
NEAR_ZERO = 1e-9  # stands in for a baseline of 0, so that any rise from it is a large one


def parse_gate(text: str) -> Gate:
    match = re.fullmatch(rf"(\w+)([<>]=?)([+-]?){NUMBER}(%|[a-zµ]*)", text.replace(" ", "").lower())
    if not match:
        raise ValueError(f"{text!r} is not a condition; {EXAMPLES}, in quotes")
    metric, operator, sign, amount, unit = match.groups()
    if metric not in METRICS:
        raise ValueError(f"{metric!r} is not a figure; use one of {', '.join(METRICS)}")
    is_relative = unit == "%" and metric not in PARTS
    if unit == "%" and (sign or not is_relative):
        bound = float(sign + amount) / 100
    elif metric in PERCENTILES and unit not in ("", "%"):
        bound = parse_time(sign + amount + unit)
    elif metric == "rps" and not unit:
        bound = float(sign + amount)
    else:
        raise ValueError(f"{text!r} has the wrong unit for {metric}; {EXAMPLES}, or 'p99>+10%' in diff")
    return Gate(text, metric, operator, bound, bool(sign), is_relative)


def figure(summary: Summary, metric: str) -> float | None:
    requests, unpaired = (
        summary.requests,
        sum(port.unread.count for port in summary.ports if port.unread and not port.inner),
    )
    if not requests or (isinstance(requests, SocketRequests) and unpaired > requests.count + requests.incomplete):
        return None
    if metric == "rps":
        return requests.count * SECOND / max(summary.seen_ns, 1)
    value = requests.latency_ns.named()[metric] if metric in PERCENTILES else requests.overall.named()[metric]
    return None if value is None else float(value)


def show_figure(metric: str, value: float | None) -> str:
    if value is None or metric in PERCENTILES:
        return show_time(value)
    return f"{value:.1%}" if metric in PARTS else f"{value:,.1f}"


def _check_measured(gate: Gate, summary: Summary) -> None:
    if summary.verdict.cause == "unknown":
        raise CgtraceError(f"cannot check {gate.text}: the recording has lost the target's description; record again")
    if gate.metric == "throttled" and any(thread.exempt_policy == BPF_SCHEDULER for thread in summary.threads):
        raise CgtraceError(f"cannot check {gate.text}: throttling is not measured under sched_ext; gate on p99")


def is_lower_bound(summary: Summary, metric: str) -> bool:
    return bool(summary.requests and metric in PERCENTILES and summary.requests.is_lower_bound(metric))


def _range(summary: Summary, metric: str, value: float) -> tuple[float, float]:
    if summary.requests and is_lower_bound(summary, metric):
        return value, summary.requests.latency_upper_ns.named()[metric] or math.inf
    return value, value


def _said(summary: Summary, metric: str, value: float) -> str:
    return "at least " * is_lower_bound(summary, metric) + show_figure(metric, value)


def _change(gate: Gate, before: float, after: float) -> float:
    return after / max(before, NEAR_ZERO) - (before > 0) if gate.is_relative else after - before


def tripped(gate: Gate, summary: Summary, baseline: Summary | None = None) -> str | None:
    """What to say if the gate trips."""
    for each in (summary, baseline) if baseline and gate.is_change else (summary,):
        _check_measured(gate, each)
    value, before = figure(summary, gate.metric), figure(baseline, gate.metric) if baseline else None
    if value is None or (gate.is_change and before is None):
        fix = "record under load, or pass the load tool's log with --requests"
        raise CgtraceError(f"cannot check {gate.text}: no requests were measured, or most were multiplexed; {fix}")
    (least, most), said = _range(summary, gate.metric, value), f"{gate.metric} is {_said(summary, gate.metric, value)}"
    if baseline and gate.is_change and before is not None:
        said += f", from {_said(baseline, gate.metric, before)}"
        least_before, most_before = _range(baseline, gate.metric, before)
        least, most = _change(gate, most_before, least), _change(gate, least_before, most)
        said += f" ({_change(gate, before, value):+.1%})" if gate.is_relative else ""
    if gate.holds(least) != gate.holds(most):
        fix = "record again with a longer timeout at the client, and until its requests have ended"
        raise CgtraceError(f"cannot check {gate.text}: {said}, since some requests were not timed whole; {fix}")
    return f"gate {gate.text} tripped: {said}" if gate.holds(least) else None
