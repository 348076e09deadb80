"""Pairing reads with sends, and each request's parts, to the nanosecond."""

import pytest

from tests.simulator.scripts import TICK, Call, Run, Send, Sleep, hand_off, serve, spin, work_on
from tests.simulator.world import World
from tracer.model.records import Role, Transport
from tracer.units import MS, SECOND

PARTS = ("running_ns", "throttled_ns", "runqueue_ns", "blocked_ns")


def spans(recording):
    return [(each["start_ns"], each["end_ns"]) for each in recording.timeline["requests"]]


def parts(request):
    return tuple(request[part] / MS for part in PARTS)


def server(quota=0, transport=Transport.TCP):
    world = World()
    port = world.port(0 if transport == Transport.UNIX else 80, transport)
    world.thread("server", world.cgroup("/web", quota), serve(port))
    return world, port


def test_a_request_that_needs_more_than_two_periods(tmp_path):
    world, port = server(20 * MS)
    port.request(100 * MS, [Run(50 * MS)])
    recording = world.run(SECOND).recording(tmp_path)
    assert spans(recording) == [(100 * MS, 310 * MS)]
    assert parts(recording.timeline["requests"][0]) == (50, 160, 0, 0)
    assert [each["requests_delayed"] for each in recording.timeline["bursts"]] == [1, 1]


@pytest.mark.parametrize("transport", Transport, ids=lambda each: each.name)
def test_every_request_has_the_parts_of_its_thread(tmp_path, transport):
    world, port = server(20 * MS, transport)
    world.thread("hog", world.cgroup("/hog"), spin(), role=Role.NONE)
    works = [Run(3 * MS)], [Run(MS), Sleep(12 * MS), Run(MS)], [Run(9 * MS)]
    for number in range(36):
        port.request(number // 6 * 330 * MS + number % 6 * MS, works[number % 3])
    recording = world.run(3 * SECOND).recording(tmp_path)
    assert spans(recording) == [(each.start, each.end) for each in port.requests]
    for traced, real in zip(recording.timeline["requests"], port.requests, strict=True):
        assert {part: traced[part] for part in PARTS} == real.reader.times(real.start, real.end)
        assert traced["unread_ns"] == pytest.approx(real.read - real.start, abs=1)
        work = sum(step.time for step in real.work if isinstance(step, Run))
        assert traced["own_cpu_ns"] == pytest.approx(work, abs=1)
    assert all(recording.summary["requests"]["mean_ns"].values())
    for burst in recording.timeline["bursts"]:
        held = [
            each.reader.times(max(each.start, burst["start_ns"]), min(each.end, burst["end_ns"]))["throttled_ns"]
            for each in port.requests
        ]
        assert burst["requests_delayed"] == sum(map(bool, held))


def test_a_kept_connection_and_a_response_in_pieces(tmp_path):
    world, port = server()
    for number in range(5):
        port.request(number * 400 * MS, [Run(MS), Send, Run(2 * MS), Send, Run(MS)], connection=1)
    recording = world.run(2 * SECOND).recording(tmp_path)
    assert spans(recording) == [(each.start, each.start + 4 * MS) for each in port.requests]
    assert {each["bytes_out"] for each in recording.timeline["requests"]} == {300}


def test_a_push_stream_is_left_out_and_counted(tmp_path):
    world, port = server()
    port.request(0, [Send, Sleep(50 * MS)] * 6)
    summary = world.run(SECOND).recording(tmp_path).summary
    assert (summary["requests"], summary["ports"][0]["streams"]) == (None, 1)


@pytest.mark.parametrize("transport", [Transport.TCP, Transport.UDP], ids=lambda each: each.name)
def test_one_that_is_never_answered_shifts_no_other(tmp_path, transport):
    world, port = server(transport=transport)
    for number in range(8):
        port.request(number * 100 * MS, [Run((number + 1) * MS)], is_answered=number != 2)
    recording = world.run(SECOND).recording(tmp_path)
    assert spans(recording) == [(each.start, each.end) for each in port.requests if each.is_answered]
    assert recording.summary["requests"]["unanswered"] == 1


def test_a_hand_off_counts_the_stall_on_either_side(tmp_path):
    world = World()
    group, port, jobs = world.cgroup("/web", 10 * MS), world.port(80), world.queue()
    world.thread("reader", group, hand_off(port, jobs, 2 * MS))
    world.thread("worker", group, work_on(jobs), cpu=1)
    port.request(100 * MS, [Run(13 * MS)])  # the worker is held from 110 to 200
    port.request(150 * MS, [Run(MS)])  # the reader is held from 150 to 200
    first, second = world.run(SECOND).recording(tmp_path).timeline["requests"]
    assert (first["end_ns"], parts(first)) == (205 * MS, (15, 90, 0, 0))
    assert (second["end_ns"], second["throttled_ns"]) == (206 * MS, 50 * MS)


def test_a_reader_that_is_still_held_when_another_thread_has_answered(tmp_path):
    """Its wait is known only in a later chunk."""
    world = World()
    port, jobs, limited = world.port(80), world.queue(), world.cgroup("/reader", 5 * MS, period=SECOND)
    world.thread("reader", limited, hand_off(port, jobs, 2 * MS))
    world.thread("worker", world.cgroup("/worker"), work_on(jobs), cpu=1)
    world.thread("spender", limited, [Sleep(400 * MS), Run(10 * MS)])
    port.request(100 * MS, [Sleep(300 * MS), Run(MS)])
    (request,) = world.run(3 * SECOND).recording(tmp_path).timeline["requests"]
    assert (request["end_ns"], parts(request)) == (403 * MS, (3, 0, 0, 300))


def test_a_call_to_another_service_is_blocked_whatever_the_limit_does(tmp_path):
    world, port = server(20 * MS)
    world.thread("background", world.cgroups["/web"], spin(), cpu=1)
    port.request(100 * MS, [Run(MS), Call(205 * MS), Run(MS)])
    (request,) = world.run(SECOND).recording(tmp_path).timeline["requests"]
    assert parts(request) == (2, 0, 0, 205)


def test_a_call_stays_with_its_thread_when_the_response_is_in_a_later_chunk(tmp_path):
    world, port = server()
    other = world.port(81)
    world.thread("other", world.cgroups["/web"], serve(other), cpu=1)
    port.request(400 * MS, [Run(MS), Call(50 * MS), Run(100 * MS)])
    other.request(390 * MS, [Run(80 * MS)])
    requests = world.run(SECOND).recording(tmp_path).timeline["requests"]
    assert [parts(each) for each in requests] == [(80, 0, 0, 0), (101, 0, 0, 50)]


def test_requests_that_overlap_on_a_connection_get_no_percentiles(tmp_path):
    world, port = server()
    for number in range(40):
        port.request(number // 4 * 100 * MS + number % 4 * TICK, [Run(2 * MS)], connection=1)
    recording = world.run(SECOND).recording(tmp_path)
    assert (recording.summary["requests"], recording.summary["ports"][0]["multiplexed"]) == (None, True)
    assert "multiplexed" in recording.findings
