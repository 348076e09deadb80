"""Finds the cgroup that the user named, and finds it again when it has been replaced."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from tracer.errors import AbsentError, CgtraceError
from tracer.host import cgroups
from tracer.host.containers import UNIT_SUFFIXES, container_id, pod_id, short_name
from tracer.host.names import SANDBOX, id_of, read_names
from tracer.model.names import Name
from tracer.units import MS, readable

LISTED_MATCHES, NEAR_NAMES = 8, 5
ALIKE = 0.6
SURELY_AN_ID = 8  # characters; fewer may be a name, such as db, that is not there at the moment
SHORTEST_PAUSE = 10 * MS  # a runtime makes a cgroup some tens of milliseconds before it starts the program
PAUSES_A_SEARCH = 10  # so that waiting takes a tenth of a CPU at most


@dataclass(frozen=True)
class Place:
    hierarchy: cgroups.Hierarchy
    directory: Path
    name: Name | None = None

    @property
    def path(self) -> str:
        return readable(self.hierarchy.path(self.directory))

    @property
    def shown(self) -> str:
        return self.name.shown if self.name else short_name(self.path, {})

    @property
    def has_threads(self) -> bool:
        return any(map(cgroups.thread_ids, cgroups.subtree(self.directory)))


def _places(is_kind: Callable[[str], object], within: Place | None = None) -> list[Place]:
    """All of one kind, with their names. On a hybrid host, some are only in the unified hierarchy."""
    unified = [each for each in cgroups.hierarchies() if each.version == 2]
    tops = [within] if within else [Place(each, each.mount) for each in (cgroups.cpu_hierarchy(), *unified)]
    found: dict[str, Place] = {}
    for top in dict.fromkeys(tops):
        for place in (Place(top.hierarchy, each) for each in cgroups.subtree(top.directory)):
            if is_kind(place.path):
                found.setdefault(place.path, place)
    names = read_names(found)
    return [Place(each.hierarchy, each.directory, names.get(id_of(path) or "")) for path, each in found.items()]


def _the_one(what: str, found: list[Place]) -> Place:
    """Of several that Kubernetes gives one name, the older are on their way out."""
    found = [each for each in found if each.hierarchy == found[0].hierarchy]
    found = [each for each in found if not any(other.directory in each.directory.parents for other in found)]
    names = {each.name for each in found}
    if len(found) == 1 or (len(names) == 1 and found[0].name and found[0].name.pod):
        return max(found, key=lambda each: cgroups.group_id(each.directory) or 0)
    by_name = len(names) == len(found) and None not in names
    listed = ", ".join(each.shown if by_name else each.path for each in found[:LISTED_MATCHES])
    more, fix = ", ..." * (len(found) > LISTED_MATCHES), "give one of those" if by_name else "give one to --cgroup"
    raise CgtraceError(f"{what} matches {len(found)} cgroups: {listed}{more}; {fix}")


def _spellings(name: Name) -> list[str]:
    """shop/web/app, web/app and app."""
    parts = [each for each in name if each]
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _near(given: str, names: list[Name]) -> list[str]:
    own = given.rpartition("/")[2].lower()

    def likeness(name: Name) -> float:
        """Its start counts by itself too, since a Deployment's pod has a long, random ending."""
        theirs = _spellings(name)[-1].lower()
        return max(SequenceMatcher(None, own, each).ratio() for each in (theirs, theirs[: len(own)]))

    alike = {name.shown: score for name in names if (score := likeness(name)) >= ALIKE}
    return sorted(alike, key=lambda each: (-alike[each], not each.startswith(given), each))[:NEAR_NAMES]


def _choose(what: str, given: str, places: list[Place], has_id: Callable[[str], bool], fix: str) -> Place:
    """By its name, or else by its id."""
    named = [(each, each.name) for each in places if each.name]
    found = (
        [each for each, name in named if given == name.shown]
        or [each for each, name in named if given in _spellings(name)]
        or [each for each in places if has_id(each.path)]
    )
    if found:
        return _the_one(what, found)
    near = _near(given, [name for _, name in named if name.container != SANDBOX])
    raise AbsentError(f"no cgroup belongs to {what}; " + (f"did you mean {' or '.join(near)}?" if near else fix))


