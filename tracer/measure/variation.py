"""How much a run's figures vary within the run itself."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.histogram import BUCKETS, BUCKETS_PER_E, bucket_of
from tracer.model.requests import INNER, PARTS
from tracer.model.table import Column
from tracer.reconstruct.reconstruction import Step
from tracer.units import SECOND

SHORTEST_BLOCK = SECOND // 4  # longer than a burst under the usual period
MOST_BLOCKS = 64  # in a longer run, blocks are doubled
FEWEST_BLOCKS = 4  # fewer cannot be resampled in enough ways
DRAWS = 400  # enough for a 99% interval


@dataclass(frozen=True)
class _Block:
    counts: Column  # of requests, by bucket of latency
    parts: Column  # their total time in each


class Variation:
    """Requests in blocks of time. Those that one burst delays rise and fall together, so blocks are resampled whole."""

    def __init__(self) -> None:
        self._length, self._duration = SHORTEST_BLOCK, 0
        self._blocks: dict[int, _Block] = {}
        self._tier = INNER  # until a request comes from outside

    def _add_block(self, index: int, block: _Block) -> None:
        known = self._blocks.get(index)
        self._blocks[index] = _Block(known.counts + block.counts, known.parts + block.parts) if known else block

    def add(self, step: Step) -> None:
        self._duration = step.end - step.start
        while self._duration > MOST_BLOCKS * self._length:
            self._length, halves, self._blocks = 2 * self._length, self._blocks, {}
            for index, block in halves.items():
                self._add_block(index // 2, block)
        requests = step.served.requests
        if self._tier and (requests.listener & INNER == 0).any():
            self._tier, self._blocks = 0, {}
        is_counted = (requests.listener & INNER == self._tier) & ~np.isin(
            requests.listener, list(step.served.multiplexed)
        )
        requests = tables.take(requests, is_counted)
        times = np.array([requests.length, *requests.parts])
        for index, rows in runs.by_key((requests.start - step.start) // self._length):
            latencies, *parts = times[:, rows]
            self._add_block(index, _Block(np.bincount(bucket_of(latencies), minlength=BUCKETS), np.sum(parts, axis=1)))

    def result(self) -> dict[str, Column]:
        """Each figure as it might have come out, by the name that gates give it. Empty if the run is too short."""
        blocks = list(self._blocks.values())
        if len(blocks) < FEWEST_BLOCKS:
            return {}
        picks = np.random.default_rng(len(blocks)).multinomial(len(blocks), [1 / len(blocks)] * len(blocks), DRAWS)
        through = np.cumsum(picks @ np.array([block.counts for block in blocks], float), axis=1)
        counts, middles = through[:, -1], np.exp((np.arange(BUCKETS) + 0.5) / BUCKETS_PER_E)
        drawn = {f"p{p}": middles[(through < counts[:, None] * p / 100).sum(1)] for p in (50, 90, 99)}
        means = (picks @ np.array([block.parts for block in blocks], float)).T / counts
        return drawn | dict(zip(PARTS, means, strict=True)) | {"rps": counts * SECOND / max(self._duration, 1)}
