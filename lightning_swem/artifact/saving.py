"""Replacing the model in a folder so that neither the earlier nor the new one is lost, wherever that stops."""

import ctypes
import filecmp
import json
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from lightning_swem.artifact.folder import (
    CARD_FILE,
    CONFIG_FILE,
    EARLIER,
    NEW,
    OWN_FILES,
    UNFINISHED_TYPE,
    UnfinishedModelError,
    outdated_by,
    read_config,
)
from lightning_swem.artifact.markdown import is_generated
from lightning_swem.core.errors import InputError
from lightning_swem.core.files import cause_of, check_writable, created, held, move, reworded, unique_name
from lightning_swem.core.notices import notice

_STAGE = ".saving-model"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_MOST_LINKED_FILES = 10_000
_LOCK_SECONDS = 30  # the lock may also be that of a `flock` command that is waiting for us


def check_destination(folder: Path, names: Iterable[str] = OWN_FILES) -> None:
    """Refuse a path where saving a model would fail, or would overwrite anything but an earlier model."""
    check_writable(folder, f"The model cannot be saved to {folder}")
    if clashes := [name for name in names if (folder / name).exists()]:
        try:
            with suppress(UnfinishedModelError):
                read_config(folder, may_be_imported=True)
        except InputError as error:
            message = f"Saving would overwrite {folder / clashes[0]}, which is not part of a model that we can replace"
            raise InputError(f"{message}; choose another folder.") from error


def write_model(folder: Path, files: Mapping[str, Any], *, amends_card: bool = False) -> None:
    """Write these bytes by their names, in place of any earlier model's. The folder's other files stay.

    If that fails, the earlier model is put back and the new one is kept elsewhere, and the error says where both are.

    Args:
        amends_card: Whether the new card was made from the folder's own, and so has its edits.
    """
    check_destination(folder, files)
    edited = {} if amends_card else _edited_card(folder, files)
    save = _Save(folder.resolve(), {**files, **edited})
    with _locked(save.folder.parent):
        try:
            save.run()
        except OSError as error:
            problem = f"The model was not saved to {folder} ({cause_of(error)})"
            raise reworded(error, f"{problem}; {save.recover()}.") from error
        except BaseException as error:
            error.add_note(f"The save to {folder} was cut short; {save.recover()}.")
            raise
    for name in edited:
        notice(f"{folder / CARD_FILE} may have been edited, so it is kept as {name} beside the new card.")


def _edited_card(folder: Path, files: Mapping[str, Any]) -> dict[str, bytes]:
    """By a new name, a card that these files would replace, unless it is still as it was generated."""
    if CARD_FILE not in files or not (folder / CARD_FILE).is_file():
        return {}
    card = (folder / CARD_FILE).read_bytes()
    return {} if is_generated(card) or card == files[CARD_FILE] else {f"README.{zlib.crc32(card):08x}.md": card}


