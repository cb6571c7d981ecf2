"""A model of very many labels, which scores only those that a text's n-grams list."""

import json
import random
import tracemalloc
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from torchmetrics.classification import MulticlassAccuracy
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import lightning_swem
from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from tests.contract.backends import onnx_session
from tests.data.test_related_rows import sentences
from tests.helpers import quiet_trainer, read_json, records, run, write_jsonl

LABELS = 600
QUICK = {"epochs": 2, "refit": False}
WORDS = ["".join(random.Random(seed).choices("abcdefghijklmnop", k=7)) for seed in range(7000)]
ODD_TEXTS = ["", "zzzzzz", "我"]


def columns(count, task, seed=0, labels=LABELS):
    """Each label has a word, which is in most of its rows, among three that say nothing."""
    generator = random.Random(seed)
    words = WORDS[: labels + 60]
    rows = []
    for row in range(count):
        own = {row % labels, *generator.sample(range(labels), 0 if task == "classification" else row % 3)}
        text = [words[label] for label in own if generator.random() < 0.8] + generator.sample(words[labels:], 3)
        names = [f"c{label}" for label in sorted(own)]
        rows.append((" ".join(generator.sample(text, len(text))), names[0] if task == "classification" else names))
    return dict(zip(("text", "label"), map(list, zip(*rows, strict=True)), strict=True))


@pytest.fixture(scope="module", params=["classification", "multi-label"])
def task(request):
    return request.param


@pytest.fixture(scope="module")
def new_rows(task):
    return columns(1000, task, 1)


@pytest.fixture(scope="module")
def folder(task, new_rows, tmp_path_factory):
    data = tmp_path_factory.mktemp("shortlists")
    write_jsonl(data / "train.jsonl", columns(6000, task))
    unseen = "new" if task == "classification" else ["new", "c1"]
    write_jsonl(data / "test.jsonl", new_rows | {"label": [unseen] * 5 + new_rows["label"][5:]})
    lightning_swem.train(data, data / "model", **QUICK)
    return data / "model"


def test_only_the_shortlist_has_a_probability_and_it_is_calibrated(folder, task, new_rows):
    predictor = Predictor.from_pretrained(folder)
    probabilities = predictor.predict_proba(new_rows["text"])
    assert (probabilities > 1e-9).sum(1).max() == read_json(folder / "config.json")["shortlist"] == 32
    best = np.array(predictor.labels)[probabilities.argmax(1)]
    true = new_rows["label"] if task == "multi-label" else [[label] for label in new_rows["label"]]
    hits = np.mean([label in own for label, own in zip(best, true, strict=True)])
    assert hits > 0.75
    assert probabilities.max(1).mean() == pytest.approx(hits, abs=0.05)


def test_every_backend_gives_the_definitions_probabilities(folder, task, new_rows):
    texts = [*ODD_TEXTS, *new_rows["text"][:60], " ".join(new_rows["text"][:50])]
    batch = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForSequenceClassification.from_pretrained(folder)(**batch).logits
    session = onnx_session(folder)
    found = {
        "predictor": Predictor.from_pretrained(folder).predict_proba(texts),
        "module": torch.cat(quiet_trainer().predict(SWEMModule.from_pretrained(folder), TextDataModule(texts))),
        "onnx": session.run(["probabilities"], {item.name: batch[item.name].numpy() for item in session.get_inputs()})[
            0
        ],
    }
    expected = logits.softmax(1) if task == "classification" else logits.sigmoid()
    for backend, probabilities in found.items():
        np.testing.assert_allclose(probabilities, expected, atol=1e-5, err_msg=backend)


def test_answers_and_top_k_are_those_of_all_probabilities(folder, task, new_rows, command, tmp_path):
    predictor = Predictor.from_pretrained(folder)
    texts = [*ODD_TEXTS, *new_rows["text"][:100]]
    probabilities = predictor.predict_proba(texts)
    order = np.argsort(-probabilities, 1, kind="stable")
    names = np.array(predictor.labels)
    for k in (5, 40):
        top = predictor.top_k(texts, k)
        scores = [[score for _, score in row] for row in top]
        np.testing.assert_allclose(scores, np.take_along_axis(probabilities, order[:, :k], 1), atol=1e-6)
        assert [row[0][0] for row in top] == names[order[:, 0]].tolist()
        assert {len(dict(row)) for row in top} == {k}
    sure = [names[places[row[places] >= 0.6]].tolist() for row, places in zip(probabilities, order, strict=True)]
    expected = sure if task == "multi-label" else [next(iter(labels), None) for labels in sure]
    assert predictor.predict(texts, threshold=0.6) == expected
    if task == "multi-label":
        assert set(map(len, predictor.predict(texts, threshold=0))) == {LABELS}
    path = write_jsonl(tmp_path / "a.jsonl", {"text": texts[1:]})
    lines = records(command("predict", folder, path, "--threshold=0.6", "--top-k=2"))
    assert [line["label"] for line in lines] == expected[1:]
    assert [line["top"][0]["label"] for line in lines] == names[order[1:, 0]].tolist()


