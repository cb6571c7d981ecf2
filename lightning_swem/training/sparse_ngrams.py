"""Gives the sparse n-gram channel its rows for a corpus, and trains them."""

from collections.abc import Callable
from functools import cached_property, partial
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from lightning_swem.artifact.sparse_tables import (
    empty_index,
    from_csr,
    letter_tensors,
    lexicon_size,
    sparse_index,
    spellings_of,
    to_csr,
)
from lightning_swem.artifact.weights import Tensors, Weights
from lightning_swem.config.plan import Learning
from lightning_swem.core.errors import InputError
from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.runtime import F32, I32, I64
from lightning_swem.kernels.sparse_ngrams import (
    Index,
    WordCache,
    shortlist_sums,
    sparse_ngram_gradient,
    sparse_ngram_rows,
    sparse_ngram_sums,
)
from lightning_swem.kernels.words import Spellings
from lightning_swem.modeling.model_config import ANCESTOR_WEIGHT
from lightning_swem.modeling.ngrams import scale_bags
from lightning_swem.modeling.pooling import bag, reduce_segments
from lightning_swem.tasks import task_of
from lightning_swem.text.ragged import Ragged, offsets_of
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import devices, fused
from lightning_swem.training.channels import Learner, Rule, Rules
from lightning_swem.training.cooccurrence import COLUMN_BITS, COLUMN_MASK, Counts, count_cells, weight_cells
from lightning_swem.training.step_sizes import sparse_step_sizes
from lightning_swem.training.threads import in_background, run_in_parallel

_MAX_CACHE_SIZE = 1 << 20  # numbers, for one batch
_FLOOR = 0.5  # what Adagrad's sums start from, so that a rare n-gram's steps follow its gradient rather than its sign
_SHORTLIST_FLOOR = 0.2  # among very many labels, nearly all n-grams are rare
_NGRAMS_PER_WORD = 30  # roughly
_BIAS_LEARNING_RATE = 0.005
_MAX_COLUMNS_WITHOUT_CORPUS = 64  # since every n-gram then needs a weight for each


class _HostTables:
    """What is worked out once for the channel's buffers."""

    step_sizes: F32 | None = None  # (weights, 1), for the corpus from which the rows were made

    def __init__(self, index: Index) -> None:
        self.index = index
        self._scratch = np.zeros(len(index.columns), np.float32)
        self._lock = Lock()

    @cached_property
    def training_index(self) -> Index:
        return self.index.with_word_rows()

    def gradient(self, gradient: F32, labels: I32, texts: Ragged, index: Index, width: int) -> tuple[I64, F32]:
        by_column = np.zeros(width, np.float32)
        with self._lock:
            return sparse_ngram_gradient(gradient, labels, texts.ids, texts.offsets, index, self._scratch, by_column)


