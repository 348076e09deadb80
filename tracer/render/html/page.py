"""report --html: one file that needs no network."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import BinaryIO

import orjson

from tracer.model.charts import Charts
from tracer.model.requests import Parts
from tracer.model.summary import LatencyFigures, Summary, Verdict
from tracer.model.trace import Header
from tracer.model.whatif import WhatIf
from tracer.render.export.rows import origin_time
from tracer.render.html.chart_data import chart_data
from tracer.render.text import report, whatif
from tracer.units import printable, show_bound, show_share, show_time

RANKED, ROWS = 8, 21
BOKEH = ("bokeh.min.js", "bokeh-api.min.js")  # hatch_build.py puts them here


def _text(value: str) -> str:
    return escape(printable(value))


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are markup already."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f"<section><h2>{title}</h2><table><tr>{head}</tr>{body}</table></section>" if body else ""


def _findings(verdict: Verdict) -> str:
    items = [
        f"<p>{_text(report.finding_text(each, verdict))} <small>{each.code}</small></p>" for each in verdict.findings
    ]
    if action := verdict.action:
        code = f"<code>{_text(action.command)}</code>" if action.command else ""
        items.insert(0, f'<p id="action"><b>{_text(action.text)}</b>{code}</p>')
    return "".join(f"<li>{each}</li>" for each in items)


def _split(requests: LatencyFigures) -> str:
    def row(name: str, time: int | None, shares: Parts[float]) -> list[str]:
        bar = "".join(f'<i class="{part}" style="width:{share:.1%}"></i>' for part, share in shares.named().items())
        return [
            name,
            show_bound(time, requests.is_lower_bound("max" if name == "tail" else name)),
            *map(show_share, shares),
            f'<span class="bar">{bar}</span>',
        ]

    latency, around = requests.latency_ns, requests.around
    rows = [
        row("p50", latency.p50, around.p50),
        row("p90", latency.p90, around.p90),
        row("p99", latency.p99, around.p99),
        row("tail", sum(requests.tail_mean_ns), requests.tail),
    ]
    return _table("Where the time went", ["", "latency", *map(str.lower, report.PART_HEADINGS), ""], rows)


def _tables(summary: Summary) -> str:
    def ranking(title: str, heading: str, rows: list[tuple[str, str, int]]) -> str:
        cells = ([_text(comm), _text(summary.name_of(cgroup)), show_time(time)] for comm, cgroup, time in rows[:RANKED])
        return _table(title, ["thread", "cgroup", heading], cells)

    def shared(title: str, headings: Sequence[str], rows: list[list[str]]) -> str:
        return _table(title, [heading.lower() for heading in headings], ([*map(_text, row)] for row in rows[:ROWS]))

    families = summary.quota_use.families if summary.quota_use else []
    spenders = [(each.name, each.cgroup, each.cpu_ns) for each in families]
    neighbours = [(each.comm, each.cgroup, each.delay_ns) for each in summary.neighbours]
    sections = (
        _split(summary.requests) if summary.requests else "",
        shared("Requests", report.LATENCY_HEADINGS, report.latency_rows(summary)),
        ranking("Who spent the quota", "in throttled periods", spenders),
        ranking("Who held the CPU while it queued", "delay caused", neighbours),
        shared("Cgroups", report.CGROUP_HEADINGS, report.cgroup_rows(summary.cgroups[:ROWS], summary.seen_ns)),
    )
    return "".join(sections)


def _remarks(curve: WhatIf | str) -> list[str]:
    if isinstance(curve, str):
        return [f"No curve: {curve}."]
    return [*["No curve."] * (not curve.has_figures), *whatif.doubts(curve), whatif.check_text(curve.self_check)]


def write(stream: BinaryIO, header: Header, summary: Summary, charts: Charts, curve: WhatIf | str) -> None:
    """`curve` is what other limits would do, or why that is not known."""
    here, began = files("tracer.render.html"), origin_time(header).partition(".")[0]
    data = chart_data(charts) | {"whatif": curve if isinstance(curve, WhatIf) and curve.has_figures else None}
    about = f"{report.footer_text(summary)} {summary.host.name}, Linux {summary.host.kernel}, {began} UTC."
    filled = Template((here / "report.html").read_text("utf-8")).substitute(
        target=_text(summary.target),
        verdict=_text(summary.verdict.text),
        about=" ".join(map(_text, [*report.tail_details(summary), about, *summary.notes])),
        findings=_findings(summary.verdict),
        tables=_tables(summary),
        remarks=_text(" ".join(_remarks(curve))),
        data=orjson.dumps(data).decode().replace("<", "\\u003c"),
        style=(here / "report.css").read_text("utf-8"),
        script=(here / "report.js").read_text("utf-8"),
        bokeh="\n".join((here / "bokeh" / name).read_text("utf-8") for name in BOKEH),
    )
    stream.write(filled.encode())
