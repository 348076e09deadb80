"""Throttles against cpu.stat, and threads' times against schedstat."""

import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from select import select

import pytest

from tests.kernel.checks import assert_matches_cpu_stat
from tests.lab import MS, schedstat, wait_until

pytestmark = [pytest.mark.kernel, pytest.mark.guest, pytest.mark.arm64]


@cache
def tolerance():
    """0.1% where the kernel keeps a total for each queue, and 1% elsewhere."""
    btf = Path("/sys/kernel/btf/vmlinux")
    return 0.001 if btf.exists() and b"throttled_clock_self_time" in btf.read_bytes() else 0.01


@contextmanager
def counting(*groups):
    """Yields a dict that ends up with the growth of each group's throttled time."""
    for group in groups:
        group.wait_until_unthrottled()
    before, growth = {group: group.throttled_ns() for group in groups}, {}
    yield growth
    for group in groups:
        group.wait_until_unthrottled()
    growth |= {group: group.throttled_ns() - before[group] for group in groups}


def assert_matches_schedstat(recording, before, after, figure):
    threads = [thread for thread in recording.summary["threads"] if thread["tid"] in before]
    assert len(threads) == len(before)
    # From 6.12, schedstat can book the whole sleep of a thread that is moved. The main thread only sleeps.
    (sleeper,) = (thread for thread in threads if thread["tid"] == thread["pid"])
    assert sleeper["blocked_ns"] > recording.summary["duration_ns"] / 2
    threads.remove(sleeper)
    running, waiting = (sum(after[each["tid"]][i] - before[each["tid"]][i] for each in threads) for i in (0, 1))
    ran = sum(thread["running_ns"] for thread in threads)
    waited = sum(thread["throttled_ns"] + thread["runqueue_ns"] for thread in threads)
    figure("against schedstat", f"running {ran / running - 1:+.2%}, waiting {waited / waiting - 1:+.2%}")
    assert (ran, waited) == pytest.approx((running, waiting), rel=0.02)


@pytest.mark.bcc
@pytest.mark.parametrize(
    ("threads", "rhythm", "on_parent"),
    [
        pytest.param(1, (), False, id="one thread"),
        pytest.param(2 * os.cpu_count(), (), False, id="many threads"),
        pytest.param(2, (), True, id="limit on the parent"),
        pytest.param(3, (3, 9), False, id="sleepy threads"),
    ],
)
def test_throttles_sum_to_cpu_stat(lab, figure, threads, rhythm, on_parent):
    limited = lab.cgroup(30)
    spinner = lab.spinner(lab.cgroup(parent=limited) if on_parent else limited, threads, 2, *rhythm)
    limited.wait_until_unthrottled()
    with lab.recording("--pid", spinner.pid) as recording, counting(limited) as growth:
        before = schedstat(spinner.pid)
        spinner.run()
    cgroup, throttles = recording.cgroup(limited), recording.timeline["throttles"]
    assert_matches_cpu_stat(cgroup["throttled_ns"], growth[limited], tolerance(), figure)
    assert sum(each["end_ns"] - each["start_ns"] for each in throttles) == cgroup["throttled_ns"]
    assert {each["cgroup"] for each in throttles} == {limited.path}
    assert (cgroup["quota_us"], cgroup["period_us"]) == (30_000, 100_000)
    assert cgroup["stalled_ns"] <= min(cgroup["throttled_ns"] * 1.001, recording.summary["duration_ns"])
    assert cgroup["cpu_stat_check"]["agrees"]
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", limited.path)
    assert recording.summary["lost_events"] == 0
    assert_matches_schedstat(recording, before, schedstat(spinner.pid), figure)


