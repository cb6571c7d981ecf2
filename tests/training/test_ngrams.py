"""How the n-gram channel learns: its edges, step sizes and margin."""

import numpy as np
import torch
from torch.nn import functional

from lightning_swem import TextDataModule
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.losses import LossTargets
from lightning_swem.modeling.modeling_swem import SWEMForSequenceClassification
from lightning_swem.modeling.ngrams import NgramChannel
from lightning_swem.text.ragged import Ragged
from lightning_swem.training import step_sizes
from tests.helpers import (
    fitted,
)


def buckets_of(text, buckets):
    """Hash a text's unigrams, its bigrams and its two edges, in Python's own integers."""
    ngrams = [(token,) for token in text]
    if text:
        ngrams += zip([2**30, *text], [*text, 2**30], strict=True)
    states = [0] * len(ngrams)
    for place, ngram in enumerate(ngrams):
        for token in ngram:
            states[place] = (states[place] + token + 1) * 1_327_217_885 % 2**31
    return [state * buckets >> 31 for state in states]


def test_the_edges_are_two_more_bigrams():
    channel = NgramChannel(SWEMConfig(ngram_order=2, ngram_buckets=101, num_labels=3, ngram_edges=True))
    texts = [[5, 1, 5], [], [7]]
    torch.nn.init.normal_(channel.weight)
    expected = [channel.weight[buckets_of(text, 101)].sum(0) / (2 * len(text) + 1) ** 0.5 for text in texts]
    torch.testing.assert_close(channel(torch.tensor([5, 1, 5, 7]), torch.tensor([0, 3, 3, 4])), torch.stack(expected))


def test_step_sizes_are_smoothed_log_odds_ratios(monkeypatch):
    monkeypatch.setattr(step_sizes, "_TOKENS_AT_ONCE", 16)
    generator = np.random.default_rng(0)
    texts = [generator.integers(9, size=length).tolist() for length in [0, 40, *generator.integers(6, size=60), 0]]
    classes = generator.integers(3, size=len(texts))
    weights = generator.random(len(texts), np.float32)
    counts = np.zeros((211, 3))
    for text, label, weight in zip(texts, classes, weights, strict=True):
        counts[list(set(buckets_of(text, 211))), label] += weight
    prior = (counts.sum(0) + 1) / (counts.sum() + 3)
    posterior = (counts + 3 * prior) / (counts.sum(1, keepdims=True) + 3)
    expected = abs(np.log(posterior / (1 - posterior)) - np.log(prior / (1 - prior)))
    config = SWEMConfig(ngram_order=2, ngram_buckets=211, ngram_edges=True, num_labels=3)
    np.testing.assert_allclose(
        step_sizes.hashed_step_sizes(config, Ragged.from_lists(texts), classes, weights), expected, atol=1e-4
    )


def test_a_word_that_tells_nothing_keeps_no_weight():
    rows = TextDataModule(["so good", "so bad"] * 8, ["yes", "no"] * 8, validation_fraction=0, batch_size=1)
    module = fitted(rows, char_ngrams="none", ngram_buckets=160)
    weights = {
        word: module.model.ngrams.weight[buckets_of([at], len(module.model.ngrams.weight))[0]]
        for at, word in enumerate(module.tokenizer.words)
    }
    assert weights["so"].abs().max() < 1e-3 < 0.5 < weights["good"][1]


def test_only_the_ngram_channel_has_a_margin():
    head, ngrams = torch.randn(2, 4, 3)
    labels = torch.tensor([0, 2, 1, 2])
    expected = sum(functional.cross_entropy(logits, labels) for logits in (head, ngrams - 2 * torch.eye(3)[labels]))
    model = SWEMForSequenceClassification(SWEMConfig(ngram_order=1, ngram_buckets=1, ngram_margin=2.0))
    torch.testing.assert_close(model.loss_of([head, ngrams], LossTargets(labels)), expected)
