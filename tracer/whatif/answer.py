"""Chooses the limits to try, and finds the smallest that meets a target."""

import math
from dataclasses import dataclass

import numpy as np

from tracer.measure.evidence import Evidence
from tracer.model.gates import Gate
from tracer.model.limits import USUAL_PERIOD
from tracer.model.whatif import Candidate, Recommendation, SelfCheck, Setting, WhatIf
from tracer.units import US, show_cpus, show_time
from tracer.whatif.demand import DemandCollector
from tracer.whatif.predict import Predictor

ROUND_LIMITS = [step * scale for scale in (0.01, 0.1, 1, 10, 100) for step in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)]
LADDER = 8  # limits; with the recorded one and none, they fill a screen
SEARCH_ROUNDS, SEARCH_POINTS = 3, 8  # which narrow a hundredfold range to within 2%
SMALLEST_LIMIT = 0.01  # recommendations are multiples of this


@dataclass(frozen=True)
class Question:
    limits: tuple[float | None, ...] = ()  # in CPUs; None is no limit
    period: int | None = None
    burst: int | None = None
    target: Gate | None = None


def _useful_limits(predictor: Predictor) -> tuple[float, float]:
    """From the average use to all that the threads could use."""
    demand = predictor.demand
    average = (float(demand.costs.sum()) + demand.background.total) / max(demand.duration, 1)
    threads = math.ceil(predictor.replay.parallelism) + predictor.has_background * demand.background_threads
    return max(average, SMALLEST_LIMIT), min(threads, demand.cpus)


def _ladder(predictor: Predictor) -> list[float | None]:
    lowest, highest = _useful_limits(predictor)
    steps = [round(each, 4) for each in ROUND_LIMITS if lowest < each <= highest]
    chosen = {steps[round(index)] for index in np.linspace(0, len(steps) - 1, LADDER)} if steps else {highest}
    return [*sorted(chosen | set(filter(None, [predictor.limits.cpus]))), None]


def _meets(candidate: Candidate, target: Gate) -> bool:
    """At every phase."""
    spread = candidate.latency_range_ns.named()[target.metric]
    return spread is not None and target.holds(spread[1])


def _why_none_will_do(predictor: Predictor, unlimited: Candidate, target: Gate) -> str:
    own, asleep = (np.percentile(each, 99) for each in (predictor.demand.costs, predictor.sleeps))
    best = unlimited.latency_ns.named()[target.metric] or 0
    reasons = {
        "the requests' own CPU time": own,
        "time off the CPU, on I/O or a busy host": asleep,
        "requests queueing behind one another": best - own - asleep,
    }
    mostly = max(reasons, key=reasons.__getitem__)
    return f"No limit meets {target.text}: with none at all, {target.metric} is {show_time(best)}, mostly {mostly}."


def _search(predictor: Predictor, question: Question, target: Gate) -> Candidate | str:
    """Each round tries limits between the highest that failed and the next, since a higher one can do worse."""
    (average, most), found = _useful_limits(predictor), None
    lowest, highest = average / 2, max(most, average) * (1 + SMALLEST_LIMIT)
    for _ in range(SEARCH_ROUNDS):
        points = np.geomspace(lowest, highest, SEARCH_POINTS).tolist()
        limits = sorted({math.ceil(round(each * 100, 6)) / 100 for each in points})
        tried = predictor.candidates([*limits], question.period, question.burst)
        passing = max((index + 1 for index, each in enumerate(tried) if not _meets(each, target)), default=0)
        if passing == len(tried):
            break
        found, lowest, highest = tried[passing], limits[max(passing - 1, 0)], limits[passing]
    return found or f"No limit up to {show_cpus(highest)} meets {target.text}; remove the limit."


def _recommend(predictor: Predictor, question: Question, target: Gate, check: SelfCheck) -> Candidate | str:
    """The smallest limit that meets the target, or why there is none."""
    if not len(predictor.demand.requests):
        return "The recording has no requests to hold to the target. Record under load."
    (unlimited,) = predictor.candidates([None], question.period, question.burst)
    if not _meets(unlimited, target):
        return _why_none_will_do(predictor, unlimited, target)
    if predictor.caveats:
        return "This recording cannot show which limit is enough."
    if isinstance(found := _search(predictor, question, target), Candidate) and not check.passed:
        advice = "Try limits near its figures for real."
        return f"The replay does not reproduce the recording, so it recommends nothing. {advice}"
    return found


def _spelled(setting: Setting) -> dict[str, str]:
    cpus, quota, period = setting.cpus or 0, setting.quota_us, setting.period_us
    is_usual, in_ms = period * US == USUAL_PERIOD, f"{period / 1000:g}ms"
    return {
        "Kubernetes": f"limits.cpu: {show_cpus(cpus)}" + ("" if is_usual else f" (kubelet cpuCFSQuotaPeriod: {in_ms})"),
        "Docker": f"--cpus {cpus:g}" if is_usual else f"--cpu-quota {quota} --cpu-period {period}",
        "systemd": f"CPUQuota={math.ceil(round(cpus * 100, 6))}%" + ("" if is_usual else f" CPUQuotaPeriodSec={in_ms}"),
        "cpu.max": f"{quota} {period}",
    } | ({"cpu.max.burst": f"{setting.burst_us} (the three above have no setting for it)"} if setting.burst_us else {})


def answer(evidence: Evidence, collector: DemandCollector, question: Question) -> WhatIf:
    predictor = Predictor(evidence, collector)
    check = predictor.self_check()
    found = _recommend(predictor, question, question.target, check) if question.target else None
    whatif = WhatIf(
        cgroup=evidence.path(predictor.group),
        recorded=predictor.recorded,
        duration_ns=predictor.demand.duration,
        requests=len(predictor.demand.requests),
        parallelism=predictor.replay.parallelism,
        self_check=check,
        caveats=predictor.caveats,
        candidates=predictor.candidates(list(question.limits) or _ladder(predictor), question.period, question.burst),
        target=question.target.text if question.target else None,
        recommended=found if isinstance(found, Candidate) else None,
        why_none=found if isinstance(found, str) else None,
    )
    return Recommendation(**vars(whatif), settings=_spelled(whatif.recommended)) if whatif.recommended else whatif
