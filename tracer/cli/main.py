"""The entry point, and the one place where errors become messages."""

import importlib
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from tracer import __version__
from tracer.cli import options
from tracer.cli.terminal import note
from tracer.errors import CgtraceError

COMMANDS = ("record", "report", "export", "whatif", "diff", "top", "limits", "serve", "doctor", "demo")


class LazyCommands(click.Group):
    """Imports only the command that runs, so that reading a recording needs nothing of BPF."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"tracer.cli.{cmd_name}"), cmd_name)
        return command


@click.group(
    cls=LazyCommands,
    invoke_without_command=True,
    no_args_is_help=True,
    subcommand_metavar="[COMMAND]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@options.tracing
@options.output("Also keep the recording in this file.")
@options.as_json
@click.version_option(__version__)
@click.pass_context
def cgtrace(context: click.Context, /, **chosen: Any) -> None:
    """Is the CPU limit making my requests slow, by how much, and what should I change?

    With a target and no command, watches live. Ctrl-C prints the verdict.

    \b
    Example:
      sudo cgtrace --pid 2932859
    """
    if context.invoked_subcommand is None:
        from tracer.cli.watch import watch

        watch(**chosen)
    elif any(context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE for name in chosen):
        raise click.UsageError(f"options go after the command: cgtrace {context.invoked_subcommand} OPTIONS")


def _run() -> int:
    try:
        return int(cgtrace.main(prog_name="cgtrace", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "cgtrace"
        note(f"{' '.join(error.format_message().split()).rstrip('.')}; see `{command} --help`")
        return error.exit_code
    except click.Abort:
        return 128 + signal.SIGINT
    except CgtraceError as error:
        note(str(error))
    except OSError as error:
        note(f"{error.filename or 'the output'}: {error.strerror}; check the path, its permissions and free space")
    return 1


def _open_closed_streams() -> None:
    """Or the first file to be opened would take a closed one's number, and be printed to."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)


def main() -> None:
    _open_closed_streams()
    # NumPy's BLAS would start a spinning thread for every CPU of the host that is being measured.
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]
    sys.exit(_run())
