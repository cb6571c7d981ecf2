"""Defines a learner, which says how one channel is trained, and the learners of all but the sparse n-gram channel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from lightning_swem.artifact.sparse_tables import letter_tensors, overlap_tables
from lightning_swem.artifact.weights import Tensors, Weights
from lightning_swem.config.plan import Learning
from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.ngrams import distinct_values, hash_ngrams
from lightning_swem.kernels.overlap import overlap_features
from lightning_swem.kernels.ragged import document_counts
from lightning_swem.kernels.runtime import Result
from lightning_swem.modeling.alignment import alignment_layout
from lightning_swem.modeling.networks import Classifier
from lightning_swem.modeling.pairs import combine_pairs
from lightning_swem.tasks import task_of
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import devices
from lightning_swem.training.fused import Pending, begin_bag, encode_words
from lightning_swem.training.pretrained import input_weights
from lightning_swem.training.step_sizes import hashed_step_sizes
from lightning_swem.training.threads import in_background

_OVERLAP_LEARNING_RATE = 0.2  # of its table
_OVERLAP_FLOOR = 0.1  # what Adagrad's sums start from, as in the sparse n-gram channel
_OVERLAP_MLP_FACTOR = 5  # times the head's learning rate, since its MLP is so small
_OVERLAP_KEYS_PER_WORD = 10  # roughly
_COMMONNESS_TEXTS = 200_000  # a sample of this many is enough
_ALIGNMENT_FACTOR = 2  # times the head's learning rate

_HOST_COPIES = WeakKeyDictionary[nn.Module, tuple]()  # for a channel, its buffers' addresses and what was made of them


@dataclass(frozen=True)
class Rule:
    """How `RowOptimizer` updates one parameter."""

    name: str
    learning_rate: float
    step_sizes: Tensor | None = None
    floor: float = 0.0  # what Adagrad's sums start from, in units of each weight's step size


Rules = dict[Tensor, Rule]


class Learner:
    """Trains one channel of a model by its torch definition, under Adam. A subclass updates a table by rows."""

    table_name = ""  # the model's parameter whose gradient may be sparse
    buffer_names: tuple[str, ...] = ()  # the channel's, which every rank makes alike

    def __init__(self, model: Classifier, name: str) -> None:
        self.model = model
        self.config = model.config
        self.channel = getattr(model, name)

    @property
    def device(self) -> torch.device:
        return self.model.swem.embed_tokens.weight.device

    def begin(self, texts: Ragged, row_gradients: bool) -> Pending:
        """Start any work that another thread can do for a batch on the host. The result gives the logits."""
        ids, offsets = devices.send_indices(self.device, texts.ids, texts.offsets)
        return partial(self.channel.logits, self.model.swem, ids, offsets)

    def fit_features(self, tokenizer: Tokenizer, corpus: Corpus | None) -> None:
        """Make room for what the channel is to learn from this corpus or, without one, from any. Its logits stay."""

    def adagrad_rules(self, learning: Learning, corpus: Corpus | None) -> Rules:
        """Return the rules that apply under the optimizer "adagrad". A `corpus` is all that the model learns from."""
        return {}

    def rules(self, learning: Learning, corpus: Corpus | None) -> Rules:
        """Return the rules for the parameters that plain Adam does not suit."""
        if learning.optimizer == "adagrad" or not self.table_name:
            return self.adagrad_rules(learning, corpus)
        return {attrgetter(self.table_name)(self.model): Rule("row_adam", learning.learning_rate)}

    def carry_over(self, old: "Learner") -> None:
        """Mend a channel that has grown from that of `old`, whose tensors were copied into the new ones' corners."""

    def logit_unit(self, margin: float = 1.0) -> float:
        """Return what the channel's loss aims a logit at: its margin or, for a number, its share of the sum."""
        return margin if task_of(self.config.problem_type).has_classes else 1 / len(self.config.channel_names)

    def buffer_arrays(self) -> Tensors:
        return {name: getattr(self.channel, name).cpu().numpy() for name in self.buffer_names}

    def host_copy(self, make: Callable[[Weights], Result]) -> Result:
        """Return what `make` gives for the channel's buffers, which is cached until they change."""
        channel = self.channel
        addresses = [(buffer.data_ptr(), len(buffer)) for buffer in channel.buffers(recurse=False)]
        if channel not in _HOST_COPIES:
            channel.register_load_state_dict_post_hook(_forget_host_copy)
        if channel not in _HOST_COPIES or _HOST_COPIES[channel][0] != addresses:
            _HOST_COPIES[channel] = addresses, make(Weights(self.buffer_arrays()))
        return _HOST_COPIES[channel][1]

    def replace_buffers(self, arrays: Tensors) -> None:
        for name, array in arrays.items():
            setattr(self.channel, name, torch.from_numpy(array).to(getattr(self.channel, name)))
        _forget_host_copy(self.channel)


def _forget_host_copy(channel: nn.Module, incompatible_keys: object = None) -> None:
    if channel in _HOST_COPIES:
        _HOST_COPIES[channel] = None, None


