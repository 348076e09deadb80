"""Changes to a cgroup, spelled for whatever manages it."""

import math
import posixpath
import shlex
from dataclasses import dataclass

from tracer.host.containers import UNIT_SUFFIXES, container_id, pod_id
from tracer.measure.evidence import Evidence
from tracer.model.limits import weight_of
from tracer.model.trace import Header
from tracer.units import US, show_cpus

SHARES_OF_A_CPU = 1024
SHORT_ID = 12  # as `docker ps` prints a container's


@dataclass(frozen=True)
class Advice:
    words: str = ""
    command: str | None = None  # follows the words, and can be pasted as it is

    def after(self, opening: str) -> "Advice":
        return Advice(opening + self.words, self.command)


def round_up_cpus(cpus: float) -> float:
    """To a figure that someone would write in a spec."""
    step = 0.05 if cpus < 1 else 0.1 if cpus < 4 else 0.5
    return round(math.ceil(round(cpus / step, 6)) * step, 2)


def write_to(header: Header, path: str, file: str, value: object) -> Advice:
    destination = posixpath.join(header.cgroup_mount, path.removeprefix(header.cgroup_root).lstrip("/"), file)
    return Advice(command=f"echo {shlex.quote(str(value))} | sudo tee {shlex.quote(destination)}")


def _is_gone(evidence: Evidence, group: int) -> bool:
    """Removed, and not made again at the same path."""
    path = evidence.path(group)
    return all(each.removed_at is not None for each in evidence.cgroups.values() if each.path == path)


def _managed(evidence: Evidence, group: int, kubernetes: str, container_flag: str, unit_property: str) -> Advice | None:
    path = evidence.path(group)
    name = posixpath.basename(path)
    if "kubepods" in path or any(pod_id(part) for part in path.split("/")):
        return Advice(f"set {kubernetes} in the pod spec")
    if _is_gone(evidence, group) and not name.endswith(".service"):  # a service's settings outlive its cgroup
        return Advice("set that in whatever makes this cgroup, since it has been removed")
    if (container := container_id(path)) and "/mesos/" not in path:
        runtime = "podman" if "libpod" in path else "docker"
        return Advice(command=f"{runtime} update {container_flag} {container[:SHORT_ID]}")
    if name.endswith(UNIT_SUFFIXES) and not name.startswith("-") and ".service/" not in path:  # not a user's own unit
        return Advice(command=f"sudo systemctl set-property {shlex.quote(name)} {unit_property}")
    return Advice(f"set {kubernetes} on the enclosing cgroup, from the host") if ".." in path.split("/") else None


def set_limit(evidence: Evidence, group: int, cpus: float) -> Advice:
    header, period = evidence.header, evidence.limits(group).period
    quota = round(cpus * period / US)
    file, value = ("cpu.max", f"{quota} {period // US}") if header.cgroup_version == 2 else ("cpu.cfs_quota_us", quota)
    managed = _managed(evidence, group, f"limits.cpu: {show_cpus(cpus)}", f"--cpus {cpus:g}", f"CPUQuota={cpus:.0%}")
    return managed or write_to(header, evidence.path(group), file, value)


def set_weight(evidence: Evidence, group: int, shares: int) -> Advice:
    weight, request = weight_of(shares), f"requests.cpu: {show_cpus(shares / SHARES_OF_A_CPU)}"
    file, value = ("cpu.weight", weight) if evidence.header.cgroup_version == 2 else ("cpu.shares", shares)
    managed = _managed(evidence, group, request, f"--cpu-shares {shares}", f"CPUWeight={weight}")
    return managed or write_to(evidence.header, evidence.path(group), file, value)


def show_weight(header: Header, shares: int) -> str:
    return f"cpu.weight {weight_of(shares)}" if header.cgroup_version == 2 else f"cpu.shares {shares}"
