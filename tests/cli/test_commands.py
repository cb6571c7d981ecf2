import csv
import io
import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from sklearn.metrics import accuracy_score, f1_score
from transformers import AutoTokenizer

from lightning_swem import Predictor, TextDataModule
from lightning_swem.cli.main import main
from tests.helpers import (
    BRIEFLY,
    LABELS,
    REVIEWS,
    ROOT,
    TEXTS,
    assert_includes,
    python,
    read_json,
    run,
)


@pytest.fixture
def splits(tmp_path):
    folder = tmp_path / "reviews"
    folder.mkdir()
    for name, part in {"train": slice(300), "test": slice(300, None)}.items():
        with (folder / f"{name}.tsv").open("w", encoding="utf-8", newline="") as file:
            rows = zip(LABELS[part], TEXTS[part], strict=True)
            csv.writer(file, delimiter="\t").writerows([("verdict", "body"), *rows])
    return folder


def test_train_then_evaluate(command, splits, tmp_path):
    model, columns, random_state = tmp_path / "new" / "model", ["--text", "body", "--label", "0"], torch.get_rng_state()
    printed = command("train", splits, "--output", model, *columns).out
    assert torch.get_rng_state().equal(random_state)

    predictions = Predictor.from_pretrained(model).predict(TEXTS[300:])
    expected = {
        "accuracy": accuracy_score(LABELS[300:], predictions),
        "macro_f1": f1_score(LABELS[300:], predictions, average="macro"),
    }
    metrics = read_json(model / "metrics.json")
    assert (list(metrics), metrics["world_size"]) == (
        ["validation", "test", "intervals", "world_size", "refit", "validation_folds"],
        1,
    )
    assert metrics["test"] == pytest.approx(expected)
    assert expected["accuracy"] > 0.75
    assert f"Test: accuracy {expected['accuracy']:.2%}" in printed
    assert_includes(json.loads(command("evaluate", model, splits, "--json").out), {"rows": 100, **expected})
    result = ModelCard.load(model / "README.md").data.eval_results[0]
    assert (result.dataset_name, result.metric_value) == ("reviews", pytest.approx(expected["accuracy"]))


def test_the_seed_decides_the_weights(command, tmp_path):
    weights = []
    for seed in (7, 7, 8):
        command("train", REVIEWS, "--output", tmp_path, *BRIEFLY, "--seed", seed)
        weights.append((tmp_path / "model.safetensors").read_bytes())
    assert weights[0] == weights[1] != weights[2]


def test_the_paper_preset_has_only_what_the_paper_has(command, tmp_path):
    (tmp_path / "vectors.txt").write_text("the 1 2 3\ngreat 4 5 6\n")
    arguments = ["--preset", "paper", "--vectors", tmp_path / "vectors.txt", "--pooling", "max", "--epochs", 1]
    printed = command("train", REVIEWS, "--output", tmp_path, *arguments).out
    expected = {"ngram_order": 0, "pooling": "max", "embedding_dim": 3, "head_width": 300, "embedding_dropout": 0.2}
    assert read_json(tmp_path / "config.json").items() >= expected.items()
    assert "The word vectors cover" in printed


def test_trainer_flags_reach_the_trainer(command, tmp_path):
    logger = ["--trainer.logger", "CSVLogger", f"--trainer.logger.save_dir={tmp_path}"]
    stopper = ["--trainer.callbacks+", "EarlyStopping", "--trainer.callbacks.monitor", "val_loss"]
    stopper += ["--trainer.callbacks+", "EarlyStopping", "--trainer.callbacks.monitor", "train_loss"]
    printed = command("train", REVIEWS, "--output", tmp_path, "--trainer.max_epochs", 2, *logger, *stopper).out
    assert "of 2." in printed
    assert "train_loss" in next(tmp_path.rglob("metrics.csv")).read_text()


def test_a_trial_run_saves_nothing_and_reports_on_every_row(command, tmp_path):
    (tmp_path / "train.csv").write_text("text,label\n" + "good,yes\nbad,no\n" * 9)
    (tmp_path / "test.csv").write_text("text,label\n" + ",yes\n" * 600 + ",no\n" * 600)
    printed = command("train", tmp_path, "--output", tmp_path / "model", "--trainer.fast_dev_run", "true").out
    assert "Test: accuracy 50.00%" in printed
    assert not (tmp_path / "model").exists()


def test_predict_and_embed_write_a_line_a_row(command, model_folder, monkeypatch):
    predictor = Predictor.from_pretrained(model_folder)
    lines = list(map(json.loads, command("predict", model_folder, "--threads", 1, REVIEWS).out.splitlines()))
    assert [line["label"] for line in lines] == predictor.predict(TEXTS)
    np.testing.assert_allclose([line["score"] for line in lines], predictor.predict_proba(TEXTS).max(1), atol=1e-6)

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("café\r\n\nrude".encode())))
    vectors = [json.loads(line)["embedding"] for line in command("embed", model_folder).out.splitlines()]
    np.testing.assert_allclose(vectors, predictor.encode(["café", "", "rude"]), atol=1e-7)


