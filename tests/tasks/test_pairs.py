"""Pair matching: its features, its ways in, and its metrics."""

import io
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score
from torch.utils.data import DataLoader

from lightning_swem import CNNModule, InputError, LSTMModule, PairMatchingModule, Predictor, SWEMModule, TextDataModule
from lightning_swem.tasks import CLASSIFICATION
from lightning_swem.tasks.metrics import ranking_sums
from tests.contract.backends import Saved, assert_backends_agree
from tests.helpers import (
    REVIEWS,
    TEXTS,
    assert_includes,
    fitted,
    padded,
    quiet_trainer,
    randomised,
    read_json,
    subword_tokenizer,
    toy_pairs,
    write_jsonl,
)


def reference_ranking(scores, relevant, groups):
    precisions, reciprocals = [], []
    for group in set(groups):
        rows = [row for row, name in enumerate(groups) if name == group]
        truths, ours = np.array(relevant)[rows], np.array(scores)[rows]
        if truths.any():
            precisions.append(average_precision_score(truths, ours))
            reciprocals.append(1 / (1 + np.sum(ours[~truths] >= ours[truths].max())))
    return {"map": np.mean(precisions), "mrr": np.mean(reciprocals)}


def test_the_head_sees_the_chosen_features_of_one_encoder():
    features = ["distance", "v", "product", "u", "sum", "difference"]
    module = randomised(PairMatchingModule("swem", features, vocab_size=9, num_labels=3, ngram_order=0)).eval()
    firsts, seconds = [[1, 2], [], [3]], [[4], [5, 6, 7], []]
    u, v = module.encode(*padded(firsts)), module.encode(*padded(seconds))
    expected = module.model.head(torch.cat([(u - v).abs(), v, u * v, u, u + v, u - v], dim=1))
    ids, mask = padded([first + second for first, second in zip(firsts, seconds, strict=True)], pad=8, left=True)
    types, _ = padded([[0] * len(one) + [1] * len(two) for one, two in zip(firsts, seconds, strict=True)], 1, left=True)
    torch.testing.assert_close(module(ids, mask, types), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("features", ["symmetric", "ordered"])
def test_swapping_the_texts_matters_only_to_ordered_features(features, tmp_path):
    sizes = {"tokenizer": TextDataModule(REVIEWS).tokenizer, "num_labels": 2, "embedding_dim": 4, "head_width": 4}
    randomised(PairMatchingModule(features=features, **sizes)).save_pretrained(tmp_path)
    predictor = Predictor.from_pretrained(tmp_path)
    forth, back = predictor.logits(TEXTS[:9], TEXTS[9:18]), predictor.logits(TEXTS[9:18], TEXTS[:9])
    assert np.allclose(forth, back, atol=1e-5) == (features == "symmetric")


def test_many_long_pairs_stay_together_across_threads(tmp_path):
    module = PairMatchingModule(tokenizer=TextDataModule(REVIEWS).tokenizer, num_labels=2, embedding_dim=4)
    randomised(module).save_pretrained(tmp_path)
    predictor, texts = Predictor.from_pretrained(tmp_path, threads=2), [text * 3000 for text in TEXTS[:7]]
    alone = [predictor.logits([text], [pair]) for text, pair in zip(texts, TEXTS, strict=False)]
    np.testing.assert_allclose(predictor.logits(texts, TEXTS[:7]), np.concatenate(alone), rtol=1e-4)


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
def test_another_tokenizer_tells_the_sides_in_every_route(kind, tmp_path):
    module = PairMatchingModule()
    quiet_trainer().fit(module, TextDataModule(toy_pairs(), tokenizer=subword_tokenizer(kind)))
    module.save_pretrained(tmp_path)
    assert_backends_agree(Saved(tmp_path, module))


def test_their_dataloader_of_padded_pairs():
    """The label says whether the two ids are the same."""
    ids = torch.randint(3, (300, 2), generator=torch.Generator().manual_seed(0))
    rows = [{"input_ids": row, "token_type_ids": torch.arange(2), "labels": (row[0] == row[1]).long()} for row in ids]
    torch.manual_seed(0)
    loader, trainer = DataLoader(rows, batch_size=10), quiet_trainer(max_epochs=3)
    trainer.fit(PairMatchingModule(vocab_size=3, num_labels=2, positive_label=1), loader, loader)
    assert trainer.callback_metrics["val_f1"] == 1


def test_a_module_lends_its_options_and_a_copy_of_its_weights(tmp_path):
    trained = fitted(pooling="max", embedding_dim=8, positive_label="positive")
    before = trained.model.swem.embed_tokens.weight.detach().clone()
    for lender in (trained, LSTMModule("last", state_dim=3), CNNModule(tokenizer=trained.tokenizer, filters=2)):
        module, trainer = PairMatchingModule(lender, "symmetric", head_width=5), quiet_trainer()
        if lender is trained:
            assert module.model.embed_tokens.weight.equal(before)
        trainer.fit(module, TextDataModule(toy_pairs()))
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        loaded = PairMatchingModule.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
        assert loaded.labels == ["answer", "other"]
        assert loaded.model.head.hidden.weight.shape == (
            5,
            3 * {"swem": 8, "lstm": 3, "cnn": 6}[lender.plan.shape.encoder],
        )
    assert trained.model.swem.embed_tokens.weight.equal(before)


def ranking_scores(scores, relevant, groups):
    average_precision, reciprocal_rank, count = ranking_sums(scores, relevant, groups, groups).sum(0)
    return {"map": average_precision / count, "mrr": reciprocal_rank / count}


@given(
    rows=st.lists(st.tuples(st.booleans(), st.integers(0, 4)), min_size=1, max_size=30).filter(
        lambda rows: any(relevant for relevant, _ in rows)
    )
)
def test_map_and_mrr_are_scikit_learns_over_the_groups_with_an_answer(rows):
    relevant, groups = map(np.array, zip(*rows, strict=True))
    scores = np.random.default_rng(len(rows)).normal(-3, 2, len(rows))  # mostly negative
    assert ranking_scores(scores, relevant, groups) == pytest.approx(reference_ranking(scores, relevant, groups))


def test_ties_gain_nothing_from_the_files_order_and_sure_scores_do_not_tie():
    relevant, groups = np.array([True, False, False, False]), np.zeros(4, int)
    assert ranking_scores(np.zeros(4), relevant, groups) == {"map": 0.25, "mrr": 0.25}
    logits = np.float32([[0, 90], [0, 80], [0, 70], [0, -200]])
    assert ranking_scores(CLASSIFICATION.evidence(logits, 1), relevant, groups) == {"map": 1, "mrr": 1}


@pytest.fixture
def questions(tmp_path):
    """With its own column names, and test rows that are not sorted by question."""
    names = {"text": "asked", "text_pair": "said", "label": "label", "question": "question"}
    order = np.random.default_rng(0).permutation(600)
    test = {name: [values[row] for row in order] for name, values in toy_pairs(600, seed=1).items()}
    test["text_pair"] = [f"{text}{' the' * row}" for row, text in enumerate(test["text_pair"])]  # no two rows tie
    train = toy_pairs()
    train["text"] = list(map(" ".join, zip(train["text"], train["question"], strict=True)))  # no question repeats
    for split, columns in {"train": train, "test": test}.items():
        write_jsonl(tmp_path / "data" / f"{split}.jsonl", {names[name]: values for name, values in columns.items()})
    return tmp_path / "data", test


def test_train_evaluate_and_predict_on_pairs(command, questions, tmp_path, monkeypatch):
    (folder, test), model, columns = questions, tmp_path / "model", ["--text", "asked", "--text-pair", "1"]
    printed = command("train", folder, "--output", model, *columns, "--positive-label=answer", "--group=question").out
    predictor, sides = Predictor.from_pretrained(model), (test["text"], test["text_pair"])
    logits, relevant = predictor.logits(*sides), [label == "answer" for label in test["label"]]
    expected = reference_ranking(logits[:, 0] - logits[:, 1], relevant, test["question"])
    expected["f1"] = f1_score(test["label"], predictor.predict(*sides), pos_label="answer")

    metrics = read_json(model / "metrics.json")
    assert metrics["validation"]["map"] == 1
    assert list(metrics["test"]) == ["accuracy", "macro_f1", "f1", "map", "mrr"]
    assert {name: metrics["test"][name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert f"MAP {expected['map']:.4f}" in printed
    evaluated = json.loads(command("evaluate", model, folder, *columns, "--group=question", "--json").out)
    assert_includes(evaluated, {"rows": 600, **metrics["test"]})

    def labels(*arguments):
        return [json.loads(line)["label"] for line in command("predict", model, *arguments).out.splitlines()]

    assert labels(folder, *columns) == predictor.predict(*sides)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"what of tea\tso tea\nwhat of tea\train\n")))
    assert labels() == ["answer", "other"]