def test_the_printed_scores_are_those_over_all_labels(folder, task, command):
    test = [json.loads(line) for line in (folder.parent / "test.jsonl").read_text().splitlines()]
    true = [row["label"] for row in test]
    given = Predictor.from_pretrained(folder).predict([row["text"] for row in test])
    if task == "multi-label":
        true, given = np.split(MultiLabelBinarizer().fit_transform(true + given), 2)
    printed = read_json(folder / "metrics.json")["test"]
    assert printed["macro_f1"] == pytest.approx(f1_score(true, given, average="macro"))
    (evaluated,) = records(command("evaluate", folder, folder.parent, "--json"))
    assert printed == pytest.approx({name: evaluated[name] for name in printed})


def test_evaluate_finds_the_mistakes_that_all_probabilities_show(folder, task, new_rows, command, tmp_path):
    predictor = Predictor.from_pretrained(folder)
    texts = ["我", *new_rows["text"][:400]]
    labels = ["new" if task == "classification" else ["new", "c1"], *new_rows["label"][:400]]
    path = write_jsonl(tmp_path / "a.jsonl", {"text": texts, "label": labels})
    errors = tmp_path / "errors.jsonl"
    (result,) = records(command("evaluate", folder, path, "--json", "--threshold=0.02", "--errors", errors))

    def as_sets(answers):
        return [set(answer) if task == "multi-label" else {answer} - {None} for answer in answers]

    true = as_sets(labels)
    given = predictor.predict(texts)
    wrong = [row for row, answer in enumerate(as_sets(given)) if answer != true[row]]
    listed = [(line["text"], line["predicted"]) for line in map(json.loads, errors.read_text().splitlines())]
    assert listed == [(texts[row], given[row]) for row in wrong]
    pairs = zip(true, as_sets(given), strict=True)
    confusions = Counter(pair for own, answer in pairs for pair in product(own - answer, answer - own))
    if task == "multi-label":
        confusions = {pair: count for pair, count in confusions.items() if "new" not in pair}
    assert {(entry["label"], entry["predicted"]): entry["rows"] for entry in result["confusions"]} == confusions
    answers = as_sets(predictor.predict(texts, threshold=0.02))
    right = sum(len(own & answer) for own, answer in zip(true, answers, strict=True))
    assert result["at_threshold"]["precision"] == pytest.approx(right / sum(map(len, answers)))
    assert result["at_threshold"]["recall"] == pytest.approx(right / sum(map(len, true)))


def test_evaluate_prints_only_the_commonest_classes(folder, command):
    lines = command("evaluate", folder, folder.parent).out.splitlines()
    start = lines.index("The 200 commonest of 601 classes; --json has all:") + 2
    counts = [int(line.split()[1]) for line in lines[start : lines.index("", start)]]
    (result,) = records(command("evaluate", folder, folder.parent, "--json"))
    assert counts == sorted((entry["rows"] for entry in result["classes"]), reverse=True)[:200]


def test_filter_adds_what_predict_prints(folder, command, tmp_path):
    command("filter", folder, folder.parent / "test.jsonl", "--output", tmp_path / "kept")
    kept = map(json.loads, (tmp_path / "kept" / "test.jsonl").read_text().splitlines())
    printed = records(command("predict", folder, folder.parent / "test.jsonl"))
    assert [line["predicted_label"] for line in kept] == [line["label"] for line in printed]


def test_calibrating_on_new_rows_keeps_the_promise(folder, task, command, tmp_path):
    command(
        "calibrate", folder, write_jsonl(tmp_path / "a.jsonl", columns(1500, task, 2)), "--output", tmp_path / "copy"
    )
    (result,) = records(command("evaluate", tmp_path / "copy", folder.parent, "--json", "--precision=0.9"))
    assert result["at_threshold"]["precision"] >= 0.89
    assert result["at_threshold"]["recall"] > 0.6


def test_the_trainer_gives_the_plain_loops_model(folder, tmp_path):
    lightning_swem.train(folder.parent, tmp_path, trainer={"devices": 1}, **QUICK)
    assert (tmp_path / "model.safetensors").read_bytes() == (folder / "model.safetensors").read_bytes()
    assert read_json(tmp_path / "metrics.json")["test"] == pytest.approx(read_json(folder / "metrics.json")["test"])


