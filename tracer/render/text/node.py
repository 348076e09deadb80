"""`top`, `limits` and `doctor`."""

import posixpath
from collections.abc import Callable
from typing import Any

from tracer.host.names import id_of
from tracer.model.limits import weight_of
from tracer.model.node import Checkup, Reservation, Survey, Top
from tracer.render.text.layout import page, paragraph, table
from tracer.render.text.report import CGROUP_HEADINGS, cgroup_rows
from tracer.units import SECOND, counted, show_cpus, show_share, show_size

PATTERNS = {"bursts": "in bursts", "always": "always", None: "-"}


def top(result: Top, title: str, rows: int | None = None, cuts_names: bool = False) -> str:
    shown, stalled = result.workloads[:rows], sum(bool(each.pattern) for each in result.workloads)
    counts = f"{len(result.workloads):,} busy, {stalled:,} stalled, of {counted(len(result.cgroups), 'cgroup')}"
    cut = f"; the first {len(shown):,}" * (len(shown) < len(result.workloads))
    figures = cgroup_rows(shown, result.duration_ns)
    cells = ([*row[:3], PATTERNS[each.pattern], *row[3:]] for each, row in zip(shown, figures, strict=True))
    lines = table(["NAME", *CGROUP_HEADINGS[1:3], "AT LIMIT", *CGROUP_HEADINGS[3:]], cells, cuts_names)
    return page(paragraph(f"{title} {result.duration_ns / SECOND:.1f} s: {counts}{cut}") + lines)


def _totals(survey: Survey) -> list[str]:
    def row(name: str, promised: float | None, has: int, is_over: bool, shown: Callable[[Any], str]) -> list[str]:
        return [name, shown(promised), shown(has), show_share(promised and promised / has), "overcommitted" * is_over]

    host, reserved, over = survey.host, survey.reserved, survey.overcommitted
    rows = [
        row("CPU quotas", reserved.cpus, host.cpus, over.cpus, show_cpus),
        row("memory reservations", reserved.memory_bytes, host.memory_bytes, over.memory_bytes, show_size),
        row("memory limits", reserved.memory_limit_bytes, host.memory_bytes, over.memory_limit_bytes, show_size),
    ]
    return table(["TOTAL", "PROMISED", "HOST", "SHARE", ""], rows)


def _tree(survey: Survey) -> list[str]:
    groups, is_v2 = survey.cgroups, survey.cgroup_version == 2

    def row(group: Reservation) -> list[str]:
        name = group.name if group is groups[0] or id_of(group.path) else posixpath.basename(group.path)
        depth = group.path.rstrip("/").count("/") - groups[0].path.rstrip("/").count("/")
        weight = group.shares and (weight_of(group.shares) if is_v2 else group.shares)
        return [
            "  " * depth + name,
            show_cpus(group.cpus) if group.quota_us else "-",
            str(weight or "-"),
            show_size(group.memory_reserved_bytes),
            show_size(group.memory_limit_bytes),
            str(group.tasks),
            "empty" * group.reserved_but_empty,
        ]

    headings = ["CGROUP", "CPU", "WEIGHT" if is_v2 else "SHARES", "MEM RESERVED", "MEM LIMIT", "TASKS", ""]
    return table(headings, map(row, groups))


def limits(survey: Survey) -> str:
    empty = sum(group.reserved_but_empty for group in survey.cgroups)
    remark = (
        f"Marked empty: {counted(empty, 'cgroup')} with a reservation but no task. Remove the stopped containers to "
        "free it."
    )
    return page(_tree(survey), _totals(survey), paragraph(remark) if empty else [])


def doctor(checkup: Checkup) -> str:
    lines = [
        line
        for check in checkup.checks
        for line in paragraph(check.detail, f"{'ok' if check.ok else 'NO':<4}{check.name:<15} ", " " * 20)
    ]
    closing = "Tracing will work." if checkup.can_trace else "Tracing will not work as things are."
    return page(lines, paragraph(f"{closing} report, export, whatif, diff and limits need none of this."))
