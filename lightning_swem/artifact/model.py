"""A saved model as a value, read from a folder or a zip file. Nothing that later happens on disk can change it.

Fingerprints show whether a folder's files are of one model. The weights' header records one of the vocabulary, and one
of the weights that the config has too. So the config may be edited, and a folder that `transformers` saves again,
which drops the records, is never refused for a stale one.
"""

import json
import mmap
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import sleep
from typing import IO, Any

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.folder import (
    CONFIG_FILE,
    IMPORTED_FILE,
    OWN_FILES,
    SERVING_FILES,
    TOKENIZER_FILES,
    WEIGHTS_FILE,
    UnfinishedModelError,
    check_config,
    fixed_files,
    is_imported,
    json_file,
    read_config,
    refuse_imported,
)
from lightning_swem.artifact.hub import Source, find_model, is_on_hub
from lightning_swem.artifact.seen_rows import SeenRows
from lightning_swem.artifact.weights import arrays_in, dequantise, header_of, table_names, weight_name
from lightning_swem.core.cache import SPARE_BYTES, Extras, cached
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.files import cause_of
from lightning_swem.core.limits import decompressed_bytes
from lightning_swem.text.tokenizer import Tokenizer

Files = Mapping[str, Any]  # by name, bytes or a buffer that acts as bytes

NOTES_FILE = "fasttext.json"  # in a zip file, what only `lightning_swem.fasttext` asks of a model
_TOKENIZER_FILE, _TOKENIZER_CONFIG_FILE = TOKENIZER_FILES
_MODEL_FILES = (*SERVING_FILES, IMPORTED_FILE)  # all that scoring may read
_WEIGHTS_KEY = "weights_fingerprint"
_VOCABULARY_KEY = "vocabulary_fingerprint"
_SEEN_KEY = "seen_rows"
_READS = 5
_PAUSE_SECONDS = 0.05  # between reads; a save that is under way ends within moments
_SHARED_BYTES = 1 << 26  # a smaller file is read in a moment, and is little beside a process's other memory
_UNTRAINED_SPREAD = 0.025  # a new table's values lie within ±0.01
_ROWS_SAMPLED = 1000
_ALIGNMENT = 128  # the bytes of two cache lines, which processors fetch together


class _DamagedFileError(InputError):
    """An error whose message already names the file at fault."""


