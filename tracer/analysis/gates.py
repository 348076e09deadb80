"""--fail-if: a limit on a figure, or on its change between two runs."""

import re
from dataclasses import dataclass

from tracer.analysis.attribution import PARTS
from tracer.analysis.policies import BPF_SCHEDULER
from tracer.errors import CgtraceError
from tracer.tables import Json
from tracer.units import NUMBER, SECOND, parse_time, show_time

PERCENTILES = ("p50", "p90", "p99", "max")
METRICS = (*PERCENTILES, *PARTS, "rps")
EXAMPLES = "write it like 'p99>50ms' or 'throttled>5%'"


@dataclass(frozen=True)
class Gate:
    text: str
    metric: str
    operator: str
    bound: float
    is_change: bool
    is_relative: bool

    def holds(self, value: float) -> bool:
        if value == self.bound:
            return self.operator.endswith("=")
        return (value > self.bound) == self.operator.startswith(">")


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


def figure(summary: Json, metric: str) -> float | None:
    requests, seen = summary["requests"], summary["duration_ns"] - summary["unseen_ns"]
    unpaired = sum(port["unread"]["count"] for port in summary["ports"] if port["unread"])
    if not requests or (requests["source"] == "sockets" and unpaired > requests["count"]):
        return None
    if metric == "rps":
        return float(requests["count"] * SECOND / max(seen, 1))
    return float(requests["latency_ns" if metric in PERCENTILES else "overall"][metric])


def show_figure(metric: str, value: float | None) -> str:
    if value is None or metric in PERCENTILES:
        return show_time(value)
    return f"{value:.1%}" if metric in PARTS else f"{value:,.1f}"


def tripped(gate: Gate, summary: Json, baseline: Json | None = None) -> str | None:
    """What to say if the gate trips."""
    threads = [*summary["threads"], *(baseline["threads"] if baseline else ())]
    if gate.metric == "throttled" and any(thread["exempt_policy"] == BPF_SCHEDULER for thread in threads):
        raise CgtraceError(f"cannot check {gate.text}: throttling is not measured under sched_ext; gate on p99")
    value, before = figure(summary, gate.metric), figure(baseline, gate.metric) if baseline else None
    if value is None or (gate.is_change and before is None):
        fix = "record under load, or pass the load tool's log with --requests"
        raise CgtraceError(f"cannot check {gate.text}: no requests were measured, or most were multiplexed; {fix}")
    said = f"{gate.metric} is {show_figure(gate.metric, value)}"
    if gate.is_change and before is not None:
        said += f", from {show_figure(gate.metric, before)}"
        value = (value - before) / (max(before, 1e-9) if gate.is_relative else 1)
        said += f" ({value:+.1%})" if gate.is_relative else ""
    return f"gate {gate.text} tripped: {said}" if gate.holds(value) else None
