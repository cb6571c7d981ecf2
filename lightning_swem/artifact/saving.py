"""Replacing the model in a folder so that, wherever the process is killed, the folder holds the old one or the new."""

import ctypes
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from lightning_swem.artifact.folder import (
    CONFIG_FILE,
    DERIVED_FILES,
    OWN_FILES,
    UNFINISHED_TYPE,
    UnfinishedModelError,
    read_config,
)
from lightning_swem.base.errors import InputError

_STAGE = ".saving-model"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_MOST_LINKED_FILES = 10_000
_LOCK_SECONDS = 30  # the lock may also be that of a `flock` command that is waiting for us


def check_destination(folder: Path, names: Iterable[str] = OWN_FILES) -> None:
    """Refuse a path where saving a model would fail, or would overwrite anything but an earlier model."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"The model cannot be saved to {folder}, because {existing} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"The model cannot be saved to {folder}, because {existing} is not writable.")
    if clashes := [name for name in names if (folder / name).exists()]:
        try:
            with suppress(UnfinishedModelError):
                read_config(folder)
        except InputError as error:
            message = f"Saving would overwrite {folder / clashes[0]}, which is not part of a model that we can replace"
            raise InputError(f"{message}; choose another folder.") from error


def write_model(folder: Path, files: Mapping[str, Any]) -> None:
    """Write these bytes by their names, in place of any earlier model's. The folder's other files stay."""
    check_destination(folder, files)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _locked(folder.parent):
        beside = folder.with_name(f".{folder.name[:50]}{_STAGE}")
        for leftover in (beside, folder / _STAGE):  # of a save that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        is_new = not folder.exists()
        stage = beside if is_new else folder / _STAGE
        try:
            stage.mkdir()
            for name, content in files.items():
                _write_through(stage / name, content)
            if is_new:
                stage.rename(folder)
                return
            stale = [name for name in DERIVED_FILES if name not in files and (folder / CONFIG_FILE).exists()]
            with _stood_in_for(folder, beside, [*files, *stale]) as real:
                _move_in(real, list(files), stale)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def write_file(path: Path, content: bytes) -> None:
    """Replace one file, whole or not at all."""
    partial = path.with_name(f".{path.name[:50]}.{os.getpid()}")
    try:
        _write_through(partial, content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_through(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file


def _move_in(folder: Path, names: list[str], stale: list[str]) -> None:
    """Move the staged files into place. Until the last has moved, the config keeps any loader from taking a mixture."""
    stage = folder / _STAGE
    (stage / UNFINISHED_TYPE).write_text(json.dumps({"model_type": UNFINISHED_TYPE}))
    (stage / UNFINISHED_TYPE).replace(folder / CONFIG_FILE)
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    for name in sorted(names, key=lambda name: name == CONFIG_FILE):
        (stage / name).replace(folder / name)


@contextmanager
def _stood_in_for(folder: Path, beside: Path, replaced: list[str]) -> Iterator[Path]:
    """Yield where the folder now is, while a finished copy of it, made of hard links, has its name.

    The folder itself comes back afterwards, so that shells and mounts that hold it stay valid. Where the two cannot be
    swapped (off Linux, on NFS, at a mount point, around the working directory or very many files), it never leaves.
    """
    sizes: list[int] = []

    def left_out(directory: str, names: list[str]) -> list[str]:
        sizes.append(len(names))
        if sum(sizes) > _MOST_LINKED_FILES:
            raise OSError("The folder is too large to link.")
        return [_STAGE, *replaced] if Path(directory) == folder else []

    is_swapped = False
    try:
        if sys.platform == "linux" and not folder.is_mount():
            with suppress(OSError):
                if not Path.cwd().is_relative_to(folder):
                    shutil.copytree(folder, beside, symlinks=True, ignore=left_out, copy_function=os.link)
                    for path in (folder / _STAGE).iterdir():
                        os.link(path, beside / path.name)
                    is_swapped = _swap(folder, beside)
        yield beside if is_swapped else folder
        if is_swapped:  # after an error, the copy stays: it is whole
            _swap(folder, beside)
    finally:
        shutil.rmtree(beside, ignore_errors=True)


def _swap(one: Path, other: Path) -> bool:
    """Exchange two names in one step, which Python has no function for. Returns whether the system could."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Have saves within this folder take turns, where the system can lock one."""
    with ExitStack() as stack:
        with suppress(OSError, ImportError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            is_held, stop = retry_if_exception_type(BlockingIOError), stop_after_delay(_LOCK_SECONDS)
            retrying = Retrying(stop=stop, wait=wait_fixed(0.01), retry=is_held, reraise=True)
            retrying(fcntl.flock, descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child may still hold the descriptor
        yield
