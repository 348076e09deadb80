"""HTTP/2 and gRPC from their frames, against the client's own timings."""

import os
import signal
import time

import pytest

from tests import client, servers
from tests.kernel.checks import assert_matches_client, near, stored_bytes
from tests.lab import MS, PATIENCE
from tests.shapes import http2_client, services
from tests.shapes.http2_client import Connection, frame

pytestmark = pytest.mark.kernel
GRPC_SERVERS = {"grpcio": services.grpcio, "grpc-js": services.grpc_js}


def clumps(path, size=8, count=12):
    return [(start + number / 400, path) for start, _ in client.poisson("", 6, count / 6) for number in range(size)]


def length(request):
    return request["end_ns"] - request["start_ns"]


def assert_timed(recording, latencies, group, figure):
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)
    assert {(each["unanswered"], each["missed"], each["multiplexed"]) for each in recording.summary["ports"]} == {
        (0, 0, False)
    }


@pytest.mark.parametrize("name", GRPC_SERVERS)
def test_grpc_with_its_own_client_on_a_channel_older_than_the_trace(lab, figure, name):
    import grpc  # not in the guests

    group, latencies, calls = lab.cgroup(), [], []
    server = GRPC_SERVERS[name](lab, group)
    do = lab.enter_context(grpc.insecure_channel(f"127.0.0.1:{server.port}")).unary_unary("/web/Do")
    for _ in range(50):
        do(b"burn=1", timeout=PATIENCE)
    group.limit(20)
    with lab.recording("--pid", server.pid) as recording:
        began = time.monotonic()
        for number, (due, _) in enumerate(sorted(clumps("", 6, count=30))):
            size = 200_000 * (number % 9 == 0)
            time.sleep(max(began + due - time.monotonic(), 0))
            message, start = f"burn=4&write={size}\0".encode() + bytes(size), time.monotonic_ns()
            calls.append(do.future(message, timeout=PATIENCE))
            calls[-1].add_done_callback(lambda _, start=start: latencies.append(time.monotonic_ns() - start))
        assert all(each.exception() is None for each in calls)
    assert_timed(recording, latencies, group, figure)
    assert recording.summary["requests"]["own_cpu_mean_ns"][group.path] == pytest.approx(5 * MS, rel=0.4)


@pytest.mark.guest
@pytest.mark.arm64
@pytest.mark.first_bytes
def test_streams_that_arrive_during_a_stall(lab, figure):
    group = lab.cgroup()
    server = servers.nginx(lab, group, listen="http2")
    http2_client.on_schedule(server.port, [(0, "/page")] * 3)  # an emulator is slow on new code
    group.limit(20, 300)
    with lab.recording("--pid", server.pid) as recording:
        latencies = http2_client.on_schedule(server.port, client.steady("/page", 40, 0.5))
    assert_timed(recording, latencies, group, figure)


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("page", ["-c", 2, "-m", 10, "-n", 200]),
        ("large/tiny", ["-m", 120, "-n", 6000]),
        ("large/part", ["-m", 4, "-n", 1000]),  # so many that one pause of the client is not the p99
    ],
    ids=["compressed", "many in one read", "sendfile"],
)
def test_nginx(lab, figure, path, options):
    group = lab.cgroup()
    server = servers.nginx(lab, group, listen="http2")
    (lab.directory / "large").unlink()
    (lab.directory / "large").mkdir()
    (lab.directory / "large/part").write_bytes(bytes(200_000))
    (lab.directory / "large/tiny").write_bytes(bytes(10))
    group.limit(30 if path == "page" else 5)
    with lab.recording("--pid", server.pid) as recording:
        latencies = servers.h2load(lab, f"{server.url}/{path}", *options)
    assert_timed(recording, latencies, group, figure)
    used = sum(each["own_cpu_ns"] for each in recording.timeline["requests"])
    assert used == pytest.approx(recording.cgroup(group)["cpu_ns"], rel=0.2)


@pytest.mark.parametrize("limited", ["proxy", "server"])
def test_a_proxy_that_speaks_it_on_both_sides(lab, figure, limited):
    pod = lab.cgroup()
    groups = {name: lab.cgroup(parent=pod) for name in ("proxy", "server")}
    proxy = services.haproxy(lab, groups["proxy"], services.grpc_js(lab, groups["server"]), "proto h2")
    http2_client.on_schedule(proxy.port, client.steady("burn=1", 200, 0.3), is_grpc=True)
    groups[limited].limit(1 if limited == "proxy" else 25)
    with lab.recording("--cgroup", pod.path) as recording:
        latencies = http2_client.on_schedule(proxy.port, clumps("burn=2", 12), is_grpc=True)
    assert_timed(recording, latencies, groups[limited], figure)
    assert [each["requests"]["count"] for each in recording.summary["ports"]] == [len(latencies)] * 2
    figure("blocked", f"{recording.summary['requests']['tail']['blocked']:.1%}")
    assert recording.summary["requests"]["tail"]["blocked"] < 0.1


def test_resets_pings_and_streaming_calls(lab):
    server = services.grpcio(lab, lab.cgroup())
    with Connection(server.port, is_grpc=True) as connection:
        connection.ask("sleep=100", "Watch")
        with lab.recording("--pid", server.pid) as recording:
            frequent, rare = connection.ask("sleep=5", "Watch"), connection.ask("sleep=700", "Watch")
            late = connection.ask("sleep=400")
            connection.ping()
            connection.wait(0.2)
            waited = connection.cancel(late)
            (latency,) = connection.on_schedule([(1.8, "sleep=30")])
            connection.cancel(frequent)
            connection.ping()
        assert rare in connection.began
    (abandoned,), (whole,) = (recording.timeline[table] for table in ("incomplete_requests", "requests"))
    assert (abandoned["ending"], length(abandoned), length(whole)) == ("abandoned", near(waited), near(latency))
    assert recording.summary["ports"][0]["streams"] == 3


