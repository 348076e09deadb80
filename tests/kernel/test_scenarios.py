"""Problems from the field, each with the diagnosis that it should get."""

import os
import socket
import tempfile
from pathlib import Path
from statistics import median

import pytest

from tests import client
from tests.kernel.checks import assert_matches_client, latencies
from tests.lab import IS_V2, MS, cgtrace, percentile
from tests.shapes.trial import run_command

pytestmark = pytest.mark.kernel


@pytest.mark.guest
def test_clumps_throttle_a_server_whose_average_use_is_low(lab):
    group = lab.cgroup(20)
    server = lab.server(group)
    with lab.recording("--pid", server.pid) as recording:
        timings = client.on_schedule(server.address, client.clumps("burn 1", 50, 3, 1.53))
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)
    assert recording.summary["requests"]["count"] == len(timings)
    assert set(recording.findings) == {"low_average_use"}
    assert str(group.directory) in recording.findings["low_average_use"]["advice"]
    screen = cgtrace("report", recording.file).stdout.splitlines()
    assert screen[0].startswith("p99 is ")
    assert len(screen) <= 24


def test_a_stall_before_the_read_of_a_datagram(lab, figure):
    server = lab.server(lab.cgroup(10), "datagrams")
    with lab.recording("--pid", server.pid) as recording:
        timings = client.back_to_back(server.address, ["burn 0.5"] * 400, socket.SOCK_DGRAM)
    assert_matches_client(recording.summary["requests"], latencies(timings), figure)
    assert recording.verdict["cause"] == "throttled"
    assert set(recording.findings) == {"quota_exhausted"}


def test_one_request_needs_more_than_a_period_grants(lab):
    server = lab.server(lab.cgroup(50))
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, client.steady("burn 150", 1.3, 3))
    assert recording.verdict["cause"] == "throttled"
    assert "request_exceeds_quota" in recording.findings
    assert "too_many_threads" not in recording.findings


@pytest.mark.guest
@pytest.mark.parametrize("leaf_has_cpu", [True, False] if IS_V2 else [True])
def test_a_sibling_spends_the_quota_of_the_parent(lab, leaf_has_cpu):
    parent = lab.cgroup(50)
    own, sibling = (lab.cgroup(parent=parent, with_cpu=leaf_has_cpu) for _ in range(2))
    server = lab.server(own)
    lab.hog(sibling)
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, client.steady("burn 1", 43, 2))
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", parent.path)
    assert set(recording.findings) == {"ancestor_limit", "quota_spent_by_others"}
    top = recording.summary["spenders"][0]
    assert (top["comm"], top["cgroup"]) == ("sh", (sibling if leaf_has_cpu else parent).path)


def test_spenders_count_however_briefly_they_live(lab):
    group = lab.cgroup(30)
    server = lab.server(group)
    lab.spawn(["sh", "-c", "while :; do sha1sum /bin/sh >/dev/null; done"], group)
    with lab.recording("--pid", server.pid) as recording:
        periods = group.stat()["nr_throttled"]
        client.on_schedule(server.address, client.steady("burn 0.1", 43, 2))
        periods = group.stat()["nr_throttled"] - periods
    spent = {each["comm"]: each["cpu_ns"] for each in recording.summary["spenders"]}
    assert max(spent, key=spent.get) == "sha1sum"
    assert sum(spent.values()) == pytest.approx(periods * 30 * MS, rel=0.15)
    assert "ancestor_limit" not in recording.findings


@pytest.mark.parametrize(("threads", "burst_ms"), [(2, 75), (1, 50)])
def test_parallel_threads_spend_the_quota_early(lab, threads, burst_ms):
    spinner = lab.spinner(lab.cgroup(50), threads, 2)
    workers = sorted(map(int, os.listdir(f"/proc/{spinner.pid}/task")))[1:]  # noqa: PTH208
    for cpu, tid in enumerate(workers):
        os.sched_setaffinity(tid, {cpu})
    with lab.recording("--pid", spinner.pid) as recording:
        spinner.run()
    lengths = [burst["end_ns"] - burst["start_ns"] for burst in recording.timeline["bursts"]]
    assert median(lengths) == pytest.approx(burst_ms * MS, abs=6 * MS)
    assert ("too_many_threads" in recording.findings) == (threads == 2)


def test_a_light_group_queues_behind_a_heavy_one(lab):
    parent = lab.cgroup()
    light, heavy = lab.cgroup(parent=parent), lab.cgroup(parent=parent)
    server = lab.server(light)
    light.make_lightest()
    with lab.recording("--pid", server.pid) as recording:
        for cpu in range(os.cpu_count()):
            lab.hog(heavy, cpu)
        client.on_schedule(server.address, client.steady("burn 0.5", 10, 1.5))
    assert recording.verdict["cause"] == "runqueue"
    assert set(recording.findings) == {"low_weight"}
    assert recording.timeline["throttles"] == []
    top, queued = recording.summary["neighbours"][0], recording.summary["threads"][0]["runqueue_ns"]
    assert (top["comm"], top["cgroup"]) == ("sh", heavy.path)
    assert 0.7 * queued < top["delay_ns"] <= queued


