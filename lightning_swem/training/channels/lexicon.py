"""The spelling channel: giving it rows for a corpus, and training them on the kernels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lightning_swem.artifact import lexicon
from lightning_swem.config.plan import Learning
from lightning_swem.core.errors import InputError
from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.counting import first_places
from lightning_swem.kernels.lexicon import Folded, Index, lexicon_gradient, lexicon_sums, listed
from lightning_swem.kernels.lexicon_rows import lexicon_rows
from lightning_swem.kernels.runtime import I32, I64
from lightning_swem.modeling.ngrams import by_root, by_row
from lightning_swem.modeling.pooling import bag
from lightning_swem.tasks import task_of
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import devices
from lightning_swem.training.cooccurrence import COLUMN_BITS, Counts, count_runs, filled
from lightning_swem.training.fused import arrays_of, table_gradient
from lightning_swem.training.host_copies import forget, host_copy
from lightning_swem.training.learner import Learner, Model, Rule, logit_unit
from lightning_swem.training.telling import step_sizes
from lightning_swem.training.threads import beside

_FIXED = ("keys", "starts", "columns", "letters", "letter_starts")
_MOST_FOLDED = 1 << 20  # numbers
_FLOOR = 0.5  # what Adagrad's sums start from, so that a rare run's steps follow its gradient rather than its sign
_RUNS_IN_A_WORD = 30  # roughly
_BIAS_RATE = 0.005
_MOST_COLUMNS_UNSEEN = 64  # without a corpus, every run needs a weight for each


@dataclass
class _Tables:
    """What is worked out once for a channel's buffers."""

    index: Index
    step_sizes: np.ndarray | None = None  # (weights, 1), from the corpus that they were made for
    scratch_lock: Any = field(default_factory=Lock)

    @cached_property
    def for_kernels(self) -> tuple:
        words = len(self.index.letter_starts) - 1 if self.index.longest else 0
        return *self.index[:-3], *listed(words, tuple(self.index))

    @cached_property
    def scratch(self) -> np.ndarray:
        return np.zeros(len(self.index.columns), np.float32)


def _tables(channel: Any) -> _Tables:
    return host_copy(channel, _FIXED, lambda arrays: _Tables(lexicon.index_of(channel.config, channel.labels, arrays)))


