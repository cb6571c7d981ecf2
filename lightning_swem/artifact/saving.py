"""Replaces the model in a folder so that neither the earlier nor the new one is lost, wherever the save stops.

Both models first lie whole in a stage inside the folder. The config then gives way to a marker that every loader
refuses, the other files move in, and the new config comes last. Where Linux allows it, a copy of the folder takes its
name meanwhile, so that nobody sees the marker.
"""

import ctypes
import filecmp
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

from lightning_swem.artifact.folder import (
    CARD_FILE,
    CONFIG_FILE,
    EARLIER,
    IMPORTED_FILE,
    NEW,
    OWN_FILES,
    UNFINISHED_TYPE,
    UnfinishedModelError,
    config_value,
    holds_model,
    is_edited,
    json_file,
    outdated_by,
    read_config,
)
from lightning_swem.artifact.remote_code import MODEL_CODE, read_code
from lightning_swem.core.errors import InputError
from lightning_swem.core.files import cause_of, check_writable, create_file, move, reword, staged_folder, unique_name
from lightning_swem.core.notices import notice

_STAGE = ".saving-model"
_LOCK_SECONDS = 300  # saves to one folder take turns
_MOST_LINKED_FILES = 10_000  # a larger folder would take too long to copy
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def check_destination(folder: Path, names: Iterable[str] = OWN_FILES) -> None:
    """Refuse a path where saving a model would fail, or would overwrite anything but an earlier model."""
    check_writable(folder, f"The model cannot be saved to {folder}")
    if clashes := [name for name in names if (folder / name).exists()]:
        try:
            with suppress(UnfinishedModelError):
                read_config(folder, may_be_imported=True)
        except InputError as error:
            problem = f"Saving would overwrite {folder / clashes[0]}, which is not part of a model that we can replace"
            raise InputError(f"{problem}; choose another folder.") from error


def write_model(folder: Path, files: Mapping[str, bytes], *, keep_card: bool = False) -> None:
    """Write these files in place of any earlier model's. The folder's other files stay.

    If that fails, the earlier model is put back and the new one is kept elsewhere, and the error says where both are.

    Args:
        keep_card: Whether to keep the earlier card under another name even if nobody has edited it.
    """
    check_destination(folder, files)
    backup = None
    if CARD_FILE in files and (folder / CARD_FILE).is_file():
        card = (folder / CARD_FILE).read_bytes()
        if card != files[CARD_FILE] and (keep_card or is_edited(card)):
            backup = f"README.{zlib.crc32(card):08x}.md"
            files = {**files, backup: card}
    with ExitStack() as stages:
        try:
            _save(folder.resolve(), files, stages)
        except BaseException as error:
            stages.close()  # which makes room for the copy that is kept
            outcome = keep_elsewhere(files, folder.resolve())
            if stage := config_value(folder, "stage"):
                outcome += f", and what the folder held is in {folder / stage / EARLIER}"
            elif holds_model(folder):
                outcome = f"the earlier model is still there, and {outcome}"
            if isinstance(error, OSError):
                raise reword(error, f"The model was not saved to {folder} ({cause_of(error)}); {outcome}.") from error
            error.add_note(f"The save to {folder} was cut short; {outcome}.")
            raise
    if backup:
        notice(f"{folder / CARD_FILE} may say things that the new card does not, so it is kept as {backup}.")


def keep_elsewhere(files: Mapping[str, bytes], folder: Path | None = None) -> str:
    """Write a model that could not be saved to a new folder, and return a clause that says where.

    That lies in or beside the `folder` that it was meant for or, failing that, in the system's temporary folder.
    """
    name = folder.name[:50] if folder else "lightning-swem"
    for parent in (folder, folder and folder.parent, None):
        with suppress(OSError), ExitStack() as undo:
            kept = Path(tempfile.mkdtemp(prefix=f"{name}-unsaved-", dir=parent))
            undo.callback(shutil.rmtree, kept)
            _write_files(kept, files, like=kept)
            undo.pop_all()
            return f"the new model is in {kept}"
    return "the new model could not be written to the temporary folder either"


