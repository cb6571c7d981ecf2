"""The torch definition against the formulas, written out one text at a time."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from tests.helpers import POOLINGS, padded, randomised

batches = st.lists(st.lists(st.integers(0, 19), max_size=12), min_size=1, max_size=5)


def formula(vectors, pooling, window):
    if not len(vectors):
        return torch.zeros(vectors.shape[1] * (2 if pooling == "concat" else 1))
    windows = [vectors[start : start + window].mean(0) for start in range(max(1, len(vectors) - window + 1))]
    mean = vectors.mean(0)
    peak = vectors.amax(0)
    return {"aver": mean, "max": peak, "concat": torch.cat([mean, peak]), "hier": torch.stack(windows).amax(0)}[pooling]


@pytest.mark.parametrize("mode", ["finetune", "frozen"])
@pytest.mark.parametrize("pooling", POOLINGS)
@settings(max_examples=20)
@given(texts=batches, pad=st.integers(0, 19), left=st.booleans())
def test_a_vector_is_the_formula_whatever_the_padding_and_batch_mates(pooling, mode, texts, pad, left):
    config = AutoConfig.for_model("swem", vocab_size=20, embedding_dim=6, pooling=pooling, embedding_mode=mode)
    model = randomised(AutoModel.from_config(config)).eval()
    table = model.embed_tokens.weight
    if mode == "frozen":
        table = (table @ model.projection.weight.T + model.projection.bias).relu()
    expected = torch.stack([formula(table[text], pooling, 5) for text in texts])
    torch.testing.assert_close(model(*padded(texts, pad, left)).pooler_output, expected)


@pytest.mark.parametrize("width", [0, 7])
@settings(max_examples=20)
@given(texts=batches, order=st.integers(1, 3))
def test_logits_are_the_head_plus_hashed_ngrams(width, texts, order):
    config = AutoConfig.for_model(
        "swem", vocab_size=20, embedding_dim=4, head_width=width, ngram_order=order, ngram_buckets=101
    )
    model = randomised(AutoModelForSequenceClassification.from_config(config)).eval()

    def bucket(gram):
        state = 0
        for token in gram:
            state = (state + token + 1) * 1_327_217_885 % 2**31
        return state * 101 // 2**31

    heads = []
    linears = []
    for text in texts:
        grams = [text[at : at + size] for size in range(1, order + 1) for at in range(len(text) - size + 1)]
        linears.append(model.ngrams.weight[[bucket(gram) for gram in grams]].sum(0) / math.sqrt(len(grams) or 1))
        features = formula(model.swem.embed_tokens.weight[text], "concat", 5)
        heads.append(model.head.output(model.head.hidden(features).relu() if width else features))
    heads = torch.stack(heads)
    linears = torch.stack(linears)
    labels = torch.arange(len(texts)) % 2

    output = model(*padded(texts), labels=labels)
    torch.testing.assert_close(output.logits, heads + linears)
    cross_entropy = torch.nn.functional.cross_entropy
    torch.testing.assert_close(output.loss, cross_entropy(heads, labels) + cross_entropy(linears, labels))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("texts", [[[]], [[], [3], []]])
def test_an_empty_text_gives_zeros_and_finite_gradients(pooling, dtype, texts):
    config = AutoConfig.for_model(
        "swem", vocab_size=9, pooling=pooling, ngram_order=2, ngram_buckets=8, embedding_dropout=0.5
    )
    model = AutoModelForSequenceClassification.from_config(config).to(dtype)
    assert not model.swem(*padded(texts)).pooler_output[0].any()
    output = model(*padded(texts), labels=torch.zeros(len(texts), dtype=torch.long))
    output.loss.backward()
    assert output.logits.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_dropout_acts_in_training_only_and_keeps_the_mean():
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "swem", vocab_size=1, embedding_dim=1000, pooling="aver", embedding_dropout=0.2, head_dropout=0.7
    )
    model = AutoModelForSequenceClassification.from_config(config)
    torch.nn.init.ones_(model.swem.embed_tokens.weight)
    words = padded([[0]] * 50)
    ones = torch.ones(50, 1000)
    for dropped, rate in ((model.swem(*words).pooler_output, 0.2), (model.head.dropout(ones), 0.7)):
        assert (dropped == 0).float().mean() == pytest.approx(rate, abs=0.01)
        assert dropped.mean().item() == pytest.approx(1, abs=0.03)
    model.eval()
    assert model.swem(*words).pooler_output.equal(ones)
    assert model.head.dropout(ones).equal(ones)


@settings(max_examples=20)
@given(texts=batches, widths=st.lists(st.integers(1, 6), min_size=1, max_size=3))
def test_the_cnn_is_torchs_convolution_on_one_text_at_a_time(texts, widths):
    config = AutoConfig.for_model(
        "swem", vocab_size=20, embedding_dim=4, encoder="cnn", filter_widths=widths, filters=3
    )
    model = randomised(AutoModel.from_config(config)).eval()

    def peaks(text, width, layer):
        words = torch.nn.functional.pad(model.embed_tokens.weight[text].T, (0, max(0, width - len(text))))
        kernel = layer.weight.view(3, width, 4).transpose(1, 2)
        return torch.conv1d(words, kernel, layer.bias).relu().amax(1) * bool(text)

    layers = list(zip(widths, model.composition.filters, strict=True))
    expected = torch.stack([torch.cat([peaks(text, *layer) for layer in layers]) for text in texts])
    torch.testing.assert_close(model(*padded(texts)).pooler_output, expected)


@pytest.mark.parametrize("pooling", ["last", "mean"])
@settings(max_examples=20)
@given(texts=batches, both_ways=st.booleans())
def test_the_lstm_is_torchs_on_one_text_at_a_time(pooling, texts, both_ways):
    shape = {"encoder": "lstm", "state_dim": 3, "bidirectional": both_ways, "pooling": pooling}
    model = randomised(
        AutoModel.from_config(AutoConfig.for_model("swem", vocab_size=20, embedding_dim=4, **shape))
    ).eval()

    reference = torch.nn.LSTM(4, 3, bidirectional=both_ways)
    for theirs, ours in zip(reference.parameters(), model.composition.parameters(), strict=True):
        theirs.data = ours.data

    def vector(text):
        if not text:
            return torch.zeros(6 if both_ways else 3)
        states, _ = reference(model.embed_tokens.weight[text])
        return states.mean(0) if pooling == "mean" else torch.cat([states[-1, :3], states[0, 3:]])

    texts = [*texts, list(range(20))]  # one that is read in several pieces
    ours = model(*padded(texts)).pooler_output
    theirs = torch.stack(list(map(vector, texts)))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours.sum(), [model.embed_tokens.weight, *model.composition.parameters()]),
        torch.autograd.grad(theirs.sum(), [model.embed_tokens.weight, *reference.parameters()]),
        atol=1e-4,
        rtol=1e-4,
    )


def test_the_lstms_work_grows_linearly_with_the_length():
    def allocated(length):
        model = AutoModel.from_config(
            AutoConfig.for_model("swem", vocab_size=2, embedding_dim=4, encoder="lstm", state_dim=16, pooling="mean")
        )
        with torch.profiler.profile(profile_memory=True) as profile:
            model(*padded([[1] * length] * 4)).pooler_output.sum().backward()
        return sum(max(0, event.self_cpu_memory_usage) for event in profile.events())

    assert allocated(128) < 4.5 * allocated(32)