class LexiconLearner(Learner):
    def begin(self, model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Callable[[], Tensor]:
        channel, config, (tokens, bounds) = model.lexicon, model.config, arrays_of(ids, offsets)
        tables, width, texts = _tables(channel), channel.labels * config.ngram_sides, len(offsets) - 1
        sums, familiar = np.empty((texts, width), np.float32), np.empty(texts, np.float32)
        folded, weight = tuple(Folded.empty(config.vocab_size, width, _MOST_FOLDED)), channel.weight.detach().numpy()
        arguments: Any = (tokens, bounds, tables.for_kernels, weight.ravel(), folded, sums, familiar)
        # The other thread takes the first half, and this one, once it is free, whatever has not been begun.
        halves = [
            beside(partial(lexicon_sums, *run, *arguments), _RUNS_IN_A_WORD * len(tokens)) for run in _halves(texts)
        ]
        work = _Backward(tokens.copy(), bounds.copy(), tables, channel.weight.shape, row_gradients)
        early = _Collect.apply(channel.weight, work)

        def finish() -> Tensor:
            for half in reversed(halves):
                half()
            return by_row(_Start.apply(early, sums, work), channel.labels, bool(config.pair_features)) + channel.bias

        return finish

    def on_device(self, model: Model, ids: I32, offsets: I64) -> Tensor:
        channel, tables = model.lexicon, _tables(model.lexicon)
        found, bag_offsets, bag_runs = lexicon_rows(ids, offsets, tables.for_kernels)
        (distinct, places), starts = devices.touched(found, len(tables.index.keys)), tables.index.starts
        rows, slots, bounds, runs = devices.send_indices(channel.weight.device, distinct, places, bag_offsets, bag_runs)
        table = channel.table_of(rows, int((starts[distinct + 1] - starts[distinct]).sum()), devices.gather)
        sums = by_root(bag(table, slots, bounds, "sum"), runs)  # (2 * texts, width)
        return by_row(sums[0::2] + sums[1::2], channel.labels, bool(model.config.pair_features)) + channel.bias

    def fit_features(self, model: Model, tokenizer: Tokenizer, corpus: Corpus | None) -> None:
        channel, config = model.lexicon, model.config
        width, letters = channel.labels * config.ngram_sides, _letters(config, tokenizer)
        if corpus is None and width > _MOST_COLUMNS_UNSEEN:
            raise InputError(
                "With this many labels, char_ngrams needs a TextDataModule; leave out labels and num_labels."
            )
        kinds = _count(model, letters, corpus, tokenizer.vocab_size)
        had = {name: getattr(channel, name).cpu().numpy() for name in _FIXED}
        had["weight"] = channel.weight.detach().cpu().float().numpy()
        tensors = letters | _with_rows_for(kinds, had, width)
        if not all(np.array_equal(had[name], tensors[name]) for name in _FIXED):
            _replace_tensors(channel, tensors)
        _tables(channel).step_sizes = _step_sizes(channel, kinds, corpus) if corpus else None
        if not had["weight"].any():
            _start_bias(model, 0)

    def rules(self, model: Model, learning: Learning, corpus: Corpus | None) -> dict[Tensor, Rule]:
        channel, sizes = model.lexicon, None
        if learning.optimizer != "adagrad":
            return {channel.weight: Rule.for_table(learning, 0.0)}
        if corpus is not None:
            if (tables := _tables(channel)).step_sizes is None:
                letters: lexicon.Tensors = {
                    "letters": tables.index.letters,
                    "letter_starts": tables.index.letter_starts,
                }
                tables.step_sizes = _step_sizes(channel, _count(model, letters, corpus, 0), corpus)
            sizes = torch.from_numpy(tables.step_sizes).to(channel.weight)
        unit = logit_unit(model, channel.margin)
        rate, floor = unit * learning.ngram_learning_rate, _FLOOR / (unit * learning.rows_in_a_step) ** 2
        return {channel.weight: Rule("row_adagrad", rate, sizes, floor), channel.bias: Rule("adam", unit * _BIAS_RATE)}

    def carry_over(self, old: Model, new: Model) -> None:
        """A pair's sides lie side by side."""
        before, after = old.lexicon, new.lexicon
        after.columns.copy_(before.columns // before.labels * after.labels + before.columns % before.labels)
        _start_bias(new, before.labels)


def _with_rows_for(kinds: list[Counts], had: lexicon.Tensors, width: int) -> lexicon.Tensors:
    keys, columns, old_weights = lexicon.weights_in(had)
    old_cells = keys.astype(np.int64) << COLUMN_BITS | columns
    cells = np.concatenate([old_cells, *(kind.cells for kind in kinds)])
    cells.sort(kind="stable")
    cells = filled(cells[first_places(cells, 0)], width)
    weights = np.zeros(len(cells), np.float32)
    weights[np.searchsorted(cells, old_cells)] = old_weights
    columns = cells.astype(np.int32) & (1 << COLUMN_BITS) - 1
    cells >>= COLUMN_BITS
    return lexicon.rows_of(cells.astype(np.int32), columns, weights)


def _replace_tensors(channel: Any, tensors: lexicon.Tensors) -> None:
    channel.config.lexicon_size, old = lexicon.size_of(tensors), channel.weight
    channel.weight = nn.Parameter(torch.from_numpy(tensors["weight"]).to(old), old.requires_grad)
    for name in _FIXED:
        setattr(channel, name, torch.from_numpy(tensors[name]).to(old.device))
    forget(channel)


def _halves(count: int) -> list[tuple[int, int]]:
    return [(0, count // 2), (count // 2, count)]


def _letters(config: Any, tokenizer: Tokenizer) -> lexicon.Tensors:
    return lexicon.letters_of(tokenizer, config.vocab_size, bool(config.char_ngrams))


def _start_bias(model: Model, first_label: int) -> None:
    """At the margin on the side of no, which is the answer for nearly every label. So most have no gradient."""
    channel, config = model.lexicon, model.config
    if task_of(config.problem_type).has_classes and channel.labels > 2:
        offsets = channel.bias.new_tensor(config.target_offsets or [0.0] * channel.labels)
        channel.bias.detach()[first_label:] = -channel.margin - offsets[first_label:]


def _count(model: Model, letters: lexicon.Tensors, corpus: Corpus | None, words: int) -> list[Counts]:
    """Without a corpus, each of the first `words` ids counts as a text that has every label."""
    config, labels = model.config, model.lexicon.labels
    width, sides = labels * config.ngram_sides, 2 if config.pair_features else 1
    if corpus is None:
        texts = Ragged(np.arange(words, dtype=np.int32), np.arange(words + 1))
        columns = Ragged(np.tile(np.arange(width, dtype=np.int32), words), texts.offsets * width)
        return count_runs(config, letters, texts, columns, width)
    texts = corpus.ids("train")
    sets = corpus.targets("train").as_sets().take(np.arange(len(texts)) // sides)
    sizes = np.diff(sets.offsets)
    ids = sets.ids + (np.arange(len(texts)) % config.ngram_sides * labels).repeat(sizes)
    ids = np.insert(ids, sets.offsets[:-1][sizes == 0], width).astype(np.int32)
    return count_runs(config, letters, texts, Ragged(ids, np.append(0, sizes.clip(min=1).cumsum())), width)


def _step_sizes(channel: Any, kinds: list[Counts], corpus: Corpus) -> np.ndarray:
    documents = np.diff(corpus.targets("train").as_sets().offsets).clip(min=1).sum() * (1 + corpus.is_paired)
    return step_sizes(_tables(channel).index, kinds, int(documents), channel.labels)


@dataclass
class _Backward:
    """The kernel's share of one backward pass.

    Autograd goes from the newest node to the oldest. `_Start` is made after the head's nodes and `_Collect` before
    them, so the kernel runs beside the head's backward pass.
    """

    ids: np.ndarray
    offsets: np.ndarray
    tables: _Tables
    shape: torch.Size
    row_gradients: bool
    result: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None


def _gradient(tables: _Tables, gradient: np.ndarray, ids: I32, offsets: I64) -> tuple[np.ndarray, np.ndarray]:
    with tables.scratch_lock:
        return lexicon_gradient(gradient, ids, offsets, tables.for_kernels, tables.scratch)


class _Start(torch.autograd.Function):
    """Gives the sums that are already computed."""

    @staticmethod
    def forward(ctx: Any, early: Tensor, sums: np.ndarray, work: _Backward) -> Tensor:
        ctx.work = work
        return torch.from_numpy(sums)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        work = ctx.work
        # `result` must not refer to `work`: that cycle would keep each step's arrays until a full collection.
        job = partial(_gradient, work.tables, gradient.numpy().copy(), work.ids, work.offsets)
        work.result = beside(job, _RUNS_IN_A_WORD * len(work.ids))
        return gradient.new_zeros(()), None, None


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, work: _Backward) -> Tensor:
        ctx.work = work
        return weight.new_zeros(())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, unused: Tensor) -> tuple[Tensor | None, ...]:
        rows, values = map(torch.from_numpy, ctx.work.result())
        return table_gradient(rows, values, ctx.work.shape, ctx.work.row_gradients), None


LEARNER = LexiconLearner("lexicon", ("lexicon.weight",), tuple(f"lexicon.{name}" for name in _FIXED))