@dataclass(frozen=True, eq=False, repr=False)
class Artifact:
    """A model's files, with the config, tokenizer and weights that they hold."""

    files: Files
    folder: Path | None = None  # or the one file that holds the model
    repo_id: str | None = None  # as it was given, if the folder is in the Hub's cache
    stamps: object = None  # the files' identities when they were read

    @classmethod
    def open(
        cls, source: Source, revision: str | None = None, token: str | None = None, *, needs_tokenizer: bool = True
    ) -> "Artifact":
        """Open a model that was trained here, by its path or Hub id. `open_model` takes fastText's too."""
        path = find_model(source, revision, token)
        if is_imported(path):
            raise refuse_imported(source)
        return cls.read(path, source, needs_tokenizer)

    @classmethod
    def read(cls, path: Path, source: Source, needs_tokenizer: bool) -> "Artifact":
        """Read the path that `find_model` gave for a source, and again if a save changes it meanwhile."""
        folder = path.absolute()
        repo_id = str(source) if is_on_hub(source) else None
        for _ in range(_READS):
            with suppress(UnfinishedModelError):
                stamps = _stamps(folder)
                files = cls._read(folder, needs_tokenizer)
                if stamps == _stamps(folder):
                    return cls(files, folder, repo_id, stamps)._validate()
            sleep(_PAUSE_SECONDS)
        cls._read(folder, needs_tokenizer)  # raises if the save is still unfinished
        raise InputError(f"The model in {folder} changed each time that it was read.")

    @staticmethod
    def _read(folder: Path, needs_tokenizer: bool) -> Files:
        if folder.is_file():
            return _read_archive(folder)
        read_config(folder)
        has_tokenizer = (folder / _TOKENIZER_FILE).exists()
        if needs_tokenizer and not has_tokenizer:
            raise InputError(f"{folder} has no {_TOKENIZER_FILE}; save the model's tokenizer into it.")
        names = SERVING_FILES if has_tokenizer else (CONFIG_FILE, WEIGHTS_FILE)
        return {name: read_part(folder, name, snapshot if name == WEIGHTS_FILE else Path.read_bytes) for name in names}

    def _validate(self) -> "Artifact":
        """Return self, or refuse files that belong to different models."""
        problem = f"The files in {self.folder} do not belong together"
        records = self._records()
        with self.errors_naming():
            fingerprint = json.loads(self.files[CONFIG_FILE]).get(_WEIGHTS_KEY)
            if records.get(_WEIGHTS_KEY, fingerprint) != fingerprint:
                raise _DamagedFileError(f"{problem}: {CONFIG_FILE} and {WEIGHTS_FILE} are of different models.")
            if _TOKENIZER_FILE not in self.files:
                return self
            config = self.config
            tokenizer = self.tokenizer
            if not self._tokenizer_fits(records):
                cause = f"{_TOKENIZER_FILE} and {WEIGHTS_FILE} are of different models"
                if tokenizer.vocab_size != config.vocab_size:
                    cause += f" ({tokenizer.vocab_size:,} ids for {config.vocab_size:,} rows)"
                raise _DamagedFileError(f"{problem}: {cause}.")
            agrees = config.first_byte_id == tokenizer.first_byte_id and config.unknown_id == tokenizer.unknown_id
            if not agrees and (config.first_byte_id is not None or config.doubts):
                raise ValueError("its tokenizer reads unknown words otherwise than its config says")
        return self

    def _records(self) -> dict[str, str]:
        with self.errors_naming(WEIGHTS_FILE):
            return dict(header_of(self.files[WEIGHTS_FILE])[0].get("__metadata__") or {})

    @cached_property
    def seen_rows(self) -> SeenRows | None:
        """The rows whose labels it has trained on, or None if it does not record them."""
        if WEIGHTS_FILE not in self.files:
            return None
        with self.errors_naming(WEIGHTS_FILE):
            return SeenRows() if self.config.is_embedder else SeenRows.from_text(self._records().get(_SEEN_KEY))

    def _tokenizer_fits(self, records: dict[str, str]) -> bool:
        ids = self.tokenizer.vocab_size
        spare_rows = self.config.vocab_size - ids
        if spare_rows < 0:
            return False
        if _VOCABULARY_KEY in records:
            return records[_VOCABULARY_KEY] == _vocabulary_fingerprint(self.tokenizer)
        if _WEIGHTS_KEY in records or spare_rows < 2 or not self.tokenizer.is_compiled:
            return True
        # Without records, a tokenizer that is too small still shows: the rows beyond its ids have been trained.
        table = self.arrays()[weight_name(table_names(self.config)["words"])]  # (rows, dimensions)
        return np.ptp(table[ids : ids + _ROWS_SAMPLED], axis=0).max() <= _UNTRAINED_SPREAD

    def require_own(self, feature: str) -> None:
        """Refuse a fastText model, for a feature that needs one that was trained here."""

    def not_finite(self) -> InputError:
        return InputError(f"The model in {self.folder} is damaged: its weights give NaN or infinity.")

    @cached_property
    def config(self) -> Config:
        return Config.from_dict(json.loads(self.files[CONFIG_FILE]))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        with self.errors_naming(_TOKENIZER_CONFIG_FILE):
            json.loads(self.files[_TOKENIZER_CONFIG_FILE])["pad_token"]
        with self.errors_naming(_TOKENIZER_FILE):
            tokenizer = Tokenizer.from_files(self.files)
            tokenizer.vocab_size  # noqa: B018, which reads the definition
        return tokenizer

    @contextmanager
    def errors_naming(self, name: str = f"{CONFIG_FILE} or {WEIGHTS_FILE}") -> Iterator[None]:
        """Turn the errors that a damaged or mismatched file raises into a sentence that names it."""
        try:
            yield
        except _DamagedFileError:
            raise
        except KeyError as error:
            raise _DamagedFileError(f"The model in {self.folder} is incomplete: its {name} lacks {error}.") from error
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
            problem = f"The model in {self.folder} cannot be loaded, because of its {name}"
            raise _DamagedFileError(f"{problem}: {first_line(error)}.") from error

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the weights by their names, with any quantised table decompressed."""
        with self.errors_naming(WEIGHTS_FILE):
            arrays = arrays_in(self.files[WEIGHTS_FILE])
        return dequantise(self.config, arrays)

    @cached_property
    def checksum(self) -> tuple[int, ...]:
        """Identifies the model, also in a copy of its folder on another machine."""
        return tuple(zlib.crc32(self.files[name]) for name in _MODEL_FILES if name in self.files)

    @property
    def is_on_disk(self) -> bool:
        """Whether the folder still holds these very files."""
        return self.folder is not None and self.stamps == _stamps(self.folder)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), ({name: bytearray(content) for name, content in self.files.items()},)


def _stamps(folder: Path) -> list[tuple[int, ...]]:
    """Return values that change whenever one of the model's files does."""
    stamps: list[tuple[int, ...]] = []
    for name in ("",) if folder.is_file() else _MODEL_FILES:
        with suppress(OSError):
            status = (folder / name).stat()
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return stamps


