"""Real servers under a limit, against real clients' own timings."""

import csv
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

from tests import client, servers
from tests.conftest import needs
from tests.kernel.checks import assert_matches_client, near
from tests.lab import IS_V2, MS, PROGRAMS, cgtrace, free_port, percentile, wait_until
from tests.shapes import services

pytestmark = pytest.mark.kernel


def assert_throttled(recording, group):
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)
    assert "multiplexed" not in recording.findings


@pytest.mark.parametrize(
    ("workers", "path", "options"),
    [(1, "page", ["-n", 300]), (1, "page", ["-n", 300, "-disable-keepalive"]), (4, "page", ["-n", 300])],
    ids=["keep-alive", "a connection each", "several workers"],
)
def test_nginx(lab, figure, workers, path, options):
    group = lab.cgroup(20)
    server = servers.nginx(lab, group, workers)
    with lab.recording("--pid", server.pid) as recording:
        latencies = servers.hey(lab, f"{server.url}/{path}", "-c", 4, *options)
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert_throttled(recording, group)


def test_nginx_sendfile(lab, figure):
    group = lab.cgroup(2)
    server = servers.nginx(lab, group)
    with lab.recording("--pid", server.pid) as recording:
        latencies = servers.h2load(lab, f"{server.url}/large", "--h1", "-n", 40)
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert all(each["bytes_out"] > 24 << 20 for each in recording.timeline["requests"])
    assert_throttled(recording, group)


def test_nginx_with_tls(lab, figure):
    group = lab.cgroup(20)
    server = servers.nginx(lab, group, listen="ssl")
    with lab.recording("--pid", server.pid) as recording:
        latencies = servers.h2load(lab, f"{server.url}/page", "--h1", "-c", 4, "-n", 300)
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert_throttled(recording, group)


def test_nginx_as_a_proxy_counts_its_upstream_as_blocked(lab, figure):
    handler = (
        "class H(BaseHTTPRequestHandler):\n def do_GET(s): time.sleep(0.03); s.send_response(200); s.end_headers()"
    )
    port, group = free_port(), lab.cgroup(20)
    script = (
        f"from http.server import *; import time\n{handler}\nThreadingHTTPServer(('127.0.0.1', {port}), "
        "H).serve_forever()"
    )
    servers.listening(lab.spawn([sys.executable, "-c", script], stderr=subprocess.DEVNULL), port)
    server = servers.nginx(lab, group, upstream=port)
    lab.hog(group)
    with lab.recording("--pid", server.pid) as recording:
        latencies = servers.hey(lab, f"{server.url}/proxy", "-c", 2, "-n", 40)
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert [each["port"] for each in recording.summary["ports"]] == [server.port]
    assert all(each["blocked_ns"] > 15 * MS for each in recording.timeline["requests"])
    assert median(each["blocked_ns"] for each in recording.timeline["requests"]) == pytest.approx(31 * MS, abs=4 * MS)


def test_nginx_workers_old_and_new_are_traced_through_the_idle_master(lab):
    group = lab.cgroup(50)
    server = servers.nginx(lab, group, 8)
    old = set(group.pids())
    with lab.recording("--pid", server.pid) as recording:
        count = len(servers.hey(lab, f"{server.url}/page", "-c", 8, "-n", 200))
        server.send_signal(signal.SIGHUP)
        wait_until(lambda: set(group.pids()) & old == {server.pid} and len(group.pids()) == 9, "the workers change")
        count += len(servers.hey(lab, f"{server.url}/page", "-c", 8, "-n", 200))
    assert {thread["pid"] for thread in recording.summary["threads"]} == old | set(group.pids())
    assert recording.summary["requests"]["count"] == count
    assert_throttled(recording, group)


