"""Appends chunks to a recording."""

import os
import stat
from typing import BinaryIO

from tracer.model.trace import Chunk, Header
from tracer.recording import ending, frames, schema
from tracer.recording.keyframes import KeyframeMaker
from tracer.units import show_size

FREE_SPACE_FLOOR, FREE_SHARE_FLOOR = 256 << 20, 0.05  # the smaller is left free, for the host's own logs


class Writer:
    def __init__(self, stream: BinaryIO, header: Header, max_size: int | None = None) -> None:
        self._stream, self._header, self._max_size = stream, header, max_size
        self._maker = KeyframeMaker()
        self._keyframes: list[int] = []
        self.size = 0
        self.full: str | None = None  # why no more will be written
        self._write(frames.MAGIC + frames.framed(frames.pack(schema.opening(header))))

    def _write(self, data: bytes) -> None:
        self._stream.write(data)
        self._stream.flush()
        self.size += len(data)

    def _lack_of_room(self, size: int) -> str | None:
        for_ending = ending.ROOM + ending.ROOM_A_KEYFRAME * len(self._keyframes)
        if self._max_size is not None and self.size + size + for_ending > self._max_size:
            return f"it reached --max-size {show_size(self._max_size)}"
        if stat.S_ISREG(os.fstat(self._stream.fileno()).st_mode):
            disk = os.fstatvfs(self._stream.fileno())
            floor = min(FREE_SPACE_FLOOR, int(disk.f_blocks * disk.f_frsize * FREE_SHARE_FLOOR))
            if disk.f_blocks and disk.f_bavail * disk.f_frsize - size < floor:
                return f"the disk had under {show_size(floor)} free"
        return None

    def _write_keyframe(self) -> None:
        frame = frames.framed(self._maker.take().payload(self._header), frames.Kind.KEYFRAME)
        if not self._lack_of_room(len(frame)):
            self._keyframes.append(self.size)
            self._write(frame)

    def append(self, chunk: Chunk) -> None:
        frame = frames.framed(schema.chunk_payload(chunk))
        self.full = self.full or self._lack_of_room(len(frame))
        if not self.full:
            self._write(frame)
            self._maker.add(chunk)
            if self._maker.is_due:
                self._write_keyframe()

    def finish(self, reason: str) -> None:
        if self._maker.has_news:
            self._write_keyframe()
        self._write(ending.Ending(self.full or reason, self._keyframes).frames_at(self.size))
