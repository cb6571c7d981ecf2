"""The overlap channel. A kernel compares the texts, which needs no gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_swem.artifact.lexicon import letters_of
from lightning_swem.artifact.overlap import FIXED, tables_of
from lightning_swem.config.plan import Learning
from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.overlap import compare
from lightning_swem.kernels.runtime import F32, I32, I64
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import devices, hashed
from lightning_swem.training.fused import arrays_of
from lightning_swem.training.host_copies import forget, host_copy
from lightning_swem.training.learner import Learner, Model, Rule, logit_unit
from lightning_swem.training.threads import beside

_TABLE_RATE, _FLOOR = 0.2, 0.1  # the second is what Adagrad's sums start from, as in the spelling channel
_NETWORK_RATE = 5  # times the head's, since it is so small
_KEYS_IN_A_WORD, _SAMPLED_TEXTS = 10, 200_000


class OverlapLearner(Learner):
    def begin(self, model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Callable[[], Tensor]:
        channel = model.overlap
        compared = beside(_comparison(channel, *arrays_of(ids, offsets)), _KEYS_IN_A_WORD * len(ids))

        def finish() -> Tensor:
            rows, bounds, measures = compared()
            return channel(hashed.begin_sums(channel.weight, rows, bounds, row_gradients)(), torch.from_numpy(measures))

        return finish

    def on_device(self, model: Model, ids: I32, offsets: I64) -> Tensor:
        (rows, bounds, measures), table = _comparison(model.overlap, ids, offsets)(), model.overlap.weight
        sent = devices.send(torch.from_numpy(measures), table.device)
        return model.overlap(hashed.sums_on_device(table, rows, bounds), sent)

    def fit_features(self, model: Model, tokenizer: Tokenizer, corpus: Corpus | None) -> None:
        """Once it has learned, it keeps its idea of which words are common, and whether it knows words by their ids."""
        channel, config = model.overlap, model.config
        is_new = not channel.weight.any()
        tensors = letters_of(tokenizer, config.vocab_size, is_new or config.overlap_letters > 1)
        if is_new and corpus is not None:
            tensors["commonness"] = _commonness(corpus.word_ids("train"), config.vocab_size)
            if config.unknown_id is not None:  # it stands for many words, each of them rare
                tensors["commonness"][config.unknown_id] = 0
        for name, array in tensors.items():
            setattr(channel, name, torch.from_numpy(array).to(getattr(channel, name)))
        config.overlap_letters = len(channel.letters)
        forget(channel)

    def rules(self, model: Model, learning: Learning, corpus: Corpus | None) -> dict[Tensor, Rule]:
        channel, unit = model.overlap, logit_unit(model)
        if learning.optimizer != "adagrad":
            return {channel.weight: Rule.for_table(learning, 0.0)}
        table = Rule("row_adagrad", unit * _TABLE_RATE, floor=_FLOOR / (unit * learning.rows_in_a_step) ** 2)
        layers = [*channel.hidden.parameters(), *channel.output.parameters()]
        return {channel.weight: table} | dict.fromkeys(layers, Rule("adam", _NETWORK_RATE * learning.learning_rate))

    def carry_over(self, old: Model, new: Model) -> None:
        hashed.carry_over(old.overlap, new.overlap)
        new.overlap.letter_starts[len(old.overlap.letter_starts) :] = old.overlap.letter_starts[-1]


def _comparison(channel: Any, ids: I32, offsets: I64) -> Callable[[], tuple[I32, I64, F32]]:
    tables = host_copy(channel, FIXED, partial(tables_of, channel.config))
    return partial(compare, ids, offsets, tuple(tables), len(channel.weight))


def _commonness(texts: Ragged, vocab_size: int) -> np.ndarray:
    """One minus each id's inverse document frequency, as a share of the highest."""
    sample = texts.take(np.arange(0, len(texts), 1 + len(texts) // _SAMPLED_TEXTS))
    cells = np.arange(len(sample)).repeat(np.diff(sample.offsets)) * vocab_size + sample.ids
    cells.sort()
    counts = np.bincount(cells[np.diff(cells, prepend=-1) > 0] % vocab_size, minlength=vocab_size)
    return np.log1p(counts) / np.log1p(max(len(sample), 1))


LEARNER = OverlapLearner("overlap", ("overlap.weight",), tuple(f"overlap.{name}" for name in FIXED))
