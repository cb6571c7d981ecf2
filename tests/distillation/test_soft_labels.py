"""Labels that are probabilities."""

import json

import numpy as np
import pandas
import pytest
import torch
from torch.nn import functional

from lightning_swem import InputError, SWEMClassifier, TextDataModule, train
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.losses import ChannelLoss, LossTargets, channel_loss
from tests.helpers import BRIEFLY, LABELS, TEXTS, read_json, write_jsonl

SOFT = [
    {"positive": 0.8, "negative": 0.2} if label == "positive" else {"positive": 0.3, "negative": 0.7}
    for label in LABELS
]


def training_labels(source, **options):
    data = TextDataModule(source, validation_fraction=0, **options)
    return data.classes, data.corpus.training_targets()[np.arange(len(data.corpus.splits["train"]))]


@pytest.mark.parametrize("kind", [ChannelLoss(), ChannelLoss(4.0, True)], ids=["likelihood", "hinge"])
@pytest.mark.parametrize("class_weights", [None, torch.tensor([1.0, 2.0, 0.5])])
def test_the_loss_is_that_which_drawing_the_class_would_give(kind, class_weights):
    torch.manual_seed(0)
    logits = 3 * torch.randn(1, 3)
    soft_labels = torch.rand(1, 3).softmax(1)
    config = SWEMConfig()
    each = [
        channel_loss(config, [logits], [kind], LossTargets(torch.tensor([index]), None, class_weights))
        for index in range(3)
    ]
    soft = channel_loss(config, [logits], [kind], LossTargets(soft_labels, None, class_weights))
    torch.testing.assert_close(soft, soft_labels[0] @ torch.stack(each))
    if not kind.is_hinged:
        torch.testing.assert_close(soft, functional.cross_entropy(logits, soft_labels, class_weights))


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet", "memory"])
def test_a_mapping_is_read_from_any_file(form, tmp_path):
    rows = [{"a": 0.7, "b": 0.3}, {"b": 0.6, "c": 0.2}, {"a": 1, "b": 0}]
    source = frame = pandas.DataFrame({"text": ["x", "y", "z"], "label": rows})
    if form != "memory":
        write = {"jsonl": lambda path: frame.to_json(path, orient="records", lines=True)}
        write |= {"csv": lambda path: frame.to_csv(path, index=False), "parquet": frame.to_parquet}
        write[form](source := tmp_path / f"rows.{form}")
    classes, labels = training_labels(source)
    assert classes == ["a", "b", "c"]
    np.testing.assert_allclose(labels, [[0.7, 0.3, 0], [0, 0.75, 0.25], [1, 0, 0]], atol=1e-6)


def test_probabilities_that_add_up_to_more_are_of_several_labels(caplog):
    classes, labels = training_labels({"text": ["x", "y"], "label": [{"a": 0.9, "b": 0.8}, {"a": 0.1, "b": 0.2}]})
    np.testing.assert_allclose(labels, [[0.9, 0.8], [0.1, 0.2]], atol=1e-6)
    assert (classes, "for the task multi-label" in caplog.text) == (["a", "b"], True)


@pytest.mark.parametrize("odd", [70, -0.1, "likely", [0.5]])
def test_what_is_no_probability_is_refused_with_its_row(odd, tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", {"text": ["x", "y"], "label": [{"a": 0.4, "b": 0.6}, {"a": odd}]})
    with pytest.raises(InputError, match=r"Line 2 of .* where a probability from 0 to 1 for 'a' should be"):
        training_labels(path)


def test_the_model_learns_the_probabilities_rather_than_their_top_class():
    texts = [f"{word} {number}" for word in ("sure", "unsure", "against") for number in range(200)]
    soft_labels = [{"yes": probability, "no": 1 - probability} for probability in (0.99, 0.6, 0.05) for _ in range(200)]
    model = train({"text": texts, "label": soft_labels}, ngram_order=0, epochs=8, refit=False, head_dropout=0)
    np.testing.assert_allclose(
        model.predict_proba(["sure 1", "unsure 1", "against 1"])[:, 1], [0.99, 0.6, 0.05], atol=0.05
    )


def test_with_only_probabilities_there_is_agreement_and_no_calibration(command, refusal, tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", {"text": TEXTS, "label": SOFT})
    out = tmp_path / "out"
    printed = command("train", path, "--output", out, *BRIEFLY).out
    assert "Validation: agreement with the teacher" in printed
    assert list(read_json(out / "metrics.json")["validation"]) == ["agreement"]
    assert "accuracy" not in (printed + (out / "README.md").read_text()).lower()
    assert "your own labels" in refusal("predict", out, path, "--precision", 0.9)


def test_among_probabilities_only_the_users_own_labels_are_held_out():
    labels = [
        label if row % 4 == 0 else soft_labels
        for row, (label, soft_labels) in enumerate(zip(LABELS, SOFT, strict=True))
    ]
    splits = TextDataModule([*TEXTS, *TEXTS], [*labels, *SOFT], validation_fraction=0.3).corpus.splits
    assert len(splits["validation"]) == pytest.approx(30, abs=1)
    assert set(splits["validation"].texts) <= set(TEXTS[::4]) - set(splits["train"].texts)


def test_the_estimator_takes_them():
    model = SWEMClassifier(epochs=2, refit=False).fit(TEXTS, SOFT)
    assert (model.classes_.tolist(), model.score(TEXTS, LABELS) > 0.9) == (["negative", "positive"], True)


def test_their_classes_match_plain_labels_of_another_type(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text(
        "".join(
            json.dumps({"text": text, "label": label}) + "\n" for text, label in [("x", 1), ("y", {0: 0.8, 1: 0.2})]
        )
    )
    classes, labels = training_labels(path)
    assert (classes, labels.tolist()) == (["0", "1"], [[0, 1], pytest.approx([0.8, 0.2])])
