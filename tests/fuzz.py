"""Feeds the readers mangled recordings and logs, under a memory cap: python -m tests.fuzz [SECONDS [SEED]]"""

import gzip
import random
import resource
import signal
import struct
import sys
import tempfile
import time
import traceback
from compression import zstd
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import orjson

from tests.formats.editing import ODD_NUMBERS, frames_of, number_columns, with_frames
from tests.formats.test_logs import LOGS, log_text
from tests.lab import Recording
from tests.simulator.world import write
from tracer.cli.main import cgtrace
from tracer.errors import CgtraceError
from tracer.recording import frames, reader

SAMPLE = Path(__file__).parent / "fixtures" / "format-2.cgtrace"
MEMORY_CAP, LONGEST_CASE = 1 << 30, 10
ODD_JSON = (*ODD_NUMBERS, -(2**62) + 1, 2**62 - 1, 1.5, "", "²", "\x1b", "9" * 5000, None, True, [], [[5, 1]], {})
ODD_TEXT = (
    b'"',
    b",",
    b";",
    b"\t",
    b"\n",
    b"\0",
    b"\xff",
    b"{",
    b"[" * 999,
    b"-",
    b"9" * 30,
    b"1e999",
    b"NaN",
    b"null",
)


def mangle_bytes(chance, data):
    for _ in range(chance.randint(1, 4)):
        place, other = chance.randint(0, len(data)), chance.randint(0, len(data))
        inserted = chance.choice([chance.choice(ODD_TEXT), chance.randbytes(2), data[other : other + 40], b""])
        data = data[:place] + inserted + data[place + chance.choice([0, 1, len(inserted), 30]) :]
    return data


def mangle_json(chance, value):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD_JSON)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value, dict) and chance.random() < 0.1:
        value[str(chance.choice(ODD_JSON))] = value.pop(key)
    else:
        value[key] = mangle_json(chance, value[key])
    return value


def with_a_mangled_frame(chance, path):
    """Checksums are made to fit, or the reader would stop at them."""
    every = frames_of(SAMPLE)
    index = chance.randrange(len(every) - 1)  # the last is no more than an offset
    meta, data = frames.unpack(every[index].payload)
    meta, data = (
        (mangle_json(chance, meta), data) if chance.random() < 0.7 else (meta, mangle_bytes(chance, bytes(data)))
    )
    described = orjson.dumps(meta)
    every[index] = every[index]._replace(payload=zstd.compress(struct.pack("<I", len(described)) + described + data))
    with_frames(path, every)


def with_odd_numbers(chance, path):
    recording = reader.Recording(SAMPLE)
    chunks = list(recording.chunks())
    for column in chance.choices(number_columns(chunks), k=chance.randint(1, 12)):
        row = chance.randrange(len(column))
        column[row : chance.choice([row + 1, None])] = chance.choice([*ODD_NUMBERS, chance.choice(column)])
    write(path, recording.header, chunks)


def one_case(chance, logs, directory):
    """Writes the input, and returns the command that reads it."""
    path, out = directory / "input", ["-o", directory / "out", "--force"]
    if chance.random() < 0.4:
        log = chance.choice(logs)[: chance.choice([600, 3000, None])]
        is_packed = chance.random() < 0.1
        path.write_bytes(mangle_bytes(chance, gzip.compress(log, mtime=0) if is_packed else log))
        return [*chance.choice([["report"], ["export", *out]]), SAMPLE, "--requests", path]
    chance.choice([with_a_mangled_frame, with_odd_numbers])(chance, path)
    commands = [
        ["report"],
        ["report", "--from", "10.5s"],
        ["report", "--html", *out[1:]],
        ["export", *out],
        ["export", "--format", "perfetto", *out],
        ["export", "--format", "parquet", "-o", directory / "tables", "--force"],
        ["whatif", "--limit", "500m"],
        ["diff", SAMPLE],
    ]
    return [*chance.choice(commands), path]


def give_up(*_):
    raise RuntimeError(f"over {LONGEST_CASE} s")


def main(seconds=300, seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    signal.signal(signal.SIGALRM, give_up)
    sample, failures, first, deadline = Recording(SAMPLE), 0, seed, time.monotonic() + seconds
    logs = [log_text(sample, name).encode() for name in LOGS]
    with tempfile.TemporaryDirectory() as directory, Path(directory, "printed").open("w") as sink:
        while seed == first or time.monotonic() < deadline:
            command = list(map(str, one_case(random.Random(seed), logs, Path(directory))))
            signal.alarm(LONGEST_CASE)
            try:
                with redirect_stdout(sink), redirect_stderr(sink), suppress(CgtraceError):
                    cgtrace.main(command, standalone_mode=False)
            except Exception:
                failures += 1
                print(f"seed {seed}, {command[0]}: {traceback.format_exc(-2)}")
            seed += 1
    signal.alarm(0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{seed - first} cases, {failures} failures, at most {peak:.0f} MB")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
