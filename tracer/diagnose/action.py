"""What the replay says of the limit that bit, and the change to it that follows."""

from dataclasses import dataclass

from tracer.diagnose.advice import set_limit
from tracer.diagnose.verdict import NOTABLE_TIME, Diagnosis
from tracer.errors import CgtraceError
from tracer.measure.evidence import Evidence
from tracer.measure.knobs import Knob
from tracer.model.summary import Action, Percentiles
from tracer.model.whatif import Candidate
from tracer.units import US, show_cpus, show_time
from tracer.whatif.caveats import SATURATED
from tracer.whatif.outlook import outlook_of
from tracer.whatif.predict import Predictor, Replays

# With no figure to go by. The limit bites, so half as much again is never far more than enough.
FIRST_STEP, SATURATED_STEP = 1.5, 2
SMALLEST_STEP = 0.02  # in CPUs; twice the least that Kubernetes sets
FAILED_CHECK = "A replay does not reproduce this recording, so nothing is predicted."
NOTABLE_WIN = 0.1  # of p99


@dataclass(frozen=True)
class Prognosis:
    text: str  # the verdict
    without_limit: Percentiles[int | None] | None = None
    action: Action | None = None


def _limit_action(
    evidence: Evidence, knob: Knob, opening: str, quota_us: int, period_us: int, p99: int | None = None
) -> Action:
    advice = set_limit(evidence, knob, quota_us, period_us).after(opening)
    return Action(advice.words.rstrip(), advice.command, evidence.path(knob.group), quota_us, period_us, p99)


def _without_figures(evidence: Evidence, diagnosis: Diagnosis, predictor: Predictor) -> Prognosis:
    caveats, period_us = predictor.caveats, predictor.recorded.period_us
    why, remedy = (caveats[0].text, caveats[0].remedy) if caveats else (FAILED_CHECK, "record again")
    step = SATURATED_STEP if any(each.code == SATURATED for each in caveats) else FIRST_STEP
    cpus = min(max(round(step * (predictor.limits.cpus or 0), 2), SMALLEST_STEP), predictor.knob.ceiling)
    opening = f"Raise it to {show_cpus(cpus)} as a first step, and {remedy}"
    return Prognosis(
        f"{diagnosis.text} {why}",
        None,
        _limit_action(evidence, predictor.knob, opening, round(cpus * period_us), period_us),
    )


def _raise_to(evidence: Evidence, predictor: Predictor, enough: Candidate) -> Action:
    change, p99 = f"Raise it to {show_cpus(enough.cpus)}", enough.latency_ns.p99
    if enough.period_us != predictor.recorded.period_us:
        periods = f"from {show_time(predictor.period)} to {show_time(enough.period_us * US)}"
        is_same_limit = show_cpus(enough.cpus) == show_cpus(predictor.limits.cpus)
        change = f"Lengthen its period {periods}" if is_same_limit else f"{change}, and its period {periods},"
    result = "to end nine tenths of the stalls" if p99 is None else f"for a p99 of about {show_time(p99)}"
    return _limit_action(evidence, predictor.knob, f"{change} {result}", enough.quota_us or 0, enough.period_us, p99)


def _with_figures(evidence: Evidence, diagnosis: Diagnosis, predictor: Predictor) -> Prognosis:
    outlook, p99 = outlook_of(predictor), evidence.requests.p99 or 0
    action: Action | None
    action = _raise_to(evidence, predictor, outlook.enough) if outlook.enough else Action("Remove the limit.")
    if (best := outlook.unlimited.latency_ns.p99) is None:
        return Prognosis(diagnosis.text, None, action)
    limit = f"the CPU limit on {evidence.name(predictor.knob.group)} ({show_cpus(predictor.limits.cpus)})"
    if p99 - best < max(NOTABLE_WIN * p99, NOTABLE_TIME):
        text, action = f"p99 is {show_time(p99)}, and would be about the same without {limit}.", None
    else:
        text = f"p99 is {show_time(p99)}. Without {limit} it would be about {show_time(best)}."
    return Prognosis(" ".join(filter(None, [diagnosis.event, text])), outlook.unlimited.latency_ns, action)


def prognosis_of(evidence: Evidence, diagnosis: Diagnosis, replays: Replays) -> Prognosis:
    if diagnosis.culprit is None or not evidence.limits(diagnosis.culprit).cpus:
        return Prognosis(diagnosis.text)
    try:
        predictor = replays.of(diagnosis.culprit, diagnosis.is_of_requests)
    except CgtraceError:  # a finding or a note says why
        return Prognosis(diagnosis.text)
    return (_with_figures if predictor.can_promise else _without_figures)(evidence, diagnosis, predictor)