def _save(folder: Path, files: Mapping[str, bytes], stages: ExitStack) -> None:
    """Stage the files and install them, or put the earlier ones back. Closing `stages` cleans up and unlocks."""

    def new_stage(home: Path, name: str) -> Path:
        # While the config is a marker, the stage that it names holds the only whole models.
        staging = staged_folder(home, name, "save", _LOCK_SECONDS, 0o777, keep=lambda: config_value(folder, "stage"))
        stage = stages.enter_context(staging) / unique_name("save")
        _write_files(stage / NEW, files, like=folder)
        return stage

    if not folder.exists():
        stage = new_stage(folder.parent, f".{folder.name[:50]}{_STAGE}")
        if not folder.exists():  # another save may have made it meanwhile
            move(stage / NEW, folder)
            return
    stage = new_stage(folder, _STAGE)
    names = set(files)
    if (folder / CONFIG_FILE).exists():
        names |= outdated_by(files)
        if MODEL_CODE in files or IMPORTED_FILE in files:
            names.update(read_code(folder))
    _link_files(folder, stage / EARLIER, names)
    try:
        with _hide_behind_copy(folder) as hidden:
            _install(hidden, stage.relative_to(folder), NEW, names)
    except BaseException:
        with suppress(OSError):
            # A file that could not be replaced, because Windows has it open, needs no putting back.
            unchanged = filecmp.cmpfiles(stage / EARLIER, folder, names, shallow=False)[0]
            if CONFIG_FILE not in unchanged:
                _install(folder, stage.relative_to(folder), EARLIER, names.difference(unchanged))
        raise


def _install(folder: Path, stage: Path, model: str, names: set[str]) -> None:
    """Give the folder these files of the `NEW` or `EARLIER` model, and delete those that the model lacks.

    The `stage` is relative to the folder, and keeps the model whole.
    """
    links = folder / stage / unique_name("moving")
    _link_files(folder / stage / model, links, names)
    marker = json_file({"model_type": UNFINISHED_TYPE, "stage": str(stage)})
    _write_files(links, {UNFINISHED_TYPE: marker}, like=folder)
    move(links / UNFINISHED_TYPE, folder / CONFIG_FILE)
    for name in (*sorted(names - {CONFIG_FILE}), CONFIG_FILE):
        if (links / name).exists():
            move(links / name, folder / name)
        else:
            (folder / name).unlink(missing_ok=True)


def _write_files(folder: Path, files: Mapping[str, bytes], like: Path) -> None:
    """Write each file with the mode of its namesake in `like`, or else of the config there."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        namesake = like / name
        with create_file(folder / name, namesake if namesake.exists() else like / CONFIG_FILE) as file:
            file.write(content)


def _link_files(source: Path, target: Path, names: set[str]) -> None:
    """Make the folder `target`, with those of these files that `source` has."""
    target.mkdir()
    for name in names:
        path = (source / name).resolve()
        if path.exists():
            try:
                os.link(path, target / name)
            except OSError:  # FAT and many network drives have no hard links
                shutil.copy(path, target / name)


@contextmanager
def _hide_behind_copy(folder: Path) -> Iterator[Path]:
    """Swap a folder with a copy of hard links, and yield where the folder now lies. Its changes then show all at once.

    The folder itself comes back, so that shells and mounts that hold it stay valid. After an error the copy stays.
    There is no swap off Linux, on NFS, at a mount point, around the working directory or with very many files.
    """
    hidden = folder.parent / f"{_STAGE}-{zlib.crc32(os.fsencode(folder.name)):08x}"
    shutil.rmtree(hidden, ignore_errors=True)  # a killed save's
    is_swapped = False
    try:
        with suppress(OSError, AttributeError):  # an old C library lacks `renameat2`
            is_huge = any(islice(folder.rglob("*"), _MOST_LINKED_FILES, None))
            if sys.platform == "linux" and not is_huge and not Path.cwd().is_relative_to(folder):
                shutil.copytree(folder, hidden, symlinks=True, copy_function=os.link)
                _swap(folder, hidden)
                is_swapped = True
        yield hidden if is_swapped else folder
        if is_swapped:
            _swap(folder, hidden)
    finally:
        shutil.rmtree(hidden, ignore_errors=True)


def _swap(one: Path, other: Path) -> None:
    """Exchange two names in one step, which Python has no function for."""
    if ctypes.CDLL(None).renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE):
        raise OSError("Two folders could not be swapped")