def test_f1_is_reported_for_single_texts_too(command, tmp_path):
    (tmp_path / "train.csv").write_text("text,label\n" + "good,1\nbad,0\n" * 9)
    (tmp_path / "test.csv").write_text("text,label\ngood,1\ngood,0\ngood,0\nbad,0\n")
    command("train", tmp_path, "--output", tmp_path / "model", "--positive-label", 1, "--epochs", 9)
    assert read_json(tmp_path / "model" / "metrics.json")["test"]["f1"] == pytest.approx(0.5)
    assert "F1 50.00% on" in command("evaluate", tmp_path / "model", tmp_path).out


def fit_pairs(module, **columns):
    quiet_trainer().fit(module, TextDataModule(toy_pairs(), **columns))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: fit_pairs(SWEMModule()), "use PairMatchingModule"),
        (lambda: quiet_trainer().fit(PairMatchingModule(), TextDataModule(REVIEWS)), "The data has no pairs"),
        (lambda: fit_pairs(PairMatchingModule(positive_label="yes")), "positive label 'yes' is not one of"),
        (lambda: PairMatchingModule("gru"), "encoder must be one of swem, vlae, cnn, lstm"),
        (lambda: PairMatchingModule(SWEMModule), "or such a module"),
        (lambda: PairMatchingModule("cnn", state_dim=3), "cnn encoder has no option 'state_dim'"),
        (lambda: PairMatchingModule(features=["u", "u"]), "features must be"),
        (lambda: PairMatchingModule(SWEMModule(vocab_size=3), pooling="max"), "'pooling' can no longer be chosen"),
        (lambda: PairMatchingModule(vocab_size=3, num_labels=2)(*padded([[1]])), "need token_type_ids"),
        (lambda: TextDataModule({"train": toy_pairs(), "test": {"text": ["a"]}}).classes, "no column 'text_pair'"),
        (lambda: TextDataModule({"text": ["a"], "text_pair": [None], "label": [1]}).classes, "where a text should"),
        (lambda: TextDataModule({"text": ["a"], "id": [""], "label": [1]}, group="id").classes, "has no group"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_a_predictor_takes_just_the_kind_of_row_that_it_was_trained_on(model_folder, tmp_path):
    PairMatchingModule(tokenizer=model_folder, num_labels=2).save_pretrained(tmp_path)
    for folder, pairs, message in (
        (model_folder, ["b"], "no pairs"),
        (tmp_path, None, "pairs="),
        (tmp_path, [], "0 pairs"),
    ):
        with pytest.raises(InputError, match=message):
            Predictor.from_pretrained(folder).predict(["a"], pairs=pairs)
