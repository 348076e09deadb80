"""Threads that CPU limits do not hold."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests import client
from tests.kernel.test_host import started
from tests.lab import MS, cgtrace, refusal, schedstat, wait_until
from tests.vm.probe import SCHEDULER

pytestmark = pytest.mark.kernel
SCHED_EXT = Path("/sys/kernel/sched_ext/state")


def make_real_time(group, pid):
    if (group.directory / "cpu.rt_runtime_us").exists():
        group.write("cpu.rt_runtime_us", 900_000)
    for tid in schedstat(pid):
        os.sched_setscheduler(tid, os.SCHED_FIFO, os.sched_param(1))


@pytest.mark.guest
def test_real_time_threads_are_neither_throttled_nor_charged(lab):
    group = lab.cgroup()
    spinner = lab.spinner(group, 2, 2, 10, 25, prefix=["taskset", "-c", 0])
    lab.hog(group, 0)
    group.limit(10)
    with lab.recording("--cgroup", group.path) as recording:
        make_real_time(group, spinner.pid)  # in mid-trace
        before = schedstat(spinner.pid)
        spinner.run()
    after, summary = schedstat(spinner.pid), recording.summary
    workers = [each for each in summary["threads"] if each["pid"] == spinner.pid and each["tid"] != spinner.pid]
    waited = sum(after[each["tid"]][1] - before[each["tid"]][1] for each in workers)
    assert waited > 5 * MS
    assert [(each["exempt_policy"], each["throttled_ns"]) for each in workers] == [("SCHED_FIFO", 0)] * 2
    assert sum(each["runqueue_ns"] for each in workers) == pytest.approx(waited, rel=0.05)
    assert recording.cgroup(group)["cpu_ns"] > 3 * 0.1 * summary["duration_ns"]
    assert recording.cgroup(group)["average_use"] == pytest.approx(1, abs=0.2)
    assert [each["comm"] for each in summary["spenders"]] == ["sh"]
    assert "ran under SCHED_FIFO" in summary["notes"][0]


def test_top_charges_no_real_time_thread(lab):
    group = lab.cgroup()
    spinner = lab.spinner(group, 2, 2, 10, 25, prefix=["taskset", "-c", 0])
    make_real_time(group, spinner.pid)
    group.limit(10)
    top = started(lab, "top", "--cgroup", group.path, "--json")
    spinner.run()
    top.send_signal(signal.SIGINT)
    (entry,) = json.load(top.stdout)["cgroups"]
    assert entry["cpu_ns"] > 500 * MS
    assert (entry["average_use"], entry["stalled_ns"]) == (0, 0)


def test_no_limit_is_replayed_for_a_real_time_server(lab):
    group = lab.cgroup(10)
    server = lab.server(group)
    make_real_time(group, server.pid)
    with lab.recording("--pid", server.pid) as recording:
        timings = client.back_to_back(server.address, ["burn 25 sleep 10"] * 20)
    assert max(latency for _, latency in timings) < 80 * MS  # a throttle would last 90
    assert recording.verdict["cause"] == "running"
    assert "real-time" in refusal("whatif", recording.file)


def test_no_weight_is_advised_against_a_real_time_neighbour(lab):
    group, other = lab.cgroup(), lab.cgroup()
    group.make_lightest()
    server = lab.server(group, prefix=["taskset", "-c", 0])
    neighbour = lab.spinner(other, 1, 3, 20, 10, prefix=["taskset", "-c", 0])
    make_real_time(other, neighbour.pid)
    with lab.recording("--pid", server.pid) as recording:
        neighbour.go()
        client.on_schedule(server.address, client.steady("burn 1", 40, 2))
    assert recording.verdict["cause"] == "runqueue"
    assert recording.summary["neighbours"][0]["cgroup"] == other.path
    assert "low_weight" not in recording.findings


@pytest.mark.only_guest
@pytest.mark.sched_ext
def test_under_sched_ext_the_report_says_what_is_not_measured(lab):
    group = lab.cgroup(20)
    server = lab.server(group)
    subprocess.run(["bpftool", "struct_ops", "register", SCHEDULER], check=True)
    lab.callback(wait_until, lambda: SCHED_EXT.read_text() == "disabled\n", "the scheduler is gone")
    lab.callback(subprocess.run, ["bpftool", "struct_ops", "unregister", "name", "plain"], check=True)
    with lab.recording("--pid", server.pid) as recording:
        before = schedstat(server.pid)
        client.back_to_back(server.address, ["burn 25"] * 20)
    (thread,) = recording.summary["threads"]
    assert thread["exempt_policy"] == "sched_ext"
    assert thread["running_ns"] == pytest.approx(schedstat(server.pid)[server.pid][0] - before[server.pid][0], rel=0.02)
    assert recording.summary["requests"]["count"] == 20
    assert "what the limit does is not measured" in recording.verdict["text"]
    assert "sched_ext" in cgtrace("report", recording.file, "--fail-if", "throttled>5%", status=1).stderr
    assert "sched_ext" in cgtrace("top", "--cgroup", group.path, "--duration", "0.1s").stderr
    assert "sched_ext" in cgtrace("doctor").stdout