@pytest.mark.parametrize(
    ("listen", "options"),
    [("ssl http2", ["-c", 4, "-m", 4, "-n", 160]), ("", ["--h1", "-c", 2, "-m", 10, "-n", 160])],
    ids=["HTTP/2 over TLS", "pipelined HTTP/1.1"],
)
def test_multiplexed_traffic_gets_no_percentiles(lab, listen, options):
    group = lab.cgroup(10)
    server = servers.nginx(lab, group, listen=listen)
    with lab.recording("--pid", server.pid) as recording:
        servers.h2load(lab, f"{server.url}/page", *options)
    assert recording.summary["requests"] is None
    assert recording.timeline["requests"] == []
    assert "--requests" in recording.findings["multiplexed"]["advice"]
    assert recording.summary["ports"][0]["unread"]["latency_ns"]["p99"] > 50 * MS
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == ("throttled", group.path)


def test_a_side_port_does_not_speak_for_a_multiplexed_one(lab):
    group = lab.cgroup()
    server, side = servers.nginx(lab, group, listen="ssl http2"), lab.server(group)
    with lab.recording("--cgroup", group.path) as recording:
        client.back_to_back(side.address, ["sleep 5"] * 2)
        group.limit(20)
        servers.h2load(lab, f"{server.url}/page", "-c", 2, "-m", 10, "-n", 300)
    assert (recording.verdict["cause"], recording.summary["requests"]["count"]) == ("throttled", 2)
    assert "multiplexed" in cgtrace("report", recording.file, "--fail-if", "p99>50ms", status=1).stderr


def test_named_with_queries_dropped_and_never_answered(lab, figure):
    group = lab.cgroup()
    server = servers.named(lab, group, "udp-receive-buffer 16384;")
    group.limit(5)
    with (
        lab.recording("--pid", server.pid) as recording,
        client.connect(("127.0.0.1", server.port), socket.SOCK_DGRAM) as junk,
    ):
        for _ in range(5):
            junk.send(b"too short")
        latencies = servers.dnsperf(lab, server, "-l", 3, "-q", 60, "-t", 1)
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert recording.summary["requests"]["unanswered"] == 5
    assert recording.summary["ports"][0]["dropped"] > 0
    assert_throttled(recording, group)


def test_named_with_only_its_main_thread_moved(lab):
    parent = lab.cgroup()
    old, new = lab.cgroup(parent=parent), lab.cgroup(parent=parent)
    for group in (old, new) * IS_V2:
        group.write("cgroup.type", "threaded")
    server = servers.named(lab, parent if IS_V2 else old)
    old.write("cgroup.procs", server.pid)
    old.limit(5)
    new.write("cgroup.threads" if IS_V2 else "tasks", server.pid)
    assert new.path in Path(f"/proc/{server.pid}/cgroup").read_text()
    with lab.recording("--pid", server.pid) as recording:
        servers.dnsperf(lab, server, "-l", 2)
    assert_throttled(recording, old)
    finding, threads = recording.verdict["findings"][0], len(os.listdir(f"/proc/{server.pid}/task"))  # noqa: PTH208
    assert finding["code"] == "threads_split"
    assert f"{threads - 1} in {old.path} (limit 50m), 1 in {new.path}" in finding["text"]
    command = next(
        line for line in cgtrace("report", recording.file).stdout.splitlines()[:12] if "cgroup.procs" in line
    )
    assert shlex.split(command) == ["echo", str(server.pid), "|", "sudo", "tee", f"{new.directory}/cgroup.procs"]
    new.write("cgroup.procs", server.pid)
    with lab.recording("--pid", server.pid) as cured:
        servers.dnsperf(lab, server, "-l", 1)
    assert cured.verdict["cause"] != "throttled"
    assert "threads_split" not in cured.findings


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_redis(lab, figure, transport):
    group, key = lab.cgroup(5), "k" * 300
    server = servers.redis(lab, group)
    where = ["-p", server.port] if transport == "tcp" else ["-s", lab.directory / "redis.sock"]
    with lab.recording("--pid", server.pid) as recording:
        printed = servers.run("redis-benchmark", *where, "-c", 20, "-n", 8000, "--csv", "get", key)
    (row,) = csv.DictReader(printed.splitlines())
    counted = servers.run("redis-cli", "-p", server.port, "info", "latencystats")
    in_command = float(re.search(r"usec_get:p50=([\d.]+)", counted)[1]) * 1000
    ours = [each["end_ns"] - each["start_ns"] for each in recording.timeline["requests"] if each["bytes_in"] > len(key)]
    assert len(ours) == 8000
    for percent in (50, 95, 99):  # those that it prints
        theirs = float(row[f"p{percent}_latency_ms"]) * MS
        figure(f"p{percent}", f"{percentile(ours, percent) / MS:.2f}/{theirs / MS:.2f} ms")
        if theirs > MS:
            assert percentile(ours, percent) == near(theirs)
        else:  # mostly the client's own time, so the truth lies between that and the time that redis counts
            assert in_command < percentile(ours, percent) < theirs
    assert_throttled(recording, group)


