"""Keeping a saved model's classes alive while it trains on rows that lack them.

Without rows of its own, a class is forgotten within an epoch. So each batch gets stand-ins: copies of its texts in
which all but the commonest words give way to words that the saved model took for that class.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_swem.modeling.words import whole_words

_WORDS, _WORDS_AT_ONCE = 20_000, 512  # the first ids, which are the commonest words
_MOST_WEIGHTS = 1 << 24
_COMMON_WORDS = 50
_MOST_COPIES = 2  # of each row
_SHARPNESS = 0.5  # a lone word's logits overstate how much it says


class Rehearsal:
    """Makes the stand-ins.

    Args:
        model: The saved one, before it has grown.
        absent: The indices of its classes that have no rows.
        present: How many classes have.
    """

    def __init__(self, model: Any, absent: list[int], present: int) -> None:
        self._config = model.config
        count = max(2, min(_WORDS, model.config.vocab_size, _MOST_WEIGHTS // len(absent)))
        self._absent, self._copies = torch.tensor(absent), min(_MOST_COPIES, len(absent) / max(present, 1))
        leanings, was_training = [], model.training
        with torch.no_grad():
            for words in torch.arange(count).split(_WORDS_AT_ONCE):
                logits = torch.stack(model.eval().channels(words, torch.arange(len(words) + 1))).sum(0)
                leanings.append((_SHARPNESS * logits).log_softmax(1)[:, absent])
        model.train(was_training)
        odds = torch.cat(leanings).T.exp() / (torch.arange(count) + 10)  # by Zipf's law; (absent, words)
        self._common = min(_COMMON_WORDS, (model.config.first_byte_id or count) // 8)
        odds[:, : self._common] = 0
        if (first_byte := model.config.first_byte_id) is not None:
            odds[:, first_byte : first_byte + 256] = 0
        # Class i's cumulative shares run from i to i + 1, so that one search serves all classes.
        shares = (odds.double() + 1e-30).cumsum(1)
        self._shares = shares / shares[:, -1:] + torch.arange(len(absent))[:, None]

    def extend(self, ids: Tensor, offsets: Tensor, labels: Tensor, weights: Tensor | None) -> tuple[Any, ...]:
        """A ragged batch, with stand-ins after its own rows."""
        if not len(labels):
            return ids, offsets, labels, weights
        rows = torch.arange(round(self._copies * len(labels) + 0.49)) % len(labels)
        own_words, word_offsets = whole_words(self._config, ids.cpu().long(), offsets.cpu().long())
        classes, lengths = torch.randint(len(self._absent), rows.shape), word_offsets.diff()[rows]
        copied = own_words.repeat(len(rows) // len(labels) + 1)[: int(lengths.sum())]
        draws = classes.repeat_interleave(lengths) + torch.rand(len(copied), dtype=torch.float64)
        words = torch.searchsorted(self._shares.flatten(), draws) % self._shares.shape[1]
        is_common = (copied < self._common) & (copied != self._config.unknown_id)
        targets = self._absent[classes]
        if labels.dim() == 2:
            targets = functional.one_hot(targets, labels.shape[1])
        return (
            torch.cat([ids, torch.where(is_common, copied, words).to(ids)]),
            torch.cat([offsets, offsets[-1] + lengths.cumsum(0).to(offsets)]),
            torch.cat([labels, targets.to(labels)]),
            None if weights is None else functional.pad(weights, (0, len(rows)), value=1.0),
        )
