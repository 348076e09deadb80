"""top, serve and limits."""

import json
import re
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.conftest import needs
from tests.lab import (
    CGTRACE,
    CPU_ROOT,
    IS_V2,
    MS,
    Cgroup,
    cgtrace,
    free_port,
    is_listening,
    refusal,
    schedstat,
    wait_until,
    with_only,
)

pytestmark = pytest.mark.kernel
DEPLOY = Path(__file__).parents[2] / "deploy"
on_v2_guests = pytest.mark.guest if IS_V2 else pytest.mark.kernel  # Debian 6.12 has no v1 memory controller
GIGABYTE = 1000 << 20
MEMORY_FILES = ("memory.low", "memory.max") if IS_V2 else ("memory.soft_limit_in_bytes", "memory.limit_in_bytes")


def fetch(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as response:
        return response.read().decode()


def started(lab, *arguments, prefix=()):
    process = lab.spawn([*prefix, *CGTRACE, *arguments], stderr=subprocess.PIPE)
    process.greeting = process.stderr.readline()
    assert "Ctrl-C" in process.greeting
    return process


@pytest.mark.guest
def test_top_matches_the_kernel_and_leaves_throttling_out_of_the_queue(lab, figure):
    parent = lab.cgroup()
    limited, crowded = lab.cgroup(20, parent), lab.cgroup(parent=parent)
    spinners = lab.spinner(limited, 1, 2), lab.spinner(crowded, 3, 1, prefix=["taskset", "-c", 0])
    limited.wait_until_unthrottled()
    top = started(lab, "top", "--cgroup", parent.path, "--json")
    throttled, before = limited.throttled_ns(), schedstat(spinners[0].pid) | schedstat(spinners[1].pid)
    for spinner in spinners:
        spinner.run()
    limited.wait_until_unthrottled()
    top.send_signal(signal.SIGINT)
    entries = {each["path"]: each for each in json.load(top.stdout)["cgroups"]}
    assert next(iter(entries)) == limited.path
    stalled, queued, throttled = entries[limited.path], entries[crowded.path], limited.throttled_ns() - throttled
    figure("stall against cpu.stat", f"{stalled['stalled_ns'] / throttled - 1:+.2%}")
    held = sum(now[1] - before[tid][1] for tid, now in schedstat(spinners[0].pid).items())
    assert stalled["throttled_ns"] + stalled["runqueue_ns"]["sum"] == pytest.approx(held, rel=0.03)
    assert stalled["stalled_ns"] == pytest.approx(throttled, rel=0.03)
    assert stalled["bursts"] == pytest.approx(20, abs=2)
    assert stalled["runqueue_ns"]["sum"] < 0.1 * throttled
    ran, waited = (sum(now[i] - before[tid][i] for tid, now in schedstat(spinners[1].pid).items()) for i in (0, 1))
    assert (queued["cpu_ns"], queued["runqueue_ns"]["sum"]) == pytest.approx((ran, waited), rel=0.03)
    assert queued["runqueue_ns"]["p99"] > MS
    assert entries[parent.path]["cpu_ns"] == queued["cpu_ns"] + stalled["cpu_ns"]


def test_top_prints_plain_lines_as_cgroups_come_and_go(lab):
    parent = lab.cgroup()
    lab.hog(lab.cgroup(10, parent))
    top = started(lab, "top", "--cgroup", parent.path, "--sort", "name")
    newcomer = lab.cgroup(20, parent, "newcomer")
    lab.hog(newcomer)
    line = next(line for line in top.stdout if "newcomer" in line and " ms " in line)
    assert "200m" in line
    assert "\x1b" not in line
    newcomer.remove()
    assert any(" of 2 cgroups" in line for line in top.stdout)


def test_serve_passes_promtool_and_a_real_scrape(lab):
    needs("prometheus", "promtool")
    parent = lab.cgroup()
    group = lab.cgroup(20, parent, 'odd "name" \\')
    lab.hog(group)
    serve = started(lab, "serve", "--cgroup", parent.path, "--listen", ":0")
    port, own_port = int(re.search(r"127\.0\.0\.1:(\d+)", serve.greeting)[1]), free_port()
    assert "choose another" in refusal("serve", "--cgroup", parent.path, "--listen", f"127.0.0.1:{port}")
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "alerts.yml")],
        "scrape_configs": [{"job_name": "cgtrace", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}],
    }
    (lab.directory / "config.yml").write_text(json.dumps(config))
    options = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{own_port}"]
    prometheus = lab.spawn(["prometheus", *options], cwd=lab.directory, stderr=subprocess.PIPE)
    assert any("ready to receive" in line for line in prometheus.stderr) and is_listening(own_port)

    query = "/api/v1/query?query=irate(cgtrace_stalled_seconds_total[1m])"
    (series,) = wait_until(lambda: json.loads(fetch(own_port, query))["data"]["result"], "it has scraped twice")
    assert series["metric"]["cgroup"] == group.path
    assert float(series["value"][1]) == pytest.approx(0.8, abs=0.15)
    rules = wait_until(
        lambda: json.loads(fetch(own_port, "/api/v1/rules"))["data"]["groups"][0]["rules"], "it has rules"
    )
    assert rules[0]["name"] == "CgroupStalledByCpuLimit"
    for panel in json.loads((DEPLOY / "dashboard.json").read_text())["panels"]:
        # Its panels are for pods, and this cgroup is none.
        query = re.sub(r"\{namespace.*?}", "", panel["targets"][0]["expr"]).replace("$__rate_interval", "1m")
        assert json.loads(fetch(own_port, f"/api/v1/query?query={quote(query)}"))["data"]["result"], panel["title"]
    metrics = fetch(port, "/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    at_most = {edge: float(count) for edge, count in re.findall(r'burst_seconds_bucket.*le="(.*?)".*} (.*)', metrics)}
    assert at_most["0.067108864"] < at_most["+Inf"] / 2 < at_most["0.134217728"]  # the usual one is 80 ms
    group.remove()
    assert "odd" not in fetch(port, "/metrics")


@pytest.mark.guest
def test_the_units_command_works_with_only_its_capabilities(lab):
    unit = dict(line.split("=", 1) for line in (DEPLOY / "cgtrace.service").read_text().splitlines() if "=" in line)
    kept = [name.removeprefix("CAP_").lower() for name in unit["CapabilityBoundingSet"].split()]
    group = lab.cgroup(20)
    lab.hog(group)
    arguments = [*unit["ExecStart"].split()[1:], "--cgroup", group.path, "--listen", f":{(port := free_port())}"]
    started(lab, *arguments, prefix=with_only(*kept))
    wait_until(lambda: re.search(r"cgtrace_stalled_seconds_total\{.*} [1-9]", fetch(port, "/metrics")), "it stalls")


def test_the_alert_fires_on_time_stalled():
    needs("promtool")
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


@on_v2_guests
def test_limits_totals_reservations_and_marks_the_empty(lab):
    memory_root = CPU_ROOT if IS_V2 else CPU_ROOT.with_name("memory")
    parent = lab.cgroup()
    memory_parent = parent if IS_V2 else lab.cgroup(name=parent.directory.name, root=memory_root)
    groups = [lab.cgroup(50, parent, f"container{number}") for number in range(6)]
    lab.cgroup(20, groups[0])  # within its parent's half CPU
    if IS_V2:
        parent.write("cgroup.subtree_control", "+memory")
    for group in groups:
        memory = group if IS_V2 else lab.cgroup(parent=memory_parent, name=group.directory.name, root=memory_root)
        for file in MEMORY_FILES:
            memory.write(file, GIGABYTE)
    # Some kernels ignore v1's reservation.
    reserved = GIGABYTE * (int((memory.directory / MEMORY_FILES[0]).read_text()) == GIGABYTE)
    lab.spinner(groups[5])
    found = json.loads(cgtrace("limits", "--cgroup", parent.path, "--json", prefix=with_only()).stdout)
    assert [found["reserved"][key] for key in ("cpus", "memory_bytes", "memory_limit_bytes")] == [
        3,
        6 * reserved,
        6 * GIGABYTE,
    ]
    assert found["overcommitted"]["cpus"] == (found["host"]["cpus"] < 3)
    empty = {each["path"] for each in found["cgroups"] if each["reserved_but_empty"] and each["memory_limit_bytes"]}
    assert empty == {group.path for group in groups[:5]}
    assert "3000m" in cgtrace("limits", "--cgroup", parent.path).stdout


def cpu_time(pid):
    return sum(ran for ran, _ in schedstat(pid).values())


def counted_three_ways(lab, parent, group, work):
    """The group as `top`, `serve` and `record` saw it."""
    top = started(lab, "top", "--cgroup", parent.path, "--json")
    serve = started(lab, "serve", "--cgroup", parent.path, "--listen", f":{(port := free_port())}")
    with lab.recording("--cgroup", parent.path) as recording:
        work()
        parent.wait_until_unthrottled()
    top.send_signal(signal.SIGINT)
    series = re.findall(
        rf'^cgtrace_(\w+)_seconds_(?:total|sum)\{{cgroup="{group.path}".*}} (.*)', fetch(port, "/metrics"), re.M
    )
    serve.terminate()
    (row,) = (each for each in json.load(top.stdout)["workloads"] if each["path"] == group.path)
    return row, {name: float(value) * 1e9 for name, value in series}, recording.cgroup(group)


@pytest.mark.guest
def test_brief_children_count_toward_their_parent(lab, figure):
    parent, ran = lab.cgroup(30), []

    def work():
        for _ in range(5):
            job, child = lab.spinner(None), lab.cgroup(parent=parent)
            child.write("cgroup.procs", job.pid)
            before = cpu_time(job.pid)
            job.go()
            throttles = parent.stat()["nr_throttled"]
            wait_until(lambda since=throttles: parent.stat()["nr_throttled"] >= since + 6, "it has run a while")
            job.pause()
            parent.wait_until_unthrottled()
            ran.append(cpu_time(job.pid) - before)
            Cgroup(CPU_ROOT).write("cgroup.procs", job.pid)
            child.remove()

    row, served, recorded = counted_three_ways(lab, parent, parent, work)
    figure("CPU against schedstat", f"{row['cpu_ns'] / sum(ran) - 1:+.2%}")
    figure("stall against cpu.stat", f"{row['stalled_ns'] / parent.throttled_ns() - 1:+.2%}")
    assert [row["cpu_ns"], served["cpu"], recorded["cpu_ns"]] == pytest.approx([sum(ran)] * 3, rel=0.02)
    stalls = [row["stalled_ns"], served["stalled"], recorded["stalled_ns"]]
    assert stalls == pytest.approx([parent.throttled_ns()] * 3, rel=0.02)


def test_a_thread_that_moves_itself_is_counted_from_then_on(lab):
    """It keeps its CPU, so its first quota is spent before any switch."""
    parent = lab.cgroup(50)
    top = started(lab, "top", "--cgroup", parent.path, "--json")
    spin = 'read -r ran _ </proc/self/schedstat; echo "$ran"; while :; do :; done'
    job = lab.spawn(["sh", "-c", spin], lab.cgroup(parent=parent))
    before = int(job.stdout.readline())
    wait_until(lambda: parent.stat()["nr_throttled"] >= 8, "it has run a while")
    job.send_signal(signal.SIGSTOP)
    parent.wait_until_unthrottled()
    top.send_signal(signal.SIGINT)
    assert json.load(top.stdout)["workloads"][0]["cpu_ns"] == pytest.approx(cpu_time(job.pid) - before, rel=0.02)


@pytest.mark.guest
def test_nested_throttles_are_taken_off_the_queue_once(lab, figure):
    """A sibling spends the pod's quota, and a neighbour on their CPU makes them queue too."""
    pod = lab.cgroup(30)
    container = lab.cgroup(parent=pod)
    container.limit(5, 50)
    spinner, sibling = (
        lab.spinner(each, 1, 3, prefix=["taskset", "-c", 0]) for each in (container, lab.cgroup(parent=pod))
    )
    neighbour = lab.hog(lab.cgroup(), cpu=0)
    pod.wait_until_unthrottled()
    before = schedstat(spinner.pid)
    row, served, recorded = counted_three_ways(lab, pod, container, lambda: (sibling.go(), spinner.run()))
    neighbour.kill()
    waited = sum(now[1] - before[tid][1] for tid, now in schedstat(spinner.pid).items())
    queued = recorded["runqueue_ns"]["sum"]
    figure("run queue against record", f"{row['runqueue_ns']['sum'] / queued - 1:+.2%}")
    assert min(pod.throttled_ns(), container.throttled_ns(), queued) > 100 * MS
    assert [row["runqueue_ns"]["sum"], served["runqueue"]] == pytest.approx([queued] * 2, rel=0.02)
    assert row["stalled_ns"] + row["runqueue_ns"]["sum"] == pytest.approx(waited, rel=0.02)
