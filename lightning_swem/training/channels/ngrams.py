"""The n-gram channel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from lightning_swem.config.plan import Learning
from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.ngrams import hash_ngrams
from lightning_swem.kernels.runtime import I32, I64
from lightning_swem.modeling.ngrams import by_row
from lightning_swem.tasks import task_of
from lightning_swem.training import hashed, naive_bayes
from lightning_swem.training.fused import arrays_of
from lightning_swem.training.learner import Learner, Model, Rule


class NgramLearner(Learner):
    def begin(self, model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Callable[[], Tensor]:
        channel = model.ngrams
        sums = hashed.begin_sums(channel.weight, *_rows(channel, *arrays_of(ids, offsets)), row_gradients)
        return lambda: by_row(sums(), channel.labels, channel.is_paired)

    def on_device(self, model: Model, ids: I32, offsets: I64) -> Tensor:
        channel = model.ngrams
        sums = hashed.sums_on_device(channel.weight, *_rows(channel, ids, offsets))
        return by_row(sums, channel.labels, channel.is_paired)

    def rules(self, model: Model, learning: Learning, corpus: Corpus | None) -> dict[Tensor, Rule]:
        config, table, sizes = model.config, model.ngrams.weight, None
        wants_sizes = config.naive_bayes_steps and learning.optimizer == "adagrad"
        if corpus and wants_sizes and task_of(config.problem_type).is_exclusive:
            classes, weights = np.asarray(corpus.targets("train").values), corpus.splits["train"].relative_weights()
            sizes = naive_bayes.step_sizes(config, corpus.word_ids("train"), classes, weights).to(table)
        return {table: Rule.for_table(learning, learning.ngram_learning_rate, sizes)}

    def carry_over(self, old: Model, new: Model) -> None:
        hashed.carry_over(old.ngrams, new.ngrams)


def _rows(channel: Any, ids: I32, offsets: I64) -> tuple[I32, I64]:
    return hash_ngrams(ids, offsets, channel.order, len(channel.weight), channel.edges)


LEARNER = NgramLearner("ngrams", ("ngrams.weight",))
