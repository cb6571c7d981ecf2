"""Pseudo-rehearsal: keeps a warm-started model from forgetting the classes that its new training rows lack.

Without rows of its own, a class is forgotten within an epoch. So each batch gets synthetic rows: copies of its texts in
which all but the most frequent words are replaced by words that the saved model associates with an absent class.
"""

import torch
from torch import Tensor
from torch.nn import functional

from lightning_swem.modeling.networks import Classifier
from lightning_swem.modeling.words import whole_words

_MAX_WORDS = 20_000  # are sampled from: the first ids, which are the most frequent words
_MAX_TABLE_SIZE = 1 << 24  # words times absent classes
_BATCH_WORDS = 512
_KEPT_WORDS = 50  # the most frequent, which are never replaced
_MAX_COPIES = 2  # of each row
_SHARPNESS = 0.5  # a lone word's logits overstate how much it says


class Rehearsal:
    """Makes the synthetic rows.

    Args:
        model: The saved model, before it gains new words or classes.
        absent: The indices of its classes that have no training rows.
        present: The number of classes that have some.
    """

    def __init__(self, model: Classifier, absent: list[int], present: int) -> None:
        self._config = model.config
        self._absent = torch.tensor(absent)
        self._copies = min(_MAX_COPIES, len(absent) / max(present, 1))
        words = torch.arange(max(2, min(_MAX_WORDS, model.config.vocab_size, _MAX_TABLE_SIZE // len(absent))))
        log_probabilities = []
        was_training = model.training
        model.eval()
        with torch.no_grad():
            for batch in words.split(_BATCH_WORDS):  # each word is a text
                channels = model.channels(batch, torch.arange(len(batch) + 1))
                logits = torch.stack(list(map(model.add_ancestors, channels))).sum(0)
                log_probabilities.append((_SHARPNESS * logits).log_softmax(1)[:, absent])
        model.train(was_training)

        # (absent, words): P(class | word) times P(word), which Zipf's law gives from the word's rank.
        weights = torch.cat(log_probabilities).T.exp() / (words + 10)
        first_byte = model.config.first_byte_id
        self._kept_words = min(_KEPT_WORDS, (first_byte or len(words)) // 8)
        weights[:, : self._kept_words] = 0
        if first_byte is not None:
            weights[:, first_byte : first_byte + 256] = 0
        # Class i's cumulative distribution runs from i to i + 1, so that one search serves all classes.
        cumulative = (weights.double() + 1e-30).cumsum(1)
        self._cumulative = cumulative / cumulative[:, -1:] + torch.arange(len(absent))[:, None]

    def extend(self, ids: Tensor, offsets: Tensor, labels: Tensor, weights: Tensor | None) -> tuple:
        """Return the same four parts of a ragged batch, with synthetic rows after its own."""
        size = len(labels)
        if not size:
            return ids, offsets, labels, weights
        rows = torch.arange(round(self._copies * size + 0.49)) % size  # those to copy
        word_ids, word_offsets = whole_words(self._config, ids.cpu().long(), offsets.cpu().long())
        lengths = word_offsets.diff()[rows]
        copied = word_ids.repeat(len(rows) // size + 1)[: int(lengths.sum())]
        classes = torch.randint(len(self._absent), rows.shape)
        draws = classes.repeat_interleave(lengths) + torch.rand(len(copied), dtype=torch.float64)
        sampled = torch.searchsorted(self._cumulative.flatten(), draws) % self._cumulative.shape[1]
        is_kept = (copied < self._kept_words) & (copied != self._config.unknown_id)
        targets = self._absent[classes]
        if labels.dim() == 2:
            targets = functional.one_hot(targets, labels.shape[1])
        return (
            torch.cat([ids, copied.where(is_kept, sampled).to(ids)]),
            torch.cat([offsets, offsets[-1] + lengths.cumsum(0).to(offsets)]),
            torch.cat([labels, targets.to(labels)]),
            None if weights is None else functional.pad(weights, (0, len(rows)), value=1.0),
        )
