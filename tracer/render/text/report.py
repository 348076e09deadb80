"""The one-screen report."""

from collections.abc import Sequence

from tracer.model.requests import Parts
from tracer.model.summary import (
    CgroupFigures,
    Family,
    Finding,
    LatencyFigures,
    LoggedRequests,
    Port,
    SocketRequests,
    Summary,
    Verdict,
)
from tracer.render.text.layout import page, paragraph, table
from tracer.units import MS, SECOND, counted, printable, show_bound, show_clock, show_cpus, show_share, show_time

BURSTS, CGROUPS, BREAKDOWN, NAMES = 3, 6, 5, 3  # rows of each; together they fit 24 lines in the usual case
MENTIONED = 0.05  # of the tail
LATENCY_HEADINGS = ("REQUESTS", "COUNT", "HELD BY LIMIT", "P50", "P90", "P99", "MAX", "TAIL THROTTLED")
CGROUP_HEADINGS = ("CGROUP", "LIMIT", "USED", "STALLS", "STALLED", "CPU WAIT: P50", "P99", "MAX")
PART_HEADINGS = Parts("RUNNING", "THROTTLED", "WAITING FOR CPU", "ASLEEP")


def finding_text(finding: Finding, verdict: Verdict) -> str:
    """The action is said once, by itself."""
    is_remark = not verdict.action or finding.advice != verdict.action.in_full
    return f"{finding.text} {finding.advice * is_remark}".rstrip()


def _verdict(verdict: Verdict) -> list[str]:
    lines = paragraph(verdict.text, bold=True)
    if action := verdict.action:
        lines += paragraph(action.text, bold=True)
        lines += [f"    {printable(action.command)}"] if action.command else []  # unbroken, to be pasted
    for each in verdict.findings:
        lines += paragraph(f"{finding_text(each, verdict)} [{each.code}]", "* ", "  ")
    return lines


def _more(count: int, noun: str) -> list[str]:
    return [f"and {counted(count, f'more {noun}')}; --json lists them"] if count > 0 else []


def _port_name(port: Port) -> str:
    return " ".join(map(str, filter(None, [port.transport, port.port, port.inner and "(inner)"])))


def _throttled_share(figures: LatencyFigures) -> str:
    return " to ".join(dict.fromkeys(map(show_share, figures.tail_throttled_range)))


def latency_rows(summary: Summary) -> list[list[str]]:
    """All requests, then each port's or label's."""
    if not (requests := summary.requests):
        return []
    parts: list[tuple[str, LatencyFigures]]
    if isinstance(requests, LoggedRequests):
        parts = [(each.label, each) for each in requests.labels]
    else:
        parts = [(_port_name(each), each.requests) for each in summary.ports if each.requests]
    entries = (
        sum(not each.inner for each in summary.ports if each.requests) if isinstance(requests, SocketRequests) else 0
    )
    return [
        [
            name,
            f"{each.count + each.incomplete:,}",
            f"{each.delayed_by_throttle:,}",
            *(show_bound(time, each.is_lower_bound(which)) for which, time in each.latency_ns.named().items()),
            _throttled_share(each),
        ]
        for name, each in (parts if 1 in (len(parts), entries) else [("all", requests), *parts])
    ]


def _latencies(summary: Summary) -> list[str]:
    rows = latency_rows(summary)
    return table(LATENCY_HEADINGS, rows[: BREAKDOWN + 1]) + _more(len(rows) - 1 - BREAKDOWN, "row")


def _split(summary: Summary) -> list[str]:
    def row(name: str, times: Parts[int]) -> list[str]:
        return [name, *(f"{show_time(time)} {show_share(time / max(sum(times), 1)):>4}" for time in times)]

    if requests := summary.requests:
        rows = [row("average request", requests.mean_ns), row("tail (slowest 1%)", requests.tail_mean_ns)]
    else:
        rows = [row(f"{thread.comm} ({thread.tid})", thread.parts) for thread in summary.threads[:NAMES]]
    return table(["TIME SPENT" if requests else "BUSIEST THREADS", *PART_HEADINGS], rows)