class HeadLearner(Learner):
    """Trains the head, and with it the encoder."""

    table_name = "swem.embed_tokens.weight"

    def begin(self, texts: Ragged, row_gradients: bool) -> Pending:
        features = self.config.pair_features
        if self.config.pools_distinct_words:
            texts = texts.distinct()
        return lambda: self.channel(combine_pairs(encode_words(self.model.swem, texts, row_gradients), features))

    def adagrad_rules(self, learning: Learning, corpus: Corpus | None) -> Rules:
        """Step in units of the pretrained vectors' size."""
        encoder = self.model.swem
        unit = self.config.word_scale
        rules = {encoder.embed_tokens.weight: Rule("row_adagrad", learning.embedding_learning_rate * unit)}
        if unit != 1:
            rules |= dict.fromkeys(input_weights(encoder), Rule("adam", learning.learning_rate / unit))
        return rules


class _HashedLearner(Learner):
    def carry_over(self, old: Learner) -> None:
        """Move the second text's columns, which come after those of the first."""
        table = self.channel.weight.detach().zero_().unflatten(1, (-1, self.channel.labels))
        table[..., : old.channel.labels] = old.channel.weight.detach().unflatten(1, (-1, old.channel.labels))


class NgramLearner(_HashedLearner):
    table_name = "ngrams.weight"

    def begin(self, texts: Ragged, row_gradients: bool) -> Pending:
        table = self.channel.weight
        features = hash_ngrams(texts.ids, texts.offsets, self.config.ngram_order, len(table), self.config.ngram_edges)
        if self.config.distinct_ngrams:
            features = distinct_values(*features)
        sums = begin_bag(table, *features, row_gradients)
        return lambda: self.channel.add_sides(sums())

    def adagrad_rules(self, learning: Learning, corpus: Corpus | None) -> Rules:
        table = self.channel.weight
        sizes = None
        if corpus and self.config.naive_bayes_steps and task_of(self.config.problem_type).is_exclusive:
            classes = np.asarray(corpus.targets("train").values)
            weights = corpus.splits["train"].relative_weights()
            sizes = hashed_step_sizes(self.config, corpus.word_ids("train"), classes, weights).to(table)
        return {table: Rule("row_adagrad", learning.ngram_learning_rate, sizes)}


class OverlapLearner(_HashedLearner):
    """A kernel on the host compares the texts, which needs no gradient."""

    table_name = "overlap.weight"
    buffer_names = ("letters", "letter_starts", "commonness")

    def begin(self, texts: Ragged, row_gradients: bool) -> Pending:
        table = self.channel.weight
        tables = self.host_copy(partial(overlap_tables, self.config))
        compare = partial(overlap_features, texts.ids, texts.offsets, tables, len(table))
        features = in_background(compare, _OVERLAP_KEYS_PER_WORD * len(texts.ids))

        def finish() -> Tensor:
            rows, offsets, measures = features()
            sums = begin_bag(table, rows, offsets, row_gradients)
            return self.channel(sums(), devices.send(torch.from_numpy(measures), table.device))

        return finish

    def fit_features(self, tokenizer: Tokenizer, corpus: Corpus | None) -> None:
        """A channel that has learned keeps its `commonness`, and whether it knows words only by their ids."""
        config = self.config
        is_new = not self.channel.weight.any()
        arrays = letter_tensors(tokenizer, config.vocab_size, is_new or config.overlap_letters > 1)
        if is_new and corpus is not None:  # one minus each id's IDF, as a share of the highest
            texts = corpus.word_ids("train")
            texts = texts.take(np.arange(0, len(texts), 1 + len(texts) // _COMMONNESS_TEXTS))
            counts, _ = document_counts(texts.ids, texts.offsets, np.zeros(len(texts), np.uint64), config.vocab_size)
            if config.unknown_id is not None:  # it stands for many words, each of them rare
                counts[config.unknown_id] = 0
            arrays["commonness"] = np.log1p(counts) / np.log1p(max(len(texts), 1))
        config.overlap_letters = len(arrays["letters"])
        self.replace_buffers(arrays)

    def adagrad_rules(self, learning: Learning, corpus: Corpus | None) -> Rules:
        channel = self.channel
        unit = self.logit_unit()
        floor = _OVERLAP_FLOOR / (unit * learning.rows_in_a_step) ** 2
        layers = [*channel.hidden.parameters(), *channel.output.parameters()]
        rules = dict.fromkeys(layers, Rule("adam", _OVERLAP_MLP_FACTOR * learning.learning_rate))
        return rules | {channel.weight: Rule("row_adagrad", unit * _OVERLAP_LEARNING_RATE, floor=floor)}

    def carry_over(self, old: Learner) -> None:
        super().carry_over(old)
        self.channel.letter_starts[old.config.vocab_size :] = old.channel.letter_starts[-1]


class AlignmentLearner(Learner):
    """The host lays out the batch. The rest is matrix products, which are torch's to make."""

    def begin(self, texts: Ragged, row_gradients: bool) -> Pending:
        def finish() -> Tensor:
            layout = alignment_layout(torch.from_numpy(texts.ids).long(), torch.from_numpy(texts.offsets))
            words, *rest = (devices.send(tensor, self.device) for tensor in layout)
            return self.channel(self.model.swem.embed_tokens(words), *rest)

        return finish

    def rules(self, learning: Learning, corpus: Corpus | None) -> Rules:
        return dict.fromkeys(self.channel.parameters(), Rule("adam", _ALIGNMENT_FACTOR * learning.learning_rate))
