"""Setting a scenario up, running it, and turning what the probes wrote into a recording."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from tests.lab import Recording
from tests.simulator.kernel import Kernel
from tests.simulator.probes import Probes
from tests.simulator.scripts import TICK
from tests.simulator.things import Cgroup, Lane, Port, Queue, Thread
from tracer.arrays import tables
from tracer.arrays.records import KINDS, split
from tracer.model.records import Policy, Records, Role, Transport
from tracer.model.trace import CHUNK_TIME, STOPPED, Chunk, Header
from tracer.recording.writer import Writer
from tracer.units import MS

WALL_CLOCK = 1_800_000_000 * 10**9


def write(path, header, chunks, ending=STOPPED):
    with path.open("wb") as stream:
        writer = Writer(stream, header)
        for chunk in chunks:
            writer.append(chunk)
        writer.finish(ending)
    return Recording(path)


class World:
    def __init__(self, cpus=2, era="6.6"):
        self.cpus, self.era = cpus, era
        self._probes = Probes(self, era)
        self.kernel = Kernel(self, self._probes)
        self._actions, self._ids, self._sockets = defaultdict(list), count(100), {}
        self.cgroups, self.threads, self.ports = {}, [], []
        self.cgroup("/")

    def at(self, time, action, *arguments):
        """For example `world.at(SECOND, world.kernel.set_limit, web, 40 * MS)`."""
        assert time % TICK == 0
        self._actions[time].append((action, arguments))

    def cgroup(self, path, quota=0, period=100 * MS, shares=1024, made=0):
        above = posixpath.dirname(path)
        parent = None if path == "/" else self.cgroups.get(above) or self.cgroup(above)
        group = Cgroup(next(self._ids), path, parent, quota, period, shares, [Lane() for _ in range(self.cpus)])
        self.cgroups[path] = group
        self.at(made, *((self.kernel.set_limit, group, quota) if quota else (self._probes.describe_cgroup, group)))
        return group

    def thread(self, comm, cgroup, script, cpu=0, role=Role.TARGET, policy=Policy.NORMAL, born=0, **ids):
        """`tid` and `pid` may be given. It stays on its CPU, but says so only if it is `pinned`."""
        tid = ids.get("tid") or next(self._ids)
        thread = Thread(tid, ids.get("pid", tid), comm, cgroup, iter(script), cpu, role, policy, ids.get("pinned"))
        self.threads.append(thread)
        self.at(born, self.kernel.start, thread)
        return thread

    def port(self, number, transport=Transport.TCP):
        self.ports.append(Port(world=self, number=number, transport=transport))
        return self.ports[-1]

    def queue(self):
        return Queue()

    def socket_for(self, port, connection):
        if connection is None and port.transport != Transport.UDP:
            return next(self._ids)
        return self._sockets.setdefault((port, connection), next(self._ids))

    def run(self, duration):
        self._target_cgroups = sorted({each.cgroup.path for each in self.threads if each.role == Role.TARGET})
        while self.kernel.now < duration:
            for action, arguments in self._actions.pop(self.kernel.now, ()):
                action(*arguments)
            self.kernel.tick()
        self.kernel.finish()
        return Trace(self, self._header(), Records(**{name: self._table(name) for name in KINDS}), duration)

    def _table(self, name):
        rows = sorted(self._probes.rows[name], key=lambda row: row["ts"])
        return KINDS[name](
            *(
                np.array([row.get(field, 0) for row in rows], "S" if kind == "S1" else kind)
                for field, kind in tables.column_types(KINDS[name]).items()
            )
        )

    def _header(self):
        return Header(
            **{"cgtrace": "0", "host": "simulated", "kernel": self.era, "cpus": self.cpus, "target": "the simulation"},
            **{"cgroup_version": 2, "cgroup_mount": "/sys/fs/cgroup", "cgroup_root": "/"},
            target_cgroups=self._target_cgroups,
            loader="bcc" if self.era == "bcc" else "libbpf",
            hooks=[] if self.era == "bcc" else ["hrtimer_expire_entry"],
            missing={},
            monotonic_ns=0,
            wall_ns=WALL_CLOCK,
        )


@dataclass
class Trace:
    world: World
    header: Header
    records: Records
    duration: int

    @property
    def throttles(self):
        """The truth: cgroup, CPU, start and end."""
        return sorted(self.world.kernel.throttles)

    def _readings(self, time):
        """Of cpu.stat and /proc/stat."""
        kernel = self.world.kernel
        throttled = dict.fromkeys((group.path for group in kernel.limited), 0)
        for path, _, start, end in kernel.throttles:
            if path in throttled and end <= time and end < self.duration:
                throttled[path] += end - start
        return {
            "clock": (time, WALL_CLOCK + time),
            "throttled_times": {self.world.cgroups[path].id: total for path, total in throttled.items()},
            "idle_times": {cpu: busy[: time // TICK].count(False) * TICK for cpu, busy in enumerate(kernel.busy)},
        }

    def chunks(self, further_edges=()):
        usual = {*range(0, self.duration, CHUNK_TIME), self.duration}
        paths, rest = {group.id: group.path for group in self.world.cgroups.values()}, self.records
        for start, end in pairwise([0, *sorted(usual | set(further_edges))]):
            records, rest = split(rest, end)
            named = {group: paths[group] for group in records.group.group.tolist()}
            yield Chunk(start, end, records, named, **(self._readings(end) if end in usual else {}))

    def recording(self, directory, further_edges=()):
        return write(directory / f"simulated-{len(further_edges)}.cgtrace", self.header, self.chunks(further_edges))
