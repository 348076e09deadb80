"""Logs that real tools wrote, predictions against reruns, and comparisons."""

import json
import os

import pytest

from tests import client, servers
from tests.conftest import needs
from tests.kernel.checks import assert_matches_client, latencies
from tests.lab import MS, cgtrace, free_port, percentile, refusal, wait_until
from tests.shapes import http_client, services

pytestmark = pytest.mark.kernel
CADDY = """{{
    admin off
}}
http://:{port} {{
    bind 127.0.0.1
    log
    reverse_proxy 127.0.0.1:{upstream}
}}
"""
K6 = """
import http from "k6/http";
export const options = { vus: 4, iterations: 300 };
export default function () { http.get(`${__ENV.URL}/page?user=${__VU}`, { headers: { "Accept-Encoding": "gzip" } }); }
"""


@pytest.fixture
def nginx(lab):
    return servers.nginx(lab, lab.cgroup(20))


def whatif(recording, *options):
    return json.loads(cgtrace("whatif", recording.file, "--json", *options).stdout)


def recorded(lab, server, schedule):
    with lab.recording("--pid", server.pid) as recording:
        recording.p99 = percentile(latencies(client.on_schedule(server.address, schedule)), 99)
    return recording


def assert_throttled_like_the_sockets(logged, recording):
    assert logged["verdict"]["cgroup"] == recording.verdict["cgroup"]
    assert logged["requests"]["matched"] > 0.9 * logged["requests"]["count"]
    assert logged["requests"]["tail"]["throttled"] == pytest.approx(
        recording.summary["requests"]["tail"]["throttled"], abs=0.1
    )


def test_k6(lab, nginx):
    outputs = ["--out", "json=k6.json.gz", "--out", "csv=k6.csv", "--no-usage-report", "--address", "127.0.0.1:0"]
    with lab.recording("--pid", nginx.pid) as recording:
        environment = os.environ | {"K6_CSV_TIME_FORMAT": "unix_micro"}
        servers.run("k6", "run", *outputs, "-e", f"URL={nginx.url}", "-", input=K6, cwd=lab.directory, env=environment)
    for name in ("k6.json.gz", "k6.csv"):
        logged = recording.report("--requests", lab.directory / name)
        assert (logged["requests"]["source"], logged["requests"]["count"]) == ("k6", 300)
        assert [each["label"] for each in logged["requests"]["labels"]] == [f"{nginx.url}/page"]
        assert abs(logged["requests"]["clock_offset_ns"]) < 2 * MS
        assert_throttled_like_the_sockets(logged, recording)


def test_hey_and_nginx(lab, nginx, figure):
    with lab.recording("--pid", nginx.pid) as recording:
        measured = servers.hey(lab, f"{nginx.url}/page", "-c", 4, "-n", 300)
    logged = recording.export("--requests", lab.directory / "hey.csv")
    assert_matches_client(logged["summary"]["requests"], measured, figure)
    assert_throttled_like_the_sockets(logged["summary"], recording)
    assert len(logged["requests"]) == 300
    own = recording.report("--requests", lab.directory / "timed.log")
    assert (own["requests"]["source"], own["requests"]["count"]) == ("nginx", 300)
    assert "misses the time before it reads" in own["notes"][-1]
    assert "log_format" in refusal("report", recording.file, "--requests", lab.directory / "combined.log")


def test_h2load_times_what_the_sockets_cannot(lab, figure):
    group = lab.cgroup(20)
    server, log = servers.nginx(lab, group, listen="ssl http2"), lab.directory / "h2load.log"
    with lab.recording("--pid", server.pid) as recording:
        measured = servers.h2load(lab, f"{server.url}/page", "-c", 2, "-m", 10, "-n", 400)
    logged = recording.report("--requests", log)
    assert_matches_client(logged["requests"], measured, figure)
    assert logged["verdict"]["cgroup"] == group.path
    rows = [line.split("\t", 1) for line in log.read_text().splitlines()]
    log.write_text("".join(f"{int(start) + 3_000_000}\t{rest}\n" for start, rest in rows))
    shifted = recording.report("--requests", log)["requests"]
    assert shifted["clock_offset_ns"] == pytest.approx(-3000 * MS, abs=5 * MS)
    assert (shifted["count"], shifted["tail"]) == (400, pytest.approx(logged["requests"]["tail"], abs=0.02))


def test_caddy_and_haproxy(lab):
    needs("caddy")
    pod, port, logs = lab.cgroup(), free_port(), {name: lab.directory / name for name in ("Caddy", "HAProxy")}
    app = services.node(lab, limited := lab.cgroup(parent=pod))
    outputs = {name: lab.enter_context(path.open("w")) for name, path in logs.items()}
    proxy = services.haproxy(lab, lab.cgroup(), app, log=outputs["HAProxy"])
    (lab.directory / "Caddyfile").write_text(CADDY.format(port=port, upstream=proxy.port))
    settings = {"cwd": lab.directory, "env": os.environ | {"HOME": str(lab.directory)}}
    servers.listening(lab.spawn(["caddy", "run"], lab.cgroup(), stderr=outputs["Caddy"], **settings), port)
    limited.limit(20)
    with lab.recording("--cgroup", pod.path) as recording:
        http_client.on_schedule(port, client.poisson("/?burn=4", 30, 2))
    for name, path in logs.items():
        wait_until(lambda path=path: path.read_text().count("/?burn=4") == 60, "the log is written")
        logged = recording.report("--requests", path)
        assert (logged["requests"]["source"], logged["requests"]["count"]) == (name, 60)
        assert abs(logged["requests"]["clock_offset_ns"]) < 2 * MS
        assert_throttled_like_the_sockets(logged, recording)


