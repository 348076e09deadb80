"""Requests that are given up, never read or older than the trace, against the client's own account."""

import signal
import time

import pytest

from tests import client
from tests.kernel.checks import near
from tests.lab import MS, cgtrace, percentile, wait_until
from tests.shapes import http_client, services

pytestmark = pytest.mark.kernel
SECOND = 1000 * MS


def asking(lab, address, request, count):
    connections = [lab.enter_context(client.connect(address)) for _ in range(count)]
    for connection in connections:
        connection.send(request)
    return connections


@pytest.mark.parametrize("behind_proxy", [False, True], ids=["alone", "behind nginx"])
def test_clients_that_time_out(lab, behind_proxy):
    pod = lab.cgroup()
    group = lab.cgroup(parent=pod)
    server = services.node(lab, group)
    if behind_proxy:
        server = services.front(lab, lab.cgroup(parent=pod), f"proxy_pass http://127.0.0.1:{server.port};")
    group.limit(20)
    with lab.recording("--cgroup", pod.path) as recording:
        schedule = [(number / 10, "/?burn=300" if number == 5 else "/") for number in range(30)]
        latencies = http_client.on_schedule(server.port, schedule, timeout=1)
    requests, given_up = recording.summary["requests"], sum(each > SECOND for each in latencies)
    assert (requests["count"] + requests["incomplete"], requests["incomplete"]) == (30, pytest.approx(given_up, abs=1))
    assert (requests["latency_ns"]["p99"], requests["latency_is_lower_bound"]) == (
        near(percentile(latencies, 99)),
        True,
    )
    assert recording.verdict["cgroup"] == group.path
    cgtrace("report", recording.file, "--fail-if", "p99>500ms", status=3)
    assert "at least" in cgtrace("report", recording.file, "--fail-if", "p99>2s", status=1).stderr


@pytest.mark.parametrize("host", [pytest.param("127.0.0.1", marks=pytest.mark.guest), "unix"])
def test_requests_that_are_still_unread_at_the_end(lab, host):
    group = lab.cgroup(10)
    server = lab.server(group, host=str(lab.directory / "socket") if host == "unix" else host)
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, ["burn 0"] * 20)
        (stuck,) = asking(lab, server.address, b"burn 0", 1)
        stuck.recv(64)
        stuck.send(b"burn 60000")
        asking(lab, server.address, b"burn 0", 50)
        began, before = time.monotonic_ns(), group.stat()["nr_throttled"]
        wait_until(lambda: group.stat()["nr_throttled"] > before + 10, "it has spun for a while")
        waited = time.monotonic_ns() - began
    requests = recording.summary["requests"]
    # On a Unix socket, nothing shows whether the one that was read is still wanted.
    assert (requests["count"], requests["incomplete"]) == (21, 50 + (host != "unix"))
    assert requests["latency_ns"]["p99"] > waited
    assert recording.verdict["cgroup"] == group.path


@pytest.mark.parametrize("host", [pytest.param("127.0.0.1", marks=pytest.mark.guest), "unix"])
@pytest.mark.parametrize("drains", [True, False], ids=["answered", "never read"])
def test_requests_that_were_queued_before_the_trace(lab, host, drains):
    server = lab.server(lab.cgroup(), host=str(lab.directory / "socket") if host == "unix" else host)
    accepted = asking(lab, server.address, b"burn 0", 10)
    assert all(each.recv(64) for each in accepted)
    server.send_signal(signal.SIGSTOP)
    queued = asking(lab, server.address, b"sleep 10", 20)
    for connection in accepted:
        connection.send(b"sleep 10")
    with lab.recording("--pid", server.pid) as recording:
        if drains:
            server.send_signal(signal.SIGCONT)
            assert all(each.recv(64) for each in accepted + queued)
    requests = recording.summary["requests"]
    assert (requests["count"], requests["incomplete"], requests["latency_is_lower_bound"]) == (0, 30, True)
    assert requests["latency_ns"]["max"] > 300 * MS * drains


def test_an_http_request_that_was_read_before_the_trace(lab):
    server = services.node(lab, lab.cgroup())
    first, second = asking(lab, ("127.0.0.1", server.port), b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", 2)
    assert first.recv(256)
    assert second.recv(256)
    first.send(b"GET /?sleep=500 HTTP/1.1\r\nHost: a\r\n\r\n")
    second.send(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    assert second.recv(256)
    server.send_signal(signal.SIGSTOP)
    with lab.recording("--pid", server.pid) as recording:
        server.send_signal(signal.SIGCONT)
        assert first.recv(256)
    assert [each["ending"] for each in recording.timeline["incomplete_requests"]] == ["older"]


def test_what_a_sibling_outside_the_target_reads_is_not_left_waiting(lab):
    group = lab.cgroup()
    server = lab.server(group, "process_pool", "--workers", 2)
    wait_until(lambda: len(group.pids()) == 2, "the second worker starts")
    (worker,) = set(group.pids()) - {server.pid}
    with lab.recording("--pid", worker) as recording:
        for connection in [lab.enter_context(client.connect(server.address)) for _ in range(2)]:
            client.converse(connection, ["sleep 20"] * 3)
    assert (recording.summary["requests"]["count"], recording.summary["requests"]["incomplete"]) == (3, 0)
