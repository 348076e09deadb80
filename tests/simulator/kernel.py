"""The scheduler, a tick at a time: round robin on each CPU, and CFS bandwidth with no slices or debt."""

from collections import deque

from tests.simulator.scripts import PEER, TICK, Ask, Call, Put, Read, Run, Send, Sleep, Take
from tests.simulator.things import Request
from tracer.model.records import Cause, State
from tracer.units import MS

TURN = 3 * MS


class Kernel:
    def __init__(self, world, probes):
        self.now, self._world, self._probes = 0, world, probes
        self._current = [None] * world.cpus
        self._turn_began = [0] * world.cpus
        self._queues = [deque() for _ in range(world.cpus)]
        self.alive, self.limited = [], []
        self.throttles = []  # the truth: cgroup, CPU, start and end
        self.busy = [[] for _ in range(world.cpus)]  # the truth, for each tick

    def start(self, thread):
        thread.states = [None] * (self.now // TICK)
        self.alive.append(thread)
        self._probes.describe(thread, State.ASLEEP, is_born=self.now > 0)
        self.wake(thread)

    def wake(self, thread, waker=None, cause=Cause.UNKNOWN, detail=0):
        if waker and not waker.is_watched:
            cause, detail = Cause.THREAD, waker.tid
            self._probes.name_outsider(waker)
        thread.woke_at, thread.cause = self.now, cause
        thread.waker = waker.tid if waker and waker.is_watched else detail
        self._queues[thread.cpu].append(thread)

    def put(self, queue, item, waker=None, cause=Cause.UNKNOWN):
        queue.items.append(item)
        if queue.takers:
            self.wake(queue.takers.popleft(), waker, cause)

    def arrive(self, request):
        self._probes.arrive(request)
        self.put(request.port, request, request.caller, Cause.UNKNOWN if request.caller else Cause.CLIENT)

    def hang_up(self, request):
        if request.end is None:
            request.given_up = self.now
            self._probes.hang_up(request)

    def _ask(self, thread, step):
        port, thread.asked_at = step.port, self.now
        request = Request(port, self._world.socket_for(port, None), self.now, list(step.work), True, caller=thread)
        port.requests.append(request)
        self.arrive(request)

    def _respond(self, thread, request, size):
        request.end = self.now
        self._probes.send(thread, request, size)
        if caller := request.caller:
            caller.replied_at, caller.replier = self.now, thread
            self.wake(caller, thread)

    def migrate(self, thread, cpu):
        """Only while it waits."""
        self._queues[thread.cpu].remove(thread)
        self._probes.migrate(thread, cpu)
        self._queues[cpu].append(thread)
        thread.cpu = cpu

    def move(self, thread, cgroup):
        thread.cgroup = cgroup
        self._probes.describe(thread, State.RUNNING)  # a guess at its state, which the switches overrule

    def set_limit(self, cgroup, quota):
        """As a write does, this refills the pool and ends any throttle, with no timer."""
        cgroup.quota = cgroup.pool = quota
        self.limited += [cgroup] * (cgroup not in self.limited)
        self._release(cgroup, by_timer=False)
        self._probes.describe_cgroup(cgroup)

    def remove(self, cgroup):
        for thread in [each for each in self.alive if each.cgroup is cgroup]:  # which must all be waiting
            self._queues[thread.cpu].remove(thread)
            self._probes.switch(thread.cpu, None, None, thread)
            self._probes.switch(thread.cpu, thread, State.GONE, None)
            self.alive.remove(thread)
        self._release(cgroup, by_timer=False)
        self.limited.remove(cgroup)
        self._probes.remove(cgroup)

    def _release(self, cgroup, by_timer):
        for cpu, lane in enumerate(cgroup.lanes):
            if (since := lane.throttled_since) is not None:
                self.throttles.append((cgroup.path, cpu, since, self.now))
                lane.own_total += self.now - since
                self._probes.release(cgroup, cpu, by_timer)
                lane.throttled_since = None

    def finish(self):
        for group in self.limited:
            open_lanes = [(cpu, lane) for cpu, lane in enumerate(group.lanes) if lane.throttled_since is not None]
            self.throttles += [(group.path, cpu, lane.throttled_since, self.now) for cpu, lane in open_lanes]

    def _throttle(self, cpu):
        for thread in filter(None, [self._current[cpu], *self._queues[cpu]]):
            for group in thread.limits:
                if group.quota and group.pool <= 0 and (lane := group.lanes[cpu]).throttled_since is None:
                    lane.throttled_since, lane.held_before = self.now, lane.held_total
                    self._probes.throttle(group, cpu)

    def _take_step(self, thread):
        """Returns the state that it leaves the CPU in, if it does."""
        step, reply = thread.step, None
        if isinstance(step, Take):
            if not step.queue.items:
                step.queue.takers.append(thread)
                return State.ASLEEP
            reply = step.queue.items.popleft()
            if isinstance(step, Read):
                reply.reader, reply.read = thread, self.now
                self._probes.read(thread, reply)
        elif isinstance(step, Call | Ask):
            self._probes.reply(thread)
        try:
            step = thread.step = next(thread.script) if reply is None else thread.script.send(reply)
        except StopIteration:
            self.alive.remove(thread)
            return State.GONE
        if isinstance(step, Run):
            thread.work_left = step.time
        elif isinstance(step, Put):
            self.put(step.queue, step.item, thread)
        elif isinstance(step, Send):
            self._respond(thread, step.request, step.size)
        elif isinstance(step, Ask):
            self._ask(thread, step)
            return State.ASLEEP
        elif isinstance(step, Sleep | Call):
            thread.asked_at, thread.replied_at, thread.replier = self.now, self.now + step.time, None
            why = (step.cause,) if isinstance(step, Sleep) else (Cause.PEER, PEER)
            self._world.at(thread.replied_at, self.wake, thread, None, *why)
            return State.ASLEEP
        return None

    def _dispatch(self, cpu):
        queue = self._queues[cpu]
        while True:
            self._throttle(cpu)
            current, state = self._current[cpu], None
            while current and not current.is_held and not current.work_left and state is None:
                state = self._take_step(current)
            self._throttle(cpu)
            chosen = next((thread for thread in queue if not thread.is_held), None)
            if current and state is None:
                if not current.is_held and (not chosen or self.now - self._turn_began[cpu] < TURN):
                    return
                state = State.RUNNABLE
                queue.append(current)
            if not current and not chosen:
                return
            if chosen:
                queue.remove(chosen)
            self._probes.switch(cpu, current, state, chosen, self._turn_began[cpu])
            self._current[cpu], self._turn_began[cpu] = chosen, self.now

    def tick(self):
        for group in self.limited:
            if group.quota and self.now % group.period == 0:
                self._probes.refill(group)
                self._release(group, by_timer=True)
                group.pool = group.quota
        for cpu in range(self._world.cpus):
            if self._current[cpu] or self._queues[cpu]:
                self._dispatch(cpu)
        for thread in self.alive:
            if thread is self._current[thread.cpu]:
                state, thread.work_left = "running", thread.work_left - TICK
                for group in thread.limits:
                    group.pool -= TICK
            elif thread in self._queues[thread.cpu]:
                state = "throttled" if thread.is_held else "runqueue"
            else:
                state = "blocked"
            thread.states.append(state)
        for cpu, current in enumerate(self._current):
            self.busy[cpu].append(current is not None)
            for group in self.limited:
                if any(each.lanes[cpu].throttled_since is not None for each in group.lineage):
                    group.lanes[cpu].held_total += TICK
        self.now += TICK
