"""A saved model as a value. Its weights are mapped, so that all processes of a machine share one copy."""

import json
import mmap
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.downloads import is_repo_id, resolve_model
from lightning_swem.artifact.folder import (
    CONFIG_FILE,
    SERVING_FILES,
    TOKENIZER_FILES,
    WEIGHTS_FILE,
    UnfinishedModelError,
    read_config,
)
from lightning_swem.artifact.packed import unpacked
from lightning_swem.artifact.weights import arrays_in
from lightning_swem.base.errors import InputError, first_line
from lightning_swem.text.tokenizer import Tokenizer

_READS, _PAUSE_SECONDS = 5, 0.05  # a save that is under way ends within moments


@dataclass(frozen=True, eq=False, repr=False)
class Artifact:
    files: Mapping[str, Any]  # bytes, or a memory map, by name
    folder: Path | None = None
    repo_id: str | None = None  # if so, the folder is in the Hub's cache, and its name is the commit
    stamps: object = None

    @classmethod
    def open(cls, source: str | os.PathLike[str], revision: str | None = None, token: str | None = None) -> "Artifact":
        folder, repo_id = resolve_model(source, revision, token).absolute(), str(source) if is_repo_id(source) else None
        for _ in range(_READS):
            with suppress(UnfinishedModelError):
                stamps, files = _stamps(folder), _read(folder)
                if stamps == _stamps(folder):
                    return cls(files, folder, repo_id, stamps)
            sleep(_PAUSE_SECONDS)
        read_config(folder)
        raise InputError(f"The model in {folder} changed each time that it was read.")

    @cached_property
    def config(self) -> Config:
        return Config.from_dict(json.loads(self.files[CONFIG_FILE]))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_files(self.files)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn what a damaged or mismatched file raises into a sentence."""
        try:
            yield
        except KeyError as error:
            raise InputError(f"The model in {self.folder} is incomplete: it lacks {error}.") from error
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
            raise InputError(f"The model in {self.folder} cannot be loaded: {first_line(error)}.") from error

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights by their names, with any packed table unpacked."""
        return unpacked(self.config, arrays_in(self.files[WEIGHTS_FILE]))

    @cached_property
    def checksum(self) -> tuple[int, ...]:
        """The same for a copy of the folder on another machine."""
        return tuple(zlib.crc32(self.files[name]) for name in SERVING_FILES)

    @property
    def is_on_disk(self) -> bool:
        """Whether the folder still holds these very files."""
        return self.folder is not None and self.stamps == _stamps(self.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ({name: bytearray(content) for name, content in self.files.items()},)


def _stamps(folder: Path) -> list[tuple[int, int, int] | None]:
    def stamp(path: Path) -> tuple[int, int, int] | None:
        with suppress(OSError):
            status = path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    return [stamp(folder / name) for name in SERVING_FILES]


def _read(folder: Path) -> dict[str, Any]:
    read_config(folder)
    if not (folder / TOKENIZER_FILES[0]).exists():
        raise InputError(f"{folder} has no {TOKENIZER_FILES[0]}; save the model's tokenizer into it.")
    try:
        files: dict[str, Any] = {name: (folder / name).read_bytes() for name in (CONFIG_FILE, *TOKENIZER_FILES)}
        with (folder / WEIGHTS_FILE).open("rb") as file:
            if os.name == "nt":  # where a mapped file could not be replaced by a new model's
                return files | {WEIGHTS_FILE: bytearray(file.read())}
            # Copy-on-write, though nothing writes: for read-only arrays, Numba would compile every kernel again.
            return files | {WEIGHTS_FILE: mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)}
    except (OSError, ValueError) as error:
        raise InputError(f"The model in {folder} cannot be loaded: {first_line(error)}.") from error
