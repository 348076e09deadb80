"""The ladder of limits."""

from tracer.host.containers import short_name
from tracer.model.whatif import Candidate, Recommendation, SelfCheck, Setting, WhatIf
from tracer.render.text.layout import page, paragraph, table
from tracer.units import US, counted, show_cpus, show_share, show_time


def _row(candidate: Candidate, answer: WhatIf) -> list[str]:
    def at_least(text: str) -> str:
        return f"≥ {text}" if candidate.is_lower_bound and text != "-" else text

    is_recorded = Setting(candidate.quota_us, candidate.period_us, candidate.burst_us) == answer.recorded
    latency, spread = candidate.latency_ns, candidate.latency_range_ns.p99
    return [
        show_cpus(candidate.cpus) + " (now)" * is_recorded,
        at_least(show_share(candidate.stalled_ns / max(answer.duration_ns, 1))),
        *(at_least(show_time(each)) for each in (latency.p50, latency.p90, latency.p99)),
        " to ".join(map(show_time, spread)) if spread else "-",
    ]


def _recommendation(answer: WhatIf) -> list[str]:
    if not isinstance(answer, Recommendation) or not (best := answer.recommended):
        return paragraph(answer.why_none, bold=True) if answer.why_none else []
    said = f"{show_cpus(best.cpus)} is the smallest limit that meets {answer.target} at every phase of the period."
    return paragraph(said, bold=True) + [f"  {name:<14}{value}" for name, value in answer.settings.items()]


def check_text(check: SelfCheck) -> str:
    pairs = [
        ("p99", check.replayed.latency_ns.p99, check.recorded.latency_ns.p99),
        ("stalled", check.replayed.stalled_ns, check.recorded.stalled_ns),
    ]
    compared = ", ".join(
        f"{name} {show_time(ours)} against {show_time(theirs)}" for name, ours, theirs in pairs if theirs is not None
    )
    outcome = "passed" if check.passed else "FAILED, so take these figures as rough"
    return f"Self-check {outcome}. Replaying the recorded limit gives {compared} recorded."


def render(answer: WhatIf) -> str:
    burst, period = max(each.burst_us for each in answer.candidates), answer.candidates[0].period_us
    title = (
        f"{counted(answer.requests, 'request')} to {short_name(answer.cgroup)}, replayed with a period of "
        f"{show_time(period * US)}{f' and up to {show_time(burst * US)} of burst' if burst else ''}:"
    )
    rows = [_row(candidate, answer) for candidate in answer.candidates]
    return page(
        _recommendation(answer),
        [line for caveat in answer.caveats for line in paragraph(caveat.text, "* ", "  ")],
        paragraph(title) + table(["LIMIT", "STALLED", "P50", "P90", "P99", "P99 OVER PHASES"], rows),
        paragraph(check_text(answer.self_check)),
    )
