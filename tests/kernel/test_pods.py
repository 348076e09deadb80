"""Pods as the kubelet lays them out, with the node's logs in a mount namespace of the tracer's own."""

import hashlib
import json
import os
import re
import signal
import subprocess
import uuid

import pytest

from tests.cli.test_names import link_log
from tests.kernel.test_host import fetch, started
from tests.lab import CGTRACE, MS, SERIALS, Recording, cgtrace, refusal, wait_until
from tracer.model.names import Name

pytestmark = pytest.mark.kernel


def new_id():
    return hashlib.sha256(f"{os.getpid()} {next(SERIALS)}".encode()).hexdigest()


class Node:
    def __init__(self, lab):
        self._lab, self.top, self._logs = lab, lab.cgroup(), lab.directory / "log"
        self._logs.mkdir()
        self.prefix = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /var/log && exec "$@"', self._logs]

    def pod(self, name, quota_ms=None):
        uid = str(uuid.UUID(new_id()[:32]))
        pod = self._lab.cgroup(quota_ms, self.top, f"pod{uid}")
        pod.name, pod.uid = name, uid
        return pod

    def container(self, pod, name, quota_ms=None):
        link_log(self._logs, Name(*pod.name.split("/"), name), pod.uid, container := new_id())
        return self._lab.cgroup(quota_ms, pod, container)


@pytest.fixture
def node(lab):
    return Node(lab)


def test_a_pod_or_its_container_is_found_by_name(lab, node):
    def traced(*target):
        summary = json.loads(cgtrace(*target, "--duration", "0.6s", "--json", prefix=node.prefix).stdout)
        return summary["target"], summary["names"].get(summary["verdict"]["cgroup"])

    web = node.pod("shop/web-7d9f")
    lab.hog(node.container(web, "app", 20))
    lab.spinner(node.container(web, "proxy"))
    node.container(node.pod("test/web-7d9f"), "app")
    assert traced("--pod", "shop/web-7d9f") == ("shop/web-7d9f", "shop/web-7d9f/app")
    assert traced("--pod", "shop/web-7d9f/app") == ("shop/web-7d9f/app", "shop/web-7d9f/app")
    assert traced("--pod", web.uid, "--container", "proxy") == ("shop/web-7d9f/proxy", None)
    assert "did you mean shop/web-7d9f or" in refusal("--pod", "shop/web", prefix=node.prefix)
    assert "test/web-7d9f" in refusal("--pod", "web-7d9f", prefix=node.prefix)
    assert "it runs app, proxy" in refusal("--pod", "shop/web-7d9f", "--container", "zz", prefix=node.prefix)
    assert "shop/web-7d9f/proxy" in cgtrace("limits", "--cgroup", node.top.path, prefix=node.prefix).stdout


def test_a_container_is_waited_for_and_followed_through_a_restart(lab, node, figure):
    recording = Recording(lab.directory / "run")
    target = ["--pod", "shop/web", "--container", "app", "--wait"]
    tracer = lab.spawn([*node.prefix, *CGTRACE, "record", *target, "-o", recording.file], stderr=subprocess.PIPE)
    assert "waiting for shop/web/app" in tracer.stderr.readline()
    first = node.container(pod := node.pod("shop/web"), "app", 20)
    assert "recording shop/web/app" in tracer.stderr.readline()
    lab.spinner(first, 1, 0.3).run()
    first.wait_until_unthrottled()
    throttled = first.throttled_ns()
    first.remove()
    size = recording.file.stat().st_size
    wait_until(lambda: recording.file.stat().st_size > size, "a chunk has ended, as before any kubelet's restart")
    second = node.container(pod, "app", 20)
    lab.spinner(second, 1, 1.5).run()
    second.wait_until_unthrottled()
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait() == 0
    assert [(each["name"], each["path"]) for each in recording.summary["cgroups"]] == [("shop/web/app", second.path)]
    traced, throttled = recording.cgroup(second)["throttled_ns"], throttled + second.throttled_ns()
    figure("against cpu.stat", f"{traced / throttled - 1:+.2%}")
    assert traced == pytest.approx(throttled, abs=100 * MS)


def test_a_name_that_is_waited_for_is_not_taken_for_the_start_of_an_id(lab, node):
    lab.cgroup(parent=node.top, name="db" + new_id()[2:])
    tracer = lab.spawn([*node.prefix, *CGTRACE, "--container", "db", "--wait"], stderr=subprocess.PIPE)
    assert "waiting for db" in tracer.stderr.readline()
    tracer.send_signal(signal.SIGINT)
    assert (tracer.wait(), "db did not appear" in tracer.stderr.read()) == (1, True)


def test_top_gives_a_container_one_row_and_puts_a_service_before_a_job(lab, node):
    lab.hog(node.container(node.pod("batch/job", 10), "main", 10))
    service = lab.spinner(node.container(node.pod("shop/web", 30), "app", 30), 1, 60, 45, 500)
    for number in range(30):
        node.container(node.pod(f"idle/pod-{number}", 10), "app", 10)
    service.go()
    result = cgtrace("top", "--cgroup", node.top.path, "--duration", "3s", prefix=node.prefix)
    rows = [line.split()[:4] for line in result.stdout.partition("All 3.0 s")[2].splitlines()[2:]]
    assert [(name, limit, pattern) for name, limit, _, pattern in rows] == [
        ("shop/web/app", "300m", "in"),
        ("batch/job/main", "100m", "always"),
    ]
    assert len(result.stdout.splitlines()) < 25
    assert result.stderr.endswith(" cgtrace --pod shop/web --container app\n")


def test_metrics_have_cadvisors_labels(lab, node):
    container = node.container(pod := node.pod("shop/web"), "app")
    serve = started(lab, "serve", "--cgroup", node.top.path, "--listen", ":0", prefix=node.prefix)
    metrics = fetch(int(re.search(r"127\.0\.0\.1:(\d+)", serve.greeting)[1]), "/metrics")
    for group, name in ((pod, ""), (container, "app")):
        assert f'_total{{cgroup="{group.path}",container="{name}",namespace="shop",pod="web"}}' in metrics
