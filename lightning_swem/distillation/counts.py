"""Learning from unlabelled texts without a transformer: naive Bayes that teaches itself (Nigam et al. 2000).

It starts from ridge regression on the labelled rows. Words that come with a class's words then become its words too.
 The numbers here were chosen on validation rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from lightning_swem.data.splits import Split
from lightning_swem.distillation.teachers import Scorer, Teacher
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vocabulary import Vocabulary

_MOST_WEIGHTS = 1 << 23
_ROUNDS, _UNLABELLED_WEIGHT = 6, 0.1
_RIDGE, _SMOOTHING, _TRUST = 0.5, 0.01, 2.0


@dataclass
class WordCounts(Teacher):
    texts: Split  # a sample of the unlabelled ones

    def knowing(self, rows: Split | None) -> Scorer:
        assert rows is not None
        known, others = self._features(rows), self._features(self.texts)
        marks = np.eye(len(self.classes), dtype=np.float32)[rows.targets(self.classes)[np.arange(len(rows))]]
        counts, ridge = known.T @ marks, Ridge(_RIDGE, fit_intercept=False).fit(known, marks - marks.mean(0))
        weight, bias = _standardised(ridge.coef_.T, others)  # (words, classes) and (classes,)
        weight, bias = first = weight, bias + _TRUST * np.log(marks.mean(0) + _SMOOTHING / len(self.classes))
        for _ in range(_ROUNDS):
            answers = self.task.probabilities(others @ weight + bias)
            later = _standardised(_naive_bayes(counts + _UNLABELLED_WEIGHT * (others.T @ answers)), others)
            weight, bias = (own + _TRUST * taught for own, taught in zip(first, later, strict=True))
        return lambda texts: self._features(texts) @ weight + bias

    @cached_property
    def _vocabulary(self) -> tuple[Tokenizer, np.ndarray]:
        """With the inverse document frequency of each of its commonest words."""
        tokenizer, ids = Vocabulary().learn(self.texts.texts)
        texts = (_table(ids, tokenizer.vocab_size)[:, : _MOST_WEIGHTS // len(self.classes)] > 0).sum(0)
        return tokenizer, ((1 + np.log((1 + len(ids)) / (1 + texts))) * (texts > 1)).astype(np.float32)

    def _features(self, rows: Split) -> Any:
        """(rows, words): sparse TF-IDF."""
        tokenizer, rarity = self._vocabulary
        counts = _table(tokenizer.encode(rows.texts), tokenizer.vocab_size)[:, : len(rarity)]
        counts.data = (1 + np.log(counts.data)) * rarity[counts.indices]
        return normalize(counts)


def _table(texts: Ragged, words: int) -> Any:
    table = sparse.csr_array((np.ones(len(texts.ids), np.float32), texts.ids, texts.offsets), (len(texts), words))
    table.sum_duplicates()
    return table


def _naive_bayes(counts: np.ndarray) -> np.ndarray:
    smoothed = counts + _SMOOTHING * (1 + counts.sum(1, keepdims=True))
    return np.log(smoothed / smoothed.sum(0))


def _standardised(weight: np.ndarray, texts: Any) -> tuple[np.ndarray, np.ndarray]:
    """With a bias, so that each class's logits over the `texts` average 0, and all deviate by 1.

    Left as they are, they would be so sure that one class could take all texts within a few rounds.
    """
    logits = texts @ (weight := weight - weight.mean(1, keepdims=True))
    scale = 1 / max(float((logits - logits.mean(0)).std()), 1e-6)
    return (scale * weight).astype(np.float32), (-scale * logits.mean(0)).astype(np.float32)