def read_part(folder: Path, name: str, read: Callable[[Path], object]) -> object:
    """Read one of a folder's files, with an error that names it."""
    try:
        return read(folder / name)
    except FileNotFoundError as error:
        raise InputError(f"The model in {folder} is incomplete: it lacks {name}.") from error
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model in {folder} cannot be loaded, because of its {name}: {cause_of(error)}."
        ) from error


def snapshot(path: Path) -> object:
    """Return a page-aligned buffer of a file's bytes as they are now.

    A memory map of the file itself would end the process once `cp` wrote over it. So a large file is mapped from a copy
    in the cache, which all of the user's processes share. The buffer is writable, though nothing writes: for read-only
    arrays, Numba would compile every kernel again.
    """
    status = path.stat()
    if not status.st_size:
        raise ValueError("it is empty")

    def copy(entry: IO[bytes]) -> Extras:
        with path.open("rb") as file:
            shutil.copyfileobj(file, entry)
        return {}

    if status.st_size > _SHARED_BYTES:
        identity = f"{path.resolve()!r} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        with suppress(OSError):  # with no room for a copy, it is read whole
            return cached("weights", identity.encode(), copy, checksum=False, spare_bytes=SPARE_BYTES, mode="c")[0].base
    memory = mmap.mmap(-1, status.st_size, access=mmap.ACCESS_COPY)
    with path.open("rb") as file:
        file.readinto(memory)
    return memory


def add_fingerprint(
    config: Mapping[str, object], weights: bytes, tokenizer: Tokenizer | None, seen: SeenRows | None = None
) -> dict[str, Any]:
    """Return the files of a config and of safetensors, with their fingerprints. The same model gets the same bytes."""
    header, start = header_of(weights)
    tensors = memoryview(weights)[start:]
    records = {"format": "pt", _WEIGHTS_KEY: f"{zlib.crc32(tensors):08x}"}
    if tokenizer:
        records[_VOCABULARY_KEY] = _vocabulary_fingerprint(tokenizer)
    if seen:
        records[_SEEN_KEY] = str(seen)
    # `safetensors` would write several records in a random order.
    text = json.dumps(header | {"__metadata__": records}, separators=(",", ":")).encode()
    # Padding aligns the word table: a row that starts on a cache line touches fewer of them, and is pooled sooner.
    table_offset = sum(spec["data_offsets"][0] for name, spec in header.items() if name.endswith("embed_tokens.weight"))
    if any(spec.get("dtype", "").endswith("64") for spec in header.values()):
        table_offset -= table_offset % 8  # 64-bit tensors must stay aligned to 8 bytes
    text += b" " * (-(8 + len(text) + table_offset) % _ALIGNMENT)
    return {
        CONFIG_FILE: json_file({**config, _WEIGHTS_KEY: records[_WEIGHTS_KEY]}),
        # Arrays over a bytearray are writable, like those that the kernels are already compiled for.
        WEIGHTS_FILE: bytearray().join([len(text).to_bytes(8, "little"), text, tensors]),
    }


def _vocabulary_fingerprint(tokenizer: Tokenizer) -> str:
    """Hash the tokens in the order of their ids. Saved models hold the result, so it must never change."""
    vocab = tokenizer.definition["model"]["vocab"]
    tokens = sorted(vocab, key=vocab.__getitem__) if isinstance(vocab, dict) else [token for token, _ in vocab]
    return f"{zlib.crc32(chr(0).join(tokens).encode(errors='surrogatepass')):08x}"


def write_archive(file: IO[bytes], files: Files) -> None:
    """Write a model as one zip file, for programs that expect a single file. The same model gets the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            method = zipfile.ZIP_STORED if name == WEIGHTS_FILE else zipfile.ZIP_DEFLATED  # weights hardly shrink
            archive.writestr(zipfile.ZipInfo(name), memoryview(content), method)


def _read_archive(path: Path) -> Files:
    """Return the model's own files in a zip file, with this release's code in place of that which it holds."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename in (*OWN_FILES, NOTES_FILE)]
            if sum(entry.file_size for entry in entries) > decompressed_bytes(path.stat().st_size):
                raise ValueError("it would decompress to far more than a model does")
            files = {entry.filename: archive.read(entry) for entry in entries}
        for name in SERVING_FILES:
            if name not in files:
                raise ValueError(f"it lacks {name}")
        config = json.loads(files[CONFIG_FILE])
    except Exception as error:  # a damaged archive can raise almost anything
        raise InputError(f"{path} is not a whole file of save_model's ({first_line(error)}).") from error
    check_config(config, path)
    weights = bytearray(files[WEIGHTS_FILE])  # the kernels are compiled for writable arrays
    return {**files, **fixed_files(), WEIGHTS_FILE: weights}