def test_postgresql(lab, figure):
    group = lab.cgroup()
    server = services.postgresql(lab, group)
    group.limit(20)
    (lab.directory / "query").write_text("select count(*) from generate_series(1, 5000)")
    with lab.recording("--pid", server.pid) as recording:
        load = ["-n", "-f", "query", "-c", 4, "-t", 200, "-l", "postgres"]
        servers.run("pgbench", "-h", "127.0.0.1", "-p", server.port, "-U", "bench", *load, cwd=lab.directory)
    latencies = [
        int(line.split()[2]) * 1000 for line in next(lab.directory.glob("pgbench_log.*")).read_text().splitlines()
    ]
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert (
        len({each["tid"] for each in recording.timeline["requests"]}),
        recording.summary["requests"]["unanswered"],
    ) == (4, 0)
    assert_throttled(recording, group)


@pytest.fixture(scope="session")
def go_server(tmp_path_factory):
    return services.built(tmp_path_factory.mktemp("go"), "server.go")


def started(lab, group, *command):
    server = lab.spawn(command, group)
    server.url = f"http://127.0.0.1:{int(server.stdout.readline())}"
    group.limit(20)
    return server


def test_node(lab, figure):
    needs("node")
    group = lab.cgroup()
    server = started(lab, group, "node", PROGRAMS / "server.js")
    with lab.recording("--pid", server.pid) as recording:
        latencies = servers.hey(lab, server.url, "-c", 4, "-n", 300)
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert_throttled(recording, group)


def test_go_hands_a_request_between_threads(lab, figure, go_server):
    group = lab.cgroup()
    server = started(lab, group, go_server)
    with lab.recording("--pid", server.pid) as recording:
        latencies = servers.hey(lab, f"{server.url}/work", "-c", 4, "-n", 300)
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert_throttled(recording, group)
    slow = [each for each in recording.timeline["requests"] if each["end_ns"] - each["start_ns"] > 50 * MS]
    share = sum(each["throttled_ns"] for each in slow) / sum(each["end_ns"] - each["start_ns"] for each in slow)
    figure("throttled share of stalled requests", f"{share:.0%}")
    assert share > 0.8


@pytest.mark.parametrize("spinner", ["sibling", "goroutine"])
def test_go_waiting_on_an_upstream_through_bursts_is_blocked(lab, figure, go_server, spinner):
    group, upstream = lab.cgroup(), lab.server(lab.cgroup(), "thread_each")
    server = started(lab, group, go_server, *["spin"] * (spinner == "goroutine"))
    if spinner == "sibling":
        lab.hog(group)
    with lab.recording("--pid", server.pid) as recording:
        latencies = servers.hey(lab, f"{server.url}/proxy?{upstream.address[1]}", "-c", 4, "-n", 16)
    assert_matches_client(recording.summary["requests"], latencies, figure)
    assert recording.cgroup(group)["stalled_ns"] > 1500 * MS
    figure("blocked", f"{recording.summary['requests']['mean_ns']['blocked'] / MS:.0f} ms of 600")
    assert recording.summary["requests"]["mean_ns"]["blocked"] > 550 * MS
