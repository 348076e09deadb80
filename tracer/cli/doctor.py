"""cgtrace doctor"""

import click

from tracer.capture.checkup import examine
from tracer.cli import options
from tracer.cli.terminal import show, show_json, suggest
from tracer.render.text import node


@click.command(short_help="Check what works on this host, and give the fix for the rest.")
@options.as_json
def doctor(as_json: bool) -> int:
    """Check privileges, BTF, the loaders, the hooks and cgroups. Exits with 1 if tracing will not work.

    \b
    Example:
      sudo cgtrace doctor
    """
    checkup = examine()
    show_json(checkup) if as_json else show(node.doctor(checkup))
    if checkup.can_trace:
        suggest("to try it", "sudo", "cgtrace", "demo")
    return 0 if checkup.can_trace else 1
