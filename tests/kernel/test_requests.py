"""Requests against the client's own timings."""

import socket
from statistics import median

import pytest

from tests import client
from tests.kernel.checks import assert_matches_client, latencies
from tests.lab import MS, wait_until

pytestmark = pytest.mark.kernel


def typical(requests, key):
    return median(request[key] for request in requests)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("kind", ["event_loop", "thread_each", "thread_pool", "relay"])
def test_tcp_latency_matches_the_client(lab, figure, kind, host):
    group = lab.cgroup(20)
    server = lab.server(group, kind, host=host)
    with lab.recording("--pid", server.pid) as recording:
        timings = client.on_schedule(server.address, client.clumps("burn 2", 25, 4, 0.53))
    assert_matches_client(recording.summary["requests"], latencies(timings), figure)
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)
    requests, origin = recording.timeline["requests"], recording.timeline["origin"]["monotonic_ns"]
    # The requests ask for 2 ms of CPU and no sleep, so an event loop is never blocked while one waits.
    if kind in ("event_loop", "thread_each"):
        assert typical(requests, "own_cpu_ns") == pytest.approx(2 * MS, rel=0.25)
    if kind == "event_loop":
        assert sum(each["blocked_ns"] for each in requests) < 0.02 * sum(latencies(timings))
    assert (
        median(abs(origin + ours["start_ns"] - start) for ours, (start, _) in zip(requests, timings, strict=True)) < MS
    )
    assert {each["port"] for each in requests} == {server.address[1]}


@pytest.mark.guest
@pytest.mark.arm64
@pytest.mark.parametrize("host", [pytest.param("127.0.0.1", marks=pytest.mark.bcc), "::1"])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
def test_every_request_is_counted_and_its_stall_is_seen(lab, figure, kind, host):
    group = lab.cgroup(20)
    server = lab.server(group, "event_loop" if kind == socket.SOCK_STREAM else "datagrams", host=host)
    with lab.recording("--pid", server.pid) as recording:
        timings = client.back_to_back(server.address, ["burn 25"] * 20, kind)
    assert_matches_client(recording.summary["requests"], latencies(timings), figure)
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)


def test_a_handler_shows_just_what_it_does(lab):
    server = lab.server(lab.cgroup())
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, ["burn 1", "sleep 20"] * 30)
    burning, sleeping = recording.timeline["requests"][::2], recording.timeline["requests"][1::2]
    assert typical(burning, "running_ns") == pytest.approx(MS, rel=0.2)
    assert typical(burning, "own_cpu_ns") == pytest.approx(MS, rel=0.2)
    assert typical(burning, "blocked_ns") + typical(burning, "runqueue_ns") < 0.3 * MS
    assert typical(sleeping, "blocked_ns") == pytest.approx(20 * MS, rel=0.05)
    assert typical(sleeping, "running_ns") < 0.3 * MS
    assert recording.summary["requests"]["delayed_by_throttle"] == 0


def test_own_cpu_leaves_out_the_requests_ahead(lab):
    server = lab.server(lab.cgroup())
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, client.clumps("burn 5", 10, 3, 0.2))
    assert typical(recording.timeline["requests"], "own_cpu_ns") == pytest.approx(5 * MS, rel=0.1)
    assert max(each["running_ns"] for each in recording.timeline["requests"]) > 30 * MS


def test_bursts_name_the_requests_that_they_delayed(lab):
    server = lab.server(lab.cgroup(20))
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, client.clumps("burn 1", 50, 3, 0.53))
    bursts, requests = recording.timeline["bursts"], recording.timeline["requests"]
    assert bursts
    for burst in bursts:
        overlaps = [
            min(burst["end_ns"], each["end_ns"]) - max(burst["start_ns"], each["start_ns"]) for each in requests
        ]
        assert (
            sum(overlap > MS for overlap in overlaps)
            <= burst["requests_delayed"]
            <= sum(overlap > 0 for overlap in overlaps)
        )


