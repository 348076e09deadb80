"""Appends chunks to a recording."""

import os
import stat
from dataclasses import asdict
from typing import BinaryIO

from tracer.recording import frames
from tracer.recording.chunk import FORMAT_VERSION, Chunk, Header
from tracer.units import show_size

FREE_SPACE_FLOOR = 256 << 20
LAST_FRAME_ROOM = 256


class Writer:
    def __init__(self, stream: BinaryIO, header: Header, max_size: int | None = None) -> None:
        self._stream, self._max_size = stream, max_size
        self.size = 0
        self.full: str | None = None  # why no more will be written
        self._write(frames.MAGIC + frames.encode({"format": FORMAT_VERSION, "header": asdict(header)}, {}))

    def _write(self, data: bytes) -> None:
        self._stream.write(data)
        self._stream.flush()
        self.size += len(data)

    def _lack_of_room(self, size: int) -> str | None:
        if self._max_size is not None and self.size + size + LAST_FRAME_ROOM > self._max_size:
            return f"it reached --max-size {show_size(self._max_size)}"
        if stat.S_ISREG(os.fstat(self._stream.fileno()).st_mode):
            disk = os.fstatvfs(self._stream.fileno())
            floor = min(FREE_SPACE_FLOOR, disk.f_blocks * disk.f_frsize // 20)
            if disk.f_blocks and disk.f_bavail * disk.f_frsize - size < floor:
                return f"the disk has under {show_size(floor)} free"
        return None

    def append(self, chunk: Chunk) -> None:
        frame = frames.encode({key: value for key, value in vars(chunk).items() if key != "tables"}, chunk.tables)
        self.full = self.full or self._lack_of_room(len(frame))
        if not self.full:
            self._write(frame)

    def finish(self, ending: str) -> None:
        self._write(frames.encode({"ending": self.full or ending}, {}))
