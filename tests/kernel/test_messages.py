"""Handshakes, goodbyes and interim responses are not requests, and no byte of any message is recorded."""

import os
import socket
import ssl
import time
from contextlib import closing, suppress
from http.client import HTTPSConnection

import pytest

from tests import client, servers
from tests.kernel.checks import assert_matches_client, near, stored_bytes
from tests.lab import MS
from tests.shapes import http_client, services

pytestmark = pytest.mark.kernel


def fetch(connection, path):
    began = time.monotonic_ns()
    connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
    assert connection.getresponse().read()
    return time.monotonic_ns() - began


def https(port, version=ssl.TLSVersion.TLSv1_3):
    context = http_client.unverified()
    context.maximum_version = version
    return closing(HTTPSConnection("127.0.0.1", port, context=context))


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=lambda each: each.name)
@pytest.mark.parametrize("program", ["nginx", "go"])
def test_tls_with_a_connection_for_each_request(lab, figure, program, version):
    group = lab.cgroup()
    servers.certificate(lab.directory)
    server = (
        servers.nginx(lab, group, listen="ssl")
        if program == "nginx"
        else services.go(lab, group, "-tls", lab.directory)
    )
    group.limit(2)
    with lab.recording("--pid", server.pid) as recording:
        latencies = []
        for _ in range(15):
            with https(server.port, version) as connection:
                latencies.append(fetch(connection, "/page?burn=2"))
                with suppress(ssl.SSLEOFError):  # nginx does not return the goodbye
                    connection.sock.unwrap()
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert (recording.summary["requests"]["incomplete"], recording.summary["requests"]["unanswered"]) == (0, 0)


@pytest.mark.guest
@pytest.mark.arm64
@pytest.mark.first_bytes
def test_a_handshake_alone_is_no_request(lab):
    server = servers.nginx(lab, lab.cgroup(), listen="ssl")
    with lab.recording("--pid", server.pid) as recording, https(server.port) as idle, https(server.port) as busy:
        idle.connect()
        for _ in range(3):
            fetch(busy, "/page")
    assert (recording.summary["requests"]["count"], recording.summary["requests"]["incomplete"]) == (3, 0)


def test_the_close_of_an_idle_tls_connection_does_not_join_its_last_response(lab):
    servers.certificate(lab.directory)
    server = services.go(lab, lab.cgroup(), "-tls", lab.directory)
    with lab.recording("--pid", server.pid) as recording, https(server.port) as connection:
        latencies = [fetch(connection, "/?sleep=50") for _ in range(3)]
        assert connection.sock.recv(1) == b""
    _, _, last = sorted(recording.timeline["requests"], key=lambda each: each["start_ns"])
    assert last["end_ns"] - last["start_ns"] == near(latencies[-1])


def test_an_upload_that_is_told_to_continue_and_then_pauses(lab):
    server = services.node(lab, lab.cgroup())
    with lab.recording("--pid", server.pid) as recording, client.connect(("127.0.0.1", server.port)) as connection:
        began = time.monotonic_ns()
        connection.send(b"PUT /?upload=1 HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert b" 100 " in connection.recv(256)
        connection.send(b"a")
        time.sleep(5.2)  # the pause itself
        connection.send(b"b")
        assert b" 200 " in connection.recv(256)
        latency = time.monotonic_ns() - began
    requests = recording.summary["requests"]
    assert (requests["count"], requests["latency_ns"]["max"]) == (1, near(latency))
    assert (requests["tail_blocked_on"][0]["kind"], requests["tail_blocked_on"][0]["share"]) == ("client", near(1.0))


@pytest.mark.parametrize("is_older", [False, True], ids=["new", "older than the trace"])
def test_a_websockets_heartbeats_are_no_requests(lab, is_older):
    server = services.node(lab, lab.cgroup())

    def upgraded():
        connection = lab.enter_context(client.connect(("127.0.0.1", server.port)))
        connection.send(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        assert b" 101 " in connection.recv(256)
        return connection

    connection = is_older and upgraded()
    with lab.recording("--pid", server.pid) as recording:
        connection = connection or upgraded()
        for _ in range(3):
            assert connection.recv(256) == b"\x89\x00"
            connection.send(b"\x8a\x80mask")
        connection.send(b"\x81\x82maskhi")
        assert connection.recv(256) == b"\x81\x02ok"
    requests = recording.summary["requests"]
    assert (requests["count"], requests["incomplete"], requests["unanswered"]) == (2 - is_older, 0, 0)
    assert requests["latency_ns"]["max"] < 100 * MS


def test_a_response_in_slow_pieces(lab, figure):
    server = services.node(lab, lab.cgroup())
    with lab.recording("--pid", server.pid) as recording:
        latencies = http_client.on_schedule(server.port, [(0, "/?" + "write=4096&sleep=50&" * 6)] * 3)
    assert_matches_client(recording.summary["requests"], latencies, figure)


def test_a_recording_has_no_payload_and_no_address_of_a_client(lab):
    marker, group = os.urandom(6).hex(), lab.cgroup()
    server = services.gunicorn(lab, group, 1, peer=servers.redis(lab, lab.cgroup()))
    connection = lab.enter_context(socket.socket())
    connection.bind(("127.77.88.99", 0))
    with lab.recording("--pid", server.pid) as recording:
        connection.connect(("127.0.0.1", server.port))
        connection.send(f"GET /{marker}?redis=1 HTTP/1.0\r\n\r\n".encode())
        assert connection.makefile().read().endswith("done")
    stored = stored_bytes(recording)
    assert bytes([127, 0, 0, 1]) in stored
    assert not [
        each for each in (marker[:6].encode(), b"GET ", b"HTTP", b"EVAL", bytes([127, 77, 88, 99])) if each in stored
    ]
