"""Replacing a file so that it is never half written, and keeps who may read it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from lightning_swem.core.errors import InputError
from lightning_swem.core.permissions import restrict_to_all

OWNER_ONLY = 0o600
_IN_USE = (5, 32, 33)  # Windows' codes, when a reader or a virus scanner has the file open


def check_writable(folder: Path, problem: str) -> None:
    """Refuse a folder that can be neither written to nor made. `problem` starts the sentence."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not existing.is_dir():
        raise InputError(f"{problem}, because {existing} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{problem}, because {existing} is not writable.")


def make_private_folder(folder: Path) -> None:
    """One of ours, which only its owner may enter, even if it was there before."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(OSError):  # not every file system has modes
        folder.chmod(0o700)


def unique_name(start: str) -> str:
    # `tempfile` would make what it names private, and on Windows a file stays so when it is moved out.
    return f"{start}-{os.urandom(4).hex()}"


@contextmanager
def created(path: Path, like: Path) -> Iterator[IO[bytes]]:
    """A new file, with the mode and, as far as we may give them, the group and owner of any file at `like`."""
    with path.open("wb") as file:
        if like.is_file():
            status = like.stat()
            with suppress(OSError, AttributeError):  # Windows has no chown
                os.chown(path, -1, status.st_gid)
                os.chown(path, status.st_uid, -1)
            with suppress(OSError):  # nor has every file system modes
                shutil.copymode(like, path)
        yield file
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file


@retry(
    retry=retry_if_exception(lambda error: getattr(error, "winerror", None) in _IN_USE),
    stop=stop_after_delay(2),
    wait=wait_fixed(0.05),
    reraise=True,
)
def move(source: Path, target: Path) -> None:
    source.replace(target)


@contextmanager
def replacing(path: Path, sources: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """A file that takes this name once it is whole. If it cannot, it is kept beside it, and the error says where.

    It is no more readable than the `sources` that it is made from.
    """
    check_writable(path.parent, f"{path} cannot be written")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(unique_name(f".{path.name[:50]}"))
    try:
        with naming(path, partial), created(partial, like=path) as file:
            restrict_to_all(partial, sources)
            yield file
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
    try:
        move(partial, path)
    except OSError as error:
        raise reworded(error, f"{path} cannot be replaced ({cause_of(error)}); the new one is {partial}.") from error


@contextmanager
def naming(path: Path, stand_in: Path | None = None) -> Iterator[None]:
    """The system's error about a write, such as of a full disk, names no file."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(stand_in)):
            error.filename = str(path)
        raise


def cause_of(error: OSError) -> str:
    return error.strerror or str(error)


def reworded(error: OSError, sentence: str) -> OSError:
    return OSError(error.errno, sentence) if error.errno else OSError(sentence)


@contextmanager
def held(lock: Path, seconds: float) -> Iterator[bool]:
    """Yield whether the lock came free within this time. It leaves no file behind, and ends with a killed process."""
    from filelock import FileLock, Timeout

    try:
        holder = FileLock(lock).acquire(seconds)
    except Timeout:
        holder = None
    if holder is None:
        yield False
        return
    with holder:
        try:
            yield True
        finally:
            with suppress(OSError):  # on Windows, where it is still open, `filelock` removes it
                lock.unlink()
