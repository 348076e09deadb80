"""cgtrace limits"""

import click

from tracer.cli import options
from tracer.cli.terminal import show, show_json, suggest
from tracer.node.reservations import survey
from tracer.render.text import node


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
    show_json(found) if as_json else show(node.limits(found))
    suggest("to see which limits bite", "sudo", "cgtrace", "top", *(["--cgroup", cgroup] if cgroup else []))
