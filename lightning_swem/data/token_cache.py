"""Large corpora's token ids, kept on disk and memory-mapped. Small ones are tokenized anew, which is as quick.

An entry is named by all that decides it. It appears whole or not at all, and while one run writes it, others wait.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock, Timeout

from lightning_swem import __version__
from lightning_swem.base.notices import progress
from lightning_swem.data.texts import StoredTexts, digest_of, scratch_file
from lightning_swem.kernels.runtime import available_threads
from lightning_swem.text.ragged import Ragged, offsets_of
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import cache_folder
from lightning_swem.text.vocabulary import Vocabulary

_BLOCK_CHARACTERS, _BLOCK_BYTES = 1 << 23, 1 << 24
_ENTRIES_KEPT = 12  # a run has one for each split
_Writer = Callable[[IO[bytes]], tuple[np.ndarray, Any]]  # writes the ids, and gives the offsets and any notes


def encoded(tokenizer: Tokenizer, texts: Sequence[str]) -> Ragged:
    if not isinstance(texts, StoredTexts):
        return tokenizer.encode(texts, available_threads())

    def write(file: IO[bytes]) -> tuple[np.ndarray, None]:
        return _write_ids(file, texts, lambda block: tokenizer.encode(block, available_threads())), None

    return _entry(texts, tokenizer.to_dict(), write)[0]


def learned(vocabulary: Vocabulary, texts: Sequence[str]) -> tuple[Tokenizer, Ragged]:
    """A tokenizer for the texts, and their ids."""
    if not isinstance(texts, StoredTexts):
        return vocabulary.learn(texts)

    def write(file: IO[bytes]) -> tuple[np.ndarray, Any]:
        offsets = _write_ids(file, texts, vocabulary.scan)
        tokenizer, final_ids = vocabulary.settle()
        file.seek(0)
        while block := file.read(_BLOCK_BYTES):
            file.seek(-len(block), os.SEEK_CUR)
            file.write(final_ids[np.frombuffer(block, np.int32)].data)
        return offsets, tokenizer.to_dict()

    ids, state = _entry(texts, vocabulary.settings(), write)
    return Tokenizer.from_dict(state), ids


def _write_ids(file: IO[bytes], texts: Sequence[str], encode: Callable[[list[str]], Ragged]) -> np.ndarray:
    lengths = [np.empty(0, np.int64)]
    with progress("Tokenizing", len(texts)) as bar:
        for block in _blocks(texts):
            file.write((part := encode(block)).ids.data)
            lengths.append(np.diff(part.offsets))
            bar.update(len(block))
    return offsets_of(np.concatenate(lengths))


def _blocks(texts: Sequence[str]) -> Iterator[list[str]]:
    block, size = [], 0
    for text in texts:
        block.append(text)
        if (size := size + len(text) + 64) > _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    yield block


def _entry(texts: StoredTexts, settings: Any, write: _Writer) -> tuple[Ragged, Any]:
    key = hashlib.sha256(digest_of(texts) + json.dumps([__version__, settings]).encode()).hexdigest()[:32]
    path = cache_folder() / "tokens" / f"{key}.ids"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_suffix(".lock")).acquire()
    except (OSError, NotImplementedError):  # a cache that cannot be written costs only time
        with scratch_file() as file:
            _fill(file, write)
            return _mapped(file)
    with lock:
        with suppress(OSError, ValueError), path.open("rb") as file:  # absent or damaged
            path.touch()
            return _mapped(file)
        _make_room(path.parent)
        partial = path.with_suffix(".partial")
        try:
            with partial.open("w+b") as file:
                _fill(file, write)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        with path.open("rb") as file:
            return _mapped(file)


def _fill(file: IO[bytes], write: _Writer) -> None:
    """The ids, the offsets, the notes as JSON, and three int64: the two counts, and a checksum of all before it."""
    offsets, notes = write(file)
    file.write(offsets.tobytes() + json.dumps(notes).encode() + np.array([offsets[-1], len(offsets)], "<i8").tobytes())
    file.write(_checksum(file, file.tell()).to_bytes(8, "little"))
    file.flush()


def _checksum(file: IO[bytes], size: int) -> int:
    file.seek(0)
    checksum = 0
    for start in range(0, size, _BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), checksum)
    return checksum


def _mapped(file: IO[bytes]) -> tuple[Ragged, Any]:
    size = file.seek(-24, os.SEEK_END)
    tokens, bounds, checksum = np.frombuffer(file.read(), "<i8").tolist()
    if checksum != _checksum(file, size + 16):
        raise ValueError("a damaged entry")
    file.seek(4 * tokens)
    offsets = np.frombuffer(bytearray(file.read(8 * bounds)), np.int64)
    notes = json.loads(file.read(size - file.tell()))
    return Ragged(np.asarray(np.memmap(file, np.int32, "r", shape=tokens)), offsets), notes


def _make_room(folder: Path) -> None:
    """Delete the entries that were used longest ago, and what killed runs left. A run that has one mapped keeps it."""
    with suppress(OSError):
        entries = sorted(folder.glob("*.ids"), key=lambda path: path.stat().st_mtime, reverse=True)
        for path in [*entries[_ENTRIES_KEPT - 1 :], *folder.glob("*.partial")]:
            with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
                path.unlink(missing_ok=True)
