"""The one check that a command writes over nothing that it reads. Files are told apart by identity, not by name."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from lightning_swem.artifact.folder import ONNX_FILE, OWN_FILES, TOKENIZER_FILES, holds_model
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import without_notices
from lightning_swem.data.folders import folder_parts, is_saved_dataset
from lightning_swem.data.paths import are_paths, expanded
from lightning_swem.data.readers.class_folders import class_files
from lightning_swem.data.sources import SPLIT_NAMES
from lightning_swem.text.packing import archive_and_member

# Ours, and those that `--vectors` and `--tokenizer` read in other libraries' models.
_MODEL_FILES = [name for name in OWN_FILES if name != ONNX_FILE]
_MODEL_FILES += ["*.safetensors*", "*.model", "*_tokens*.json", "vocab.*", "merges.txt", "0_StaticEmbedding/*"]


def refuse_overwriting(
    *outputs: Path | None,
    data: Iterable[Any] = (),
    models: Iterable[Any] = (),
    new_model: Path | None = None,
    other_splits: Mapping[str, str] | None = None,
) -> list[Path]:
    """Call it before any work. Standard output always counts as an output. A source that is not on disk is passed over.

    Returns the data's files, if there are any `outputs`.

    Args:
        outputs: The files that will be written.
        data: What `open_source` takes, or an open stream. Of a folder, every split counts, read or not.
        models: Models, tokenizers and word vectors, as folders or files.
        new_model: A folder that a model will be saved to.
        other_splits: As for `open_source`.
    """
    written = [*filter(None, outputs), *(new_model / name for name in OWN_FILES if new_model)]
    by_identity = {_identity(output): output for output in (sys.stdout, *written)}
    by_identity.pop(None, None)
    places = [place for source in data for place in _data_places(source, {**SPLIT_NAMES, **(other_splits or {})})]
    for folder in (place for place in places if _is_folder(place) and not is_saved_dataset(place)):
        _refuse_new_texts(folder, filter(None, outputs), new_model)
    if not by_identity and not any(outputs):
        return []
    read = [file for place in places for file in _data_files(place)]
    for file in [*read, *(file for source in models for file in _model_files(source))]:
        if (output := by_identity.get(_identity(file))) is not None:
            raise InputError(_refusal(output, file))
    return [file for file in read if isinstance(file, Path) and _identity(file)]


def is_replaced_by(new_model: Path, source: Any) -> bool:
    """Whether `source` is the model in that folder, or its tokenizer. Saving there is then meant to replace it."""
    if not isinstance(source, str | os.PathLike) or not holds_model(new_model):
        return False
    path = Path(source)
    with suppress(OSError, ValueError):
        return new_model.samefile(path.parent if path.name == TOKENIZER_FILES[0] else path)
    return False


def _identity(file: Any) -> object:
    """None for a terminal, a pipe or a device, where writing destroys nothing, and for what does not exist."""
    with suppress(OSError, ValueError, AttributeError, TypeError):
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return (status.st_dev, status.st_ino) if status.st_ino else file.resolve()  # some drives number no files
    return None


def _refusal(output: Any, file: Any) -> str:
    name = file if isinstance(file, Path) else "the file on standard input" if file is sys.stdin else "the data's file"
    if output is sys.stdout:
        emptied = "" if os.fstat(output.fileno()).st_size else ", and the shell's > has emptied it"
        return f"Standard output goes to {name}, which is an input{emptied}; choose another file."
    route = "The output" if output == file else f"Writing {output}"
    return f"{route} would overwrite {name}, which is an input; choose another place for it."


def _is_folder(place: Any) -> bool:
    return isinstance(place, Path) and os.path.isdir(place)  # noqa: PTH112, which takes a name of any length


def _data_places(source: Any, names: Mapping[str, str]) -> list[Any]:
    """The files, streams and folders that each give one table."""
    if isinstance(source, Mapping):
        return [place for name in names if name in source for place in _data_places(source[name], names)]
    if not are_paths(source):
        return [source]
    places: list[Path] = []
    with suppress(InputError), without_notices():  # what is no data gets its error from the reader
        for path in expanded(source):
            places += chain(*folder_parts(path, names, fewest_classes=1).values()) if _is_folder(path) else [path]
    return places


def _data_files(place: Any) -> Iterable[Any]:
    if _is_folder(place):
        is_dataset = is_saved_dataset(place)
        patterns = ("*.arrow", "state.json", "dataset_info.json")
        return _matches(place, patterns) if is_dataset else (file for _, file in class_files(place)[0])
    return [archive_and_member(place)[0] if isinstance(place, Path) else place]


def _model_files(source: Any) -> Iterable[Path]:
    if not isinstance(source, str | os.PathLike):
        return []
    return _matches(path, _MODEL_FILES) if _is_folder(path := Path(source)) else [archive_and_member(path)[0]]


def _matches(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    return (file for pattern in patterns for file in folder.glob(pattern))


def _refuse_new_texts(folder: Path, outputs: Iterable[Path], new_model: Path | None) -> None:
    """Every file within a class's folder is a text, unless it is in a model's folder, which is passed over whole."""
    root = folder.resolve()

    def is_read(inner: Path) -> bool:
        parts = inner.relative_to(root).parts if inner.is_relative_to(root) else ()
        steps = [root.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
        return bool(steps) and not any(step.name.startswith(".") or holds_model(step) for step in steps)

    for output in outputs:
        if not output.name.startswith(".") and not output.exists() and is_read(output.resolve().parent):
            problem = f"{folder} has a folder for each class, so {output} would become one of its texts"
            raise InputError(f"{problem}; choose another place for it.")
    if new_model and is_read(inner := new_model.resolve()):
        for _, file in class_files(root)[0]:
            if file.is_relative_to(inner):
                raise InputError(f"{new_model} holds texts of {folder}; save the model to a folder of its own.")
