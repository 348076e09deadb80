"""Servers that listen, read or send in less usual ways, against the client's own timings."""

import time
from statistics import median

import pytest

from tests import client
from tests.kernel.checks import assert_matches_client, latencies
from tests.lab import MS

MPTCP = 262
pytestmark = pytest.mark.kernel
EVERYWHERE = [pytest.mark.guest, pytest.mark.arm64]
WITH_BCC = [*EVERYWHERE, pytest.mark.bcc]
KINDS = [
    pytest.param("127.0.0.1", ["--backlog", 0], id="no backlog", marks=WITH_BCC),
    pytest.param("::1", ["--backlog", 0], id="no backlog, IPv6", marks=pytest.mark.guest),
    pytest.param("127.0.0.1", ["--mptcp"], id="MPTCP", marks=[*EVERYWHERE, pytest.mark.mptcp]),
    pytest.param("::1", ["--mptcp"], id="MPTCP, IPv6", marks=[pytest.mark.guest, pytest.mark.mptcp]),
    pytest.param("127.0.0.1", ["--splice"], id="splice", marks=WITH_BCC),
    pytest.param("127.0.0.1", ["--splice", "--sendfile"], id="splice and sendfile", marks=pytest.mark.guest),
    pytest.param("unix", ["--splice"], id="splice, Unix"),
]
WITHOUT_GUESTS = [each._replace(marks=[mark for mark in each.marks if mark.name == "mptcp"]) for each in KINDS]


def start(lab, group, host, options, kind="thread_each"):
    server = lab.server(group, kind, *options, host=str(lab.directory / "socket") if host == "unix" else host)
    server.protocol = MPTCP if "--mptcp" in options else 0
    return server


@pytest.mark.parametrize(("host", "options"), KINDS)
def test_every_request_is_timed(lab, figure, host, options):
    group = lab.cgroup(20)
    server = start(lab, group, host, options)
    client.back_to_back(server.address, ["burn 0"] * 3, protocol=server.protocol)  # an emulator is slow on new code
    with lab.recording("--pid", server.pid) as recording:
        timings = client.back_to_back(server.address, ["burn 25"] * 12, protocol=server.protocol)
    assert_matches_client(recording.summary["requests"], latencies(timings), figure)
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)
    assert [port["port"] for port in recording.summary["ports"]] == [server.address[1] or None]
    requests = recording.timeline["requests"]
    assert median(each["own_cpu_ns"] for each in requests) == pytest.approx(25 * MS, rel=0.25)
    if "--splice" in options:
        assert {(each["unread_ns"], each["bytes_in"]) for each in requests} == {(None, None)}


@pytest.mark.parametrize(("host", "options"), WITHOUT_GUESTS)
def test_a_quick_client_on_an_older_connection_loses_none(lab, host, options):
    server = start(lab, lab.cgroup(), host, options)
    with client.connect(server.address, protocol=server.protocol) as connection:
        client.converse(connection, ["burn 0"])
        with lab.recording("--pid", server.pid) as recording:
            timings = client.converse(connection, ["burn 0"] * 10_000)
    requests = recording.summary["requests"]
    # With no sequence numbers, a splice is missed if the next request lands at the very moment of the answer.
    assert 10_000 - 5 * (host == "unix") <= requests["count"] <= 10_000
    assert requests["unanswered"] == 0
    assert requests["latency_ns"]["p50"] < median(latencies(timings))


@pytest.mark.parametrize(("host", "options"), WITHOUT_GUESTS)
def test_a_connection_for_each_request(lab, host, options):
    server = start(lab, lab.cgroup(), host, options)
    with lab.recording("--pid", server.pid) as recording:
        timings = [client.back_to_back(server.address, ["sleep 5"], protocol=server.protocol)[0] for _ in range(50)]
    assert recording.summary["requests"]["count"] == 50
    assert recording.summary["requests"]["latency_ns"]["p50"] == pytest.approx(median(latencies(timings)), rel=0.1)


@pytest.mark.parametrize(("host", "options"), WITHOUT_GUESTS)
def test_the_clients_end_is_not_taken_for_a_server(lab, host, options):
    server = start(lab, lab.cgroup(), host, options)
    caller = lab.caller(lab.cgroup(), server, 20)
    with lab.recording("--pid", caller.pid) as recording:
        caller.run()
    assert (recording.summary["requests"], recording.summary["ports"]) == (None, [])


@pytest.mark.parametrize(
    ("host", "options"),
    [
        pytest.param("127.0.0.1", [], id="TCP", marks=WITH_BCC),
        pytest.param("127.0.0.1", ["--mptcp"], id="MPTCP", marks=pytest.mark.mptcp),
        pytest.param("unix", [], id="Unix", marks=pytest.mark.guest),
    ],
)
def test_the_wait_for_a_greeting_is_timed_from_its_own_connection(lab, figure, host, options):
    """The kernel soon gives the address of a socket that another server has closed to a new one."""
    bystander, group, waits = start(lab, lab.cgroup(), host, options), lab.cgroup(20), []
    server = lab.server(group, "greeter", *options, host=bystander.address[0] + "2" * (host == "unix"))
    with lab.recording("--pid", server.pid) as recording:
        for _ in range(12):
            client.back_to_back(bystander.address, ["sleep 10"] * 2, protocol=bystander.protocol)
            began = time.monotonic_ns()
            with client.connect(server.address, protocol=bystander.protocol) as connection:
                assert connection.recv(64) == b"hello\n"
                waits.append(time.monotonic_ns() - began)
    assert_matches_client(recording.summary["requests"], waits, figure)
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)


def test_deferred_accepts_are_no_overflow(lab):
    server = lab.server(lab.cgroup(), "event_loop", "--defer")
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(server.address, client.steady("burn 0", 50, 0.4), keep_alive=False)
    assert [(each["requests"]["count"], each["dropped"]) for each in recording.summary["ports"]] == [(20, 0)]
