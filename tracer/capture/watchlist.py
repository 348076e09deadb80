"""Tells the probes what the target is, and notices when it is gone."""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from tracer.capture.layouts import STRUCTS
from tracer.capture.probes import Probes
from tracer.errors import CgtraceError
from tracer.host import cgroups, processes
from tracer.host.target import Target
from tracer.units import SECOND

SETTINGS, SHARED_STATE = STRUCTS["settings"], STRUCTS["shared_state"]
RESTART_GRACE = 3 * SECOND  # a restarted service gets a new cgroup at the old path
SCANS = 5


class Watchlist:
    def __init__(self, probes: Probes, target: Target) -> None:
        self._probes, self._target = probes, target
        self._place, self._group = target.place, 0
        self.is_looking = False  # the target's cgroup is gone or empty, and may get a successor
        self._last_seen = time.monotonic_ns()
        self._settings = np.zeros(1, SETTINGS)
        namespace, cpus = Path("/proc/self/ns/pid").stat().st_ino, max(processes.cpu_list("possible")) + 1
        self._change(pid_namespace=namespace, own_pid=os.getpid(), cpus=cpus)

    def untracked(self) -> int:
        """How many processes and sockets the probes' tables had no room for."""
        shared = self._probes.lookup("shared_state", 0, SHARED_STATE.itemsize)
        return int(np.frombuffer(shared, SHARED_STATE)["untracked"][0])

    def _change(self, **values: int) -> None:
        # The epoch follows on its own, or a thread could be judged by the old values and never again.
        for step in (values, {"epoch": int(self._settings["epoch"][0]) + 1}):
            for name, value in step.items():
                self._settings[name] = value
            self._probes.update("settings", 0, self._settings.tobytes())

    def start(self) -> None:
        """Once the probes are attached, so that no fork falls between the scan and them."""
        listed: set[int] = set()
        for _ in range(SCANS if self._target.pids else 0):
            unlisted = processes.with_descendants(self._target.pids) - listed - {os.getpid()}
            if not unlisted:
                break
            for pid in unlisted:
                if not self._probes.add("members", pid, struct.pack("<I", pid)):
                    raise CgtraceError(f"{self._target.description} has too many processes; use --cgroup")
            listed |= unlisted
        self.refresh()
        self.is_alive()

    def refresh(self) -> None:
        """Has every thread described again when it is next seen."""
        self._change()

    def _watch_place(self) -> bool:
        """Whether it is a cgroup that was not watched until now."""
        if not self._place or not (group := cgroups.group_id(self._place.directory)):
            return False
        self._last_seen, is_new, self._group = time.monotonic_ns(), group != self._group, group
        if is_new:
            self._change(target_group=group, target_is_unified=self._place.hierarchy.version == 2)
        return is_new

    def find_successor(self) -> bool:
        """A restarted container has the old name, and a new id. Returns whether one has been found."""
        if not self.is_looking or not self._target.search:
            return self._watch_place()
        with suppress(CgtraceError):  # the name has become ambiguous
            self._place = self._target.search.look() or self._place
        self.is_looking = not self._watch_place()
        return not self.is_looking

    def is_alive(self) -> bool:
        if not self._place or not (search := self._target.search):
            return any(map(processes.is_alive, self._members()))
        self._watch_place()
        self.is_looking = not (self._place.has_threads if self._place.name else self._place.directory.exists())
        return search.is_expected_back or time.monotonic_ns() - self._last_seen < RESTART_GRACE

    def _members(self) -> Iterator[int]:
        pid = None
        while (pid := self._probes.key_after("members", pid)) is not None:
            yield pid

    def threads(self) -> list[int]:
        if self._place:
            return [tid for each in cgroups.subtree(self._place.directory) for tid in cgroups.thread_ids(each)]
        return [tid for pid in self._members() for tid in processes.thread_ids(pid)]
