"""What the default adds to the papers' model: its n-gram steps and margin, its standardising, and the refit."""

from functools import partial

import numpy as np
import pytest
import torch
from lightning import Callback
from torch.nn import functional

from lightning_swem import Predictor, SWEMClassifier, SWEMModule, TextDataModule
from lightning_swem.learning import naive_bayes, threads
from lightning_swem.learning.optimizer import RowOptimizer
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.losses import Goal
from lightning_swem.modeling.modeling_swem import SWEMForSequenceClassification
from lightning_swem.modeling.ngrams import NgramChannel
from lightning_swem.planning import choosing
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.vectors import WordVectors
from lightning_swem.training.scorekeeper import Figures, Scorekeeper
from tests.helpers import (
    AWKWARD_TEXTS,
    LABELS,
    REVIEWS,
    TEXTS,
    assert_same_weights,
    fitted,
    quiet_trainer,
    read_json,
    toy_vectors,
    write_jsonl,
)


def buckets_of(text, buckets):
    """Of its tokens, their pairs and its two edges, in Python's own integers."""
    runs = [[token] for token in text] + list(map(list, zip([2**30, *text], [*text, 2**30], strict=True))) * bool(text)
    states = [0] * len(runs)
    for place, run in enumerate(runs):
        for token in run:
            states[place] = (states[place] + token + 1) * 1_327_217_885 % 2**31
    return [state * buckets >> 31 for state in states]


def test_the_edges_are_two_more_runs():
    channel, texts = (
        NgramChannel(SWEMConfig(ngram_order=2, ngram_buckets=101, num_labels=3, ngram_edges=True)),
        [[5, 1, 5], [], [7]],
    )
    torch.nn.init.normal_(channel.weight)
    expected = [channel.weight[buckets_of(text, 101)].sum(0) / (2 * len(text) + 1) ** 0.5 for text in texts]
    torch.testing.assert_close(channel(torch.tensor([5, 1, 5, 7]), torch.tensor([0, 3, 3, 4])), torch.stack(expected))


def test_step_sizes_are_smoothed_log_odds_ratios(monkeypatch):
    monkeypatch.setattr(naive_bayes, "_TOKENS_AT_ONCE", 16)
    generator = np.random.default_rng(0)
    texts = [generator.integers(9, size=length).tolist() for length in [0, 40, *generator.integers(6, size=60), 0]]
    classes, weights = generator.integers(3, size=len(texts)), generator.random(len(texts), np.float32)
    counts = np.zeros((211, 3))
    for text, label, weight in zip(texts, classes, weights, strict=True):
        counts[list(set(buckets_of(text, 211))), label] += weight
    prior = (counts.sum(0) + 1) / (counts.sum() + 3)
    posterior = (counts + 3 * prior) / (counts.sum(1, keepdims=True) + 3)
    expected = abs(np.log(posterior / (1 - posterior)) - np.log(prior / (1 - prior)))
    config = SWEMConfig(ngram_order=2, ngram_buckets=211, ngram_edges=True, num_labels=3)
    np.testing.assert_allclose(
        naive_bayes.step_sizes(config, Ragged.from_lists(texts), classes, weights), expected, atol=1e-4
    )


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("sparse", [False, True])
def test_step_sizes_scale_adagrads_steps(width, sparse):
    torch.manual_seed(0)
    table, sizes, gradient = (
        torch.nn.Parameter(torch.zeros(300, width)),
        torch.rand(300, width),
        torch.randn(300, width),
    )
    table.grad = gradient.to_sparse(1) if sparse else gradient
    RowOptimizer([{"params": [table], "rule": "row_adagrad", "lr": 0.5}], {table: sizes}).step()
    torch.testing.assert_close(table.data, -0.5 * sizes * gradient / gradient.square().mean(1, keepdim=True).sqrt())


