"""The tuned path against the torch definition: outputs and gradients."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_swem import InputError, SWEMModule
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.modeling_swem import SWEMForSequenceClassification, SWEMModel
from lightning_swem.modeling.pooling import pool, unpad
from lightning_swem.training import fused, threads
from lightning_swem.training.learners import channel_logits
from tests.helpers import POOLINGS, padded, randomised

# Few ids, so that words repeat, and some far apart.
batches = st.lists(st.lists(st.sampled_from([0, 1, 2, 3, 2047, 2048, 4100]), max_size=14), min_size=1, max_size=5)


def gradients(model, outputs):
    model.zero_grad()
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    (outputs * weights).sum().backward()
    return {name: weight.grad.to_dense() for name, weight in model.named_parameters() if weight.requires_grad}


def assert_backends_agree(model, fast, plain):
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(gradients(model, fast), gradients(model, plain), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", ["finetune", "frozen"])
@pytest.mark.parametrize("pooling", POOLINGS)
@settings(max_examples=25)
@given(
    texts=batches,
    width=st.sampled_from([1, 7, 37]),
    labels=st.sampled_from([2, 3, 11]),
    order=st.integers(0, 3),
    edges=st.booleans(),
    row_gradients=st.booleans(),
)
def test_same_logits_and_gradients(pooling, mode, texts, width, labels, order, edges, row_gradients):
    shape = {"embedding_dim": width, "head_width": 5, "ngram_order": order, "ngram_buckets": 3001, "ngram_edges": edges}
    config = SWEMConfig(vocab_size=4101, pooling=pooling, embedding_mode=mode, num_labels=labels, **shape)
    model = randomised(SWEMForSequenceClassification(config))
    ids, offsets = unpad(*padded(texts))
    if pooling == "hier" and mode == "frozen":
        # Windows of zeros from the ReLU tie exactly, but rounding would decide between windows that swap two words.
        torch.nn.init.eye_(model.swem.projection.weight)
        torch.nn.init.zeros_(model.swem.projection.bias)
        model.swem.embed_tokens.weight.mul_(64).round_()
    fast = torch.cat(channel_logits(model, ids, offsets, row_gradients))
    assert_backends_agree(model, fast, torch.cat(model.channels(ids, offsets)))
    with torch.no_grad():
        assert torch.cat(channel_logits(model, ids, offsets, row_gradients)).equal(fast)


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize(("pooling", "expected"), [("max", [0, 1, 0, 0, 0, 0]), ("hier", [0, 0.5, 0.5, 0, 0, 0])])
def test_the_first_of_tied_words_takes_the_gradient(backend, pooling, expected):
    model = SWEMModel(SWEMConfig(vocab_size=6, embedding_dim=1, pooling=pooling, window=2))
    model.embed_tokens.weight.data = torch.tensor([[-2.0], [-1], [-1], [-1], [-1], [-1]])
    batch = unpad(*padded([[0, 1, 2, 3, 4, 5]]))
    (fused.encode(model, *batch, False) if backend == "fused" else model.encode(*batch)).backward()
    assert model.embed_tokens.weight.grad.flatten().tolist() == expected


@pytest.mark.parametrize("pooling", POOLINGS)
@settings(max_examples=20)
@given(texts=batches, width=st.sampled_from([9, 41]))
def test_dropout_equals_a_mask_on_the_word_vectors(pooling, texts, width):
    model = randomised(
        SWEMModel(SWEMConfig(vocab_size=4101, embedding_dim=width, pooling=pooling, embedding_dropout=0.5))
    )
    model.embed_tokens.weight.data.mul_(64).round_()  # with whole weights, sums are exact and so are ties
    ids, offsets = unpad(*padded(texts))
    torch.manual_seed(0)
    noise = fused.dropout_noise(len(ids), width, 0.5)
    mask = torch.from_numpy(noise.values[noise.starts[:, None] + np.arange(width)])
    plain = pool(model.embed_tokens(ids) * mask, torch.arange(len(ids)), offsets, pooling, 5)
    torch.manual_seed(0)
    assert_backends_agree(model, fused.encode(model, ids, offsets, True), plain)


def test_dropout_drops_its_share_independently_of_other_tokens():
    torch.manual_seed(0)
    noise = fused.dropout_noise(2000, 300, 0.2)
    mask = noise.values[noise.starts[:, None] + np.arange(300)]
    dropped = mask == 0
    assert mask.mean() == pytest.approx(1, abs=0.02)
    assert dropped.mean() == pytest.approx(0.2, abs=0.02)
    assert (dropped[1:] & dropped[:-1]).mean() == pytest.approx(0.2**2, abs=0.01)


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize("pooling", ["concat", "hier"])
def test_threads_change_no_bit(pooling, openmp, monkeypatch, request):
    if not openmp:
        monkeypatch.setattr(threads, "openmp_parallel", lambda: None)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    model = randomised(SWEMModel(SWEMConfig(vocab_size=500, embedding_dim=100, pooling=pooling)))
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(500, (200, 90), generator=generator)
    batch = unpad(ids, torch.arange(90) < torch.randint(91, (200, 1), generator=generator))
    results = []
    for count in (1, 3):
        torch.set_num_threads(count)
        vectors = fused.encode(model, *batch, True)
        results.append((vectors, gradients(model, vectors)))
    torch.testing.assert_close(results[0], results[1], atol=0, rtol=0)
    torch.testing.assert_close(results[1][0], model.encode(*batch))


@pytest.mark.parametrize(
    ("ids", "offsets", "message"),
    [
        ([1, 10], [0, 2], "id 10 is outside"),
        ([-1, 2], [0, 2], "id -1 is outside"),
        ([2**32 + 1], [0, 1], "outside"),
        ([1, 2], [0, 3], "offsets must rise"),
        ([1, 2], [0, 5, 2], "offsets must rise"),
        ([1, 2], [-1, 2], "offsets must rise"),
        ([[1, 2]], [0, 2], "must be flat"),
    ],
)
def test_nothing_out_of_range_reaches_a_kernel(ids, offsets, message):
    with pytest.raises(InputError, match=message):
        SWEMModule(vocab_size=10, num_labels=2)(torch.tensor(ids), offsets=torch.tensor(offsets))
