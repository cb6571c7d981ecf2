"""Writes files and folders so that none is seen half written, or is more readable than what it was made from."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import sleep
from typing import IO

from lightning_swem.core.errors import InputError

OWNER_ONLY = 0o600
_GROUP = 0o070
_OTHERS = 0o007
_IN_USE = (5, 32, 33)  # Windows' error codes, when a reader or a virus scanner has the file open
_MOVE_PAUSES = (0.05, 0.15, 0.5, 1.3)  # seconds


def check_writable(folder: Path, problem: str) -> None:
    """Refuse a folder that can be neither written to nor made. `problem` starts the error's sentence."""
    existing = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
    if not existing.is_dir():
        raise InputError(f"{problem}, because {existing} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{problem}, because {existing} is not writable.")


def make_private_folder(folder: Path) -> None:
    """Make a folder that only its owner may enter, even if it was there before."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(OSError):  # not every file system has modes
        folder.chmod(0o700)


def unique_name(start: str) -> str:
    # `tempfile` would make what it names private, and on Windows a file stays so when it is moved out.
    return f"{start}-{os.urandom(4).hex()}"


@contextmanager
def create_file(path: Path, like: Path) -> Iterator[IO[bytes]]:
    """Open a new file with the mode and, as far as we may give them, the group and owner of any file at `like`."""
    with path.open("wb") as file:
        if like.is_file():
            with suppress(OSError, AttributeError):  # Windows has no chown
                os.chown(path, -1, like.stat().st_gid)
                os.chown(path, like.stat().st_uid, -1)
            with suppress(OSError):  # not every file system has modes
                shutil.copymode(like, path)
        yield file
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file


def move(source: Path, target: Path) -> Path:
    """Rename `source` over `target`. On Windows, wait a little for another program to close either."""
    for seconds in _MOVE_PAUSES:
        try:
            return source.replace(target)
        except OSError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
        sleep(seconds)
    return source.replace(target)


@contextmanager
def atomic_write(path: Path, sources: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """Open a file that takes the name `path` once it is whole, and is no more readable than its `sources`.

    If the rename fails, the file is kept beside `path`, and the error says where.
    """
    check_writable(path.parent, f"{path} cannot be written")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(unique_name(f".{path.name[:50]}"))
    try:
        with name_in_errors(path, partial), create_file(partial, like=path) as file:
            # One source stands for all those in its folder that have its mode and group.
            samples = {(source.parent, source.stat().st_mode, source.stat().st_gid): source for source in sources}
            for source in samples.values():
                restrict(partial, source)
            yield file
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
    try:
        move(partial, path)
    except OSError as error:
        raise reword(error, f"{path} cannot be replaced ({cause_of(error)}); the new one is {partial}.") from error


@contextmanager
def staged_folder(
    folder: Path,
    name: str,
    writer: str,
    seconds: float,
    mode: int = 0o700,
    keep: Callable[[], object] = lambda: False,
) -> Iterator[Path]:
    """Lock an output folder against writers of the same kind, and yield a stage in it for their unfinished files.

    The stage is cleared of what a killed writer left, and is removed at the end. So is a folder that was made for
    nothing. The lock ends with a killed process.

    Args:
        name: The stage's path within the folder.
        writer: What the error calls another writer that holds the lock.
        seconds: How long to wait for the lock.
        mode: That of the stage.
        keep: Returns whether the stage holds something that must outlive this writer.
    """
    from filelock import FileLock, Timeout

    stage = folder.resolve() / name
    lock = Path(f"{stage}.lock")

    def clear() -> None:
        if not keep():
            shutil.rmtree(stage, ignore_errors=True)

    with ExitStack() as cleanup:
        for parent in reversed(stage.parents):
            if not parent.exists():
                parent.mkdir(exist_ok=True)
                cleanup.callback(_attempt, parent.rmdir)
        try:
            cleanup.enter_context(FileLock(lock, seconds))
        except Timeout:
            raise InputError(
                f"Another {writer} is writing to {folder}; wait for it, or choose another folder."
            ) from None
        except (OSError, NotImplementedError):  # not every file system has locks
            pass
        cleanup.callback(_attempt, lock.unlink)  # on Windows, where it is still open, `filelock` removes it
        cleanup.callback(clear)
        clear()
        stage.mkdir(mode, exist_ok=True)
        yield stage


def _attempt(action: Callable[[], None]) -> None:
    with suppress(OSError):
        action()


@contextmanager
def name_in_errors(path: Path, stand_in: Path | None = None) -> Iterator[None]:
    """Make the system's errors name `path` if they name no file, as for a full disk, or name its `stand_in`."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(stand_in)):
            error.filename = str(path)
        raise


def cause_of(error: Exception) -> str:
    """Return an error's message, without the number and the path that an OSError adds."""
    return getattr(error, "strerror", None) or str(error)


def reword(error: OSError, sentence: str) -> OSError:
    """Return an error of the same kind with another message."""
    return OSError(error.errno, sentence) if error.errno else OSError(sentence)


def restrict(path: Path, source: Path) -> None:
    """Shut the group and others out of `path`, unless they can read `source`."""
    status = path.stat()
    group = source.stat().st_gid
    denied = _denied_bits(source.resolve(), path.resolve(), group)
    if status.st_gid != group and denied in (_GROUP, _OTHERS):  # it matters who is in the group
        try:
            os.chown(path, -1, group)
        except (OSError, AttributeError):  # Windows has no chown
            denied = _GROUP | _OTHERS
    if status.st_mode & denied:
        with suppress(OSError):  # not every file system has modes
            path.chmod(stat.S_IMODE(status.st_mode) & ~denied)


def _denied_bits(source: Path, path: Path, group: int) -> int:
    """Return the mode bits of those who cannot read `source`, or cannot pass a folder on the way to it."""
    denied = 0
    for step in (source, *source.parents):
        if path.is_relative_to(step):  # from here up, the same folders guard both
            break
        status = step.stat()
        others_bit = stat.S_IROTH if step == source else stat.S_IXOTH
        group_bit = others_bit << 3 if status.st_gid == group else others_bit
        if not status.st_mode & others_bit:
            denied |= _OTHERS
        if not status.st_mode & group_bit:
            denied |= _GROUP
    return denied