def test_a_word_that_tells_nothing_keeps_no_weight():
    module = fitted(TextDataModule(["so good", "so bad"] * 8, ["yes", "no"] * 8, validation_fraction=0, batch_size=1))
    weights = {
        word: module.model.ngrams.weight[buckets_of([at], len(module.model.ngrams.weight))[0]]
        for at, word in enumerate(module.tokenizer.words)
    }
    assert weights["so"].abs().max() < 1e-3 < 0.5 < weights["good"][1]


def test_only_the_ngram_channel_has_a_margin():
    (head, ngrams), labels = torch.randn(2, 4, 3), torch.tensor([0, 2, 1, 2])
    expected = sum(functional.cross_entropy(logits, labels) for logits in (head, ngrams - 2 * torch.eye(3)[labels]))
    model = SWEMForSequenceClassification(SWEMConfig(ngram_order=1, ngram_buckets=1, ngram_margin=2.0))
    torch.testing.assert_close(model.loss_of([head, ngrams], Goal(labels)), expected)


@pytest.mark.parametrize("mode", ["finetune", "frozen"])
def test_the_scale_of_pretrained_vectors_changes_no_prediction(mode, tmp_path):
    vectors, logits = toy_vectors(32), []
    known = [" ".join(word for word in text.lower().split() if word in vectors.words) for text in TEXTS]
    for scale in (1, 50):
        scaled = WordVectors(vectors.words, scale * vectors.table)
        module = fitted(TextDataModule(known, LABELS), vectors=scaled, embedding_mode=mode)
        module.save_pretrained(tmp_path)
        logits.append(Predictor.from_pretrained(tmp_path).logits(known))
    np.testing.assert_allclose(*logits, atol=0.05)
    texts = module.tokenizer.encode(known)
    expected = module(torch.from_numpy(texts.ids), offsets=torch.from_numpy(texts.offsets))
    np.testing.assert_allclose(logits[1], expected.detach(), atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"ngram_order": 0, "head_width": 5}, {"ngram_order": 3, "embedding_dim": 37}])
def test_the_shortcut_gives_the_modules_logits(options, tmp_path):
    module = fitted(**options)
    module.save_pretrained(tmp_path)
    predictor, texts = Predictor.from_pretrained(tmp_path), [*AWKWARD_TEXTS, *TEXTS[:9], "cut \ud83d", "ȺȺȺ"]
    new = [f"rude {chr(0x3400 + len(options))} staff", *texts]  # the first has a character that nothing has met
    singly = [predictor.predict([text])[0] for text in new]
    ids = module.tokenizer.encode(new)
    expected = module(torch.from_numpy(ids.ids), offsets=torch.from_numpy(ids.offsets)).detach()
    np.testing.assert_allclose(predictor._shortcut.logits(new), expected, atol=1e-4)
    assert singly == [predictor.labels[index] for index in expected.argmax(1)]