@pytest.mark.bcc
def test_nested_limits_are_told_apart_and_counted_once(lab, figure):
    pod = lab.cgroup(50)
    container, sidecar = lab.cgroup(20, pod), lab.cgroup(parent=pod)
    spinner, other = lab.spinner(container, 2, 3), lab.spinner(sidecar, 1, 3)
    pod.wait_until_unthrottled()
    container.wait_until_unthrottled()
    with lab.recording("--pid", spinner.pid) as recording, counting(pod, container) as growth:
        before = schedstat(spinner.pid)
        other.go()
        spinner.run()
        other.stdout.readline()
    for group in (pod, container):
        assert_matches_cpu_stat(recording.cgroup(group)["throttled_ns"], growth[group], 0.01, figure)
    assert_matches_schedstat(recording, before, schedstat(spinner.pid), figure)
    assert all(wait["throttled_ns"] <= wait["end_ns"] - wait["start_ns"] for wait in recording.timeline["waits"])


def test_a_lone_thread_has_its_waits_booked_as_throttled(lab):
    group = lab.cgroup(20)
    spinner = lab.spinner(group, 1, 2)
    with lab.recording("--cgroup", group.path) as recording:
        spinner.run()
    worker = recording.summary["threads"][0]
    assert worker["throttled_ns"] > 1000 * MS
    assert worker["runqueue_ns"] < 0.1 * worker["throttled_ns"]
    assert recording.cgroup(group)["stalled_ns"] == pytest.approx(worker["throttled_ns"], rel=0.1)


def test_a_limit_set_and_changed_in_mid_trace(lab, figure):
    group = lab.cgroup()
    spinner = lab.spinner(group)
    with lab.recording("--pid", spinner.pid) as recording:
        spinner.go()
        for quota, periods in ((20, 6), (40, 12)):
            group.limit(quota)
            wait_until(lambda periods=periods: group.stat()["nr_throttled"] >= periods, "it is throttled")
        spinner.pause()
        group.wait_until_unthrottled()
    assert_matches_cpu_stat(recording.cgroup(group)["throttled_ns"], group.throttled_ns(), 0.01, figure)
    assert recording.cgroup(group)["quota_us"] == 40_000
    assert "from none to 400m" in recording.findings["limit_changed"]["text"]


def test_throttles_that_end_because_the_limit_is_written(lab, figure):
    group = lab.cgroup(5)
    # On one CPU, since such a throttle is found from the growth of a total that was sighted there before.
    spinner = lab.spinner(group, 3, 3, 0.5, 2, prefix=["taskset", "-c", 0])
    group.wait_until_unthrottled()
    with lab.recording("--pid", spinner.pid) as recording, counting(group) as growth:
        spinner.go()
        while not select([spinner.stdout], [], [], 0.037)[0]:
            group.limit(5)
    assert_matches_cpu_stat(recording.cgroup(group)["throttled_ns"], growth[group], 0.01, figure)


def test_a_process_that_moves_is_followed(lab, figure):
    first, second = lab.cgroup(), lab.cgroup(20)
    spinner = lab.spinner(first)
    with lab.recording("--pid", spinner.pid) as recording:
        spinner.go()
        second.write("cgroup.procs", spinner.pid)
        wait_until(lambda: second.stat()["nr_throttled"] >= 10, "it is throttled")
        spinner.pause()
        second.wait_until_unthrottled()
    assert recording.verdict["cgroup"] == second.path
    assert_matches_cpu_stat(recording.cgroup(second)["throttled_ns"], second.throttled_ns(), 0.01, figure)


def test_descendants_born_later_are_traced_in_their_own_cgroups(lab):
    limited, bystander = lab.cgroup(20), lab.spinner(lab.cgroup(20))
    child = f"echo $$ >{limited.directory}/cgroup.procs; exec timeout 1 sh -c 'while :; do :; done'"
    parent = lab.spawn(["sh", "-c", 'read _; sh -c "$0"; echo; read _', child], lab.cgroup())
    with lab.recording("--pid", parent.pid) as recording:
        bystander.go()
        print(file=parent.stdin, flush=True)
        parent.stdout.readline()
    threads = recording.summary["threads"]
    assert sorted(thread["comm"] for thread in threads) == ["sh", "sh", "timeout"]
    assert threads[0]["cgroup"] == recording.verdict["cgroup"] == limited.path
    assert len(recording.summary["cgroups"]) == 2
