"""Real cgroups, processes and recordings for tests and benchmarks, and the kernel's own account of them."""

import json
import math
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from click.testing import CliRunner

from tracer.cli import main

PROGRAMS = Path(__file__).parent / "programs"
CGTRACE = shlex.split(os.environ.get("CGTRACE_COMMAND", "")) or [sys.executable, "-m", "tracer"]
LOADER = ["--loader", os.environ["CGTRACE_LOADER"]] if "CGTRACE_LOADER" in os.environ else []
PATIENCE = 300 if "CGTRACE_GUEST" in os.environ else 60
MS = 1_000_000
IS_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
CPU_ROOT = Path("/sys/fs/cgroup" if IS_V2 else "/sys/fs/cgroup/cpu")
SERIALS = count()


def cgtrace(*arguments, status=0, prefix=(), **options):
    command = [*map(str, prefix), *CGTRACE, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=5 * PATIENCE, check=False, **options)
    assert result.returncode == status, result.stderr or result.stdout
    assert "Traceback" not in result.stderr, result.stderr
    return result


def refusal(*arguments, status=1, **options):
    """The one line with which cgtrace turns these arguments down."""
    result = cgtrace(*arguments, status=status, **options)
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    return line


def with_only(*capabilities):
    """A command prefix that drops every other capability."""
    return ["setpriv", "--bounding-set", ",+".join(["-all", *capabilities]), "--inh-caps", "-all"]


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


