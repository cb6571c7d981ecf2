"""A model folder as one zip file, for programs that expect to copy and upload a single file."""

import json
import lzma
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from lightning_swem.artifact.folder import CONFIG_FILE, OWN_FILES, SERVING_FILES, WEIGHTS_FILE, checked_config
from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line

NOTES_FILE = "fasttext.json"  # what only `lightning_swem.fasttext` asks of a model
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError, OverflowError)


def write_archive(file: IO[bytes], files: Mapping[str, Any]) -> None:
    """The same files give the same bytes. Weights would hardly shrink, so they are stored as they are."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            packing = zipfile.ZIP_STORED if name == WEIGHTS_FILE else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), memoryview(content), packing)


def files_in(path: Path) -> dict[str, Any]:
    """A model's own files, and no others."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {its.filename: its for its in archive.infolist() if its.filename in (*OWN_FILES, NOTES_FILE)}
            if lacking := [name for name in SERVING_FILES if name not in entries]:
                raise ValueError(f"it lacks {lacking[0]}")
            if sum(entry.file_size for entry in entries.values()) > limits.unpacked_bytes(path.stat().st_size):
                raise ValueError("it would unpack to far more than a model does")
            files: dict[str, Any] = {name: archive.read(entry) for name, entry in entries.items()}
        config = json.loads(files[CONFIG_FILE])
    except _DAMAGE as error:
        raise InputError(f"{path} is not a whole file of save_model's ({first_line(error)}).") from error
    checked_config(config, path)
    return files | {WEIGHTS_FILE: bytearray(files[WEIGHTS_FILE])}  # the kernels are compiled for writable arrays
