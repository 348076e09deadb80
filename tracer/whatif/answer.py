"""Chooses the limits to try, and finds the smallest that meets a target."""

import math
from dataclasses import dataclass

import numpy as np

from tracer.errors import CgtraceError
from tracer.host.containers import is_called
from tracer.measure.evidence import Evidence
from tracer.model.gates import Gate
from tracer.model.limits import USUAL_PERIOD
from tracer.model.whatif import Candidate, Recommendation, Setting, WhatIf
from tracer.units import US, readable, show_cpus, show_time
from tracer.whatif.crowding import uncrowded
from tracer.whatif.predict import Predictor, Replays
from tracer.whatif.search import SMALLEST_LIMIT, smallest, useful_limits

ROUND_LIMITS = [step * scale for scale in (0.01, 0.1, 1, 10, 100) for step in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)]
LADDER = 8  # limits; with the recorded one and none, they fill a screen
FINE_LIMITS = 400  # to search among; they cut a thousandfold range into steps of 2%
LISTED_CGROUPS = 8  # in a message


@dataclass(frozen=True)
class Question:
    limits: tuple[float | None, ...] = ()  # in CPUs; None is no limit
    period: int | None = None
    burst: int | None = None
    target: Gate | None = None


def _ladder(predictor: Predictor) -> list[float | None]:
    lowest, highest = useful_limits(predictor)
    steps = [round(each, 4) for each in ROUND_LIMITS if lowest < each <= highest]
    chosen = {steps[round(index)] for index in np.linspace(0, len(steps) - 1, LADDER)} if steps else {highest}
    return [*sorted(chosen | set(filter(None, [predictor.limits.cpus]))), None]


def _meets(candidate: Candidate, target: Gate) -> bool:
    """At every phase."""
    spread = candidate.latency_range_ns.named()[target.metric]
    return spread is not None and target.holds(spread[1])


def _why_none_will_do(predictor: Predictor, unlimited: Candidate, target: Gate) -> str:
    demand, best = uncrowded(predictor.demand), unlimited.latency_ns.named()[target.metric] or 0
    own = np.percentile(sum(each.costs for each in demand.tiers), 99)
    asleep = np.percentile(predictor.without_work(), 99)
    reasons = {
        "the requests' own CPU time": own,
        "time off the CPU, on I/O or a busy host": asleep,
        "requests queueing behind one another, or another limit": best - own - asleep,
    }
    mostly = max(reasons, key=reasons.__getitem__)
    return f"No limit meets {target.text}: with none at all, {target.metric} is {show_time(best)}, mostly {mostly}."


def _recommend(predictor: Predictor, question: Question, target: Gate) -> Candidate | str:
    """The smallest limit that meets the target, or why there is none."""
    if not len(predictor.demand.requests):
        return "The recording has no requests to hold to the target. Record under load."
    if not predictor.can_promise:
        return "This recording cannot show which limit is enough."
    (unlimited,) = predictor.candidates(predictor.settings([None], question.period, question.burst))
    if not _meets(unlimited, target):
        return _why_none_will_do(predictor, unlimited, target)
    average, most = useful_limits(predictor)
    points = np.geomspace(average / 2, max(most, average) * (1 + SMALLEST_LIMIT), FINE_LIMITS).tolist()
    limits = sorted({math.ceil(round(each * 100, 6)) / 100 for each in points})
    found = smallest(predictor, limits, lambda each: _meets(each, target), question.period, question.burst)
    return found or f"No limit up to {show_cpus(limits[-1])} meets {target.text}; remove the limit."


def _spelled(setting: Setting) -> dict[str, str]:
    cpus, quota, period = setting.cpus or 0, setting.quota_us, setting.period_us
    is_usual, in_ms = period * US == USUAL_PERIOD, f"{period / 1000:g}ms"
    return {
        "Kubernetes": f"limits.cpu: {show_cpus(cpus)}" + ("" if is_usual else f" (kubelet cpuCFSQuotaPeriod: {in_ms})"),
        "Docker": f"--cpus {cpus:g}" if is_usual else f"--cpu-quota {quota} --cpu-period {period}",
        "systemd": f"CPUQuota={math.ceil(round(cpus * 100, 6))}%" + ("" if is_usual else f" CPUQuotaPeriodSec={in_ms}"),
        "cpu.max": f"{quota} {period}",
    } | ({"cpu.max.burst": f"{setting.burst_us} (the three above have no setting for it)"} if setting.burst_us else {})


def group_named(evidence: Evidence, name: str | None) -> int:
    """By its path, the end of that, or its name in reports. With no name, the limit that matters most."""
    if (usual := evidence.limited_group()) is None:
        raise CgtraceError("the target never ran in this recording; record it under load")
    if name is None:
        return usual
    wanted = readable(name).removeprefix(evidence.header.cgroup_mount)
    path, known = "/" + wanted.strip("/"), {evidence.path(each): each for each in evidence.listed_groups}
    found = [path] if path in known else [each for each in known if is_called(each, wanted, evidence.cgroups.names)]
    if len(found) != 1:
        problem = f"{name} matches {len(found)} cgroups" if found else f"the recording has no cgroup {name}"
        choices = [evidence.name(known[each]) for each in found or known]
        choices = choices if len(set(choices)) == len(choices) else list(found or known)
        raise CgtraceError(f"{problem}; give --cgroup one of {', '.join(choices[:LISTED_CGROUPS])}")
    return known[found[0]]


def answer(replays: Replays, group: int, question: Question) -> WhatIf:
    predictor, limits = replays.of(group), list(question.limits)
    found = _recommend(predictor, question, question.target) if question.target else None
    settings = predictor.settings(limits or _ladder(predictor), question.period, question.burst)
    whatif = WhatIf(
        cgroup=replays.evidence.path(predictor.knob.group),
        name=replays.evidence.name(predictor.knob.group),
        recorded=predictor.recorded,
        duration_ns=replays.evidence.duration,
        requests=len(predictor.demand.requests),
        sampled_ns=int(predictor.demand.windows.length.sum()),
        parallelism=predictor.load.parallelism,
        self_check=predictor.self_check,
        caveats=predictor.caveats,
        candidates=predictor.candidates(settings),
        target=question.target.text if question.target else None,
        recommended=found if isinstance(found, Candidate) else None,
        why_none=found if isinstance(found, str) else None,
    )
    return Recommendation(**vars(whatif), settings=_spelled(whatif.recommended)) if whatif.recommended else whatif