def _find_pod(given: str, shortest_id: int) -> Place:
    prefix, fix = given.lower().replace("_", "-"), "run on the node that `kubectl get pod -o wide` shows, or add --wait"

    def has_id(path: str) -> bool:
        return len(prefix) >= shortest_id and (pod_id(path) or "").startswith(prefix)

    return _choose(f"pod {given}", given, _places(pod_id), has_id, fix)


def _find_container(given: str, pod: Place | None, shortest_id: int) -> Place:
    prefix = given.rpartition("://")[2].lower()  # Kubernetes prints containerd://ID
    by_ctr = f"/default/{given}"  # containerd's own client takes any id, and names the cgroup so

    def has_id(path: str) -> bool:
        return path == by_ctr or (len(prefix) >= shortest_id and (container_id(path) or "").startswith(prefix))

    places = _places(lambda path: container_id(path) or path == by_ctr, pod)
    if not pod:
        fix = "give a name or an id that `docker ps` or `crictl ps` shows, or add --wait"
        return _choose(f"container {given}", given, places, has_id, fix)
    running = sorted({each.name.container for each in places if each.name} - {SANDBOX})
    fix = f"it runs {', '.join(running)}" if running else "it runs none yet, so add --wait"
    return _choose(f"container {given} of {pod.shown}", given, places, has_id, fix)


def _find_unit(given: str) -> Place:
    name = given if given.endswith(UNIT_SUFFIXES) else f"{given}.service"
    # systemd puts an underscore before names that could clash with the kernel's files.
    if found := _places(lambda path: path.rpartition("/")[2] in (name, f"_{name}")):
        return _the_one(f"unit {name}", found)
    raise AbsentError(f"no cgroup belongs to unit {name}; check `systemctl status {name}`, or give its PID to --pid")


@dataclass
class Search:
    """One of the first four is given, or a pod and a container."""

    cgroup: str | None = None
    unit: str | None = None
    pod: str | None = None
    container: str | None = None
    waits: bool = False  # for as long as it takes
    _pod: Place | None = None
    _was_found: bool = False
    _due: int = 0

    @property
    def words(self) -> str:
        return "/".join(filter(None, [self.cgroup, self.unit, self.pod, self.container]))

    @property
    def is_expected_back(self) -> bool:
        """The kubelet may wait minutes before it restarts a container."""
        return self.waits or bool(self.container and self._pod and self._pod.directory.exists())

    def _find(self) -> Place:
        if self.cgroup is not None:
            return Place(*cgroups.locate(self.cgroup))
        if self.unit is not None:
            return _find_unit(self.unit)
        shortest_id = SURELY_AN_ID if self.waits or self._was_found else 1
        if self.container is None:
            return _find_pod(self.pod or "", shortest_id)
        if self.pod is not None and not (self._pod and self._pod.directory.exists()):
            self._pod = _find_pod(self.pod, shortest_id)
        return _find_container(self.container, self._pod, shortest_id)

    def find(self) -> Place:
        """From then on it goes by its whole name, which outlasts an id."""
        place, self._was_found = self._find(), True
        if name := place.name:
            self.pod, self.container = Name(name.namespace, name.pod).shown or None, name.container or None
        if name and name.pod and name.container:
            self._pod = Place(place.hierarchy, place.directory.parent, Name(name.namespace, name.pod))
        return place

    def look(self) -> Place | None:
        """For calling in a loop: it searches only as often as that is cheap."""
        if (began := time.monotonic_ns()) < self._due:
            return None
        with suppress(AbsentError):
            try:
                return self.find()
            finally:
                ended = time.monotonic_ns()
                self._due = ended + PAUSES_A_SEARCH * (ended - began)
        return None
