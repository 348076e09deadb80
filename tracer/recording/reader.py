"""Reads a recording, trusting nothing in it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from tracer.arrays.records import NO_RECORDS
from tracer.errors import CgtraceError
from tracer.model.trace import STOPPED, Chunk, Header
from tracer.recording import format1, frames, schema
from tracer.recording.ending import read_ending
from tracer.recording.frames import DAMAGE, Frame, Kind
from tracer.recording.keyframes import Keyframe
from tracer.units import LONGEST_TIME, counted

FIRST_FRAME = len(frames.MAGIC)
KEYFRAMES_TRIED = 3  # in a row, when they are damaged too


class Recording:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            fix = "give the file that `cgtrace record -o FILE` wrote"
            raise CgtraceError(f"{path} {'is not a file' if path.exists() else 'does not exist'}; {fix}")
        self._size = path.stat().st_size
        self._keyframe_at = lru_cache(maxsize=KEYFRAMES_TRIED)(self._read_keyframe)
        with path.open("rb") as stream:
            has_magic = stream.read(FIRST_FRAME) == frames.MAGIC
            if not has_magic and not next(frames.read_frames(stream, FIRST_FRAME), Frame(0, 0, None)).payload:
                raise CgtraceError(f"{path} is not a cgtrace recording; make one with `cgtrace record -o FILE`")
            self._ending = read_ending(stream, self._size)
            self.format, self.header = self._read_header(stream)
        self._reason = self._ending and self._ending.reason
        self._is_cut, self._damaged = False, 0

    def _read_header(self, stream: BinaryIO) -> tuple[int, Header]:
        """From the first frame or, if that is damaged, from a keyframe."""

        def keyframe_offsets() -> Iterator[int]:
            yield from self._keyframes[:KEYFRAMES_TRIED]

        for offset in chain([FIRST_FRAME], keyframe_offsets()):
            with suppress(*DAMAGE, StopIteration):
                meta, _ = frames.unpack(next(frames.read_frames(stream, offset)).payload)
                if (version := schema.checked(meta["format"], int)) > schema.FORMAT_VERSION:
                    raise CgtraceError(f"{self.path} has format {version}, from a newer cgtrace; upgrade to read it")
                return version, schema.header_from(meta)
        raise CgtraceError(f"the header of {self.path} is cut short or damaged; copy the file again")

    @cached_property
    def _keyframes(self) -> list[int]:
        """Their offsets. With no index, the frames are hopped over one by one."""
        if self._ending:
            return self._ending.keyframes
        with self.path.open("rb", buffering=0) as stream:
            hopped = frames.read_frames(stream, FIRST_FRAME, with_payloads=False)
            return [frame.offset for frame in hopped if frame.kind == Kind.KEYFRAME]

    def _read_keyframe(self, offset: int) -> Keyframe | None:
        with self.path.open("rb") as stream, suppress(*DAMAGE, StopIteration):
            return Keyframe.of(next(frames.read_frames(stream, offset)).payload)
        return None

    def _keyframe_before(self, time: int) -> tuple[int, Keyframe] | None:
        def time_of(offset: int) -> int:
            """A damaged one seems too late, which errs toward reading more."""
            return keyframe.time if (keyframe := self._keyframe_at(offset)) else LONGEST_TIME

        later = bisect_right(self._keyframes, time, key=time_of)
        keyframe = self._keyframe_at(self._keyframes[later - 1]) if later else None
        return (self._keyframes[later - 1], keyframe) if keyframe and keyframe.time <= time else None

    def _mended(self, chunk: Chunk, offset: int, missing_since: int) -> Chunk:
        """For a chunk that follows damage: marks the gap, and takes what was described in it from a keyframe."""
        if chunk.start > missing_since:
            chunk.gaps.append((missing_since, chunk.start))
        # The one just before the chunk serves if it is of the same moment.
        first = max(bisect_left(self._keyframes, offset) - 1, 0) if self.format > 1 else 0
        nearby = map(self._keyframe_at, self._keyframes[first : first + KEYFRAMES_TRIED] if self.format > 1 else ())
        keyframe = next((each for each in nearby if each and each.time >= chunk.start), None)
        return keyframe.restated_in(chunk) if keyframe else chunk

    def _chunks(self, offset: int, time: int, progress: Callable[[float], None]) -> Iterator[Chunk]:
        has_begun = offset > FIRST_FRAME  # the first chunk takes no time, so its loss shows as no gap
        with self.path.open("rb") as stream:
            for frame in frames.read_frames(stream, offset):
                if frame.kind != Kind.PLAIN or frame.offset == FIRST_FRAME:
                    continue
                try:
                    meta, data = frames.unpack(frame.payload)
                    if "ending" in meta:
                        self._reason = str(meta["ending"])
                        continue
                    chunk = schema.chunk_from(meta, data, time)
                except DAMAGE:
                    self._damaged += 1
                    continue
                follows_damage = chunk.start > time or (chunk.end > 0 and not has_begun)
                chunk = self._mended(chunk, frame.offset, time) if follows_damage else chunk
                time, has_begun = chunk.end, True
                progress((frame.offset - offset) / (self._size - offset))
                yield chunk
        self._is_cut = not self._reason

    def chunks(self, since: int = 0, progress: Callable[[float], None] = lambda share: None) -> Iterator[Chunk]:
        """All from `since` on, and as few before it as the keyframes allow."""
        self._damaged = 0
        if self.format == 1:
            yield from format1.migrated(self._chunks(FIRST_FRAME, 0, progress))
        elif since > 0 and (found := self._keyframe_before(since)):
            offset, keyframe = found
            yield keyframe.restated_in(Chunk(keyframe.time, keyframe.time, NO_RECORDS))
            yield from self._chunks(offset, keyframe.time, progress)
        else:
            yield from self._chunks(FIRST_FRAME, 0, progress)

    def notes(self) -> list[str]:
        """What a reader should know about the file, as far as it has been read."""
        notes = ["The recording is incomplete: it was cut short, and is read up to the cut."] * self._is_cut
        if self._damaged:
            notes.append(f"Skipped {counted(self._damaged, 'damaged chunk')} of the recording.")
        if self._reason and self._reason != STOPPED:
            notes.append(f"The recording ended because {self._reason}.")
        return notes
