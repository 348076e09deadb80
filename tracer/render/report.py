"""The one-screen report."""

from tracer.analysis.attribution import PARTS
from tracer.host.containers import short_name
from tracer.host.reservations import cpus_of
from tracer.render.layout import page, paragraph, table
from tracer.tables import Json
from tracer.units import MS, SECOND, counted, printable, show_cpus, show_share, show_time

BURSTS, CGROUPS, BREAKDOWN, NAMES = 3, 6, 5, 3
LATENCY_HEADINGS = ("REQUESTS", "COUNT", "DELAYED", "P50", "P90", "P99", "MAX", "TAIL THROTTLED")
CGROUP_HEADINGS = ("CGROUP", "LIMIT", "USED", "STALLED", "BURSTS", "RUNQ P50", "P99", "MAX")


def advice_before_command(finding: Json) -> str:
    return str(finding["advice"].removesuffix(finding["command"] or ""))


def findings(verdict: Json) -> list[str]:
    lines = []
    for each in verdict["findings"]:
        lines += paragraph(f"{each['text']} [{each['code']}]", "* ", "  ")
        lines += paragraph(advice_before_command(each), "  ", "  ")
        if each["command"]:  # unbroken, so that it can be pasted
            lines.append(f"    {printable(each['command'])}")
    return lines


def _more(count: int, noun: str) -> list[str]:
    return [f"and {counted(count, f'more {noun}')}; --json lists them"] if count > 0 else []


def latency_rows(summary: Json) -> list[list[str]]:
    """All requests, then each port's or label's."""
    if not (requests := summary["requests"]):
        return []
    parts = [(each["label"], each) for each in requests.get("labels", ())]
    if requests["source"] == "sockets":
        parts = [
            (f"{each['transport']} {each['port'] or ''}", each["requests"])
            for each in summary["ports"]
            if each["requests"]
        ]
    return [
        [
            name,
            f"{each['count']:,}",
            f"{each['delayed_by_throttle']:,}",
            *map(show_time, each["latency_ns"].values()),
            show_share(each["tail"]["throttled"]),
        ]
        for name, each in (parts if len(parts) == 1 else [("all", requests), *parts])
    ]


def _latencies(summary: Json) -> list[str]:
    rows = latency_rows(summary)
    return table(LATENCY_HEADINGS, rows[: BREAKDOWN + 1]) + _more(len(rows) - 1 - BREAKDOWN, "row")


def _split(summary: Json) -> list[str]:
    if requests := summary["requests"]:
        times = {"average request": requests["mean_ns"], "average in the tail": requests["tail_mean_ns"]}
    else:
        times = {
            f"{thread['comm']} ({thread['tid']})": {part: thread[f"{part}_ns"] for part in PARTS}
            for thread in summary["threads"][:NAMES]
        }
    rows = [
        [name, *(f"{show_time(each[part])} {show_share(each[part] / max(sum(each.values()), 1)):>4}" for part in PARTS)]
        for name, each in times.items()
    ]
    return table(["TIME SPENT" if requests else "BUSIEST THREADS", *map(str.upper, PARTS)], rows)


def _bursts(summary: Json) -> list[str]:
    rows = [
        [
            short_name(burst["cgroup"]),
            f"{burst['start_ns'] / SECOND:.3f} s",
            show_time(burst["end_ns"] - burst["start_ns"]),
            "-" if burst["requests_delayed"] is None else f"{burst['requests_delayed']:,}",
        ]
        for burst in summary["worst_bursts"][:BURSTS]
    ]
    return table(["WORST BURSTS", "AT", "LENGTH", "REQUESTS DELAYED"], rows)


def cgroup_rows(cgroups: list[Json], duration: int) -> list[list[str]]:
    return [
        [
            each["name"],
            show_cpus(cpus_of(each)),
            show_cpus(each["cpu_ns"] / max(duration, 1)),
            show_time(each["stalled_ns"]),
            f"{each['bursts']:,}",
            *(show_time(each["runqueue_ns"][key]) for key in ("p50", "p99", "max")),
        ]
        for each in cgroups
    ]


def cgroup_table(cgroups: list[Json], duration: int) -> list[str]:
    return table(CGROUP_HEADINGS, cgroup_rows(cgroups, duration))


def _culprits(summary: Json) -> list[str]:
    def listed(title: str, ranking: list[Json], key: str) -> list[str]:
        names = [
            f"{each['comm']} ({short_name(each['cgroup'])}) {show_time(each[key])}"
            for each in ranking[:NAMES]
            if each[key] >= MS
        ]
        return paragraph(f"{title} {', '.join(names)}", rest="  ") if names else []

    cause = summary["verdict"]["cause"]
    if cause == "runqueue":
        return listed("Queued behind:", summary["neighbours"], "delay_ns")
    return listed("Quota spent by:", summary["spenders"], "cpu_ns")


def footer_text(summary: Json) -> str:
    facts = [
        f"Traced {summary['target']} for {show_time(summary['duration_ns'])}",
        f"{counted(summary['lost_events'], 'event')} lost",
    ]
    for key, noun, rest in (("unanswered", "request", "unanswered"), ("streams", "push stream", "left out")):
        if count := sum(port[key] or 0 for port in summary["ports"]):
            facts.append(f"{counted(count, noun)} {rest}")
    return "; ".join(facts) + "."


def render(summary: Json) -> str:
    cgroups = sorted(summary["cgroups"], key=lambda each: (-each["stalled_ns"], -each["cpu_ns"]))
    return page(
        paragraph(summary["verdict"]["text"], bold=True) + findings(summary["verdict"]),
        _latencies(summary),
        _split(summary),
        _bursts(summary),
        cgroup_table(cgroups[:CGROUPS], summary["duration_ns"] - summary["unseen_ns"])
        + _more(len(cgroups) - CGROUPS, "cgroup"),
        _culprits(summary) + [line for text in (footer_text(summary), *summary["notes"]) for line in paragraph(text)],
    )
