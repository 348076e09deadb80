"""Turns the guest into a node."""

import os
import subprocess
from functools import cache
from pathlib import Path

from tests.lab import PATIENCE
from tests.vm.runtimes import KUBERNETES, PROGRAMS

STATE = ("/run", "/var/log", "/var/lib/containerd", "/var/lib/containers", "/var/lib/docker", "/var/lib/kubelet")


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=PATIENCE, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def succeeds(*command):
    return subprocess.run([*map(str, command)], capture_output=True, timeout=PATIENCE).returncode == 0


@cache
def install():
    assert os.environ.get("CGTRACE_GUEST")
    run("cp", "-rsn", PROGRAMS / "etc/containers", "/etc")
    run("cp", "-rsn", PROGRAMS / "usr/lib/cni", "/usr/lib")
    programs = (KUBERNETES / "bin", *(PROGRAMS / each for each in ("usr/bin", "usr/sbin")))
    for name in ("conmon", "crun", "runc"):
        found = next(each / name for each in programs if (each / name).exists())
        run("ln", "-sf", found, "/usr/bin")
    deploy = Path(__file__).parents[2] / "deploy"
    Path("/tmp/bin").mkdir()
    for name in ("containerd", "containerd-shim-runc-v2", "ctr", "docker", "dockerd", "podman", "kubectl"):
        Path("/tmp/bin", name).symlink_to(next(each / name for each in programs if (each / name).exists()))
    os.environ["PATH"] = ":".join(map(str, ["/tmp/bin", os.environ["PATH"], *programs, deploy]))
    for each in ("usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"):  # those that the root lacks
        run("cp", "-rsn", f"{PROGRAMS / each}/.", "/usr/lib/x86_64-linux-gnu")
    for directory in STATE:
        Path(directory).mkdir(parents=True, exist_ok=True)
        run("mount", "-t", "tmpfs", "none", directory)
    run("mount", "--make-rshared", "/")


def daemon(lab, *command):
    """Its log is printed at the end, which pytest shows if a test has failed."""
    log = lab.directory / f"{command[0]}.log"
    lab.callback(
        lambda: print(f"--- {log.name}", *(line[:250] for line in log.read_text().splitlines()[-12:]), sep="\n")
    )
    return lab.spawn(command, stdout=lab.enter_context(log.open("w")), stderr=subprocess.STDOUT, cwd=lab.directory)
