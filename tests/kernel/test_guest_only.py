"""Tests that hook kernel functions or change the whole machine."""

import errno
import os
import struct
import time
from pathlib import Path

import pytest

from tests import client
from tests.kernel.checks import assert_matches_cpu_stat
from tests.lab import MS, cgtrace, refusal, wait_until
from tests.vm.probe import OBJECT
from tracer.capture.hooks import CORE, Hooks
from tracer.capture.libbpf import LibbpfProbes
from tracer.capture.libbpf_calls import KERNEL_BTF
from tracer.recording.reader import Recording

pytestmark = [pytest.mark.kernel, pytest.mark.only_guest]


@pytest.mark.guest
@pytest.mark.parametrize("rhythm", [(), (3, 9)], ids=["busy", "sleepy"])
def test_each_throttle_matches_a_probe_on_the_kernels_function(lab, figure, rhythm):
    group = lab.cgroup(30)
    spinner = lab.spinner(group, 3, 2, *rhythm)
    group.wait_until_unthrottled()
    before = group.throttled_ns()
    probe = LibbpfProbes(str(OBJECT.with_suffix("")), {CORE: [Hooks(("entering", "leaving"))]})
    with probe.cleanup:
        probe.attach()
        with lab.recording("--pid", spinner.pid) as recording:
            spinner.run()
            group.wait_until_unthrottled()
        truth, key = [], None
        while key := probe.key_after("ended", key):
            truth.append(struct.unpack("<4Q", probe.lookup("ended", key, 32)))
    origin = recording.timeline["origin"]["monotonic_ns"]
    expected = sorted((cpu, end - origin, length) for _, cpu, end, length in truth)
    traced = sorted(
        (each["cpu"], each["end_ns"], each["end_ns"] - each["start_ns"]) for each in recording.timeline["throttles"]
    )
    # cpu.stat shows when the probe itself has missed one, as it does about once in thousands.
    if (missed := group.throttled_ns() - before - sum(each[2] for each in expected)) > 2000:
        unmatched = max(traced, key=lambda ours: min(abs(ours[1] - e[1]) for e in expected if e[0] == ours[0]))
        assert unmatched[2] == pytest.approx(missed, abs=MS)
        traced.remove(unmatched)
    assert {each[0] for each in truth} == {group.directory.stat().st_ino}
    assert [each[0] for each in traced] == [each[0] for each in expected]
    end_errors, length_errors = ([abs(a[i] - b[i]) for a, b in zip(traced, expected, strict=True)] for i in (1, 2))
    figure("throttles", f"{len(traced)}, worst length error {max(length_errors) / 1000:.0f} µs")
    assert max(length_errors) < MS
    assert sorted(end_errors)[len(end_errors) // 2] < MS  # an emulated CPU can be paused between the two stamps


@pytest.mark.guest
def test_a_cpu_goes_offline_and_comes_back(lab, figure):
    group, switch = lab.cgroup(20), Path("/sys/devices/system/cpu/cpu1/online")
    spinner = lab.spinner(group, 2)
    group.wait_until_unthrottled()
    before = group.throttled_ns()
    lab.callback(switch.write_text, "1")
    with lab.recording("--pid", spinner.pid) as recording:
        spinner.go()
        for state in "01":
            periods = group.stat()["nr_throttled"]
            wait_until(lambda periods=periods: group.stat()["nr_throttled"] > periods + 3, "it is throttled")
            switch.write_text(state)
        wait_until(lambda: group.stat()["nr_throttled"] > periods + 25, "it is throttled")
        spinner.pause()
        group.wait_until_unthrottled()
    assert_matches_cpu_stat(recording.cgroup(group)["throttled_ns"], group.throttled_ns() - before, 0.01, figure)
    assert recording.summary["lost_events"] == 0


@pytest.mark.guest
def test_a_step_of_the_wall_clock_moves_nothing(lab):
    server = lab.server(lab.cgroup())
    lab.callback(lambda: time.clock_settime(time.CLOCK_REALTIME, time.time() - 3600))
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, ["sleep 50"] * 10)
        time.clock_settime(time.CLOCK_REALTIME, time.time() + 3600)
        timings = client.back_to_back(server.address, ["sleep 50"] * 30)
    assert recording.summary["requests"]["count"] == 40
    assert recording.summary["duration_ns"] < 60_000 * MS
    last = recording.timeline["origin"]["monotonic_ns"] + recording.timeline["requests"][-1]["start_ns"]
    assert last == pytest.approx(timings[-1][0], abs=20 * MS)
    offsets = [wall - now for now, wall in (chunk.clock for chunk in Recording(recording.file).chunks())]
    assert offsets[-1] - offsets[0] == pytest.approx(3600_000 * MS, rel=0.001)  # a log is aligned by these


@pytest.mark.guest
def test_function_hooks_that_are_off_cost_only_the_requests_that_need_them(lab):
    group, switch = lab.cgroup(20), Path("/proc/sys/kernel/ftrace_enabled")
    server = lab.server(group)
    lab.callback(switch.write_text, "1")
    try:
        switch.write_text("0")
    except OSError as error:  # 7.3 no longer lets them be switched off
        assert error.errno == errno.EOPNOTSUPP
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, ["burn 25"] * 8)
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)
    if b"btf_trace_sock_recv_length" in KERNEL_BTF.read_bytes():
        assert (recording.summary["requests"]["count"], recording.summary["notes"]) == (8, [])
    else:
        assert recording.summary["requests"] is None
        assert recording.summary["notes"][0].startswith("Not traced: requests, because kernel.ftrace_enabled=0")
        untimed = f"Data arrived on tcp port {server.address[1]} and was not timed"
        assert untimed in recording.verdict["text"]
        assert [(port["untimed"], port["unanswered"]) for port in recording.summary["ports"]] == [(True, None)]
        assert {burst["requests_delayed"] for burst in recording.timeline["bursts"]} == {None}


@pytest.mark.guest
def test_top_covers_the_whole_host(lab):
    group = lab.cgroup(20)
    lab.hog(group)
    shown = cgtrace("top", "--duration", "2s", env=os.environ | {"COLUMNS": "120"}).stdout
    assert shown.splitlines()[2].startswith(group.path)


@pytest.mark.bcc
def test_without_btf_auto_picks_bcc_and_libbpf_says_why_not(lab):
    assert "--loader bcc" in refusal("--pid", os.getpid(), "--loader", "libbpf")
    assert "through bcc" in cgtrace("doctor").stdout