def percentile(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def schedstat(pid):
    """Running and waiting time for each thread."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return {int(task.name): tuple(map(int, (task / "schedstat").read_text().split()[:2])) for task in tasks}


class Cgroup:
    def __init__(self, directory, root=CPU_ROOT):
        self.directory, self.path = directory, "/" + str(directory.relative_to(root))

    def write(self, file, value):
        (self.directory / file).write_text(str(value))

    def limit(self, quota_ms, period_ms=100, burst_ms=None):
        quota = round(quota_ms * 1000) if quota_ms else None
        if IS_V2:
            self.write("cpu.max", f"{quota or 'max'} {period_ms * 1000}")
        else:
            self.write("cpu.cfs_period_us", period_ms * 1000)
            self.write("cpu.cfs_quota_us", quota or -1)
        if burst_ms is not None:
            self.write("cpu.max.burst" if IS_V2 else "cpu.cfs_burst_us", burst_ms * 1000)

    def make_lightest(self):
        self.write(*(("cpu.weight", 1) if IS_V2 else ("cpu.shares", 2)))

    def stat(self):
        return {
            key: int(value) for key, value in map(str.split, (self.directory / "cpu.stat").read_text().splitlines())
        }

    def throttled_ns(self):
        return self.stat()["throttled_usec"] * 1000 if IS_V2 else self.stat()["throttled_time"]

    def wait_until_unthrottled(self):
        """cpu.stat counts a throttle only once it is over."""
        seen = [(0, None)]

        def has_been_still():
            if self.stat()["nr_throttled"] != seen[-1][1]:
                seen.append((time.monotonic(), self.stat()["nr_throttled"]))
            return time.monotonic() - seen[-1][0] > 0.25

        wait_until(has_been_still, "two periods pass with no throttle")

    def pids(self):
        return [int(pid) for pid in (self.directory / "cgroup.procs").read_text().split()]

    def remove(self):
        def is_removed():
            with suppress(OSError):
                for pid in self.pids():  # only what the lab put here, and its children
                    os.kill(pid, signal.SIGKILL)
            with suppress(OSError):  # or the kernel would give the time back only later
                if (self.directory / "cpu.rt_runtime_us").exists():
                    self.write("cpu.rt_runtime_us", 0)
            with suppress(OSError):
                self.directory.rmdir()
            return not self.directory.exists()

        wait_until(is_removed, f"{self.path} is removed")


class Recording:
    def __init__(self, file):
        self.file, self.process, self.stderr = file, None, ""

    def report(self, *options):
        return self._read("report", "--json", *options)

    def export(self, *options):
        return self._read("export", "-o", "-", *options)

    def whatif(self, *options):
        return self._read("whatif", "--json", *options)

    def _read(self, command, *options):
        """In this process, since starting Python takes seconds in a guest."""
        result = CliRunner().invoke(main.cgtrace, [command, *map(str, [self.file, *options])], catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    @cached_property
    def timeline(self):
        return self.export()

    @property
    def summary(self):
        return self.timeline["summary"]

    @property
    def verdict(self):
        return self.summary["verdict"]

    @property
    def findings(self):
        return {finding["code"]: finding for finding in self.verdict["findings"]}

    def cgroup(self, group):
        (found,) = (each for each in self.summary["cgroups"] if each["path"] == group.path)
        return found


class Lab(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def cgroup(self, quota_ms=None, parent=None, name=None, root=CPU_ROOT, with_cpu=True):
        if parent and IS_V2 and with_cpu:
            parent.write("cgroup.subtree_control", "+cpu")
        name = name or f"cgtrace-test-{os.getpid()}-{next(SERIALS)}"
        group = Cgroup((parent.directory if parent else root) / name, root)
        group.directory.mkdir()
        self.callback(group.remove)
        if quota_ms:
            group.limit(quota_ms)
        return group

    def spawn(self, command, cgroup=None, **options):
        enter = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup.directory / "cgroup.procs"] if cgroup else []
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
        process = self.enter_context(
            subprocess.Popen([*map(str, [*enter, *command])], start_new_session=True, **options)
        )
        self.callback(self._end, process)
        return process

    @staticmethod
    def _end(process):
        if process.returncode is None:  # not reaped, so the id is still ours
            os.killpg(process.pid, signal.SIGKILL)

    def compiled(self, name):
        if not (program := self.directory / name).exists():
            subprocess.run(
                [sys.executable, "-m", "ziglang", "cc", "-O2", PROGRAMS / f"{name}.c", "-o", program], check=True
            )
        return program

    def _program(self, cgroup, prefix, name, *arguments):
        """Starts without the limit, to start quickly."""
        process = self.spawn([*prefix, sys.executable, "-S", PROGRAMS / name, *arguments])
        process.greeting = process.stdout.readline().strip()
        assert process.greeting, f"{name} did not start"
        if cgroup:
            cgroup.write("cgroup.procs", process.pid)
        process.go = lambda: print(file=process.stdin, flush=True)
        process.run = lambda: (process.go(), process.stdout.readline())
        return process

    def server(self, cgroup, kind="event_loop", *options, host="127.0.0.1", prefix=()):
        server = self.spawn(
            [*prefix, sys.executable, "-S", PROGRAMS / "server.py", kind, "--host", host, *options], cgroup
        )
        server.address = host, int(server.stdout.readline())
        return server

    def spinner(self, cgroup, threads=1, seconds=PATIENCE, *rhythm, prefix=()):
        spinner = self._program(cgroup, prefix, "spinner.py", threads, seconds, *rhythm)
        spinner.pause = lambda: spinner.send_signal(signal.SIGSTOP)  # its exit would end the trace in mid-throttle
        return spinner

    def caller(self, cgroup, server, count):
        return self._program(cgroup, (), "caller.py", *server.address, server.protocol, count)

    def hog(self, cgroup, cpu=None):
        """A shell that spins, named 'sh'."""
        return self.spawn([*([] if cpu is None else ["taskset", "-c", cpu]), "sh", "-c", "while :; do :; done"], cgroup)

    def start_recording(self, *target, prefix=(), cgroup=None):
        recording = Recording(self.directory / f"{next(SERIALS)}.cgtrace")
        command = [*prefix, *CGTRACE, "record", *LOADER, "-o", recording.file, *target]
        recording.process = self.spawn(command, cgroup, stderr=subprocess.PIPE)
        for line in recording.process.stderr:
            recording.stderr += line
            if line.startswith("cgtrace: recording"):
                return recording
        raise AssertionError(recording.stderr)

    @contextmanager
    def watching(self, *target):
        """The live form. Its `summary` is there once the block has ended."""
        live = self.spawn([*CGTRACE, *LOADER, "--json", *target], stderr=subprocess.PIPE)
        assert any(line.startswith("cgtrace: tracing") for line in live.stderr)
        yield live
        live.send_signal(signal.SIGINT)
        live.summary = json.loads(live.communicate()[0])

    @contextmanager
    def recording(self, *target, **options):
        recording = self.start_recording(*target, **options)
        yield recording
        os.killpg(recording.process.pid, signal.SIGINT)
        recording.stderr += recording.process.stderr.read()
        assert recording.process.wait() == 0, recording.stderr
