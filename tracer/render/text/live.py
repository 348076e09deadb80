"""The live view: a line a second, or a screen that redraws."""

import math
from collections.abc import Sequence

import click

from tracer.arrays import tables
from tracer.model.live import KEPT_SECONDS, LiveView, Second
from tracer.model.requests import Ending
from tracer.render.text.layout import page, paragraph, table, width
from tracer.render.text.report import PART_HEADINGS
from tracer.units import SECOND, show_bound, show_cpus, show_share, show_time

LINE = "{:>6} {:>6} {:>6} {:>8} {:>6} {:>8} {:>8} {:>7} {:>7} {:>9}"
HEADING = LINE.format("TIME", "USED", "LIMIT", "STALLED", "STALLS", "CPU WAIT", "REQUESTS", "P50", "P99", "THROTTLED")
BARS = "·▁▂▃▄▅▆▇█"
BESIDE_STRIP = 20  # columns, for its title and scale


def line(second: Second) -> str:
    return LINE.format(
        f"{second.number}s",
        show_cpus(second.cpus_used),
        show_cpus(second.limit),
        show_time(second.stalled),
        second.bursts,
        show_time(second.runqueue_p99),
        "-" if second.requests is None else f"{second.requests:,}",
        *(
            show_bound(each, (each or 0) > second.lower_bounds_above).replace("≥ ", "≥")
            for each in (second.p50, second.p99)
        ),
        show_share(second.throttled_share),
    )


def _strip(title: str, values: Sequence[float | None], top: float, scale: str, colour: str) -> str:
    """Blank where nothing was measured."""
    room, tallest = min(width() - BESIDE_STRIP, KEPT_SECONDS), len(BARS) - 1
    bars = "".join(
        " " if v is None else BARS[min(math.ceil(v / (top or 1) * tallest), tallest)] for v in values[-room:]
    )
    return f"{title:<8}{click.style(bars.rjust(room), fg=colour)} {'≤ ' + scale:>10}"


def title(target: str) -> list[str]:
    return paragraph(f"Tracing {target}. Ctrl-C ends it and prints the report.")


def screen(view: LiveView) -> str:
    latest, worst = view.seconds[-1], view.worst
    used, p99 = [each.cpus_used for each in view.seconds], [each.p99 for each in view.seconds]
    most_cpu, slowest = latest.limit or max(used), max(filter(None, p99), default=None)
    strips = [
        *paragraph(f"{latest.cgroup}, a mark for each second:"),
        _strip("CPU use", used, most_cpu, show_cpus(most_cpu), "blue"),
        _strip("stalled", [each.stalled for each in view.seconds], SECOND, "1.0 s", "red"),
        _strip("p99", p99, slowest or 0, show_time(slowest), "yellow"),
    ]
    rows = [
        [f"at {start / SECOND:.3f} s", show_bound(length, ending != Ending.WHOLE), *map(show_time, parts)]
        for start, length, ending, *parts in tables.rows(worst.start, worst.length, worst.ending, *worst.parts)
    ]
    return page(
        title(view.target),
        paragraph(f"So far: {view.verdict}", bold=True),
        [click.style(HEADING, dim=True), line(latest)],
        strips,
        table(["WORST REQUESTS", "LATENCY", *PART_HEADINGS], rows),
    )
