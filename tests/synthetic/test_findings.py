"""Each finding, in the scenario that it is for and in no other."""

from dataclasses import replace

import numpy as np
import pytest

from tests.simulator.scripts import Run, Sleep, repeat, serve, spin
from tests.simulator.world import World, write
from tracer.model.records import Drops, Policy, PortEvents, Role, Transport
from tracer.units import MS, SECOND


def web(quota=0, **options):
    world = World()
    group, port = world.cgroup("/web", quota), world.port(80)
    world.thread("server", group, serve(port), **options)
    return world, port


def steady(port, every, *work, until=2 * SECOND):
    for time in range(MS, until, every):
        port.request(time, work)


def clumps(port, size, *work):
    for time in (0, 700 * MS, 1400 * MS):
        for _ in range(size):
            port.request(time, work)


def diagnosis(world, directory):
    recording = world.run(2 * SECOND + 10 * MS).recording(directory)
    return recording.verdict["cause"], recording.verdict["cgroup"], recording.findings


def test_a_healthy_server_gets_none(tmp_path):
    world, port = web(quota=50 * MS)
    steady(port, 50 * MS, Run(2 * MS))
    assert diagnosis(world, tmp_path) == ("running", None, {})


def test_a_slow_dependency_gets_none(tmp_path):
    world, port = web(quota=50 * MS)
    steady(port, 50 * MS, Run(MS), Sleep(30 * MS))
    assert diagnosis(world, tmp_path) == ("blocked", None, {})


def test_low_average_use(tmp_path):
    world, port = web(quota=20 * MS)
    clumps(port, 25, Run(2 * MS))
    cause, cgroup, findings = diagnosis(world, tmp_path)
    assert (cause, cgroup, list(findings)) == ("throttled", "/web", ["low_average_use"])
    assert "only 37% of the limit" in findings["low_average_use"]["text"]
    assert "20 ms in 6 periods" in findings["low_average_use"]["text"]
    assert findings["low_average_use"]["command"] == "echo '55000 100000' | sudo tee /sys/fs/cgroup/web/cpu.max"

    world, port = web(quota=55 * MS)  # the advice, followed
    clumps(port, 25, Run(2 * MS))
    assert world.run(2 * SECOND).throttles == []


def test_quota_exhausted(tmp_path):
    world, port = web(quota=20 * MS)
    steady(port, 8 * MS, Run(2 * MS))
    cause, _, findings = diagnosis(world, tmp_path)
    assert (cause, list(findings)) == ("throttled", ["quota_exhausted"])


def test_request_exceeds_quota(tmp_path):
    world, port = web(quota=20 * MS)
    clumps(port, 1, Run(30 * MS))
    findings = diagnosis(world, tmp_path)[2]
    assert list(findings) == ["request_exceeds_quota", "low_average_use"]
    assert "3 requests needed more CPU (up to 30 ms)" in findings["request_exceeds_quota"]["text"]
    assert "350m" in findings["request_exceeds_quota"]["advice"]


def test_too_many_threads(tmp_path):
    world = World()
    group = world.cgroup("/web", 50 * MS)
    for cpu in (0, 1):
        world.thread("worker", group, spin(), cpu=cpu)
    findings = diagnosis(world, tmp_path)[2]
    assert list(findings) == ["too_many_threads", "quota_exhausted"]
    assert "2.0 threads ran at once, which spends the quota in the first 25 ms" in findings["too_many_threads"]["text"]


def test_a_sibling_spends_the_quota_of_the_parent(tmp_path):
    world = World()
    world.cgroup("/pod", 40 * MS)
    port = world.port(80)
    world.thread("server", world.cgroup("/pod/web"), serve(port))
    world.thread("backup", world.cgroup("/pod/job"), spin(), cpu=1, role=Role.SHARER)
    steady(port, 23 * MS, Run(MS))
    cause, cgroup, findings = diagnosis(world, tmp_path)
    assert (cause, cgroup, list(findings)) == ("throttled", "/pod", ["quota_spent_by_others", "ancestor_limit"])
    assert findings["quota_spent_by_others"]["advice"].startswith("Move backup out of /pod")


