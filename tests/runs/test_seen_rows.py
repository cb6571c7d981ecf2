"""No score comes from rows that a model has trained or tuned on."""

import base64
import json
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from transformers import AutoModelForSequenceClassification

import lightning_swem
from lightning_swem import InputError, SWEMModule, TextDataModule
from tests.data.test_related_rows import coins, sentences
from tests.helpers import quiet_trainer, read_json, records, write_jsonl

# Labels that no model can predict, but any can remember.
ROWS = [{"text": text, "label": label} for text, label in zip(sentences(1200, words=6), coins(1200), strict=True)]
QUICK = {"epochs": 2, "batch_size": 64}
CALIBRATION = ("fitted_weights", "logit_scale", "precision_thresholds", "precision_rows")


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    lightning_swem.train(ROWS[:500], folder, **QUICK)
    return folder


@pytest.fixture(scope="module")
def forgetful(earlier, tmp_path_factory):
    """`transformers` saves no record of the rows, as earlier releases did not."""
    folder = shutil.copytree(earlier, tmp_path_factory.mktemp("forgetful") / "model")
    AutoModelForSequenceClassification.from_pretrained(earlier).save_pretrained(folder)
    return folder


def calibration(folder):
    return [read_json(folder / "config.json").get(key) for key in CALIBRATION]


def test_a_warm_start_validates_on_new_rows_only(earlier, tmp_path, capsys):
    lightning_swem.train(ROWS, tmp_path, from_model=earlier, **QUICK)
    validation = read_json(tmp_path / "card_data.json")["report"]["evaluations"]["validation"]
    assert 50 < validation["rows"] < 90  # a tenth of the 700
    assert validation["scores"]["accuracy"] < 0.65
    assert "Trained on 1,200 rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("base", "rows", "cause"), [("earlier", 500, "has trained on all"), ("forgetful", 1200, "does not record")]
)
def test_without_new_rows_there_is_no_score_and_the_calibration_stays(base, rows, cause, request, tmp_path, caplog):
    base = request.getfixturevalue(base)
    lightning_swem.train(ROWS[:rows], tmp_path / "run", from_model=base, **QUICK)
    module = SWEMModule.from_pretrained(base)
    quiet_trainer().fit(module, TextDataModule(ROWS[:rows], batch_size=64))
    module.save_pretrained(tmp_path / "module")
    assert caplog.text.count(cause) == 2
    for folder in tmp_path.iterdir():
        assert read_json(folder / "card_data.json")["report"]["evaluations"] == {}
        assert calibration(folder) == calibration(base)
    with pytest.raises(InputError, match="--folds would score it too well"):
        lightning_swem.train(ROWS[:rows], from_model=base, folds=2)


def test_the_rows_of_every_training_are_remembered_also_in_checkpoints(earlier, command, tmp_path):
    module = SWEMModule.from_pretrained(earlier)
    trainer = quiet_trainer()
    trainer.fit(module, TextDataModule(ROWS[500:700], batch_size=64, validation_fraction=0))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    SWEMModule.load_from_checkpoint(tmp_path / "a.ckpt").save_pretrained(tmp_path / "model")

    def note(rows):
        columns = {"text": [f"{row['text'].upper()} http://a.b/{index}" for index, row in enumerate(rows)]}
        path = write_jsonl(tmp_path / "a.jsonl", columns | {"label": [row["label"] for row in rows]})
        return command("evaluate", tmp_path / "model", path).err

    assert "About 700 of the 700 rows" in note(ROWS[:700])
    assert int(note(ROWS[650:]).split()[2]) == pytest.approx(50, abs=4)
    assert note(ROWS[700:]) == ""


def test_calibrate_leaves_the_training_rows_out(earlier, command, refusal, tmp_path):
    def path(rows):
        return write_jsonl(tmp_path / "a.jsonl", {key: [row[key] for row in rows] for key in ("text", "label")})

    assert "has trained on the rows" in refusal("calibrate", earlier, path(ROWS[:500]), "--output", tmp_path / "out")
    command("calibrate", earlier, path(ROWS[:800]), "--output", tmp_path / "out")
    assert read_json(tmp_path / "out" / "metrics.json")["calibration"]["rows"] == pytest.approx(300, abs=3)


def test_the_record_cannot_confirm_a_rows_numbers_and_is_too_small_to_hold_rows(tmp_path):
    kept = []
    for card in ("4111111111111111", "5500005555555559"):
        lightning_swem.train([*ROWS[:499], {"text": f"card {card} me@a.b", "label": "a"}], tmp_path / card, **QUICK)
        with safe_open(tmp_path / card / "model.safetensors", "np") as file:
            kept.append(file.metadata()["seen_rows"])
    assert kept[0] == kept[1]
    assert len(base64.b64decode(kept[0])) < 2 * 500


def test_thresholds_are_not_scored_on_the_rows_that_chose_them(command, tmp_path):
    generator = np.random.default_rng(0)
    marks = generator.random((1200, 30)) < 0.08
    hints = generator.random(marks.shape) < np.where(marks, 0.6, 0.1)
    words = np.array(sentences(30, words=1))
    texts = [" ".join(words[row]) + " ." for row in hints]
    data = {"text": texts, "label": [np.flatnonzero(row).tolist() for row in marks]}
    for name, part in {"train": slice(300), "validation": slice(300, 400), "test": slice(400, None)}.items():
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", {key: values[part] for key, values in data.items()})
    command("train", tmp_path / "data", "--output", tmp_path / "model", "--epochs=2", "--batch-size=64")
    printed = json.loads((tmp_path / "model" / "metrics.json").read_text())
    (tuned,) = records(command("evaluate", tmp_path / "model", tmp_path / "data" / "validation.jsonl", "--json"))
    assert printed["validation"]["macro_f1"] < tuned["macro_f1"] - 0.01
    low, high = printed["intervals"]["validation"]["macro_f1"]
    assert low < printed["test"]["macro_f1"] < high
