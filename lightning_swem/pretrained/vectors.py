"""Resolves `--vectors`: a file, an alias, a model on the Hub or in a folder, or word2vec on the user's own texts."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np

from lightning_swem.artifact.hub import fetch, is_repo_id
from lightning_swem.core.errors import InputError
from lightning_swem.data.corpus import Corpus
from lightning_swem.pretrained.models import model_vectors
from lightning_swem.text.compressed_files import archive_and_member
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors, load_vectors

_GLOVE_REPO = "stanfordnlp/glove"
_GLOVE = {  # by alias, the archive and the file in it
    "glove-840b": ("glove.840B.300d.zip", None),
    "glove-42b": ("glove.42B.300d.zip", None),
    "glove-6b": ("glove.6B.zip", "glove.6B.300d.txt"),
    "glove-6b-50d": ("glove.6B.zip", "glove.6B.50d.txt"),
    "glove-6b-100d": ("glove.6B.zip", "glove.6B.100d.txt"),
    "glove-6b-200d": ("glove.6B.zip", "glove.6B.200d.txt"),
    "glove-twitter": ("glove.twitter.27B.zip", "glove.twitter.27B.200d.txt"),
}

WORD2VEC_WIDTH = 300
_LONGEST_SENTENCE = 10_000  # tokens; gensim ignores the rest
_WORD2VEC_TOKENS = 20_000_000  # a small corpus gets more epochs, to approach this


def _is_hub_model(source: str | os.PathLike) -> bool:
    return is_repo_id(source) and not str(source).lower().endswith((".bin", ".vec"))  # it knows the other suffixes


def vectors_name(source: str | os.PathLike) -> str:
    """Return what a model card calls the vectors: a Hub id, or a name without its local path."""
    return str(source) if _is_hub_model(source) else Path(source).name


def resolve_vectors(source: str | os.PathLike | WordVectors | None) -> WordVectors | None:
    """Load the vectors that `source` names. "none" gives None."""
    if source is None or isinstance(source, WordVectors):
        return source
    alias = str(source).lower()
    if alias == "none":
        return None
    path = Path(source)
    if path.is_file():
        return load_vectors(path)
    archive, member = archive_and_member(path)
    if member is not None:
        return load_vectors(archive, member)
    if alias in _GLOVE:
        return _download_glove(*_GLOVE[alias])
    if path.is_dir() or _is_hub_model(source):
        return model_vectors(source)
    others = f"a Hub id has the form owner/name, and the aliases are none, {', '.join(_GLOVE)}"
    raise InputError(f"There is no vector file at {source}; {others}.")


def _download_glove(archive: str, member: str | None) -> WordVectors:
    from huggingface_hub import hf_hub_download

    def download(offline: bool) -> str:
        return hf_hub_download(_GLOVE_REPO, archive, local_files_only=offline)

    return load_vectors(Path(fetch(_GLOVE_REPO, "model", download, "pass --vectors with a local file")), member)


def wants_word2vec(vectors: object) -> bool:
    """Tell whether this option asks for word2vec. If it does, gensim must be installed."""
    if not isinstance(vectors, str) or vectors.lower() != "word2vec":
        return False
    if find_spec("gensim") is None:
        raise InputError("Training word2vec needs gensim; install lightning-swem with its extra, as in .[word2vec].")
    return True


def needs_training(vectors: object) -> bool:
    """Tell whether a module must wait for `fit` to have its vectors. A run passes a function that trains them."""
    return callable(vectors) or wants_word2vec(vectors)


def train_word2vec(corpus: Corpus, width: int | None, seed: int, tokenizer: Tokenizer | None = None) -> WordVectors:
    """Train on the training and unlabelled texts, as the corpus's tokenizer or this one cuts them."""
    from gensim.models import Word2Vec

    tokenizer, texts = corpus.tokenizer_and_training_ids(tokenizer)
    counts = texts.counts(tokenizer.vocab_size)
    if tokenizer.unknown_id >= 0:
        counts[tokenizer.unknown_id] = 0
    tokens = int(counts.sum())
    if not tokens:
        raise InputError("The training texts share no words to train word2vec on.")
    model = Word2Vec(
        _Sentences(np.array(tokenizer.words, object), texts, tokenizer.unknown_id),
        vector_size=width or WORD2VEC_WIDTH,
        min_count=min(5, 1 + tokens // 200_000, int(counts.max())),
        epochs=min(50, max(5, _WORD2VEC_TOKENS // tokens)),
        seed=seed % 2**32,
        workers=1,  # with more, the same seed would give other vectors
    )
    return WordVectors(model.wv.index_to_key, model.wv.vectors)


@dataclass
class _Sentences:
    """Yields each text's known words, for as many epochs as gensim asks."""

    words: np.ndarray
    texts: Ragged
    unknown_id: int

    def __iter__(self) -> Iterator[list[str]]:
        for start, stop in pairwise(self.texts.offsets.tolist()):
            for at in range(start, stop, _LONGEST_SENTENCE):
                ids = self.texts.ids[at : min(stop, at + _LONGEST_SENTENCE)]
                yield self.words[ids[ids != self.unknown_id]].tolist()
