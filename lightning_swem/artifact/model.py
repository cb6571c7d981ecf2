"""A saved model as a value, which nothing that later happens to its folder can change."""

import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import sleep
from typing import Any, ClassVar

import numpy as np

from lightning_swem.artifact.archive import files_in
from lightning_swem.artifact.belonging import has_records, has_trained, stray_file
from lightning_swem.artifact.config import Config
from lightning_swem.artifact.downloads import find_model, is_on_hub
from lightning_swem.artifact.folder import (
    CONFIG_FILE,
    IMPORTED_FILE,
    SERVING_FILES,
    TOKENIZER_FILES,
    WEIGHTS_FILE,
    UnfinishedModelError,
    is_imported,
    read_config,
    refuse_imported,
)
from lightning_swem.artifact.packed import table_names, unpacked, weight_name
from lightning_swem.artifact.snapshot import snapshot
from lightning_swem.artifact.weights import arrays_in, header_of
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.text.tokenizer import Tokenizer

_READS, _PAUSE_SECONDS = 5, 0.05  # a save that is under way ends within moments


class _BlamedError(InputError):
    """It names its file already."""


@dataclass(frozen=True, eq=False, repr=False)
class Artifact:
    files: Mapping[str, Any]  # bytes, or a memory map, by name
    folder: Path | None = None  # or the one file that holds the model
    repo_id: str | None = None  # as it was given, if the folder is in the Hub's cache
    stamps: object = None
    _weights: ClassVar[str] = WEIGHTS_FILE

    @classmethod
    def open(
        cls,
        source: str | os.PathLike[str],
        revision: str | None = None,
        token: str | None = None,
        *,
        needs_tokenizer: bool = True,
    ) -> "Artifact":
        """A model of ours. `open_model` takes fastText's too."""
        if is_imported(path := find_model(source, revision, token)):
            raise refuse_imported(source)
        return cls.at(path, source, needs_tokenizer)

    @classmethod
    def at(cls, path: Path, source: str | os.PathLike[str], needs_tokenizer: bool) -> "Artifact":
        """What `find_model` found for this source. Refuses files that are not of one model."""
        folder, repo_id = path.absolute(), str(source) if is_on_hub(source) else None
        for _ in range(_READS):
            with suppress(UnfinishedModelError):
                stamps, files = _stamps(folder), cls._read(folder, needs_tokenizer)
                if stamps == _stamps(folder):
                    return cls(files, folder, repo_id, stamps)._of_one_model()
            sleep(_PAUSE_SECONDS)
        if folder.is_dir():
            read_config(folder, may_be_imported=True)
        raise InputError(f"The model in {folder} changed each time that it was read.")

    @staticmethod
    def _read(folder: Path, needs_tokenizer: bool) -> dict[str, Any]:
        if folder.is_file():
            return files_in(folder)
        read_config(folder)
        has_tokenizer = (folder / TOKENIZER_FILES[0]).exists()
        if needs_tokenizer and not has_tokenizer:
            raise InputError(f"{folder} has no {TOKENIZER_FILES[0]}; save the model's tokenizer into it.")
        names = SERVING_FILES if has_tokenizer else (CONFIG_FILE, WEIGHTS_FILE)
        return {name: read_part(folder, name, snapshot if name == WEIGHTS_FILE else Path.read_bytes) for name in names}

    def require_own(self, route: str) -> None:
        """Refuse a model of fastText's, for a route that could not give its numbers."""

    def not_finite(self) -> InputError:
        return InputError(f"The model in {self.folder} is damaged: its {self._weights} gives NaN or infinity.")

    def _of_one_model(self) -> "Artifact":
        tokenizer = self.tokenizer if TOKENIZER_FILES[0] in self.files else None
        with self.blamed(WEIGHTS_FILE):
            header_of(self.files[WEIGHTS_FILE])
        with self.blamed():
            stray, rows = stray_file(self.files, tokenizer), self.config.vocab_size
            ids = tokenizer.vocab_size if tokenizer else rows
            # Weights of an earlier release, or from `transformers`, have no records, but a smaller tokenizer shows.
            is_short = tokenizer and tokenizer.is_compiled and ids < rows and not has_records(self.files)
            if ids > rows or (is_short and has_trained(self.arrays()[self._word_table][ids:])):
                stray = stray or TOKENIZER_FILES[0]
        if stray:
            sizes = f" ({ids:,} ids for {rows:,} rows)" * (stray != CONFIG_FILE and ids != rows)
            cause = f"{stray} and {WEIGHTS_FILE} are of different models{sizes}"
            raise InputError(f"The files in {self.folder} do not belong together: {cause}.")
        return self

    @property
    def _word_table(self) -> str:
        return weight_name(table_names(self.config)["words"])

    @cached_property
    def config(self) -> Config:
        return Config.from_dict(json.loads(self.files[CONFIG_FILE]))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        with self.blamed(TOKENIZER_FILES[1]):
            json.loads(self.files[TOKENIZER_FILES[1]])["pad_token"]
        with self.blamed(TOKENIZER_FILES[0]):
            tokenizer = Tokenizer.from_files(self.files)
            tokenizer.vocab_size  # noqa: B018, which reads the definition
        return tokenizer

    @contextmanager
    def blamed(self, name: str = f"{CONFIG_FILE} or {WEIGHTS_FILE}") -> Iterator[None]:
        """Turn what a damaged or mismatched file, of this name, raises into a sentence."""
        try:
            yield
        except _BlamedError:
            raise
        except KeyError as error:
            raise _BlamedError(f"The model in {self.folder} is incomplete: its {name} lacks {error}.") from error
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
            raise _unloadable(self.folder, name, first_line(error)) from error

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights by their names, with any packed table unpacked."""
        with self.blamed(WEIGHTS_FILE):
            arrays = arrays_in(self.files[WEIGHTS_FILE])
        return unpacked(self.config, arrays)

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

    return [stamp(folder)] if folder.is_file() else [stamp(folder / name) for name in (*SERVING_FILES, IMPORTED_FILE)]


def read_part(folder: Path, name: str, read: Callable[[Path], Any]) -> Any:
    try:
        return read(folder / name)
    except FileNotFoundError as error:
        raise InputError(f"The model in {folder} is incomplete: it lacks {name}.") from error
    except (OSError, ValueError) as error:
        raise _unloadable(folder, name, getattr(error, "strerror", None) or first_line(error)) from error


def _unloadable(folder: Path | None, name: str, cause: str) -> InputError:
    return _BlamedError(f"The model in {folder} cannot be loaded, because of its {name}: {cause}.")