def test_a_steps_gradient_is_the_definitions_if_no_negative_is_off_the_list(folder, task, new_rows):
    module = SWEMModule.from_pretrained(folder).train()
    module.model.config.shortlist = LABELS - 1
    module.model.lexicon.bias.data[:] = -module.model.lexicon.margin  # or the labels that nothing lists have a loss
    batch = dict(AutoTokenizer.from_pretrained(folder)(new_rows["text"][:20], padding=True, return_tensors="pt"))
    if task == "classification":
        batch["labels"] = torch.tensor(list(map(module.labels.index, new_rows["label"][:20])))
    else:
        marks = MultiLabelBinarizer(classes=module.labels).fit_transform(new_rows["label"][:20])
        batch["labels"] = torch.tensor(marks).float()
    losses = module.training_step(batch, 0), module.model(**batch).loss
    gradients = [torch.autograd.grad(loss, module.model.lexicon.weight)[0] for loss in losses]
    assert gradients[0].abs().max() > 1e-4
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-4)


def test_a_warm_start_adds_labels_and_keeps_the_others(folder, task, new_rows):
    texts = [f"quixotic {text}" for text in sentences(200, words=2)]
    labels = ["new" if task == "classification" else ["new"]] * 200
    rows = {"text": texts + new_rows["text"][:100], "label": labels + new_rows["label"][:100]}
    models = Predictor.from_pretrained(folder), lightning_swem.train(rows, from_model=str(folder), **QUICK)
    assert models[1].top_k(["quixotic"], 1)[0][0][0] == "new"
    before, after = (model.top_k(new_rows["text"][100:], 1) for model in models)
    assert np.mean([old[0] == new[0] for (old,), (new,) in zip(before, after, strict=True) if old[1] > 0.7]) > 0.95


def test_records_and_folds(tmp_path):
    rows = columns(2400, "multi-label")
    rows |= {"title": [text[:12] for text in rows["text"]], "kind": ["a", "b"] * 1200}
    model = lightning_swem.train(rows, tmp_path, text="title,text", features="kind", folds=2, **QUICK)
    metrics = read_json(tmp_path / "metrics.json")
    low, high = metrics["intervals"]["test"]["precision_at_1"]
    assert 0.4 < low < metrics["test"]["precision_at_1"] < high < low + 0.1
    examples = [{name: rows[name][row] for name in ("title", "text", "kind")} for row in range(20)]
    definition = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    texts = list(map(definition.config.render, examples))
    batch = AutoTokenizer.from_pretrained(tmp_path)(texts, padding=True, return_tensors="pt")
    np.testing.assert_allclose(model.predict_proba(examples), definition(**batch).logits.sigmoid().detach(), atol=1e-5)


def test_top_k_and_predict_hold_no_array_of_rows_by_labels():
    model = lightning_swem.train(columns(12_000, "multi-label", labels=6000), epochs=1, validation_fraction=0.02)
    texts = columns(2000, "multi-label", 1, 6000)["text"]
    model.top_k(texts, 5)  # which loads the kernels
    tracemalloc.start()
    model.top_k(texts, 5), model.predict(texts)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(texts) * len(model.labels)  # a quarter of such an array


def test_whatever_needs_a_head_gets_one(folder):
    rows = columns(1200, "classification")
    assert not lightning_swem.train(rows, head_width=8, epochs=1, refit=False).artifact.config.shortlist
    module = SWEMModule(metrics={"top": MulticlassAccuracy(LABELS)})
    quiet_trainer(max_steps=1).fit(module, TextDataModule(rows))
    assert module.model.head is not None
    module = SWEMModule.from_pretrained(folder, metrics={"top": MulticlassAccuracy(LABELS)})
    with pytest.raises(InputError, match="only a shortlist"):
        quiet_trainer().test(module, TextDataModule(folder.parent))


def test_a_head_is_refused_for_too_many_labels():
    with pytest.raises(InputError, match="Only the default model takes over 50,000 labels"):
        SWEMModule(vocab_size=10, num_labels=60_000)


def test_a_compressed_copy_and_the_card(folder, command, new_rows, tmp_path):
    assert "which gives a probability to a text's best 32 labels, and character" in (folder / "README.md").read_text()
    command("export", folder, "--compress", "--megabytes=0.8", "--output", tmp_path)
    before, after = (Predictor.from_pretrained(path).top_k(new_rows["text"], 1) for path in (folder, tmp_path))
    assert np.mean([old[0] == new[0] for (old,), (new,) in zip(before, after, strict=True) if old[1] > 0.7]) > 0.95


@pytest.mark.slow
def test_two_processes_learn_as_one_does(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", columns(3000, "multi-label"))
    scores = []
    for devices in (1, 2):
        output = tmp_path / str(devices)
        run(
            "lightning-swem",
            "train",
            tmp_path / "train.jsonl",
            "--no-refit",
            f"--trainer.devices={devices}",
            "--output",
            output,
        )
        scores.append(read_json(output / "metrics.json")["validation"])
    assert scores[0]["precision_at_1"] > 0.7
    assert scores[1] == pytest.approx(scores[0], abs=0.02)