def tail_details(summary: Summary) -> list[str]:
    """Whose limits held the tail, if there were several, and what it was blocked on."""
    if not (requests := summary.requests):
        return []
    held = [(summary.name_of(path), share) for path, share in requests.tail_throttled_by.items() if share >= MENTIONED]
    sleeps = [(each.in_words, each.share) for each in requests.tail_blocked_on if each.share >= MENTIONED]
    return [
        f"{title} {', '.join(f'{name} ({show_share(share)})' for name, share in listed[:NAMES])}."
        for title, listed, fewest in (("The tail was throttled by", held, 2), ("The tail waited for", sleeps, 1))
        if len(listed) >= fewest
    ]


def _bursts(summary: Summary) -> list[str]:
    rows = [
        [
            summary.name_of(burst.cgroup),
            show_clock(burst.start_time),
            f"{burst.start_ns / SECOND:.3f} s",
            show_time(burst.end_ns - burst.start_ns),
            "-" if burst.requests_delayed is None else f"{burst.requests_delayed:,}",
        ]
        for burst in summary.worst_bursts[:BURSTS]
    ]
    return table(["WORST STALLS", "TIME OF DAY", "INTO TRACE", "LENGTH", "REQUESTS HELD"], rows)


def cgroup_rows(cgroups: Sequence[CgroupFigures], duration: int) -> list[list[str]]:
    return [
        [
            each.name,
            show_cpus(each.cpus),
            show_cpus(each.cpu_ns / max(duration, 1)),
            f"{each.bursts:,}",
            show_time(each.stalled_ns),
            *map(show_time, (each.runqueue_ns.p50, each.runqueue_ns.p99, each.runqueue_ns.max)),
        ]
        for each in cgroups
    ]


def _culprits(summary: Summary) -> list[str]:
    if summary.verdict.cause == "runqueue":
        worst = [each for each in summary.neighbours[:NAMES] if each.delay_ns >= MS]
        names = ", ".join(f"{each.comm} ({summary.name_of(each.cgroup)}) {show_time(each.delay_ns)}" for each in worst)
        return paragraph(f"Queued behind: {names}", rest="  ") if names else []
    return paragraph(quota_text(summary), rest="  ")


def quota_text(summary: Summary) -> str:
    if not (use := summary.quota_use):
        return ""
    total = sum(each.cpu_ns for each in use.families)

    def spent(family: Family) -> str:
        place = "" if family.cgroup == use.cgroup else f" ({summary.name_of(family.cgroup)})"
        return f"{family.name}{place} {show_share(family.cpu_ns / max(total, 1))}"

    share = "" if use.requests_share is None else f"; requests used {show_share(use.requests_share)} of it"
    return f"Quota spent by {', '.join(map(spent, use.families[:NAMES]))}{share}."


def footer_text(summary: Summary) -> str:
    facts = [
        f"Traced {summary.target} for {show_time(summary.duration_ns)}",
        f"{counted(summary.lost_events, 'event')} lost",
    ]
    if summary.requests and summary.requests.incomplete:
        facts.append(f"{counted(summary.requests.incomplete, 'request')} incomplete")
    if unanswered := sum(port.unanswered or 0 for port in summary.ports if not port.inner):
        facts.append(f"{counted(unanswered, 'request')} unanswered")
    if streams := sum(port.streams for port in summary.ports):
        facts.append(f"{counted(streams, 'long-lived stream')} left out")
    if unrequested := sum(port.unrequested for port in summary.ports if not port.multiplexed):
        facts.append(f"{counted(unrequested, 'response')} to no request that was seen")
    if missed := sum(port.missed for port in summary.ports):
        facts.append(f"{counted(missed, 'HTTP/2 request')} missed")
    return "; ".join(facts) + "."


def render(summary: Summary) -> str:
    cgroups = sorted(summary.cgroups, key=lambda each: (-each.stalled_ns, -each.cpu_ns))
    return page(
        _verdict(summary.verdict),
        _latencies(summary),
        _split(summary) + [line for text in tail_details(summary) for line in paragraph(text, rest="  ")],
        _bursts(summary),
        table(CGROUP_HEADINGS, cgroup_rows(cgroups[:CGROUPS], summary.seen_ns))
        + _more(len(cgroups) - CGROUPS, "cgroup"),
        _culprits(summary) + [line for text in (footer_text(summary), *summary.notes) for line in paragraph(text)],
    )