def test_heys_missing_timeouts_are_noted(lab):
    server = services.node(lab, lab.cgroup())
    with lab.recording("--pid", server.pid) as recording:
        servers.hey(lab, f"http://127.0.0.1:{server.port}/", "-c", 1, "-n", 5)
        servers.run("hey", "-t", 1, "-c", 2, "-n", 2, f"http://127.0.0.1:{server.port}/?sleep=1500")
    assert (
        "the sockets show 2 incomplete requests"
        in recording.report("--requests", lab.directory / "hey.csv")["notes"][-1]
    )


def test_burst_cures_an_occasional_request_and_whatif_says_so(lab):
    group = lab.cgroup(20)
    server, occasional = lab.server(group), client.steady("burn 35", 1 / 0.51, 4)
    before = recorded(lab, server, occasional)
    (predicted,) = whatif(before, "--limit", "200m", "--burst", "20ms")["candidates"]
    assert before.verdict["cause"] == "throttled"
    assert (predicted["stalled_ns"], predicted["burst_us"]) == (0, 20_000)
    group.limit(20, burst_ms=20)
    after = recorded(lab, server, occasional)
    assert after.summary["requests"]["latency_ns"]["p50"] == pytest.approx(predicted["latency_ns"]["p50"], abs=5 * MS)


def test_burst_does_not_cure_sustained_load_and_whatif_promises_nothing(lab):
    group = lab.cgroup(20)
    server, sustained = lab.server(group), client.steady("burn 35", 8, 2)
    answer = whatif(recorded(lab, server, sustained), "--limit", "200m", "--burst", "20ms", "--target", "p99<50ms")
    assert [each["code"] for each in answer["caveats"]] == ["saturated"]
    assert answer["recommended"] is None
    assert (answer["candidates"][0]["is_lower_bound"], answer["candidates"][0]["stalled_ns"]) == (True, None)
    group.limit(20, burst_ms=20)
    assert recorded(lab, server, sustained).cgroup(group)["stalled_ns"] > 1000 * MS


def test_the_limit_recommended_from_an_unlimited_recording_meets_the_target(lab):
    group = lab.cgroup()
    server, schedule = lab.server(group), client.clumps("burn 2", 15, 8, 0.313)
    free = recorded(lab, server, schedule)
    answer = whatif(free, "--target", "p99<60ms")
    assert answer["self_check"]["passed"]
    assert not answer["caveats"]
    assert answer["recommended"]["quota_us"] == pytest.approx(32_000, rel=0.2)
    assert "queueing" in whatif(free, "--target", "p99<1ms")["why_none"]
    shown = cgtrace("whatif", free.file, "--target", "p99<60ms").stdout
    assert all(word in shown for word in ("limits.cpu:", "--cpus 0.", "CPUQuota=", "cpu.max", "Self-check passed"))
    group.limit(answer["recommended"]["quota_us"] / 1000)
    assert recorded(lab, server, schedule).p99 < 60 * MS


@pytest.mark.parametrize("quota", [20, None])
def test_a_closed_loop_gets_no_figure(lab, quota):
    server = lab.server(lab.cgroup(quota))
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, ["burn 1"] * 300)
    answer = whatif(recording, "--limit", "100m", "--target", "p99<20ms")
    assert "closed_loop" in [each["code"] for each in answer["caveats"]]
    assert (answer["recommended"], answer["candidates"][0]["latency_ns"]["p99"]) == (None, None)


def test_diff_tells_a_change_from_noise_across_unequal_runs(lab):
    group = lab.cgroup(20)
    server = lab.server(group)
    limited, again = (recorded(lab, server, client.clumps("burn 2", 25, count, 0.41)) for count in (10, 7))
    group.limit(100)
    raised = recorded(lab, server, client.clumps("burn 2", 25, 7, 0.41))
    same, cured = (json.loads(cgtrace("diff", limited.file, after.file, "--json").stdout) for after in (again, raised))
    assert not {"p99", "throttled", "limit"} & {each["metric"] for each in same["changes"] if each["significant"]}
    assert {"limit", "p99", "throttled"} <= {each["metric"] for each in cured["changes"] if each["significant"]}
    assert (cured["changed_most"], cured["dominant"], same["dominant"]) == ("throttled", "running", "throttled")
    assert cured["before"] == limited.summary
    assert "p99 fell" in cgtrace("diff", limited.file, raised.file, "--fail-if", "p99>+10%").stdout
    assert (
        "gate p99>+10% tripped" in cgtrace("diff", raised.file, limited.file, "--fail-if", "p99>+10%", status=3).stderr
    )
