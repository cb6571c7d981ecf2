"""The sparse n-gram channel against scikit-learn's n-grams and plain torch, and on what it is for."""

import json
import random
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer

import lightning_swem
from lightning_swem import InputError, PairMatchingModule, Predictor, SWEMModule, TextDataModule
from lightning_swem.artifact.compressing import compress
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.saving import write_model
from lightning_swem.modeling.losses import LossTargets
from lightning_swem.training import cooccurrence, fused, learners
from tests.contract.backends import Saved, assert_backends_agree, assert_onnx_takes_odd_batches
from tests.helpers import LABELS, TEXTS, fitted, quiet_trainer

KEYWORDS = {"billing": ["invoice", "refund"], "bug": ["crash", "freeze"], "praise": ["thanks", "lovely"]}
FILLER = "please my the today account team order about with this hello again page app".split()  # noqa: SIM905


def tickets(billing=100, others=100):
    generator = random.Random(0)
    labels = ["billing"] * billing + ["bug", "praise"] * others
    words = ([*generator.choices(FILLER, k=4), generator.choice(KEYWORDS[label])] for label in labels)
    return {"text": [" ".join(generator.sample(row, 5)) for row in words], "label": labels}


def many_labels(task, paired=False, labels=40):
    """Each label has a word of its own, so most n-grams meet few labels."""
    generator = random.Random(0)
    names = ["".join(generator.choices("abcdefghijklmnopqrstuvwxyzéñ한", k=6)) for _ in range(labels)]
    sets = [generator.sample(range(labels), row % 3 if task == "multi-label" else 1) for row in range(6 * labels)]
    texts = [" ".join([*(names[at] for at in label_set), *generator.choices(FILLER, k=2)]) for label_set in sets]
    targets = {
        "classification": [label_set[0] for label_set in sets if label_set],
        "multi-label": sets,
        "regression": list(map(sum, sets)),
    }
    return {"text": texts, "label": targets[task], **({"text_pair": texts[::-1]} if paired else {})}


@pytest.fixture(scope="module")
def sorter():
    return lightning_swem.train(tickets(240, 30), refit=False)


def test_an_ngram_has_a_weight_for_the_labels_that_it_has_met_and_is_summed_as_defined():
    rows = many_labels("classification")
    module = fitted(TextDataModule(rows, validation_fraction=0), char_ngrams=(2, 4), ngram_order=0)
    channel = module.model.lexicon
    ngrams = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4)).build_analyzer()
    met = Counter(
        ngram
        for ngram, _ in {(ngram, label) for text, label in zip(*rows.values(), strict=True) for ngram in ngrams(text)}
    )
    assert sorted(channel.starts.diff()[:-1].tolist()) == sorted(40 if count >= 5 else count for count in met.values())

    channel.weight.data.fill_(1)
    channel.bias.data.zero_()
    for text in ["please refunds", rows["text"][0][1:], "qqq"]:
        ids = torch.tensor(module.tokenizer.locate(text)[0])
        logits = channel.logits(None, ids, torch.tensor([0, len(ids)]))
        total = sum(40 if met[ngram] >= 5 else met[ngram] for ngram in ngrams(text))
        assert logits.sum().item() == pytest.approx(total / len(ngrams(text)) ** 0.5, rel=1e-5)


@pytest.mark.parametrize(
    ("task", "paired"), [("classification", False), ("multi-label", True), ("multi-label", False), ("regression", True)]
)
def test_the_kernels_and_every_backend_give_the_definitions_numbers(task, paired, tmp_path):
    torch.manual_seed(0)
    module = (PairMatchingModule if paired else SWEMModule)(head_dropout=0, head_width=8, char_ngrams=(1, 5))
    rows = many_labels(task, paired)
    quiet_trainer().fit(module, TextDataModule(rows, task=task, batch_size=60))
    model = module.model
    texts = module.tokenizer.encode([*rows["text"][:5], "plaese 한국어 x" * 40, "", "é"])
    ids = torch.from_numpy(texts.ids)
    offsets = torch.from_numpy(texts.offsets)
    count = 8 // (1 + paired)
    labels = {
        "classification": torch.arange(count),
        "multi-label": torch.eye(count, 40),
        "regression": torch.ones(count),
    }
    ours = learners.channel_logits(model, ids, offsets, False)
    theirs = model.channels(ids.long(), offsets)
    torch.testing.assert_close(ours, theirs)
    gradients = [
        torch.autograd.grad(model.loss_of(logits, LossTargets(labels[task])), model.lexicon.weight)
        for logits in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients)
    assert gradients[0][0].any()
    with mock.patch.object(fused, "suits_kernels", lambda table: False):  # as on a GPU
        by_rows = learners.channel_logits(model, ids, offsets, True)
    torch.testing.assert_close(by_rows, ours)
    (sparse,) = torch.autograd.grad(model.loss_of(by_rows, LossTargets(labels[task])), model.lexicon.weight)
    torch.testing.assert_close(sparse.to_dense(), gradients[0][0])
    module.save_pretrained(tmp_path)
    assert_backends_agree(Saved(tmp_path, module))
    if task == "classification":
        assert_onnx_takes_odd_batches(tmp_path)


def test_typos_and_other_endings_are_understood_and_explained(sorter):
    texts = ["invvoice", "refunding", "craash", "crashing", "my frezze today", "thankss"]
    assert sorter.predict(texts) == ["billing", "billing", "bug", "bug", "bug", "praise"]
    assert sorter.explain("my Craash today").words[0][0] == "Craash"
    assert sorter.unknown_rate(["my craash today please"]) == 0.25


