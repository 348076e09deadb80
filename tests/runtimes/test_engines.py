"""Docker and Podman: a container is found by its name, and the report's command changes its limit."""

import json

import pytest

from tests.lab import CPU_ROOT, Cgroup, cgtrace, refusal, wait_until
from tests.runtimes import node
from tests.vm.runtimes import BUSYBOX

pytestmark = [pytest.mark.kernel, pytest.mark.only_guest, pytest.mark.runtimes]
NO_NETWORK = ("--bridge=none", "--iptables=false", "--ip-forward=false")


@pytest.mark.parametrize(("engine", "options"), [("docker", []), ("podman", ["--rm"]), ("podman", ["--cgroups=split"])])
def test_a_container_by_name(lab, engine, options):
    node.install()
    if engine == "docker":
        node.daemon(lab, "dockerd", *NO_NETWORK)
        wait_until(lambda: node.succeeds("docker", "info"), "dockerd listens")
    node.run(engine, "load", "-i", BUSYBOX)
    spin = ["localhost/busybox", "sh", "-c", "while :; do :; done"]
    start = [engine, "run", "-d", "--name", "my-web", "--network=none", "--cpus=0.2", *options, *spin]
    service = lab.cgroup()  # with --cgroups=split, the container goes inside this
    lab.callback(lambda: [Cgroup(each).remove() for each in service.directory.iterdir() if each.is_dir()])
    assert lab.spawn(start, service).wait() == 0
    lab.callback(node.run, engine, "rm", "-f", "my-web", *["-t0"] * (engine == "podman"))

    verdict = json.loads(cgtrace("--container", "my-web", "--duration", "1s", "--json").stdout)["verdict"]
    assert " by my-web (limit 200m" in verdict["text"]
    assert "did you mean my-web?" in refusal("--container", "myweb")
    node.run("sh", "-c", verdict["action"]["command"].replace("sudo ", ""))
    assert (CPU_ROOT / verdict["cgroup"].lstrip("/") / "cpu.max").read_text() == "40000 100000\n"
