"""Word vectors from the user's own texts, by gensim."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.data.corpus import Corpus
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors

WORD2VEC_WIDTH = 300
_LONGEST_SENTENCE = 10_000  # gensim ignores what comes after
_TOKENS_TO_READ = 20_000_000  # a small corpus is read more often, to approach this


def wants_word2vec(vectors: Any) -> bool:
    """Whether `vectors` asks for them to be trained. If so, gensim must be there."""
    if not isinstance(vectors, str) or vectors.lower() != "word2vec":
        return False
    if find_spec("gensim") is None:
        raise InputError("Training word2vec needs gensim; install lightning-swem with its extra, as in .[word2vec].")
    return True


def is_yet_to_train(vectors: Any) -> bool:
    """Whether a module must wait for `fit` to have its vectors. A run gives a function that trains them."""
    return callable(vectors) or wants_word2vec(vectors)


def train_word2vec(corpus: Corpus, width: int | None, seed: int, tokenizer: Tokenizer | None = None) -> WordVectors:
    """From the training and unlabeled texts, by the corpus's tokenizer or this one. The commonest words come first."""
    from gensim.models import Word2Vec

    tokenizer, texts = corpus.running_text(tokenizer)
    counts = np.where(np.arange(tokenizer.vocab_size) == tokenizer.unknown_id, 0, texts.counts(tokenizer.vocab_size))
    if not (tokens := int(counts.sum())):
        raise InputError("The training texts share no words to train word2vec on.")
    model = Word2Vec(
        _Sentences(np.array(tokenizer.words, object), texts, tokenizer.unknown_id),
        vector_size=width or WORD2VEC_WIDTH,
        min_count=min(5, 1 + tokens // 200_000, int(counts.max())),
        epochs=min(50, max(5, _TOKENS_TO_READ // tokens)),
        seed=seed % 2**32,
        workers=1,  # with more, the same seed would give other vectors
    )
    return WordVectors(list(model.wv.index_to_key), model.wv.vectors)


@dataclass(frozen=True)
class _Sentences:
    words: np.ndarray
    texts: Ragged
    unknown_id: int

    def __iter__(self) -> Iterator[list[str]]:
        for start, stop in pairwise(self.texts.offsets.tolist()):
            for at in range(start, stop, _LONGEST_SENTENCE):
                ids = self.texts.ids[at : min(stop, at + _LONGEST_SENTENCE)]
                yield self.words[ids[ids != self.unknown_id]].tolist()
