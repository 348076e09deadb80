"""What changed between two runs, and whether by more than each run varies within itself."""

from dataclasses import replace

import numpy as np

from tracer.diagnose.gates import figure, is_lower_bound
from tracer.model.comparison import Change, Comparison
from tracer.model.requests import PARTS
from tracer.model.summary import Summary
from tracer.model.table import Column
from tracer.units import MS

# Two runs differ in ways that neither shows within itself, so a smaller change is not called real.
SMALLEST_CHANGE, SMALLEST_TIME = 0.1, MS // 10
INTERVAL = (0.5, 99.5)  # wide, since ten figures are tested at once


def _figures(summary: Summary) -> dict[str, float | None]:
    cgroup = max(summary.cgroups, key=lambda each: (each.stalled_ns, bool(each.quota_us), each.cpu_ns), default=None)
    seen = max(summary.seen_ns, 1)
    return {
        "limit": cgroup.cpus if cgroup else None,
        "used": cgroup.cpu_ns / seen if cgroup else None,
        "stalled": cgroup.stalled_ns / seen if cgroup else None,
        **{name: figure(summary, name) for name in ("rps", "p50", "p90", "p99")},
        **(summary.requests.mean_ns.named() if summary.requests else dict.fromkeys(PARTS)),
    }


def _change(name: str, before: float | None, after: float | None, drawn: Column | None) -> Change:
    """`drawn` is the change as it might have come out."""
    change = None if before is None or after is None else after - before
    is_real = before != after if name == "limit" else None
    if before is not None and change is not None and drawn is not None:
        low, high = np.percentile(drawn, INTERVAL)
        least = max(SMALLEST_CHANGE * before, 0 if name == "rps" else SMALLEST_TIME)
        is_real = bool((low > 0 or high < 0) and abs(change) > least)
    return Change(name, before, after, change, change / before if before and change is not None else None, is_real)


def _with_bounds(change: Change, before: Summary, after: Summary) -> Change:
    """A fall to a lower bound, or a rise from one, may be none at all."""
    was, now = (is_lower_bound(each, change.metric) for each in (before, after))
    is_open = (now and (change.change or 0) <= 0) or (was and (change.change or 0) >= 0)
    significant = None if is_open else change.significant
    return replace(change, significant=significant, before_is_lower_bound=was, after_is_lower_bound=now)


def compare(
    before: Summary, after: Summary, drawn_before: dict[str, Column], drawn_after: dict[str, Column]
) -> Comparison:
    # Runs of the same length draw the same blocks, so one is reversed to keep them independent.
    drawn = {name: drawn_after[name] - draws[::-1] for name, draws in drawn_before.items() if name in drawn_after}
    new = _figures(after)
    changes = [_change(name, old, new[name], drawn.get(name)) for name, old in _figures(before).items()]
    changes = [_with_bounds(each, before, after) for each in changes]
    moved = {each.metric: abs(each.change or 0) for each in changes if each.metric in PARTS and each.significant}
    tail = after.requests.tail.named() if after.requests else {}
    changed_most, dominant = (max(each, key=each.__getitem__, default=None) for each in (moved, tail))
    return Comparison(before, after, changes, changed_most, dominant)
