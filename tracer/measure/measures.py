"""Takes steps in, and gives the evidence out at any time."""

from array import array

import numpy as np

from tracer.arrays import tables
from tracer.measure.bursts import BurstTally
from tracer.measure.coverage import slots_of
from tracer.measure.crosscheck import CrossCheck
from tracer.measure.evidence import Evidence
from tracer.measure.neighbours import NeighbourTally
from tracer.measure.ports import PortTally
from tracer.measure.readings import Growth
from tracer.measure.spenders import SpenderTally
from tracer.measure.threads import ThreadTally, spell_times
from tracer.measure.usage import UsageTally
from tracer.model.requests import INNER
from tracer.model.trace import Header
from tracer.reconstruct.reconstruction import Step
from tracer.units import LONGEST_TIME


class Measures:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._threads, self._usage = ThreadTally(), UsageTally()
        self._bursts = {tier: BurstTally() for tier in (0, INNER)}  # which tier counts comes out only at the end
        self._spenders, self._neighbours = SpenderTally(self._threads.name), NeighbourTally()
        self._crosscheck, self._ports = CrossCheck(), PortTally()
        self._lost = 0
        self._idle, self._refaults = Growth(lambda chunk: chunk.idle_times), Growth(lambda chunk: chunk.refaults)
        self._arrival_slots = array("q")

    def add(self, step: Step) -> None:
        self._latest, chunk, times = step, step.chunk, spell_times(step)
        self._threads.add(step, times)
        self._usage.add(step, times)
        delays = step.served.breakdown.delays
        for tier, bursts in self._bursts.items():
            bursts.add(step.sched.held)
            bursts.blame(tables.take(delays, step.served.requests.listener[delays.request] & INNER == tier))
        for tally in (self._spenders, self._neighbours, self._crosscheck, self._ports, self._idle, self._refaults):
            tally.add(step)
        if any(
            end >= step.start and start < max(step.end, 1) for start, end in [(chunk.start, chunk.end), *chunk.gaps]
        ):
            self._lost += chunk.lost
        self._arrival_slots.extend(slots_of(step.served.requests.start).tolist())

    def evidence(self, bursts_since: int = -LONGEST_TIME) -> Evidence:
        """As of the last step. A view that asks every second can spare the older bursts."""
        step = self._latest
        ports = self._ports.result(step.provisional)
        threads = self._threads.result(step.start, step.end, step.gaps)
        bursts = self._bursts[0 if ports.is_entered else INNER].result(bursts_since)
        # A sidecar beside the target is watched for the quota that they share, but its own stalls are not the target's.
        own = list({each for group in threads.groups for each in step.cgroups.lineage(group)})
        return Evidence(
            header=self._header,
            start=step.start,
            end=step.end,
            gaps=step.gaps,
            lost=self._lost,
            cgroups=step.cgroups,
            threads=threads,
            usage=self._usage.result(step.cgroups),
            bursts=tables.take(bursts, np.isin(bursts.group, own)),
            spending=self._spenders.result(),
            neighbours=self._neighbours.result(),
            checks=self._crosscheck.result(),
            idle_shares=self._idle.rates(),
            refault_rates=self._refaults.rates(),
            arrival_slots=np.array(self._arrival_slots),
            ports=ports,
        )