def test_threads_split(tmp_path):
    world = World()
    main = world.thread("named", world.cgroup("/free"), [Sleep(10 * SECOND)])
    world.thread("worker", world.cgroup("/dns", 10 * MS), spin(), pid=main.pid)
    finding = diagnosis(world, tmp_path)[2]["threads_split"]
    assert finding["command"] == f"echo {main.pid} | sudo tee /sys/fs/cgroup/free/cgroup.procs"


@pytest.mark.parametrize(
    ("shares", "policy", "is_pinned", "expected"),
    [
        (4096, Policy.NORMAL, False, ["low_weight"]),
        (4096, Policy.FIFO, False, []),
        (1024, Policy.NORMAL, False, []),
        (1024, Policy.NORMAL, True, ["pinned"]),
    ],
)
def test_queueing_behind_a_neighbour(tmp_path, shares, policy, is_pinned, expected):
    world, port = web(pinned=is_pinned)
    heavy = world.cgroup("/heavy", shares=shares)
    for _ in range(3):
        world.thread("hog", heavy, spin(), role=Role.NONE, policy=policy)
    steady(port, 50 * MS, Run(MS))
    cause, _, findings = diagnosis(world, tmp_path)
    assert (cause, list(findings)) == ("runqueue", expected)


def test_harmless_throttling(tmp_path):
    world, port = web(quota=20 * MS)
    world.thread("job", world.cgroup("/job", 20 * MS), [Sleep(500 * MS), Run(50 * MS)], cpu=1)
    steady(port, 50 * MS, Run(2 * MS))
    cause, _, findings = diagnosis(world, tmp_path)
    assert (cause, list(findings)) == ("running", ["harmless_throttling"])
    assert findings["harmless_throttling"]["text"] == (
        "2 stalls held none of 40 requests, for 0% of the tail. Other work was held for 160 ms."
    )


def test_limit_changed(tmp_path):
    world = World()
    group = world.cgroup("/web", 20 * MS)
    world.thread("light", group, repeat(Run(MS), Sleep(50 * MS)))
    world.at(1230 * MS, world.kernel.set_limit, group, 40 * MS)
    recording = world.run(2 * SECOND).recording(tmp_path)
    assert recording.findings["limit_changed"]["advice"].endswith("--from 1.3s.")
    assert recording.report("--from", "1.3s")["verdict"]["findings"] == []


def test_listen_overflow_and_events_lost(tmp_path):
    world, port = web()
    steady(port, 100 * MS, Run(2 * MS))
    trace = world.run(2 * SECOND)
    trace.records = replace(trace.records, drops=Drops(*np.array([[SECOND], [Transport.TCP], [80], [7]])))
    chunks = [
        replace(each, lost=9, gaps=[(600 * MS, 900 * MS)]) if each.end == 1500 * MS else each for each in trace.chunks()
    ]
    recording = write(tmp_path / "lossy", trace.header, chunks)
    assert list(recording.findings) == ["events_lost", "listen_overflow"]
    assert "tcp port 80 dropped 7 connection attempts" in recording.findings["listen_overflow"]["text"]
    assert (
        "9 events went unrecorded; 300 ms of the trace and 3 requests are left out"
        in recording.findings["events_lost"]["text"]
    )


def test_a_port_whose_answers_the_kernel_hides_is_named(tmp_path):
    """As with sendfile() on Linux 6.3 and 6.4, where function hooks are refused."""
    world, port = web()
    for number in range(5):
        port.request(number * 100 * MS, [Run(MS)], is_answered=False)
    trace = world.run(SECOND)
    trace.records = replace(trace.records, traffic=PortEvents(*np.array([[0], [Transport.TCP], [80]])))
    recording = trace.recording(tmp_path)
    assert "Data arrived on tcp port 80 and was not timed" in recording.verdict["text"]
    assert [(each["untimed"], each["unanswered"]) for each in recording.summary["ports"]] == [(True, None)]
