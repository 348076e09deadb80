"""Tells the listeners on whose connections requests overlap unseen. Their exchanges are not requests.

That is so with open pipelines, and with HTTP/2 whose frames cannot be read, as under TLS.
"""

from collections import Counter, defaultdict

import numpy as np

from tracer.arrays import runs
from tracer.model.table import Column
from tracer.reconstruct.requests.exchanges import (
    ANSWERED_AGAIN,
    ASKED_AGAIN,
    CERTAIN,
    EARLY,
    PILED_UP,
    SEALED,
    Exchanges,
    is_established,
)

# A plain client overlaps now and then, when it retries or pipelines once. More than this is how it works.
SHARE, COUNT = 0.02, 3
# Steady streams fall into a rhythm of one read and one send, so on a sealed connection little may show.
SEALED_SHARE = 0.005


def _signs(exchanges: Exchanges, rows: Column) -> dict[str, Column]:
    signs = exchanges.overlapped[rows]
    sealed = signs[signs & SEALED > 0]
    return {
        "all": np.ones(len(rows), bool),
        "established": is_established(exchanges.ordinal[rows], signs),
        "early": signs & EARLY,
        "piled up": signs & PILED_UP,
        "certain": signs & CERTAIN,
        "sealed": sealed,
        "sealed and overlapped": sealed & (EARLY | PILED_UP),
        "asked again": sealed & ASKED_AGAIN,
        "answered again": sealed & ANSWERED_AGAIN,
    }


def _suffice(seen: Counter[str]) -> bool:
    # Either of these two alone is also an upload, or a response, in pieces.
    repeats = min(seen["asked again"], seen["answered again"])
    return (
        seen["early"] >= max(SHARE * seen["established"], COUNT)
        or seen["piled up"] >= max(SHARE * seen["all"], COUNT)
        or seen["certain"] > SHARE * seen["all"]
        or seen["sealed and overlapped"] + repeats > SEALED_SHARE * seen["all"]
    )


class Multiplexing:
    def __init__(self) -> None:
        self._seen: dict[int, Counter[str]] = defaultdict(Counter)
        self.listeners: frozenset[int] = frozenset()

    @property
    def sealed(self) -> frozenset[int]:
        """The listeners on which most exchanges could hide streams that keep in lock-step."""
        return frozenset(listener for listener, seen in self._seen.items() if 2 * seen["sealed"] > seen["all"])

    def add(self, exchanges: Exchanges) -> None:
        for listener, rows in runs.by_key(exchanges.listener):
            seen = self._seen[listener]
            seen.update({name: int(np.count_nonzero(marks)) for name, marks in _signs(exchanges, rows).items()})
            if _suffice(seen) != (listener in self.listeners):
                self.listeners ^= {listener}
