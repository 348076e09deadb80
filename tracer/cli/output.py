"""Output files. cgtrace often runs as root, so it never writes through a symlink."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tracer.errors import CgtraceError
from tracer.host.processes import invoking_user


def is_stdout(path: Path | None) -> bool:
    return str(path) == "-"


def check(path: Path, force: bool, *inputs: Path | None) -> None:
    """Refuses before any work is done."""
    if is_stdout(path):
        if sys.__stdout__ is None:
            raise CgtraceError("cannot write to stdout, which is closed; give -o a file name")
        return
    if path.is_symlink():
        raise CgtraceError(f"{path} is a symlink, which cgtrace does not follow; give the real path, or - for stdout")
    if path.is_fifo() and path.stat().st_uid not in (os.geteuid(), *(invoking_user() or ())[:1]):
        raise CgtraceError(f"{path} is another user's pipe; choose another name")
    if path.is_dir():
        raise CgtraceError(f"{path} is a directory; give the name of a file")
    if not path.parent.is_dir():
        raise CgtraceError(f"cannot write {path}: {path.parent} is not a directory; create it first")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise CgtraceError(f"{path} is also the input; choose another name for the output")
    if path.is_file() and not force:
        raise CgtraceError(f"{path} exists; choose another name, or add --force to replace it")


def check_directory(directory: Path, files: Iterable[Path], force: bool) -> None:
    if is_stdout(directory) or directory.is_file():
        raise CgtraceError(f"this format is a file for each table, and {directory} is not a directory; give -o one")
    for path in files if directory.is_dir() and not directory.is_symlink() else [directory]:
        check(path, force)


def make_directory(directory: Path) -> None:
    if not directory.is_dir():
        directory.mkdir()
        descriptor = os.open(directory, os.O_DIRECTORY | os.O_NOFOLLOW)
        _hand_over(descriptor)
        os.close(descriptor)


def _hand_over(descriptor: int) -> None:
    if user := invoking_user():
        with suppress(PermissionError):  # some filesystems have no owners
            os.fchown(descriptor, *user)


@contextmanager
def _opened(path: Path, shown: Path, flags: int) -> Iterator[BinaryIO]:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o666)
    except OSError as error:
        raise CgtraceError(f"cannot write {shown}: {error.strerror}; choose another place") from error
    if flags & os.O_CREAT:
        _hand_over(descriptor)
    with os.fdopen(descriptor, "wb") as stream:
        yield stream


def _is_device(path: Path) -> bool:
    return path.exists() and (stat.S_ISCHR(path.lstat().st_mode) or stat.S_ISFIFO(path.lstat().st_mode))


@contextmanager
def growing(path: Path) -> Iterator[tuple[BinaryIO, Callable[[], None]]]:
    """Yields a stream, and a function that gives it its name. Until that is called, whatever had the name stays."""
    if is_stdout(path):
        yield sys.stdout.buffer, lambda: None
    elif _is_device(path):
        with _opened(path, path, 0) as stream:
            yield stream, lambda: None
    else:
        draft = path.with_name(f".cgtrace-{os.urandom(6).hex()}")

        def publish() -> None:
            draft.replace(path)

        try:
            with _opened(draft, path, os.O_CREAT | os.O_EXCL) as stream:
                yield stream, publish
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def whole(path: Path) -> Iterator[BinaryIO]:
    """For a file that is useful only when complete. A failure leaves what was there."""
    with growing(path) as (stream, publish):
        yield stream
        stream.flush()
        publish()