@pytest.mark.parametrize("char_ngrams", [None, "none"])
def test_words_that_were_never_seen_get_no_confident_label(char_ngrams, sorter):
    model = sorter if char_ngrams is None else lightning_swem.train(tickets(240, 30), refit=False, char_ngrams="none")
    texts = ["zzqx wvvk", "qqq " * 30, "我要退款", ""]
    assert model.predict(texts) == ["billing"] * 4
    assert model.predict_proba(texts).max() < 0.4
    assert model.predict_proba(["invoice zzqx"]).max() > 0.9


def test_counting_in_parts_changes_nothing_and_a_limit_drops_the_rarest_ngrams(monkeypatch):
    def channel():
        return fitted(TextDataModule(many_labels("multi-label"), batch_size=240)).model.lexicon

    whole = channel()
    monkeypatch.setattr(cooccurrence, "_CELLS_AT_ONCE", 500)
    torch.testing.assert_close(channel().state_dict(), whole.state_dict())
    monkeypatch.setattr(cooccurrence, "MAX_WEIGHTS", 2000)
    assert 2000 < len(channel().weight) <= 4000 < len(whole.weight)


@pytest.mark.parametrize("kind", [SWEMModule, PairMatchingModule])
def test_growing_keeps_the_logits(kind, tmp_path):
    rows = many_labels("classification", kind is PairMatchingModule)
    module = kind(char_ngrams=(1, 5))
    quiet_trainer().fit(module, TextDataModule(rows, batch_size=60))
    module.save_pretrained(tmp_path / "old")
    more = {name: ["brandnew words", "other novelties"] if name != "label" else [77, 78] for name in rows}
    grown = kind.from_pretrained(tmp_path / "old")
    quiet_trainer(max_steps=0).fit(grown, TextDataModule(more))
    grown.save_pretrained(tmp_path / "new")
    texts = [f"{text} zzq" for text in rows["text"][:9]]
    old, new = (Predictor.from_pretrained(tmp_path / name) for name in ("old", "new"))
    assert len(grown.model.lexicon.keys) > len(module.model.lexicon.keys)
    before, after = (predictor.logits(texts, texts if predictor.takes_pairs else None) for predictor in (old, new))
    np.testing.assert_allclose(after[:, :40], before, atol=1e-4)


def test_a_compressed_model_keeps_the_char_ngrams_of_the_words_that_it_dropped(tmp_path):
    rows = many_labels("classification", labels=300)
    rows["text"] = [f"{text} n{row // 2}" for row, text in enumerate(rows["text"])]
    whole = lightning_swem.train(rows, refit=False, batch_size=100)
    small = compress(whole.artifact, 350_000)
    write_model(tmp_path, small.files)
    assert small.config.lexicon_size[1] < whole.artifact.config.lexicon_size[1] / 2
    assert small.config.first_byte_id < whole.artifact.config.first_byte_id
    assert np.mean(np.equal(Predictor(small).predict(rows["text"]), rows["label"])) > 0.95
    assert_backends_agree(Saved(tmp_path))


@pytest.mark.parametrize("name", ["keys", "starts", "columns", "letter_starts"])
def test_damaged_tables_are_refused(name, sorter):
    damaged = Artifact({file: bytearray(content) for file, content in sorter.artifact.files.items()})
    damaged.arrays()[f"lexicon.{name}"][1] = 2**31 - 2
    with pytest.raises(InputError, match="do not fit together"):
        Predictor(damaged)


def test_a_module_that_is_built_before_its_data_has_char_ngrams_on_request():
    data = TextDataModule(TEXTS, LABELS)
    module = SWEMModule(tokenizer=data.tokenizer, labels=data.classes, char_ngrams="3,4")
    assert module.model.config.channel_names == ["head", "ngrams", "lexicon"]
    texts = module.tokenizer.encode(TEXTS)
    labels = torch.tensor(list(map(data.classes.index, LABELS)))
    batch = {"input_ids": torch.from_numpy(texts.ids), "offsets": torch.from_numpy(texts.offsets), "labels": labels}
    quiet_trainer(max_epochs=5).fit(module, torch.utils.data.DataLoader([batch], batch_size=None))
    assert Predictor(module.to_artifact()).predict(["deliciouss", "terriblle"]) == ["positive", "negative"]
    with pytest.raises(InputError, match="needs a tokenizer"):
        SWEMModule(vocab_size=9, num_labels=2, char_ngrams=(2, 5))


@pytest.mark.parametrize("sizes", ["5,2", "0,3", "2", "2,99", "a,b", (2.5, 3), 4, True])
def test_bad_lengths_are_refused(sizes):
    with pytest.raises(InputError, match="char_ngrams must be none, or two lengths"):
        SWEMModule(char_ngrams=sizes)


def test_precision_and_recall_among_the_top_k_labels(command, capsys, tmp_path):
    rows = many_labels("multi-label")
    model = lightning_swem.train(rows, tmp_path / "model", refit=False, epochs=1, batch_size=120)
    capsys.readouterr()
    lines = (json.dumps({"text": text, "label": label}) for text, label in zip(*rows.values(), strict=True))
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    found = json.loads(command("evaluate", tmp_path / "model", tmp_path / "rows.jsonl", "--json").out)
    order = np.argsort(-model.logits(rows["text"]), axis=1, kind="stable")
    for count in (1, 5):
        right = sum(
            len(set(label_set) & set(best[:count]))
            for label_set, best in zip(rows["label"], order.tolist(), strict=True)
        )
        assert found[f"precision_at_{count}"] == pytest.approx(right / count / len(order))
        assert found[f"recall_at_{count}"] == pytest.approx(right / sum(map(len, rows["label"])))
