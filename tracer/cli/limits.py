"""cgtrace limits"""

import posixpath

import click

from tracer.cli import options
from tracer.cli.terminal import show, show_json, suggest
from tracer.host.cgroups import weight_of
from tracer.host.reservations import cpus_of, survey
from tracer.render.layout import page, paragraph, table
from tracer.tables import Json
from tracer.units import counted, show_cpus, show_share, show_size


def _totals(found: Json) -> list[str]:
    host, reserved = found["host"], found["reserved"]
    kinds = [
        ("CPU quotas", "cpus", host["cpus"], show_cpus),
        ("memory reservations", "memory_bytes", host["memory_bytes"], show_size),
        ("memory limits", "memory_limit_bytes", host["memory_bytes"], show_size),
    ]
    rows = [
        [
            name,
            shown(reserved[key]),
            shown(has),
            show_share(reserved[key] and reserved[key] / has),
            "overcommitted" * found["overcommitted"][key],
        ]
        for name, key, has, shown in kinds
    ]
    return table(["TOTAL", "PROMISED", "HOST", "SHARE", ""], rows)


def _tree(found: Json) -> list[str]:
    groups, is_v2 = found["cgroups"], found["cgroup_version"] == 2

    def row(group: Json) -> list[str]:
        name = group["name"] if group is groups[0] or " " in group["name"] else posixpath.basename(group["path"])
        depth = group["path"].rstrip("/").count("/") - groups[0]["path"].rstrip("/").count("/")
        weight = group["shares"] and (weight_of(group["shares"]) if is_v2 else group["shares"])
        memory = map(show_size, (group["memory_reserved_bytes"], group["memory_limit_bytes"]))
        quota = show_cpus(cpus_of(group)) if group["quota_us"] else "-"
        return [
            "  " * depth + name,
            quota,
            str(weight or "-"),
            *memory,
            str(group["tasks"]),
            "empty" * group["reserved_but_empty"],
        ]

    return table(
        ["CGROUP", "CPU", "WEIGHT" if is_v2 else "SHARES", "MEM RESERVED", "MEM LIMIT", "TASKS", ""], map(row, groups)
    )


@click.command(short_help="Total CPU and memory reservations against the host.")
@options.subtree
@options.as_json
def limits(cgroup: str | None, as_json: bool) -> None:
    """Show the tree of CPU quotas, weights and memory reservations. Needs no root.

    \b
    Example:
      cgtrace limits --cgroup /system.slice
    """
    found = survey(cgroup)
    empty = sum(group["reserved_but_empty"] for group in found["cgroups"])
    remark = (
        f"Marked empty: {counted(empty, 'cgroup')} with a reservation but no task. Remove the stopped containers to "
        "free it."
    )
    show_json(found) if as_json else show(page(_tree(found), _totals(found), paragraph(remark) if empty else []))
    suggest("to see which limits bite", "sudo", "cgtrace", "top", *(["--cgroup", cgroup] if cgroup else []))