def test_requests_that_a_stopped_server_never_reads(lab):
    server = services.grpc_js(lab, lab.cgroup())
    with Connection(server.port, is_grpc=True) as connection, lab.recording("--pid", server.pid) as recording:
        connection.on_schedule([(0, "burn=1")])
        server.send_signal(signal.SIGSTOP)
        for _ in range(3):
            connection.wait(0.05)
            connection.ask("burn=1")
            connection.wait(0.05)
            connection.socket.sendall(frame(http2_client.PING, 0, 0, bytes(8)))
    assert [each["ending"] for each in recording.timeline["incomplete_requests"]] == ["waiting"] * 3


def test_headers_that_are_split_between_reads(lab):
    server = servers.nginx(lab, lab.cgroup(), listen="http2")
    with lab.recording("--pid", server.pid) as recording, Connection(server.port) as connection:
        for cut in range(1, 12):
            data = connection.request("/page")[1]
            for piece in (data[:cut], data[cut:]):
                connection.socket.sendall(piece)
                connection.wait(0.01)
        connection.ping()
    assert [length(each) for each in recording.timeline["requests"]] == [near(each) for each in connection.latencies]


def test_frames_are_found_again_and_what_was_missed_is_counted(lab):
    """nginx ignores a frame of an unknown type. To the probes, it looks as if they had lost their place."""
    server = servers.nginx(lab, lab.cgroup(), listen="http2")
    with lab.recording("--pid", server.pid) as recording, Connection(server.port) as connection:
        connection.on_schedule(client.steady("/page", 100, 0.05))
        connection.socket.sendall(frame(0xEE, 0, 0) + b"".join(connection.request("/page")[1] for _ in range(3)))
        while connection.began:
            connection.listen(PATIENCE)
        connection.on_schedule(client.steady("/page", 100, 0.07))
    requests = recording.summary["requests"]
    assert (requests["count"], requests["incomplete"], recording.summary["ports"][0]["missed"]) == (12, 0, 3)


def test_no_header_and_no_body_is_recorded(lab):
    marker, server = os.urandom(8).hex(), services.grpcio(lab, lab.cgroup())
    with lab.recording("--pid", server.pid) as recording:
        http2_client.on_schedule(server.port, [(0, f"echo={marker}")] * 5, is_grpc=True, headers={"x-secret": marker})
    stored = stored_bytes(recording)
    assert recording.summary["requests"]["count"] == 5
    assert not [start for start in range(12) if marker[start : start + 5].encode() in stored]
    assert b"/web" not in stored


def assert_untimed(recording):
    assert (recording.summary["requests"], recording.timeline["requests"]) == (None, [])
    assert "--requests" in recording.findings["multiplexed"]["advice"]


@pytest.mark.parametrize(("streams", "count"), [(2, 40), (4, 40), (16, 48), (4, 8)])
def test_under_tls_there_are_no_percentiles(lab, streams, count):
    group = lab.cgroup()
    server = servers.nginx(lab, group, listen="ssl http2")
    group.limit(10)
    with lab.recording("--pid", server.pid) as recording:
        servers.h2load(lab, f"{server.url}/page", "-m", streams, "-n", count)
    assert_untimed(recording)


@pytest.mark.parametrize("is_older", [False, True], ids=["a new connection", "an older one"])
@pytest.mark.parametrize(("streams", "rounds"), [(2, 10), (16, 5), (4, 2)])
def test_grpc_under_tls_says_how_long_data_was_held(lab, streams, rounds, is_older):
    group = lab.cgroup()
    servers.certificate(lab.directory)
    server = services.grpc_js(lab, group, lab.directory)
    schedule = [(turn / 15 + number / 250, "burn=2&sleep=20") for turn in range(rounds) for number in range(streams)]
    older = is_older and lab.enter_context(Connection(server.port, is_grpc=True, offers=["h2"]))
    group.limit(5 * streams if rounds > 2 else 5)
    with lab.recording("--pid", server.pid) as recording:
        (older or lab.enter_context(Connection(server.port, is_grpc=True, offers=["h2"]))).on_schedule(schedule)
    assert_untimed(recording)
    assert "sat unread" in recording.findings["multiplexed"]["text"]


def test_http_1_under_tls_is_timed_though_the_client_offers_both(lab, figure):
    server = servers.nginx(lab, lab.cgroup(30), listen="ssl")
    with lab.recording("--pid", server.pid) as recording:
        # Unlike h2load, hey counts a handshake as part of the request that it opens.
        latencies = servers.hey(lab, f"{server.url}/page", "-h2", "-c", 4, "-n", 200)
    assert_matches_client(recording.summary["requests"], latencies, figure)


def test_on_a_unix_socket_there_are_no_percentiles(lab):
    path = str(lab.directory / "socket")
    server = servers.nginx(lab, lab.cgroup(), listen=f"; listen unix:{path} http2")
    with lab.recording("--pid", server.pid) as recording:
        http2_client.on_schedule(path, [(0, "/page")] * 4)
    assert_untimed(recording)