def keep_elsewhere(files: Mapping[str, Any]) -> str:
    """For a model that cannot go where it should. Returns a clause that says what became of it."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="lightning-swem-unsaved-"))
        try:
            _write_files(folder, files, like=folder)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError:
        return "the new model could not be written to the temporary folder either"
    return f"the new model is in {folder}"


class _Save:
    """The new model is written to a stage first, which keeps it whole until the folder has it."""

    def __init__(self, folder: Path, files: Mapping[str, Any]) -> None:
        self.folder, self._files = folder, files
        self._stand_in = folder.with_name(f".{folder.name[:50]}{_STAGE}")
        self._stage = self._new = self._stand_in.with_name(unique_name(self._stand_in.name))
        self._replaced = list(files)
        self._is_staged = self._is_moving = self._is_done = False

    def run(self) -> None:
        folder, is_first = self.folder, not self.folder.exists()
        if not is_first:
            self._stage = folder / unique_name(_STAGE)
            self._new = self._stage / NEW
            self._replaced += outdated_by(self._files) if (folder / CONFIG_FILE).exists() else ()
        self._new.mkdir(parents=True)
        _write_files(self._new, self._files, like=folder)
        self._is_staged = True
        _remove_stages(folder.parent, self._stand_in.name, but=self._stage)
        if is_first:
            move(self._new, folder)
            return
        if not self._swapped_in():
            _link(folder, self._stage / EARLIER, self._replaced)
            self._is_moving = True
            _move_in(self._stage, self._replaced)
        self._is_done = True
        _remove_stages(folder, _STAGE)  # only now, since that of a killed save may hold the only whole models

    def _swapped_in(self) -> bool:
        """Have a finished copy of the folder, made of hard links, take its name while the folder gets the new files.

        The folder itself comes back afterwards, so that shells and mounts that hold it stay valid. Returns False where
        the two cannot be swapped: off Linux, on NFS, at a mount point, around the working directory or very many files.
        """
        folder, stand_in, sizes = self.folder, self._stand_in, []

        def left_out(directory: str, names: list[str]) -> list[str]:
            sizes.append(len(names))
            if sum(sizes) > _MOST_LINKED_FILES:
                raise OSError("The folder is too large to link.")
            return [self._stage.name, *self._replaced] if Path(directory) == folder else []

        try:
            with suppress(OSError):  # once they are swapped, the copy can stay: it is whole
                if sys.platform == "linux" and not folder.is_mount() and not Path.cwd().is_relative_to(folder):
                    shutil.copytree(folder, stand_in, symlinks=True, ignore=left_out, copy_function=os.link)
                    for name in self._files:
                        os.link(self._new / name, stand_in / name)
                    self._is_done = _swap(folder, stand_in)
                if self._is_done:
                    _move_in(stand_in / self._stage.name, self._replaced)
                    _swap(folder, stand_in)
        finally:
            shutil.rmtree(stand_in, ignore_errors=True)
        return self._is_done

    def recover(self) -> str:
        """After an error. Returns a clause that says where the models are."""
        folder, stage, earlier = self.folder, self._stage, self._stage / EARLIER
        if self._is_done:
            return "the new model is in place all the same"
        if self._is_moving:
            try:  # a file that could not be replaced, since Windows has it open, needs no putting back
                changed = [name for name in self._replaced if not _is_same(earlier / name, folder / name)]
                _put(_link(earlier, stage / "returning", changed), folder, changed)
            except OSError:
                return f"the new model is in {self._new}, and what the folder held is in {earlier}"
        unchanged = "the earlier model is still there, and " * os.path.exists(folder / CONFIG_FILE)  # noqa: PTH110
        kept = stage.with_name(unique_name(f"{folder.name[:50]}-unsaved"))
        if self._is_staged:
            try:
                move(self._new, kept)
            except OSError:
                return f"{unchanged}the new model is in {self._new}"
        shutil.rmtree(stage, ignore_errors=True)
        return unchanged + (f"the new model is in {kept}" if self._is_staged else keep_elsewhere(self._files))


def _write_files(folder: Path, files: Mapping[str, Any], like: Path) -> None:
    """Each gets the mode of its namesake in `like`, or else of the config there."""
    for name, content in files.items():
        with created(folder / name, like / (name if (like / name).exists() else CONFIG_FILE)) as file:
            file.write(content)


def _remove_stages(folder: Path, start: str, but: Path | None = None) -> None:
    with suppress(OSError):
        for stage in [path for path in folder.iterdir() if path.name.startswith(start) and path != but]:
            shutil.rmtree(stage, ignore_errors=True)


def _link(source: Path, target: Path, names: Iterable[str]) -> Path:
    """Make a folder with those of these files that `source` has."""
    target.mkdir()
    for name in {name for name in names if (source / name).exists()}:
        try:
            os.link((source / name).resolve(), target / name)
        except OSError:  # FAT and many network drives have no hard links
            shutil.copy(source / name, target / name)
    return target


def _move_in(stage: Path, names: list[str]) -> None:
    """Into the stage's parent. Until the last file has moved, the config keeps any loader from taking a mixture."""
    folder, moving = stage.parent, _link(stage / NEW, stage / "moving", names)
    with created(stage / UNFINISHED_TYPE, like=folder / CONFIG_FILE) as file:
        file.write(json.dumps({"model_type": UNFINISHED_TYPE, "stage": stage.name}).encode())
    move(stage / UNFINISHED_TYPE, folder / CONFIG_FILE)
    _put(moving, folder, names)


def _put(source: Path, folder: Path, names: list[str]) -> None:
    """Move these files, the config last. One that `source` lacks is deleted."""
    for name in sorted(dict.fromkeys(names), key=lambda name: name == CONFIG_FILE):
        if (source / name).exists():
            move(source / name, folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def _is_same(one: Path, other: Path) -> bool:
    return filecmp.cmp(one, other, shallow=False) if one.exists() and other.exists() else one.exists() == other.exists()


def _swap(one: Path, other: Path) -> bool:
    """Exchange two names in one step, which Python has no function for. Returns whether the system could."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Have saves within this folder take turns, where the system can lock one."""
    with ExitStack() as stack:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            _take_lock(folder, stack)
        yield


def _take_lock(folder: Path, stack: ExitStack) -> None:
    try:
        import fcntl
    except ImportError:  # Windows locks no folder
        stack.enter_context(held(folder / f"{_STAGE}.lock", _LOCK_SECONDS))
        return
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    is_held, stop = retry_if_exception_type(BlockingIOError), stop_after_delay(_LOCK_SECONDS)
    retrying = Retrying(stop=stop, wait=wait_fixed(0.01), retry=is_held, reraise=True)
    retrying(fcntl.flock, descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child may still hold the descriptor
