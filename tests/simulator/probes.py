"""The records that the probes in bpf/ write for what the kernel does.

The three eras differ in how throttles are seen: "6.6" has the kernel's own total, "6.1" a rough one, and "bcc" hooks
on the throttling functions instead of sightings.
"""

import socket
from collections import defaultdict

from tests.simulator.scripts import PEER
from tracer.model.records import Message, QueueFlag, Transport

ERAS = ("6.6", "6.1", "bcc")
BEFORE_THE_START = -1


class Probes:
    def __init__(self, world, era):
        self._world, self._era = world, era
        self.rows = defaultdict(list)  # by kind of record
        self._sent_at = {}
        self._read_at = {}

    @property
    def _now(self):
        return self._world.kernel.now

    def _emit(self, kind, **columns):
        self.rows[kind].append({"ts": self._now} | columns)

    def describe(self, thread, state, is_born=False):
        if thread.is_watched:
            cpus = 1 << thread.cpu if thread.is_pinned else (1 << self._world.cpus) - 1
            self._emit(
                "thread",
                ts=self._now or BEFORE_THE_START,
                **{"role": thread.role, "state": state, "born": is_born, "tid": thread.tid, "local_tid": thread.tid},
                **{"local_pid": thread.pid, "group": thread.cgroup.id, "cpu": thread.cpu, "policy": thread.policy},
                comm=thread.comm.encode(),
                affinity=cpus.to_bytes(32, "little"),
            )

    def describe_cgroup(self, group):
        self._emit(
            "group",
            ts=self._now or BEFORE_THE_START,
            **{"group": group.id, "parent": group.parent.id if group.parent else 0, "shares": group.shares},
            **{"quota": group.quota, "period": group.period, "name": group.path.rpartition("/")[2].encode()},
        )

    def remove(self, group):
        self._emit("removal", group=group.id)

    def migrate(self, thread, cpu):
        self._emit("migrate", cpu=thread.cpu, tid=thread.tid, to_cpu=cpu)

    def switch(self, cpu, leaving, state, coming, turn_began=0):
        if leaving and not leaving.is_watched:
            self._emit("name", tid=leaving.tid, comm=leaving.comm.encode())
            held = {"tid": leaving.tid, "group": leaving.cgroup.id, "length": self._now - turn_began}
            self._emit("holder", cpu=cpu, is_real_time=not leaving.limits, **held)
        sides = {}
        if leaving and leaving.is_watched:
            sides |= {"prev": leaving.tid, "state": state}
        if coming and coming.is_watched:
            sides["next"] = coming.tid
            if coming.woke_at is not None:
                sides |= {"waited": self._now - coming.woke_at, "waker": coming.waker, "cause": coming.cause}
        if coming:
            coming.woke_at = None
        if sides:
            self._emit("switch", cpu=cpu, **sides)
        for thread in (each for each in (leaving, coming) if each and each.is_watched):
            for group in (each for each in thread.cgroup.lineage if each in self._world.kernel.limited):
                self._sight(group, cpu, only_if_changed=True)

    def _sight(self, group, cpu, only_if_changed=False):
        lane, flags = group.lanes[cpu], 0
        since, is_held = (
            lane.throttled_since,
            any(each.lanes[cpu].throttled_since is not None for each in group.lineage),
        )
        signature = since, is_held, lane.own_total, 0 if is_held else lane.held_total
        if self._era == "bcc" or (only_if_changed and signature == lane.last_sighted):
            return
        lane.last_sighted, total = signature, lane.own_total
        if self._era == "6.1":
            flags = QueueFlag.MAY_BE_EMPTY | QueueFlag.HAS_ROUGH_TOTAL
        elif is_held == (since is not None):  # the total also runs under an ancestor's throttle
            flags, total = QueueFlag.HAS_TOTAL, lane.held_before if is_held else lane.held_total
        throttle = {} if since is None else {"stamp": self._stamp(lane), "age": self._now - since}
        self._emit("queue", flags=flags | bool(throttle), cpu=cpu, group=group.id, total=total, **throttle)

    @staticmethod
    def _stamp(lane):
        return lane.throttled_since % (1 << 32) | 1

    def throttle(self, group, cpu):
        if self._era == "bcc":
            flags = QueueFlag.THROTTLED | QueueFlag.MAY_BE_EMPTY
            self._emit("queue", flags=flags, cpu=cpu, group=group.id, stamp=self._stamp(group.lanes[cpu]))

    def refill(self, group):
        throttled = [cpu for cpu, lane in enumerate(group.lanes) if lane.throttled_since is not None]
        if self._era != "bcc":
            self._emit("period", throttled=bool(throttled), group=group.id)
        for cpu in throttled:
            self._sight(group, cpu)

    def release(self, group, cpu, by_timer):
        lane, where = group.lanes[cpu], {"cpu": cpu, "group": group.id}
        if self._era == "bcc":
            self._emit("queue", flags=QueueFlag.RELEASED | QueueFlag.MAY_BE_EMPTY, **where)
            self._emit("period", throttled=True, group=group.id)
        elif by_timer:
            flags = QueueFlag.RELEASED | QueueFlag.AGE_IS_LENGTH | QueueFlag.HAS_ROUGH_TOTAL * (self._era == "6.1")
            length = self._now - lane.throttled_since
            self._emit("queue", flags=flags, stamp=self._stamp(lane), age=length, total=lane.own_total, **where)

    def name_outsider(self, thread):
        self._emit("outsider", tid=thread.tid, group=thread.cgroup.id, local_pid=thread.pid)

    @staticmethod
    def _on(request, flags=0):
        port, flags = request.port, flags | request.flags | Message.INNER * bool(request.caller)
        return {"transport": port.transport, "port": port.number, "socket": request.socket, "flags": flags}

    def arrive(self, request):
        if request.port.transport == Transport.UDP or all(each.socket != request.socket for each in request.port.items):
            self._emit("arrive", **self._on(request))

    def hang_up(self, request):
        self._emit("close", may_send=True, has_unread=request.read is None, socket=request.socket)

    def read(self, thread, request):
        time = self._now + (self._sent_at.get(thread) == self._now)  # a real clock moves between the two calls
        self._read_at[thread] = time
        if request.port.transport == Transport.UDP:
            arrival = {"left": len(request.port.items)}
        else:
            arrival = {"unread": time - request.start}
        self._emit("read", ts=time, tid=thread.tid, bytes=50, **arrival, **self._on(request))

    def send(self, thread, request, size):
        self._sent_at[thread] = self._now
        self._emit("send", tid=thread.tid, bytes=size, **self._on(request, Message.TOO_LATE * bool(request.given_up)))

    def reply(self, thread):
        asked_at = thread.asked_at + (self._read_at.get(thread) == thread.asked_at + 1)
        times = {"length": thread.replied_at - asked_at, "unread": self._now - thread.replied_at}
        self._emit(
            "call", tid=thread.tid, caller=thread.tid, peer=PEER, replier=getattr(thread.replier, "tid", 0), **times
        )
        self._emit("peer", family=socket.AF_INET, address=bytes([10, 0, 0, 9]), port=5432, peer=PEER)