def test_torch_lends_its_threads_and_gets_them_back(monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    for name in ("_MIN_ROWS_BESIDE", "_MIN_WORK_PER_OWN_THREAD"):
        monkeypatch.setattr(threads, name, 100)
    monkeypatch.setattr("lightning_swem.learning.optimizer._ROWS_IN_A_PART", 100)
    modules = []
    for count in (1, 3):
        torch.set_num_threads(count)
        modules.append(fitted())
        assert torch.get_num_threads() == count
    assert_same_weights(*modules, atol=0, rtol=0)

    class Failing(Callback):
        def on_train_batch_end(self, *arguments):
            raise ZeroDivisionError(torch.get_num_threads(), threads.thread_count())

    with pytest.raises(ZeroDivisionError, match="1, 3"):
        quiet_trainer(callbacks=[Failing()]).fit(SWEMModule(), TextDataModule(REVIEWS))
    assert torch.get_num_threads() == 3


def test_a_refit_learns_the_held_out_rows_and_keeps_the_first_models_scores(command, tmp_path):
    rows = write_jsonl(
        tmp_path / "rows.jsonl", {"text": [f"{text} w{row}" for row, text in enumerate(TEXTS)], "label": LABELS}
    )
    first, second = tmp_path / "first", tmp_path / "second"
    assert "on 360 rows" in command("train", rows, "--epochs", 2, "--output", first, "--no-refit").out
    assert "on 400 rows" in command("train", rows, "--epochs", 2, "--output", second).out
    own_words = [f"w{row}" for row in range(400)]
    assert [Predictor.from_pretrained(folder).unknown_rate(own_words) for folder in (first, second)] == [0.1, 0]
    assert read_json(second / "metrics.json") == read_json(first / "metrics.json") | {"refit": True}
    for name in ("logit_scale", "precision_thresholds"):
        assert read_json(second / "config.json")[name] == read_json(first / "config.json")[name] != 1
    assert "a first model" in (second / "README.md").read_text()


def test_a_refit_stops_where_the_first_model_was_best(command, tmp_path, monkeypatch):
    def falling(self, *arguments):
        return {0: Figures(1, 1.0, {"accuracy": 1 / (1 + abs(self._trainer.current_epoch - 1))}, [])}

    monkeypatch.setattr(Scorekeeper, "finish", falling)
    assert "400 rows and kept epoch 2 of 2" in command("train", REVIEWS, "--epochs", 4, "--output", tmp_path).out


def test_given_validation_rows_are_never_trained_on(command, tmp_path):
    for name, rows in (("train", slice(300)), ("validation", slice(300, 400))):
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", {"text": TEXTS[rows], "label": LABELS[rows]})
    assert (
        "on 300 rows" in command("train", tmp_path / "data", "--refit", "--epochs", 1, "--output", tmp_path / "out").out
    )


def test_an_ample_corpus_gets_a_smaller_model_and_two_passes(monkeypatch, tmp_path):
    monkeypatch.setattr(choosing, "_LARGE_CHARACTERS", 1000)
    SWEMClassifier().fit(TEXTS, LABELS).save_pretrained(tmp_path)
    config, card = read_json(tmp_path / "config.json"), (tmp_path / "README.md").read_text()
    assert (config["embedding_dim"], config["head_width"]) == (32, 64)
    assert "360 rows" in card
    assert "of 2." in card


@pytest.mark.parametrize(
    ("options", "large", "mode"),
    [
        ({}, 10**7, "frozen"),
        ({}, 1000, "finetune"),
        ({"embedding_mode": "finetune"}, 10**7, "finetune"),
        ({"ngram_order": 0}, 10**7, "finetune"),
        ({"vectors": None}, 10**7, "finetune"),
        ({"vectors": "word2vec", "embedding_dim": 8}, 10**7, "finetune"),
    ],
)
def test_a_small_corpus_leaves_pretrained_vectors_frozen(options, large, mode, monkeypatch):
    monkeypatch.setattr(choosing, "_LARGE_CHARACTERS", large)
    vectors = toy_vectors()
    module = fitted(**{"vectors": vectors} | options)
    row = module.model.swem.embed_tokens.weight[module.tokenizer.words.index("food")]
    assert module.model.config.embedding_mode == mode
    assert (row.tolist() == vectors.table[vectors.words.index("food")].tolist()) == (mode == "frozen")


def test_a_model_with_frozen_vectors_goes_on_to_learn_new_words(tmp_path):
    fitted(vectors=toy_vectors()).save_pretrained(tmp_path)
    module = SWEMModule.from_pretrained(tmp_path)
    data = TextDataModule(["zork", "blip"] * 20, ["negative", "positive"] * 20, validation_fraction=0, batch_size=2)
    quiet_trainer(max_epochs=3).fit(module, data)
    module.save_pretrained(tmp_path)
    assert Predictor.from_pretrained(tmp_path).predict(["zork", "blip"]) == ["negative", "positive"]


def test_a_refit_has_the_first_models_shape_even_if_its_rows_would_count_as_large(monkeypatch, tmp_path):
    monkeypatch.setattr(choosing, "_LARGE_CHARACTERS", 0.96 * sum(map(len, TEXTS)))
    SWEMClassifier(epochs=1).fit(TEXTS, LABELS).save_pretrained(tmp_path)
    assert read_json(tmp_path / "metrics.json")["refit"]
    assert read_json(tmp_path / "config.json")["embedding_dim"] == 64