def test_a_wait_on_something_slow_stays_blocked_through_a_burst(lab):
    group = lab.cgroup(20)
    server = lab.server(group, "relay")
    lab.hog(group)
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, ["sleep 600"] * 4)
    assert recording.cgroup(group)["stalled_ns"] > 1500 * MS
    assert all(each["blocked_ns"] > 590 * MS for each in recording.timeline["requests"])


def test_connections_from_before_the_trace_and_listeners_from_after_it(lab):
    group = lab.cgroup()
    early = lab.server(group)
    with client.connect(early.address) as connection:
        connection.send(b"burn 0")
        connection.recv(64)
        with lab.recording("--cgroup", group.directory) as recording:
            connection.send(b"sleep 30")
            connection.recv(64)
            late = lab.server(group)
            client.back_to_back(late.address, ["burn 0"] * 5)
    counts = {port["port"]: port["requests"]["count"] for port in recording.summary["ports"]}
    assert counts == {early.address[1]: 1, late.address[1]: 5}
    narrowed = recording.report("--port", early.address[1])["requests"]
    assert narrowed["count"] == 1
    assert narrowed["latency_ns"]["p50"] >= 30 * MS


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
def test_unanswered_requests_are_counted_and_shift_nothing(lab, kind):
    server = lab.server(lab.cgroup(), "event_loop" if kind == socket.SOCK_STREAM else "datagrams")
    with client.connect(server.address, kind) as ignored, lab.recording("--pid", server.pid) as recording:
        ignored.send(b"ignore me")
        client.back_to_back(server.address, ["sleep 20"] * 20, kind)
    requests = recording.summary["requests"]
    assert (requests["count"], requests["unanswered"]) == (20, 1)
    assert requests["latency_ns"]["p50"] == pytest.approx(20 * MS, rel=0.1)


def test_a_push_stream_is_not_a_request(lab):
    server = lab.server(lab.cgroup(), "pusher")
    with lab.recording("--pid", server.pid) as recording, client.connect(server.address) as connection:
        connection.send(b"subscribe")
        events = connection.makefile()
        assert all(events.readline() for _ in range(10))
    assert recording.summary["requests"] is None
    assert recording.summary["ports"][0]["streams"] == 1


def test_an_overflowing_listen_queue_is_reported(lab):
    server = lab.server(lab.cgroup(), "process_pool", "--workers", 1, "--backlog", 1)
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, ["burn 0"])
        with client.connect(server.address):  # keeps the only worker busy
            crowd = [socket.socket() for _ in range(8)]
            for connection in crowd:
                connection.setblocking(False)
                connection.connect_ex(server.address)
        for connection in crowd:
            connection.close()
        wait_until(lambda: client.back_to_back(server.address, ["burn 0"]), "the queue has room")
    assert f"tcp port {server.address[1]} dropped" in recording.findings["listen_overflow"]["text"]


def test_an_overflowing_receive_buffer_is_counted_exactly(lab):
    server = lab.server(lab.cgroup(), "datagrams")
    with lab.recording("--pid", server.pid) as recording, client.connect(server.address, socket.SOCK_DGRAM) as flood:
        client.back_to_back(server.address, ["burn 0"], socket.SOCK_DGRAM)
        for request in [b"sleep 300 ignore", *[b"ignore"] * 2000]:
            flood.send(request)
        wait_until(lambda: udp_socket(server.address[1])[4].endswith(":00000000"), "the buffer is read")
    assert recording.summary["ports"][0]["dropped"] == int(udp_socket(server.address[1])[-1]) > 0
    assert "datagrams" in recording.findings["listen_overflow"]["text"]


def udp_socket(port):
    with open("/proc/net/udp") as table:  # noqa: PTH123
        return next(row for row in map(str.split, table) if row[1].endswith(f":{port:04X}"))
