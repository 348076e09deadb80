"""A CPU's batch of records, as bpf/emit.h writes it."""

import struct
from dataclasses import dataclass

import numpy as np

from tracer.capture.layouts import C

BATCH_SIZE = (C.BATCH_RECORDS + 1) * C.RECORD_SIZE
HEADER = struct.Struct("<Q2xHIQQ")  # struct batch_header


@dataclass(frozen=True, slots=True)
class Batch:
    first: int  # how many records this CPU made before
    follows_loss: bool
    dropped: int
    checksum: int
    records: memoryview

    @classmethod
    def of(cls, raw: memoryview) -> Batch:
        first, follows_loss, count, dropped, checksum = HEADER.unpack_from(raw)
        records = raw[HEADER.size : BATCH_SIZE][: count * C.RECORD_SIZE]
        return cls(first, bool(follows_loss), dropped, checksum, records)

    def is_whole(self) -> bool:
        """False for a copy that caught some of a probe's stores and not others."""
        words = int(np.frombuffer(self.records, np.uint64).sum())
        return (self.first + self.follows_loss + words) % (1 << 64) == self.checksum
