"""How container runtimes and systemd name their cgroups."""

import re
from collections.abc import Callable
from pathlib import Path

from tracer.errors import CgtraceError
from tracer.host import cgroups

UUID = r"[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}"
# Monitors (crio-conmon-ID, libpod-conmon-ID) carry the id but are not the container.
CONTAINER = re.compile(
    r"(?:(?:docker|cri-containerd|containerd|crio|libpod|nerdctl)-|.*:(?:cri-containerd|docker|crio):)?"
    r"([0-9a-f]{64})(?:\.scope)?"
)
POD = re.compile(rf"(?:.*-)?pod({UUID}|[0-9a-f]{{32}})(?:\.slice)?")
UNIT_SUFFIXES = (".service", ".scope", ".slice")
LISTED_MATCHES = 8


def container_id(path: str) -> str | None:
    parent, _, name = path.rpartition("/")
    if parent.endswith("/mesos") and re.fullmatch(UUID, name):
        return name
    match = CONTAINER.fullmatch(name)
    return match[1] if match else None


def pod_id(path: str) -> str | None:
    match = POD.fullmatch(path.rpartition("/")[2])
    return match[1].replace("_", "-") if match else None


def short_name(path: str) -> str:
    """'container 3f4a1b2c9d8e' or the like, and otherwise the path."""
    parent, _, name = path.rpartition("/")
    if found := container_id(path):
        return f"container {found[:12]}"
    if found := pod_id(path):
        return f"pod {found[:8]}"
    if name.endswith(UNIT_SUFFIXES):
        return name
    return f"{short_name(parent)}/{name}" if container_id(parent) else path


def _find(what: str, matches: Callable[[str], bool], fix: str) -> tuple[cgroups.Hierarchy, Path]:
    unified = [each for each in cgroups.hierarchies() if each.version == 2]
    for hierarchy in dict.fromkeys([cgroups.cpu_hierarchy(), *unified]):
        found = [each for each in cgroups.subtree(hierarchy.mount) if matches(hierarchy.path(each))]
        found = [each for each in found if not any(other in each.parents for other in found)]
        if len(found) == 1:
            return hierarchy, found[0]
        if found:
            listed = ", ".join(hierarchy.path(each) for each in found[:LISTED_MATCHES])
            more = ", ..." if len(found) > LISTED_MATCHES else ""
            raise CgtraceError(f"{what} matches {len(found)} cgroups: {listed}{more}; give one to --cgroup")
    raise CgtraceError(f"no cgroup belongs to {what}; {fix}")


def find_container(given: str) -> tuple[cgroups.Hierarchy, Path]:
    prefix = given.rpartition("://")[2].lower()  # Kubernetes prints containerd://ID

    def matches(path: str) -> bool:
        # containerd's own clients name the cgroup /NAMESPACE/ID, with any id.
        return bool(prefix) and ((container_id(path) or "").startswith(prefix) or path == f"/default/{given}")

    return _find(f"container {given}", matches, "give the id that `docker ps` or `crictl ps` shows, not the name")


def find_pod(given: str) -> tuple[cgroups.Hierarchy, Path]:
    prefix = given.lower().replace("_", "-")
    fix = "run on the pod's node, with the UID from `kubectl get pod NAME -o jsonpath={.metadata.uid}`"
    return _find(f"pod {given}", lambda path: bool(prefix) and (pod_id(path) or "").startswith(prefix), fix)


def find_unit(given: str) -> tuple[cgroups.Hierarchy, Path]:
    name = given if given.endswith(UNIT_SUFFIXES) else f"{given}.service"
    fix = f"check `systemctl status {name}`, or give its main process to --pid"
    # systemd puts an underscore before names that could clash with the kernel's files.
    return _find(f"unit {name}", lambda path: path.rpartition("/")[2] in (name, f"_{name}"), fix)
