import json
import os
import re
import signal
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from tests import client
from tests.kernel.checks import stored_bytes
from tests.lab import (
    CGTRACE,
    CPU_ROOT,
    PROGRAMS,
    Lab,
    Recording,
    cgtrace,
    is_listening,
    percentile,
    refusal,
    wait_until,
)
from tests.runtimes import cluster, node
from tests.runtimes.cluster import NODE, kubectl
from tests.vm.runtimes import IMAGE

pytestmark = [pytest.mark.kernel, pytest.mark.only_guest, pytest.mark.runtimes]
DEPLOY, PORT, SECRET = Path(__file__).parents[2] / "deploy", 8080, "not-for-a-recording"
OURS, BUSYBOX = "localhost/cgtrace:latest", "localhost/busybox:latest"
LOAD = client.clumps("burn 6", size=8, count=16, every=0.73)


def container(name, image, command, cpu, **rest):
    resources = {"requests": {"cpu": "10m"}, "limits": {"cpu": cpu}}
    return {"name": name, "image": image, "imagePullPolicy": "Never", "command": command, "resources": resources} | rest


def create(name, **spec):
    spec |= {"nodeName": NODE, "hostNetwork": True, "terminationGracePeriodSeconds": 0}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "shop"}, "spec": spec}
    kubectl("create", "-f", "-", input=json.dumps(pod))


def limit_of(path):
    return int((CPU_ROOT / path.lstrip("/") / "cpu.max").read_text().split()[0])


def debug_pods():
    return kubectl("get", "pods", "-A", "-l", "app.kubernetes.io/name=cgtrace-debug", "-o", "name").split()


@pytest.fixture(scope="module", autouse=True)
def web(tmp_path_factory):
    """A pod with a server and a sidecar."""
    node.install()
    with Lab(tmp_path_factory.mktemp("cluster")) as lab:
        cluster.start(lab)
        server = ["python3.14", "-S", "/programs/server.py", "event_loop", "--port", str(PORT)]
        extras = {
            "volumeMounts": [{"name": "programs", "mountPath": "/programs"}],
            "env": [{"name": "KEY", "value": SECRET}],
        }
        create(
            "web-7d9f",
            containers=[container("app", OURS, server, "200m", **extras)],
            initContainers=[container("proxy", BUSYBOX, ["sleep", "86400"], "100m", restartPolicy="Always")],
            volumes=[{"name": "programs", "hostPath": {"path": str(PROGRAMS)}}],
        )
        wait_until(lambda: is_listening(PORT), "the pod serves")
        yield


def load():
    return [latency for _, latency in client.on_schedule(("127.0.0.1", PORT), LOAD)]


def test_the_image_is_small():
    assert IMAGE.stat().st_size < 150e6


def test_the_daemonset_serves_metrics_under_the_containers_names():
    kubectl("apply", "-f", DEPLOY / "daemonset.yml")
    kubectl("-n", "kube-system", "rollout", "status", "daemonset/cgtrace", "--timeout=200s")
    address = kubectl("-n", "kube-system", "get", "pods", "-o", "jsonpath={.items[0].status.podIP}")
    load()
    with build_opener(ProxyHandler({})).open(f"http://{address}:9753/metrics") as response:
        metrics = response.read().decode()
    kubectl("delete", "-f", DEPLOY / "daemonset.yml")
    found = re.findall(
        r'^cgtrace_stalled_seconds_total\{cgroup="(.*)",container="(.*)",namespace="shop",pod="web-7d9f"} (.*)',
        metrics,
        re.M,
    )
    stalled = {name: float(seconds) for path, name, seconds in found if path.startswith("/kubepods/burstable/pod")}
    assert stalled.keys() == {"", "app", "proxy"}, metrics
    assert stalled["app"] > 0.5 > stalled["proxy"]


