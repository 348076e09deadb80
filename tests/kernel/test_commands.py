"""The live form, record and demo, as users run them."""

import json
import os
import re
import signal
import subprocess
import time

import pytest

from tests import client
from tests.conftest import needs
from tests.lab import CGTRACE, CPU_ROOT, MS, Recording, cgtrace, refusal, wait_until, with_only

pytestmark = pytest.mark.kernel
NOBODY = 65534


def test_demo_traces_for_real_and_cleans_up():
    began = time.monotonic()
    summary = json.loads(cgtrace("demo", "--json").stdout)
    assert time.monotonic() - began < 15
    assert (summary["verdict"]["cause"], summary["requests"]["count"]) == ("throttled", 250)
    assert not (CPU_ROOT / summary["verdict"]["cgroup"].lstrip("/")).exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_live_prints_a_line_a_second_and_then_the_report(lab, ending):
    group, file = lab.cgroup(20), lab.directory / "live.cgtrace"
    server = lab.server(group)
    before = {name.name: name.read_text() for name in group.directory.glob("cpu.[cm][fa]*")}
    live = lab.spawn([*CGTRACE, "--pid", server.pid, "-o", file], stderr=subprocess.PIPE)
    assert "STALLED" in live.stdout.readline()
    client.on_schedule(server.address, client.clumps("burn 1", 50, 1))
    first, second = live.stdout.readline().split(), live.stdout.readline().split()
    assert (first[0], first[2], second[0]) == ("1s", "200m", "2s")
    assert "50" in first
    live.send_signal(ending)
    report, notes = live.communicate()
    assert live.returncode == 0
    assert f"\n{report}".partition("\n\n")[2].strip() == cgtrace("report", file).stdout.strip()
    assert "cgtrace whatif" in notes
    assert {name: (group.directory / name).read_text() for name in before} == before


def test_live_ends_when_the_target_exits(lab):
    target = lab.spawn(["sh", "-c", "read _; exec timeout 0.3 sh -c 'while :; do :; done'"], lab.cgroup())
    live = lab.spawn([*CGTRACE, "--pid", target.pid, "--json"], stderr=subprocess.PIPE)
    assert "tracing" in live.stderr.readline()
    target.stdin.close()
    summary = json.load(live.stdout)
    assert summary["verdict"]["cause"] in ("running", "runqueue")
    assert {thread["comm"] for thread in summary["threads"]} == {"timeout", "sh"}
    assert "the target exited" in live.stderr.read()


def test_record_runs_the_load_as_the_user_and_outside_the_target(lab):
    group, file = lab.cgroup(200), lab.directory / "run.cgtrace"
    spinner = lab.spinner(group)
    load = ["sh", "-c", "id -u; cat /proc/self/cgroup; exit 7"]
    sudo = os.environ | {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    record = lab.spawn([*CGTRACE, "record", "--pid", spinner.pid, "-o", file, "--", *load], group, env=sudo)
    printed = record.stdout.read()
    assert record.wait() == 7
    assert printed.startswith(f"{NOBODY}\n")
    assert group.path not in printed
    assert file.stat().st_uid == NOBODY
    assert Recording(file).summary["notes"] == []


def test_record_to_stdout_for_a_duration(lab):
    spinner, file = lab.spinner(lab.cgroup()), lab.directory / "piped.cgtrace"
    file.write_bytes(
        subprocess.check_output([*CGTRACE, "record", "--pid", str(spinner.pid), "--duration", "700ms", "-o", "-"])
    )
    assert Recording(file).summary["duration_ns"] == 700 * MS


def test_what_stops_a_trace_from_starting_leaves_the_output_alone(lab):
    spinner, file = lab.spinner(lab.cgroup()), lab.directory / "old.cgtrace"
    file.write_text("precious")
    record = ["record", "--pid", spinner.pid, "-o", file]
    without = 'import sys, cffi; cffi.FFI.dlopen = (lambda real: lambda f, n: real(f, n and "absent"))(cffi.FFI.dlopen)'
    assert "--force" in refusal(*record)
    assert "full path" in refusal(*record, "--force", "--", "no-such-tool")
    (tool := lab.directory / "tool").write_text("#!/no/such/interpreter\n")
    tool.chmod(0o755)
    assert str(tool) in refusal(*record, "--force", "--", tool)
    assert "stdout" in refusal(*record[:-1], "-", prefix=["sh", "-c", 'exec "$@" >&-', "sh"])
    assert "CAP_BPF" in refusal(*record, "--force", prefix=with_only())
    no_btf = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf && exec "$@"', "-"]
    assert "no BTF" in refusal(*record, "--force", prefix=no_btf)
    (lab.directory / "sitecustomize.py").write_text(without)
    assert "apt install libbpf1" in refusal(*record, "--force", env=os.environ | {"PYTHONPATH": str(lab.directory)})
    assert file.read_text() == "precious"


def test_a_pipe_that_another_user_planted_is_not_written_to(lab):
    spinner, pipe = lab.spinner(lab.cgroup()), lab.directory / "run.cgtrace"
    os.mkfifo(pipe)
    os.chown(pipe, NOBODY, NOBODY)
    assert "another user's pipe" in refusal("record", "--pid", spinner.pid, "-o", pipe, "--force")


@pytest.mark.parametrize("colour", [True, False], ids=["colour", "NO_COLOR"])
def test_the_live_view_redraws_in_a_terminal(lab, colour):
    needs("tmux")
    server, tmux = lab.server(lab.cgroup(20)), ["tmux", "-u", "-f", "/dev/null", "-S", str(lab.directory / "tmux")]
    command = ["env", "-uCOLUMNS", "-uLINES", *["NO_COLOR=1"] * (not colour), *CGTRACE, "--pid", str(server.pid)]
    subprocess.run(
        [*tmux, "new", "-d", "-x", "80", "-y", "24", "sh", "-c", 'trap : INT; "$@"; read _', "-", *command], check=True
    )
    lab.callback(subprocess.run, [*tmux, "kill-server"], check=True)

    def screen(*wanted, styles=True):
        shown = subprocess.check_output([*tmux, "capture-pane", "-ep" if styles else "-p"], text=True)
        return all(each in shown for each in wanted) and shown

    wait_until(lambda: screen("Tracing"), "it starts")
    client.on_schedule(server.address, client.clumps("burn 1", 50, 2))
    shown = wait_until(lambda: screen("So far: p99", "WORST REQUESTS", "≤ 200m"), "it has a verdict")
    assert shown.count("Tracing") == 1
    assert ("\x1b[31m" in shown) == colour
    subprocess.run([*tmux, "resize-window", "-x", "50", "-y", "24"], check=True)
    wait_until(lambda: re.search("^CPU use.{36}≤ 200m$", screen(styles=False), re.M), "it fits")
    subprocess.run([*tmux, "resize-window", "-x", "80", "-y", "40", ";", "send-keys", "C-c"], check=True)
    assert "So far" not in wait_until(lambda: screen("WORST STALLS"), "the report is printed")
