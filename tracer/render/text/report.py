"""The one-screen report."""

from collections.abc import Iterable, Sequence

from tracer.host.containers import short_name
from tracer.model.requests import PARTS, Parts
from tracer.model.summary import CgroupFigures, Finding, LatencyFigures, LoggedRequests, Port, SocketRequests, Summary
from tracer.render.text.layout import page, paragraph, table
from tracer.units import MS, SECOND, counted, printable, show_bound, show_cpus, show_share, show_time

BURSTS, CGROUPS, BREAKDOWN, NAMES = 3, 6, 5, 3  # rows of each; together they fit 24 lines in the usual case
MENTIONED = 0.05  # of the tail
LATENCY_HEADINGS = ("REQUESTS", "COUNT", "DELAYED", "P50", "P90", "P99", "MAX", "TAIL THROTTLED")
CGROUP_HEADINGS = ("CGROUP", "LIMIT", "USED", "STALLED", "BURSTS", "RUNQ P50", "P99", "MAX")


def advice_before_command(finding: Finding) -> str:
    return finding.advice.removesuffix(finding.command or "")


def _finding(finding: Finding) -> list[str]:
    lines = paragraph(f"{finding.text} [{finding.code}]", "* ", "  ") + paragraph(
        advice_before_command(finding), "  ", "  "
    )
    return [*lines, f"    {printable(finding.command)}"] if finding.command else lines  # unbroken, to be pasted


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
            f"{each.count:,}",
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
        rows = [row("average request", requests.mean_ns), row("average in the tail", requests.tail_mean_ns)]
    else:
        rows = [row(f"{thread.comm} ({thread.tid})", thread.parts) for thread in summary.threads[:NAMES]]
    return table(["TIME SPENT" if requests else "BUSIEST THREADS", *map(str.upper, PARTS)], rows)


def tail_details(summary: Summary) -> list[str]:
    """Whose limits held the tail, if there were several, and what it was blocked on."""
    if not (requests := summary.requests):
        return []
    held = [(short_name(path), share) for path, share in requests.tail_throttled_by.items() if share >= MENTIONED]
    sleeps = [(each.in_words, each.share) for each in requests.tail_blocked_on if each.share >= MENTIONED]
    return [
        f"{title} {', '.join(f'{name} ({show_share(share)})' for name, share in listed[:NAMES])}."
        for title, listed, fewest in (("The tail was throttled by", held, 2), ("The tail waited for", sleeps, 1))
        if len(listed) >= fewest
    ]


def _bursts(summary: Summary) -> list[str]:
    rows = [
        [
            short_name(burst.cgroup),
            f"{burst.start_ns / SECOND:.3f} s",
            show_time(burst.end_ns - burst.start_ns),
            "-" if burst.requests_delayed is None else f"{burst.requests_delayed:,}",
        ]
        for burst in summary.worst_bursts[:BURSTS]
    ]
    return table(["WORST BURSTS", "AT", "LENGTH", "REQUESTS DELAYED"], rows)


def cgroup_rows(cgroups: Sequence[CgroupFigures], duration: int) -> list[list[str]]:
    return [
        [
            each.name,
            show_cpus(each.cpus),
            show_cpus(each.cpu_ns / max(duration, 1)),
            show_time(each.stalled_ns),
            f"{each.bursts:,}",
            *map(show_time, (each.runqueue_ns.p50, each.runqueue_ns.p99, each.runqueue_ns.max)),
        ]
        for each in cgroups
    ]


def _culprits(summary: Summary) -> list[str]:
    def listed(title: str, ranking: Iterable[tuple[str, str, int]]) -> list[str]:
        names = [f"{comm} ({short_name(cgroup)}) {show_time(time)}" for comm, cgroup, time in ranking if time >= MS]
        return paragraph(f"{title} {', '.join(names[:NAMES])}", rest="  ") if names else []

    if summary.verdict.cause == "runqueue":
        return listed("Queued behind:", ((each.comm, each.cgroup, each.delay_ns) for each in summary.neighbours))
    return listed("Quota spent by:", ((each.comm, each.cgroup, each.cpu_ns) for each in summary.spenders))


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
        facts.append(f"{counted(streams, 'push stream')} left out")
    if unrequested := sum(port.unrequested for port in summary.ports if not port.multiplexed):
        facts.append(f"{counted(unrequested, 'response')} to no request that was seen")
    return "; ".join(facts) + "."


def render(summary: Summary) -> str:
    cgroups = sorted(summary.cgroups, key=lambda each: (-each.stalled_ns, -each.cpu_ns))
    return page(
        paragraph(summary.verdict.text, bold=True)
        + [line for each in summary.verdict.findings for line in _finding(each)],
        _latencies(summary),
        _split(summary) + [line for text in tail_details(summary) for line in paragraph(text, rest="  ")],
        _bursts(summary),
        table(CGROUP_HEADINGS, cgroup_rows(cgroups[:CGROUPS], summary.seen_ns))
        + _more(len(cgroups) - CGROUPS, "cgroup"),
        _culprits(summary) + [line for text in (footer_text(summary), *summary.notes) for line in paragraph(text)],
    )
