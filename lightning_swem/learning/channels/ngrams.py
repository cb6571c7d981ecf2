"""The n-gram channel. Its kernels run beside the other channels' work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.ngrams import hash_ngrams, ngram_gradient, ngram_logits
from lightning_swem.kernels.ragged import distinct_rows
from lightning_swem.learning import naive_bayes
from lightning_swem.learning.fused import arrays_of, table_gradient
from lightning_swem.learning.learner import Learner, Model, Rule
from lightning_swem.learning.threads import beside
from lightning_swem.modeling.ngrams import by_row
from lightning_swem.planning.plan import Learning
from lightning_swem.tasks import task_of


class NgramLearner(Learner):
    def begin(self, model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Callable[[], Tensor]:
        channel, table = model.ngrams, model.ngrams.weight
        weights, learns = table.detach().numpy(), torch.is_grad_enabled() and table.requires_grad
        hashed, bounds = hash_ngrams(*arrays_of(ids, offsets), channel.order, len(weights), channel.edges)
        logits = beside(partial(ngram_logits, weights, hashed, bounds), len(hashed))
        touched = beside(partial(distinct_rows, hashed, len(weights)), len(hashed)) if learns else None
        return lambda: by_row(
            _Ngrams.apply(table, logits(), bounds, touched, row_gradients), channel.labels, channel.is_paired
        )

    def rules(self, model: Model, learning: Learning, corpus: Corpus | None) -> dict[Tensor, Rule]:
        config, table, sizes = model.config, model.ngrams.weight, None
        wants_sizes = config.naive_bayes_steps and learning.optimizer == "adagrad"
        if corpus and wants_sizes and task_of(config.problem_type).is_exclusive:
            classes, weights = np.asarray(corpus.targets("train").values), corpus.splits["train"].relative_weights()
            sizes = naive_bayes.step_sizes(config, corpus.ids("train"), classes, weights).to(table)
        return {table: Rule.for_table(learning, learning.ngram_learning_rate, sizes)}

    def carry_over(self, old: Model, new: Model) -> None:
        """A pair's sides lie side by side. N-grams keep their buckets."""
        before, after = (model.ngrams.weight.detach().unflatten(1, (-1, model.ngrams.labels)) for model in (old, new))
        after.zero_()[..., : old.ngrams.labels] = before


class _Ngrams(torch.autograd.Function):
    """Gives logits that are already computed their gradient."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, logits: np.ndarray, offsets: np.ndarray, touched: Any, row_gradients: bool
    ) -> Tensor:
        ctx.offsets, ctx.touched, ctx.shape, ctx.row_gradients = offsets, touched, table.shape, row_gradients
        return torch.from_numpy(logits)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, slots = ctx.touched()
        values = torch.from_numpy(ngram_gradient(gradient.contiguous().numpy(), slots, ctx.offsets, len(rows)))
        return table_gradient(torch.from_numpy(rows), values, ctx.shape, ctx.row_gradients), *[None] * 4


LEARNER = NgramLearner("ngrams", ("ngrams.weight",))