def test_a_pinned_server_queues_while_another_cpu_is_idle(lab):
    server = lab.server(lab.cgroup(), prefix=["taskset", "-c", 0])
    for _ in range(3):
        lab.hog(lab.cgroup(), 0)
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, client.steady("burn 10", 10, 2))
    assert recording.verdict["cause"] == "runqueue"
    assert set(recording.findings) == {"pinned"}


def test_throttling_that_no_request_meets_is_harmless(lab):
    pod = lab.cgroup()
    server, job = lab.server(lab.cgroup(parent=pod)), lab.spinner(limited := lab.cgroup(20, pod), 1, 0.7)
    with lab.recording("--cgroup", pod.path) as recording:
        client.back_to_back(server.address, ["sleep 20"])
        job.go()
        client.on_schedule(server.address, client.steady("sleep 15", 50, 1))
    assert recording.cgroup(limited)["bursts"] >= 4
    assert recording.verdict["cause"] != "throttled"
    assert (set(recording.findings), recording.verdict["action"]) == ({"harmless_throttling"}, None)


def test_requests_that_come_after_a_slow_start_do_not_clear_the_limit(lab):
    group = lab.cgroup(20)
    server, job = lab.server(group), lab.spinner(group, 1, 0.7)
    with lab.recording("--cgroup", group.path) as recording:
        job.run()
        group.wait_until_unthrottled()
        client.on_schedule(server.address, client.steady("sleep 5", 50, 1))
    assert (recording.verdict["cause"], recording.verdict["action"]["cgroup"]) == ("throttled", group.path)
    assert "slow start" in recording.verdict["text"]


def test_a_short_period_is_lengthened(lab):
    group = lab.cgroup()
    server, schedule = lab.server(group), client.steady("burn 24", 1 / 0.213, 3)
    group.limit(4, period_ms=10)
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, schedule)
    action = recording.verdict["action"]
    assert (action["quota_us"], action["period_us"]) == (40_000, 100_000)
    run_command(action)
    assert median(latencies(client.on_schedule(server.address, schedule))) == pytest.approx(action["p99_ns"], rel=0.25)


def test_a_pod_and_its_only_container_are_raised_together(lab):
    container = lab.cgroup(parent=(pod := lab.cgroup()))
    server, schedule = lab.server(container), client.clumps("burn 2", 20, 6, 0.413)
    for group in (pod, container):
        group.limit(20)
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, schedule)
    action = recording.verdict["action"]
    assert action["cgroup"] == recording.verdict["cgroup"] == container.path
    assert "ancestor_limit" not in recording.findings
    run_command(action)
    assert percentile(latencies(client.on_schedule(server.address, schedule)), 90) < 1.25 * action["p99_ns"]


def test_thrashing_the_page_cache_is_not_demand(lab):
    root = Path("/sys/fs/cgroup" if IS_V2 else "/sys/fs/cgroup/memory")
    file = Path(lab.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")), "data")
    with file.open("wb") as stream:
        stream.write(os.urandom(48 << 20))
        os.fdatasync(stream.fileno())
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    group = lab.cgroup()
    server, memory = lab.server(group), group if IS_V2 else lab.cgroup(root=root)
    memory.write("cgroup.procs", server.pid)
    memory.write("memory.max" if IS_V2 else "memory.limit_in_bytes", 32 << 20)
    client.back_to_back(server.address, [f"scan {file}"])
    group.limit(30)
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, client.steady(f"scan {file}", 4, 2.5))
    assert recording.verdict["action"]["text"] == f"Raise the memory limit of {memory.path}, not its CPU limit."


def test_a_slow_handler_is_not_the_limit(lab):
    server = lab.server(lab.cgroup(200))
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, sorted(client.steady("burn 0.2", 100, 2) + client.steady("burn 80", 2, 2)))
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("running", None)
    assert "More quota will not help" in recording.verdict["text"]
    assert not recording.findings


def test_a_slow_dependency_is_not_the_limit(lab):
    server = lab.server(lab.cgroup(100), "thread_each")
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, client.steady("sleep 50", 40, 1))
    assert recording.verdict["cause"] == "blocked"
    assert not recording.findings


def test_an_idle_target_with_no_limit(lab):
    group = lab.cgroup()
    spinner = lab.spinner(group)
    result = cgtrace("--pid", spinner.pid, "--duration", "1s")
    assert "The target never ran" in result.stdout
    assert group.path in result.stdout
