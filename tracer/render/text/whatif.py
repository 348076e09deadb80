"""The ladder of limits."""

from tracer.model.whatif import TOLERANCE, TOLERATED, Candidate, Recommendation, SelfCheck, Setting, WhatIf
from tracer.render.text.layout import page, paragraph, table
from tracer.units import US, counted, show_cpus, show_share, show_time


def _row(candidate: Candidate, answer: WhatIf) -> list[str]:
    is_recorded = Setting(candidate.quota_us, candidate.period_us, candidate.burst_us) == answer.recorded
    latency, spread = candidate.latency_ns, candidate.latency_range_ns.p99
    return [
        show_cpus(candidate.cpus) + " (now)" * is_recorded,
        show_share((candidate.stalled_ns or 0) / max(answer.duration_ns, 1)),
        *map(show_time, (latency.p50, latency.p90, latency.p99)),
        " to ".join(map(show_time, spread)) if spread else "-",
    ]


def _recommendation(answer: WhatIf) -> list[str]:
    if not isinstance(answer, Recommendation) or not (best := answer.recommended):
        return paragraph(answer.why_none, bold=True) if answer.why_none else []
    said = f"{show_cpus(best.cpus)} is the smallest limit that meets {answer.target} at every phase of the period."
    return paragraph(said, bold=True) + [f"  {name:<14}{value}" for name, value in answer.settings.items()]


def check_text(check: SelfCheck) -> str:
    what = "the stalls last" if check.recorded.slowest_tenth_ns is None else "the slowest tenth of the requests take"
    return (
        f"Self-check {'passed' if check.passed else 'FAILED'}: under the recorded limit, {what} "
        f"{show_time(check.replayed.checked)} in the replay and really {show_time(check.recorded.checked)}. It allows "
        f"{show_share(TOLERANCE)} or {show_time(TOLERATED)}."
    )


def doubts(answer: WhatIf) -> list[str]:
    found = [f"{each.text} To get figures, {each.remedy}." for each in answer.caveats]
    return found or ["The replay does not reproduce the recording. Try other limits for real."] * (
        not answer.has_figures
    )


def _ladder(answer: WhatIf) -> list[str]:
    burst, period = max(each.burst_us for each in answer.candidates), answer.candidates[0].period_us
    sampled = f" (a sample of {show_time(answer.sampled_ns)})" * (answer.sampled_ns < answer.duration_ns)
    title = (
        f"{counted(answer.requests, 'request')}{sampled}, replayed under other limits on {answer.name}, "
        f"with a period of {show_time(period * US)}{f' and a cpu.max.burst of {show_time(burst * US)}' * bool(burst)}:"
    )
    rows = [_row(candidate, answer) for candidate in answer.candidates]
    return paragraph(title) + table(["LIMIT", "TIME STALLED", "P50", "P90", "P99", "P99 AT BEST AND WORST"], rows)


def render(answer: WhatIf) -> str:
    no_figures = paragraph(f"This recording cannot show what other limits on {answer.name} would do.", bold=True)
    return page(
        _recommendation(answer) if answer.has_figures else no_figures,
        _ladder(answer)
        if answer.has_figures
        else [line for each in doubts(answer) for line in paragraph(each, "* ", "  ")],
        paragraph(check_text(answer.self_check)),
    )