def test_the_plugin_gives_a_verdict_whose_command_works(lab, figure):
    recording = Recording(lab.directory / "web.cgtrace")
    plugin = lab.spawn(
        ["kubectl", "cgtrace", "shop/web-7d9f", "--image", OURS, "-o", recording.file], stderr=subprocess.PIPE
    )
    printed = []
    assert any(printed.append(line) or line.startswith("cgtrace: tracing shop/web-7d9f") for line in plugin.stderr), (
        printed
    )
    limited = load()
    os.killpg(plugin.pid, signal.SIGINT)
    printed = plugin.stderr.read()
    print(printed)
    assert plugin.wait() == 0
    assert "shop/web-7d9f/app (200m)" in " ".join(printed.split())
    wait_until(lambda: not debug_pods(), "the debug pod is gone")
    assert (recording.summary["requests"]["count"], recording.summary["notes"]) == (len(limited), [])
    assert SECRET.encode() not in stored_bytes(recording)

    action = recording.verdict["action"]
    node.run("sh", "-c", action["command"])
    wait_until(lambda: limit_of(action["cgroup"]) == action["quota_us"], "the kubelet has resized it")
    figure("p99", f"{percentile(limited, 99) / 1e6:.0f} ms, then {(followed := percentile(load(), 99)) / 1e6:.0f} ms")
    assert followed < percentile(limited, 99) / 1.5


def test_the_plugin_cleans_up_after_a_mistake(lab):
    def failure(*arguments):
        result = subprocess.run(["kubectl", "cgtrace", *arguments], capture_output=True, text=True, cwd=lab.directory)
        assert result.returncode == 1
        return result.stderr

    assert "did you mean web-7d9f?" in failure("-n", "shop", "web", "--image", OURS)
    assert "did you mean shop/web-7d9f/app?" in failure("shop/web-7d9f/apps", "--image", OURS, "--pull-secret", "x")
    wait_until(lambda: not debug_pods(), "the debug pod is gone")
    assert not list(lab.directory.iterdir())


def test_a_container_is_waited_for_and_followed_through_a_restart(lab):
    """It is a sidecar in a pod of the class Guaranteed, whose command must differ in both ways."""
    recording = Recording(lab.directory / "job.cgtrace")
    resources = {"resources": {"limits": {"cpu": "100m", "memory": "64Mi"}}}
    command = ["sh", "-c", "[ -e /state/ran ] && while :; do :; done; : >/state/ran; sleep 3"]
    mounts = {"volumeMounts": [{"name": "state", "mountPath": "/state"}]}
    tracer = lab.spawn(
        [*CGTRACE, "record", "--pod", "shop/job", "--container", "side", "--wait", "-o", recording.file],
        stderr=subprocess.PIPE,
    )
    assert "waiting for shop/job/side" in tracer.stderr.readline()
    create(
        "job",
        containers=[container("main", BUSYBOX, ["sleep", "86400"], "") | resources],
        initContainers=[container("side", BUSYBOX, command, "", restartPolicy="Always", **mounts) | resources],
        volumes=[{"name": "state", "emptyDir": {}}],
    )
    assert "recording shop/job/side" in tracer.stderr.readline()
    restarts = "jsonpath={.status.initContainerStatuses[?(@.restartCount==1)].containerID}"
    second = wait_until(lambda: kubectl("-n", "shop", "get", "pod", "job", "-o", restarts), "it has restarted")
    top = json.loads(cgtrace("top", "--duration", "2s", "--json").stdout)
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait() == 0
    ours = [each for each in recording.summary["cgroups"] if each["name"] == "shop/job/side"]
    assert len(ours) == 1
    assert recording.verdict["cgroup"].endswith(second.removeprefix("containerd://"))
    rows = {each["name"]: each for each in top["workloads"]}
    assert (rows["shop/job/side"]["pattern"], "shop/job" in rows) == ("always", False)

    action = recording.verdict["action"]
    node.run("sh", "-c", action["command"])
    wait_until(lambda: limit_of(action["cgroup"]) == action["quota_us"], "the kubelet has resized it")
    assert "did you mean shop/web-7d9f?" in refusal("--pod", "shop/web")