class SparseNgramLearner(Learner):
    table_name = "lexicon.weight"
    buffer_names = ("keys", "starts", "columns", "letters", "letter_starts")

    @property
    def _depth(self) -> int:
        """The columns that a label counts for: its own, and its ancestors'."""
        return 1 + len(self.config.ancestors[0]) if self.config.ancestors else 1

    def _tables(self) -> _HostTables:
        return self.host_copy(lambda weights: _HostTables(sparse_index(self.config, weights, self.channel.width)))

    def begin(self, texts: Ragged, row_gradients: bool) -> fused.Pending:
        channel = self.channel
        offsets = None
        if self.config.field_ids:
            texts, fields, offsets = texts.split_fields(self.config.field_ids)
            weights = np.array([1, *(self.config.field_weights or ())], np.float32)[fields, None]
        if fused.suits_kernels(channel.weight):
            sums = self._begin_kernels(texts, row_gradients)
        else:
            sums = partial(self._sums_in_torch, texts)

        def finish() -> Tensor:
            by_text = sums()
            if offsets is not None:
                by_text = by_text * devices.send(torch.from_numpy(weights), self.device).to(by_text.dtype)
                by_text = reduce_segments(by_text, devices.send_indices(self.device, offsets)[0], "sum")
            return channel.add_bias(by_text)

        return finish

    def _sums_in_torch(self, texts: Ragged) -> Tensor:
        """Sum each text's two bags over a dense table of the rows that the batch has."""
        index = self._tables().training_index
        features, bag_offsets, bag_sizes = sparse_ngram_rows(texts.ids, texts.offsets, index)
        touched, inverse = devices.touched_rows(features, len(index.keys))
        weights = int((index.starts[touched + 1] - index.starts[touched]).sum())
        rows, slots, offsets, counts = devices.send_indices(self.device, touched, inverse, bag_offsets, bag_sizes)
        sums = bag(self.channel.dense_rows(rows, weights, devices.gather), slots, offsets, "sum")
        return self.channel.scale_char_ngrams(sums[0::2], counts[0::2]) + scale_bags(sums[1::2], counts[1::2])

    def _begin_kernels(self, texts: Ragged, row_gradients: bool) -> fused.Pending:
        weight = self.channel.weight
        width = self.channel.width
        tables = self._tables()
        count = len(texts)
        work = _NGRAMS_PER_WORD * len(texts.ids)
        sums = np.empty((count, width), np.float32)
        coverage = np.empty(count, np.float32)
        cache = WordCache.empty(self.config.vocab_size, width, _MAX_CACHE_SIZE)
        index = tables.training_index
        if not self.channel.training:
            index = index._replace(char_weight=float(self.config.char_ngram_weight))
        arguments = (texts.ids, texts.offsets, index, weight.detach().numpy().ravel(), cache)
        # The other thread takes the first half, and this one, once it is free, whatever has not been begun.
        first_half = in_background(partial(sparse_ngram_sums, 0, count // 2, *arguments, sums, coverage), work)
        second_half = in_background(partial(sparse_ngram_sums, count // 2, count, *arguments, sums, coverage), work)

        # Autograd goes from the newest node to the oldest. `finish` makes its node after the head's, and `link` is made
        # before those, so the backward kernel runs beside the head's backward pass.
        jobs: list[Callable] = []

        def start_backward(gradient: F32) -> Tensor:
            labels = np.tile(np.arange(width, dtype=np.int32), (count, 1))
            jobs.append(in_background(partial(tables.gradient, gradient.copy(), labels, texts, index, width), work))
            return weight.new_zeros(())

        def finish_backward(unused: F32) -> Tensor:
            rows, values = jobs.pop()()
            return fused.table_gradient(weight, rows, values, row_gradients)

        link = fused.KernelOutput.apply(weight, np.zeros((), np.float32), finish_backward)

        def finish() -> Tensor:
            second_half()
            first_half()
            return fused.KernelOutput.apply(link, sums, start_backward)

        return finish

    def shortlist(self, texts: Ragged, true: I32, row_gradients: bool) -> tuple[I32, Tensor]:
        """Return labels and their sums (texts, any): the `true` ones, and then the highest others."""
        weight = self.channel.weight.cpu().float()
        width = self.channel.width
        tables = self._tables()
        index = tables.training_index
        parts, fields, offsets = texts.split_fields(self.config.field_ids or ())
        factors = np.array([1, *(self.config.field_weights or ())], np.float32)[fields]
        labels = np.pad(true, ((0, 0), (0, self.config.shortlist + 1)))
        sums = np.empty(labels.shape, np.float32)
        table = factors, index, weight.detach().numpy().ravel()

        def score(first: int, last: int) -> None:
            results = labels, sums, np.zeros(width, np.float32)
            shortlist_sums(first, last, parts.ids, parts.offsets, offsets, *table, true.shape[1], *results)

        def backward(gradient: F32) -> Tensor:
            owners = np.arange(len(texts)).repeat(np.diff(offsets))
            touched = tables.gradient(gradient[owners] * factors[:, None], labels[owners], parts, index, width)
            return fused.table_gradient(weight, *touched, row_gradients and weight is self.channel.weight)

        run_in_parallel(score, texts.offsets, _NGRAMS_PER_WORD * self.config.shortlist)
        return labels, fused.KernelOutput.apply(weight, sums, backward).to(self.device)

    def fit_features(self, tokenizer: Tokenizer, corpus: Corpus | None) -> None:
        channel = self.channel
        config = self.config
        if corpus is None and channel.width > _MAX_COLUMNS_WITHOUT_CORPUS:
            raise InputError(
                "With this many labels, char_ngrams needs a TextDataModule; leave out labels and num_labels."
            )
        new = letter_tensors(tokenizer, config.vocab_size, bool(config.char_ngrams))
        spellings = spellings_of(config, Weights(new), len(new["letters"]), config.char_ngrams)
        counts = self._count_cells(spellings, corpus or tokenizer.vocab_size)
        old = self.buffer_arrays() | {"weight": channel.weight.detach().cpu().float().numpy()}
        new |= _add_rows(old, counts, channel.width, self._depth)
        if not all(np.array_equal(old[name], new[name]) for name in self.buffer_names):
            config.lexicon_size = lexicon_size(new)
            weight = torch.from_numpy(new.pop("weight")).to(channel.weight)
            channel.weight = nn.Parameter(weight, channel.weight.requires_grad)
            self.replace_buffers(new)
        self._tables().step_sizes = self._step_sizes(counts, corpus) if corpus else None
        if not old["weight"].any():
            self._start_bias(0)

    def adagrad_rules(self, learning: Learning, corpus: Corpus | None) -> Rules:
        channel = self.channel
        sizes = None
        if corpus is not None:
            tables = self._tables()
            if tables.step_sizes is None:
                tables.step_sizes = self._step_sizes(self._count_cells(tables.index.spellings, corpus), corpus)
            sizes = torch.from_numpy(tables.step_sizes).to(channel.weight)
        unit = self.logit_unit(channel.margin)
        floor = (_SHORTLIST_FLOOR if self.config.shortlist else _FLOOR) / (unit * learning.rows_in_a_step) ** 2
        learning_rate = unit * learning.ngram_learning_rate
        if self.config.ancestors:  # whose steps add to the label's
            learning_rate /= 1 + ANCESTOR_WEIGHT
        return {
            channel.weight: Rule("row_adagrad", learning_rate, sizes, floor),
            channel.bias: Rule("adam", unit * _BIAS_LEARNING_RATE),
        }

    def carry_over(self, old: Learner) -> None:
        """Move the columns that come after the labels': those of a pair's second text, or of the ancestors."""
        columns = old.channel.columns
        labels = old.channel.labels
        self.channel.columns.copy_(columns + (columns >= labels) * (self.channel.labels - labels))
        self._start_bias(labels)

    def _start_bias(self, first_label: int) -> None:
        """Start at the negative margin, which is right for nearly every label. So most have no gradient."""
        channel = self.channel
        if task_of(self.config.problem_type).has_classes and channel.labels > 2:
            offsets = channel.bias.new_tensor(self.config.target_offsets or [0.0] * len(channel.bias))
            channel.bias.detach()[first_label:] = -channel.margin - offsets[first_label:]

    def _count_cells(self, spellings: Spellings, source: Corpus | int) -> list[Counts]:
        """Count over a corpus, or else over so many ids, each as a text that has every label."""
        config = self.config
        width = self.channel.width
        if isinstance(source, int):
            texts = Ragged(np.arange(source, dtype=np.int32), np.arange(source + 1))
            columns = Ragged(np.tile(np.arange(width, dtype=np.int32), source), texts.offsets * width)
        else:
            texts = source.ids("train")
            indices = np.arange(len(texts))
            labels = self._true_columns(source).take(indices // config.texts_per_row)
            sizes = np.diff(labels.offsets)
            ids = labels.ids + (indices % config.ngram_sides * self.channel.labels).repeat(sizes)
            ids = np.insert(ids, labels.offsets[:-1][sizes == 0], width)  # which stands for having no label
            columns = Ragged(ids.astype(np.int32), offsets_of(sizes.clip(min=1)))
        if config.field_ids:
            texts, _, offsets = texts.split_fields(config.field_ids)
            columns = columns.take(np.arange(len(columns)).repeat(np.diff(offsets)))
        return count_cells(empty_index(config, spellings), texts, columns, width, self._depth, config.shortlist)

    def _true_columns(self, corpus: Corpus) -> Ragged:
        """Return each training row's labels, and any ancestors."""
        labels = corpus.targets("train").as_sets()
        if not self.config.ancestors:
            return labels
        paths = np.column_stack([labels.ids, self.channel.labels + np.array(self.config.ancestors)[labels.ids]])
        return Ragged(paths.ravel().astype(np.int32), labels.offsets * self._depth)

    def _step_sizes(self, counts: list[Counts], corpus: Corpus) -> F32:
        documents = np.diff(self._true_columns(corpus).offsets).clip(min=1).sum() * self.config.texts_per_row
        return sparse_step_sizes(self._tables().index, counts, int(documents), self.channel.labels)


def _add_rows(table: Tensors, counts: list[Counts], width: int, depth: int) -> Tensors:
    """Return the CSR table with weights of zero for the cells that it lacks."""
    keys, columns, old_weights = from_csr(table)
    old_cells = keys.astype(np.int64) << COLUMN_BITS | columns
    cells = weight_cells([old_cells, *(kind.cells for kind in counts)], width, depth)
    weights = np.zeros(len(cells), np.float32)
    weights[np.searchsorted(cells, old_cells)] = old_weights
    columns = cells.astype(np.int32) & COLUMN_MASK
    cells >>= COLUMN_BITS  # in place, since with many labels this is the peak of a run's memory
    return to_csr(cells.astype(np.int32), columns, weights)
