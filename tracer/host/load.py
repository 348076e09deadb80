"""Starts the user's load command: as the user, and outside the target's cgroup."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tracer.errors import CgtraceError
from tracer.host import cgroups, processes
from tracer.host.target import Target
from tracer.model.limits import NO_LIMITS


def check_command(command: Sequence[str], target: Target) -> None:
    _ways_out(target)
    if not shutil.which(command[0]):
        raise CgtraceError(f"cannot find the load command {command[0]}; sudo resets PATH, so give its full path")


def _ways_out(target: Target) -> list[Path]:
    """The files to write to, if this process would pass on a place in the target's cgroup."""
    cpu = cgroups.cpu_hierarchy()
    places = [(cpu, cpu.directory(path)) for path in target.cgroups]
    if target.place:
        places = [(target.place.hierarchy, target.place.directory)]
    shared = [
        (hierarchy.mount, directory)
        for hierarchy, directory in places
        if directory and any(os.getpid() in cgroups.thread_ids(each) for each in cgroups.subtree(directory))
    ]
    if any((cgroups.cpu_limits(mount) or NO_LIMITS).quota for mount, _ in shared):
        raise CgtraceError(
            "the load would share the target's limit; start it outside this container, and record without a command"
        )
    return [mount / "cgroup.procs" for mount, directory in shared if directory != mount]


def start_load(command: Sequence[str], target: Target, stdout: int | None) -> subprocess.Popen[bytes]:
    ways_out, user, environment = _ways_out(target), processes.invoking_user(), dict(os.environ)
    groups = [user[1]] if user else []
    if user:
        with suppress(KeyError):  # a container's user may have no entry
            account = pwd.getpwuid(user[0])
            environment |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
            groups = os.getgrouplist(account.pw_name, user[1])

    def become_user() -> None:
        for file in ways_out:
            file.write_text("0")
        if user:
            os.setgroups(groups)
            os.setgid(user[1])
            os.setuid(user[0])

    try:
        return subprocess.Popen(command, env=environment, stdout=stdout, preexec_fn=become_user)
    except subprocess.SubprocessError as error:
        raise CgtraceError(
            f"cannot start {command[0]} outside the target's cgroup; run cgtrace from outside it"
        ) from error
    except OSError as error:
        raise CgtraceError(f"cannot run {command[0]}: {error.strerror}; check that your own user can run it") from error
