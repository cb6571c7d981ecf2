"""Large corpora's token ids, which are cached. Small ones are tokenized anew, which is as quick."""

import json
import os
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from lightning_swem import __version__
from lightning_swem.core.cache import Extras, Writer, cached
from lightning_swem.core.notices import progress
from lightning_swem.data.texts import StoredTexts, blocks, digest_of
from lightning_swem.kernels.runtime import available_threads
from lightning_swem.text.ragged import Ragged, offsets_of
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vocabulary import Vocabulary

_BLOCK_BYTES = 1 << 24


def encoded(tokenizer: Tokenizer, texts: Sequence[str]) -> Ragged:
    if not isinstance(texts, StoredTexts):
        return tokenizer.encode(texts, available_threads())

    def write(file: IO[bytes]) -> Extras:
        return {"offsets": _write_ids(file, texts, lambda block: tokenizer.encode(block, available_threads()))}

    return _entry(texts, tokenizer.to_dict(), write)[0]


def learned(vocabulary: Vocabulary, texts: Sequence[str]) -> tuple[Tokenizer, Ragged]:
    """A tokenizer for the texts, and their ids."""
    if not isinstance(texts, StoredTexts):
        return vocabulary.learn(texts)

    def write(file: IO[bytes]) -> Extras:
        offsets = _write_ids(file, texts, vocabulary.scan)
        file.flush()
        provisional = np.memmap(file, np.int32, "r") if offsets[-1] else np.empty(0, np.int32)
        tokenizer, final_ids = vocabulary.settle(Ragged(provisional, offsets))
        file.seek(0)
        while block := file.read(_BLOCK_BYTES):
            file.seek(-len(block), os.SEEK_CUR)
            file.write(final_ids[np.frombuffer(block, np.int32)].data)
        return {"offsets": offsets, "tokenizer": json.dumps(tokenizer.to_dict()).encode()}

    ids, extras = _entry(texts, vocabulary.settings(), write)
    return Tokenizer.from_dict(json.loads(extras["tokenizer"].item())), ids


def _write_ids(file: IO[bytes], texts: Sequence[str], encode: Callable[[list[str]], Ragged]) -> np.ndarray:
    lengths = [np.empty(0, np.int64)]
    with progress("Tokenizing", len(texts)) as bar:
        for block in blocks(texts):
            file.write((part := encode(block)).ids.data)
            lengths.append(np.diff(part.offsets))
            bar.update(len(block))
    return offsets_of(np.concatenate(lengths))


def _entry(texts: StoredTexts, settings: Any, write: Writer) -> tuple[Ragged, Extras]:
    identity = digest_of(texts) + json.dumps([__version__, settings]).encode()
    data, extras = cached("tokens", identity, write, checksum=True)  # the kernels trust every id
    return Ragged(np.asarray(data.view(np.int32)), extras["offsets"]), extras
