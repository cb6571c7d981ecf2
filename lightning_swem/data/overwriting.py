"""Checks that a command writes over nothing that it reads. Files are told apart by identity, not by name."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from lightning_swem.artifact.folder import ONNX_FILE, OWN_FILES, TOKENIZER_FILES, holds_model
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import without_notices
from lightning_swem.data.paths import SplitNames, are_paths, class_files, is_saved_dataset
from lightning_swem.data.sources import SPLIT_NAMES, paths_by_split
from lightning_swem.text.compressed_files import archive_and_member

# Ours, and those that `--vectors` and `--tokenizer` read in other libraries' models.
_MODEL_FILES = [name for name in OWN_FILES if name != ONNX_FILE]
_MODEL_FILES += ["*.safetensors*", "*.model", "*_tokens*.json", "vocab.*", "merges.txt", "0_StaticEmbedding/*"]
_DATASET_FILES = ["*.arrow", "state.json", "dataset_info.json"]


@without_notices()  # the readers will give them
def refuse_overwriting(
    *outputs: Path | None,
    data: Iterable[object] = (),
    models: Iterable[object] = (),
    new_model: Path | None = None,
    other_splits: SplitNames | None = None,
) -> list[Path]:
    """Raise if an output is an input. Call it before any work. Standard output always counts as an output.

    Args:
        outputs: The files that will be written.
        data: What `open_source` takes, or an open stream. Of a folder, every split counts, read or not.
        models: Models, tokenizers and word vectors, as folders or files. What is not on disk is passed over.
        new_model: A folder that a model will be saved to.
        other_splits: As for `open_source`.

    Returns:
        The data's files, if there are any `outputs`.
    """
    new_files = list(filter(None, outputs))
    written = [sys.stdout, *new_files, *(new_model / name for name in OWN_FILES if new_model)]
    by_identity = {_identity(output): output for output in written}
    by_identity.pop(None, None)
    names = {**SPLIT_NAMES, **(other_splits or {})}

    inputs: list[object] = []
    for source in chain.from_iterable(_table_sources(source, names) for source in data):
        if not isinstance(source, Path):
            inputs.append(source)
        elif source.is_dir() and not is_saved_dataset(source):
            _refuse_new_texts(source, new_files, new_model)
            if by_identity or new_files:
                inputs += class_files(source)
        else:
            inputs += _files_at(source, _DATASET_FILES)
    model_files = [_files_at(Path(model), _MODEL_FILES) for model in models if isinstance(model, str | os.PathLike)]
    for file in chain(inputs, *model_files):
        if output := by_identity.get(_identity(file)):
            raise _overwriting_error(output, file)
    return [file for file in inputs if isinstance(file, Path) and _identity(file)]


def is_replaced_by(new_model: Path, source: object) -> bool:
    """Return whether `source` is the model in that folder, or its tokenizer. Saving there is meant to replace it."""
    if isinstance(source, str | os.PathLike) and holds_model(new_model):
        path = Path(source)
        with suppress(OSError, ValueError):
            return new_model.samefile(path.parent if path.name == TOKENIZER_FILES[0] else path)
    return False


def _identity(file: object) -> object:
    """Identify a path or a stream. Return None for what does not exist, and for a terminal, pipe or device."""
    with suppress(OSError, ValueError, AttributeError, TypeError):
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())  # type: ignore[attr-defined]
        if stat.S_ISREG(status.st_mode) and status.st_ino:
            return status.st_dev, status.st_ino
        if isinstance(file, Path) and file.is_file():  # some drives number no files
            return file.resolve()
    return None


def _overwriting_error(output: object, file: object) -> InputError:
    name = "the file on standard input" if file is sys.stdin else file
    if not isinstance(output, Path):
        emptied = "" if os.fstat(sys.stdout.fileno()).st_size else ", and the shell's > has emptied it"
        return InputError(f"Standard output goes to {name}, which is an input{emptied}; choose another file.")
    return InputError(f"Writing {output} would overwrite {name}, which is an input; choose another place for it.")


def _table_sources(source: object, names: SplitNames) -> Iterator[object]:
    """Yield the files, streams and folders that each give one table."""
    if isinstance(source, Mapping):
        for name in names:
            yield from _table_sources(source.get(name), names)
    elif are_paths(source):
        with suppress(InputError, OSError):  # what is no data gets its error from the reader
            yield from chain(*paths_by_split(source, names, min_classes=1).values())
    else:
        yield source


def _files_at(path: Path, patterns: list[str]) -> list[Path]:
    """Return a folder's files that match, or else the file itself, or the archive that holds it."""
    if os.path.isdir(path):  # noqa: PTH112
        return [file for pattern in patterns for file in path.glob(pattern)]
    return [archive_and_member(path)[0]]


def _refuse_new_texts(folder: Path, outputs: list[Path], new_model: Path | None) -> None:
    """Refuse outputs that would be read as texts of a class, and a model folder that would hide such texts."""
    root = folder.resolve()

    def is_read(inner: Path) -> bool:
        steps = [step for step in (inner, *inner.parents) if root in step.parents]
        return bool(steps) and not any(step.name.startswith(".") or holds_model(step) for step in steps)

    for output in outputs:
        if not output.name.startswith(".") and not output.exists() and is_read(output.resolve().parent):
            problem = f"{folder} has a folder for each class, so {output} would become one of its texts"
            raise InputError(f"{problem}; choose another place for it.")
    if new_model and is_read(new_model.resolve()):  # noqa: SIM102
        if any(file.is_relative_to(new_model.resolve()) for file in class_files(root)):
            raise InputError(f"{new_model} holds texts of {folder}; save the model to a folder of its own.")