def test_a_flag_may_repeat_its_value(command, model_folder):
    once = command("predict", model_folder, REVIEWS, "--top-k=1", "--header")
    assert command("predict", model_folder, "--top-k=1", "--header", REVIEWS, "--top-k", "1", "--header") == once


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: COMMAND"),
        ("fly", "invalid choice: 'fly'"),
        ("supervised -input good.csv -output model", "the fastText guide, docs/guides/fasttext.md"),
        ("predict-prob model good.csv", "the fastText guide"),
        ("train good.csv --output model --label a --label b", "as 'a' and as 'b'; give it once, with commas"),
        ("train good.csv --output new --output=model", "--output is given twice, as 'new' and as 'model'"),
        ("train good.csv --output model --refit --no-refit", "as '--refit' and as '--no-refit'"),
        ("study compare good.csv --encoders cnn --encoders lstm", "--encoders is given twice"),
        ("predict model --threshold 0.5 good.csv --threshold 0.9", "as '0.5' and as '0.9'; give it once."),
        ("filter model good.csv --output new --text a --text b", "--text is given twice"),
        ("train good.csv --output model --trainer.devices 1 --trainer.devices=2", "--trainer.devices is given twice"),
        ("train missing.csv --output model", "no file or folder at missing.csv"),
        ("train good.csv", "required: --output"),
        ("train good.csv --output model --colour red", "unrecognized arguments: --colour red"),
        ("train good.csv --output model --pooling mean", "pooling must be one of aver, max, concat, hier"),
        ("train good.csv --output model --encoder lstm --pooling max", "one of last, mean for the lstm encoder"),
        (
            "train good.csv --output model --keep-case --tokenizer t.json",
            "keep_case is for a tokenizer that",
        ),
        ("train good.csv --output model --encoder vlae", "VLAE needs word vectors"),
        ("train good.csv --output model --encoder vlae --preset paper", "VLAE needs word vectors"),
        ("train good.csv --output model --encoder vlae --clusters 2 --code-size 3", "cannot be above clusters"),
        ("train good.csv --output model --encoder vlae --embedding-mode frozen", "not an option of the vlae encoder"),
        ("train good.csv --output model --clusters 4", "clusters is an option of the vlae encoder"),
        ("train good.csv --output model --classes a,b", "so it needs --teacher"),
        ("train good.csv --output model --drop urls --tokenizer t.json", "drop is for a tokenizer that"),
        ("train good.csv --output model --cut 0.5,0.5", "cut must be three numbers"),
        ("train good.csv --output model --cut 0.8,0.1,0.1", "good.csv has too few different rows to cut"),
        ("clusters model", "has no clusters"),
        ("study convergence good.csv", "VLAE needs word vectors"),
        ("train good.csv --output model --filters 9", "filters is an option of the cnn encoder"),
        ("train good.csv --output model --encoder cnn --filter-widths 3,0", "filter_widths must be"),
        (
            "train good.csv --output model --text-pair other",
            "no column 'other'; choose one of 'text', 'label' with --text-pair",
        ),
        ("train good.csv --output model --text-pair text", "cannot be both the text and the text_pair"),
        ("train good.csv --output model --pair-features u,v", "--pair-features needs pairs"),
        ("train good.csv --output model --pair-features u,w", "features must be ordered or symmetric"),
        ("train good.csv --output model --positive-label Yes", "positive label 'Yes' is not one of 'no', 'yes'"),
        ("train good.csv --output model --folds 1", "folds must be"),
        ("train good.csv --output model --folds 3", "3 folds are too many for 2 rows"),
        ("train good.csv --output model --search 5", "--search chooses on validation rows"),
        ("predict model good.csv --text-pair label", "classifies single texts"),
        ("study guess good.csv", "invalid choice: 'guess'"),
        ("study compare good.csv", "too few rows"),
        ("study compare good.csv --output good.csv/x", "good.csv is not a writable folder"),
        ("study compare good.csv --encoders swem,rnn", "encoders must be some of"),
        ("study compare good.csv --encoder cnn", "list them with --encoders"),
        ("study compare good.csv --encoders cnn --state-dim 9", "none of its encoders takes that"),
        ("study compare good.csv --fractions 0.5", "compare study has no option 'fractions'"),
        ("study low-data good.csv --fractions 10", "fractions must be"),
        ("study word-order good.csv --encoder swem --ngram-order 0", "ignores word order already"),
        ("study dimensions good.csv --vectors glove-6b", "starts from random ones"),
        ("study interpret good.csv --pooling aver", "cannot take --pooling"),
        ("train good.csv --output model --epochs 0", "epochs must be"),
        ("train good.csv --output model --trainer.device 2", "--trainer.device is not an argument"),
        ("train good.csv --output model --trainer.max_epochs many", "cannot take --trainer.max_epochs=many"),
        ("train good.csv --output model --trainer.devices", "needs a value"),
        ("train good.csv --output model --trainer.strategy guess", "Trainer refused"),
        ("train good.csv --output model --trainer.val_check_interval 99", "Trainer refused"),
        ("train good.csv --output model --trainer.accumulate_grad_batches 0", "Trainer refused"),
        ("train good.csv --output model --trainer.max_epochs 0", "no step to take"),
        ("train good.csv --output model --trainer.barebones true", "turns off the metrics"),
        ("train good.csv --output model --head-width 99999999999", "head_width must be"),
        ("train good.csv --output model --vectors good.csv", "is not a GloVe"),
        ("train good.csv --output model --vectors glove", "no vector file at glove"),
        ("train good.csv --output model --embedding-mode frozen", "needs pretrained word vectors"),
        ("train good.csv --output model --tokenizer good.csv", "does not hold a Hugging Face tokenizer"),
        ("train good.csv --output model --learning-rate 1e30", "diverged"),
        ("train one.csv --output model", "has the label 'ok'"),
        ("train good.csv --output good.csv/model", "good.csv is a file"),
        ("evaluate nowhere good.csv", "no model folder at nowhere"),
        ("evaluate model .", "holds no train, validation or test file"),
        ("predict model good.csv --text body", "no column 'body'"),
        ("embed model good.csv --threads 0", "threads must be"),
        ("run missing.py", "no recipe at missing.py"),
    ],
)
def test_bad_input_gets_one_sentence_and_harms_nothing(arguments, message, model_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(model_folder, tmp_path / "model")
    (tmp_path / "good.csv").write_text("text,label\ngood,yes\nbad,no\n")
    (tmp_path / "one.csv").write_text("text,label\ngood,ok\nbad,ok\n")
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    assert line.startswith("error: ")
    assert message in line
    assert {path.name: path.read_bytes() for path in model.iterdir()} == {
        path.name: path.read_bytes() for path in model_folder.iterdir()
    }


@pytest.mark.parametrize(
    "words",
    [
        "lightning",
        "lightning run",
        "lightning run recipes/yelp.py",
        "lightning-swem",
        "lightning-swem run wikiqa",
        *(f"lightning-swem {name}" for name in ("train", "evaluate", "predict", "explain", "embed", "study")),
    ],
)
def test_help_imports_nothing_heavy(words):
    result = run(*words.split(), "--help", cwd=ROOT, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.stdout.startswith("usage: lightning")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "lightning_swem" in imported
    assert not imported & {"torch", "numba", "numpy", "transformers", "huggingface_hub", "jsonargparse"}


def test_a_closed_pipe_is_no_error(model_folder):
    result = run("sh", "-c", 'lightning-swem embed "$0" "$1" | head -n 1', model_folder, REVIEWS)
    assert (len(result.stdout.splitlines()), result.stderr) == (1, "")


def test_lightning_leaves_other_commands_to_the_sdk(tmp_path):
    result = run("lightning", "run", "job", check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)

    info = tmp_path / "lightning_sdk-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: lightning_sdk\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[console_scripts]\nlightning = stand_in:main\n")
    (tmp_path / "stand_in.py").write_text("import sys\ndef main():\n    print('sdk', *sys.argv[1:])\n")
    (tmp_path / "mine.py").write_text("import sys\nprint(__name__, *sys.argv[1:])\n")
    env = {"PYTHONPATH": str(tmp_path)}
    assert run("lightning", "run", "job", "-x", env=env).stdout == "sdk run job -x\n"
    assert run("lightning", "run", tmp_path / "mine.py", "-x", env=env).stdout == "__main__ -x\n"


def test_importing_the_package_is_light():
    assert python("import sys, lightning_swem; print({'torch', 'numpy'} & set(sys.modules))").stdout == "set()\n"


def test_keep_case_holds_in_every_runtime(command, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "US,country\nus,pronoun\n" * 20)
    command("train", tmp_path / "rows.csv", "--output", tmp_path, "--keep-case", "--epochs=5")
    assert Predictor.from_pretrained(tmp_path).predict(["US", "us"]) == ["country", "pronoun"]
    assert AutoTokenizer.from_pretrained(tmp_path).tokenize("US us") == ["US", "us"]
    assert TextDataModule(tmp_path / "rows.csv", keep_case=True).tokenizer.vocab_size == 4
