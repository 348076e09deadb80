"""The end of a recording: why it ended, and the index of its keyframes. A last, small frame says where that starts."""

import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from tracer.recording import columns, frames, schema
from tracer.recording.frames import Kind

OFFSET = struct.Struct("<Q")
LOCATOR_SIZE = frames.PREFIX.size + OFFSET.size
MOST_KEYFRAMES = schema.LONGEST_RECORDING // 10**9  # more than one a second is damage
ROOM, ROOM_A_KEYFRAME = 256, 8  # that an ending takes at most


@dataclass(frozen=True)
class Ending:
    reason: str
    keyframes: list[int]  # their offsets in the file

    def frames_at(self, offset: int) -> bytes:
        steps = columns.planes(np.diff(self.keyframes, prepend=0)) if self.keyframes else np.zeros((0, 0), np.uint8)
        payload = frames.pack({"ending": self.reason, "index": steps.shape}, steps.tobytes())
        return frames.framed(payload) + frames.framed(OFFSET.pack(offset), Kind.LOCATOR)


def read_ending(stream: BinaryIO, size: int) -> Ending | None:
    """None for a recording that was cut short, is damaged there, or has format 1."""
    try:
        locator = next(frames.read_frames(stream, max(size - LOCATOR_SIZE, 0)))
        if locator.kind != Kind.LOCATOR or (offset := OFFSET.unpack(locator.payload or b"")[0]) > size:
            return None
        meta, data = frames.unpack(next(frames.read_frames(stream, offset)).payload)
        width, count = schema.checked(meta["index"], tuple[int, int])
        if count > MOST_KEYFRAMES or (count and not width):
            return None
        offsets = np.cumsum(columns.numbers(data, count, width)).clip(0, size)
        return Ending(schema.checked(meta["ending"], str), offsets.tolist())
    except (*frames.DAMAGE, struct.error, StopIteration):
        return None
