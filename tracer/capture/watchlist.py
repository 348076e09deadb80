"""Tells the probes what the target is, and notices when it is gone."""

import os
import struct
import time
from collections.abc import Iterator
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
        self._group = 0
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

    def is_alive(self) -> bool:
        if self._target.directory:
            if group := cgroups.group_id(self._target.directory):
                self._last_seen = time.monotonic_ns()
                if group != self._group:
                    self._group = group
                    self._change(target_group=group, target_is_unified=self._target.is_unified)
            return time.monotonic_ns() - self._last_seen < RESTART_GRACE
        return any(map(processes.is_alive, self._members()))

    def _members(self) -> Iterator[int]:
        pid = None
        while (pid := self._probes.key_after("members", pid)) is not None:
            yield pid

    def threads(self) -> list[int]:
        if self._target.directory:
            return [tid for each in cgroups.subtree(self._target.directory) for tid in cgroups.thread_ids(each)]
        return [tid for pid in self._members() for tid in processes.thread_ids(pid)]
