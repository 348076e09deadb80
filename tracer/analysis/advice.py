"""Changes to a cgroup, spelled for whatever manages it."""

import math
import posixpath
import shlex

from tracer.host.cgroups import weight_of
from tracer.host.containers import UNIT_SUFFIXES, container_id, pod_id
from tracer.recording.chunk import Header
from tracer.units import US, show_cpus

COMMAND = "\0"  # begins a command in a piece of advice; no name can hold it


def round_up_cpus(cpus: float) -> float:
    step = 0.05 if cpus < 1 else 0.1 if cpus < 4 else 0.5
    return round(math.ceil(cpus / step - 1e-6) * step, 2)


def write_command(header: Header, path: str, file: str, value: object) -> str:
    destination = posixpath.join(header.cgroup_mount, path.removeprefix(header.cgroup_root).lstrip("/"), file)
    return f"{COMMAND}echo {shlex.quote(str(value))} | sudo tee {shlex.quote(destination)}"


def _is_kubernetes(path: str) -> bool:
    return "kubepods" in path or any(pod_id(part) for part in path.split("/"))


def _managed(path: str, kubernetes: str, container_flag: str, unit_property: str) -> str | None:
    name = posixpath.basename(path)
    if _is_kubernetes(path):
        return f"set {kubernetes} in the pod spec"
    if (container := container_id(path)) and "/mesos/" not in path:
        return f"{COMMAND}{'podman' if 'libpod' in path else 'docker'} update {container_flag} {container[:12]}"
    if name.endswith(UNIT_SUFFIXES) and not name.startswith("-") and ".service/" not in path:  # not a user's own unit
        return f"{COMMAND}sudo systemctl set-property {shlex.quote(name)} {unit_property}"
    return f"set {kubernetes} on the enclosing cgroup, from the host" if ".." in path.split("/") else None


def set_limit(header: Header, path: str, cpus: float, period: int) -> str:
    quota = round(cpus * period / US)
    file, value = ("cpu.max", f"{quota} {period // US}") if header.cgroup_version == 2 else ("cpu.cfs_quota_us", quota)
    managed = _managed(path, f"limits.cpu: {show_cpus(cpus)}", f"--cpus {cpus:g}", f"CPUQuota={cpus:.0%}")
    return managed or write_command(header, path, file, value)


def set_weight(header: Header, path: str, shares: int) -> str:
    weight = weight_of(shares)
    file, value = ("cpu.weight", weight) if header.cgroup_version == 2 else ("cpu.shares", shares)
    managed = _managed(
        path, f"requests.cpu: {show_cpus(shares / 1024)}", f"--cpu-shares {shares}", f"CPUWeight={weight}"
    )
    return managed or write_command(header, path, file, value)


def show_weight(header: Header, shares: int) -> str:
    return f"cpu.weight {weight_of(shares)}" if header.cgroup_version == 2 else f"cpu.shares {shares}"
