"""Tells the listeners on whose connections requests overlap, as with HTTP/2. Their exchanges are not requests."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs
from tracer.reconstruct.requests.exchanges import EARLY, HANDSHAKE, PILED_UP, Exchanges

# A plain client overlaps now and then, when it retries or pipelines once. More than this is how it works.
SHARE, COUNT = 0.02, 3


@dataclass
class _Signs:
    exchanges: int = 0
    piled_up: int = 0
    established: int = 0  # exchanges that are past any handshake
    early: int = 0

    @property
    def suffice(self) -> bool:
        both = (self.early, self.established), (self.piled_up, self.exchanges)
        return any(seen >= max(SHARE * chances, COUNT) for seen, chances in both)


class Multiplexing:
    def __init__(self) -> None:
        self._signs: dict[int, _Signs] = defaultdict(_Signs)
        self.listeners: frozenset[int] = frozenset()

    def add(self, exchanges: Exchanges) -> None:
        for listener, rows in runs.by_key(exchanges.listener):
            signs, overlapped = self._signs[listener], exchanges.overlapped[rows]
            signs.exchanges += len(rows)
            signs.piled_up += int(np.count_nonzero(overlapped & PILED_UP))
            signs.established += int(np.count_nonzero(exchanges.ordinal[rows] >= HANDSHAKE))
            signs.early += int(np.count_nonzero(overlapped & EARLY))
            if signs.suffice != (listener in self.listeners):
                self.listeners ^= {listener}
