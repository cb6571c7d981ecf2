import gzip
import json
import sys

import numpy as np
import pytest
import tokenizers
from transformers import pipeline

from benchmarks.stored import load, recipe_score
from lightning_swem import Predictor, study
from lightning_swem.text.vocabulary import Vocabulary
from tests.helpers import REVIEWS, ROOT, assert_includes, read_json, run, toy_vectors, write_vectors

pytestmark = pytest.mark.slow


def texts_of(path):
    with gzip.open(path) as file:
        return [json.loads(line)["text"] for line in file]


@pytest.mark.parametrize("devices", [1, 2])
def test_the_yelp_recipe_reaches_its_accuracy(devices, real_data, command, tmp_path):
    flags = ["--trainer.devices", devices] if devices > 1 else []
    env = {"LIGHTNING_SWEM_DATA": str(real_data), "OMP_NUM_THREADS": str(2 // devices)}
    run("lightning", "run", "recipes/yelp.py", "--output", tmp_path, *flags, cwd=ROOT, env=env)
    reported = json.loads((tmp_path / "metrics.json").read_text())["test"]
    assert reported["accuracy"] >= 0.943
    evaluated = json.loads(command("evaluate", tmp_path, real_data / "yelp_polarity", "--json").out)
    assert_includes(evaluated, {"rows": 8589, **reported})
    if devices > 1:  # the backends that load a folder do not depend on how it was trained
        return

    texts = texts_of(real_data / "yelp_polarity" / "test.jsonl.gz")
    predictor = Predictor.from_pretrained(tmp_path)
    results = pipeline("text-classification", str(tmp_path))(texts, batch_size=256)
    assert [result["label"] for result in results] == predictor.predict(texts)
    np.testing.assert_allclose(
        [result["score"] for result in results], predictor.predict_proba(texts).max(1), atol=1e-4
    )


@pytest.mark.parametrize("name", ["yelp_polarity", "waimai", "tweeteval_emotion", "dbpedia"])
def test_the_scanner_agrees_on_real_text(name, real_data):
    texts = texts_of(real_data / name / "train.jsonl.gz")
    tokenizer, _ = Vocabulary().learn(texts[::2])
    encodings = tokenizers.Tokenizer.from_str(json.dumps(tokenizer.definition)).encode_batch_fast(texts)
    ours = tokenizer.encode(texts, threads=2)
    assert np.diff(ours.offsets).tolist() == list(map(len, encodings))
    assert ours.ids.tolist() == [index for encoding in encodings for index in encoding.ids]


@pytest.mark.figures
def test_recipes_give_their_stored_scores(real_data, tmp_path):
    metrics = {"default-trec": "accuracy", "default-wikiqa": "map"}
    command = [sys.executable, "-m", "benchmarks.experiments", *metrics, "--output", tmp_path]
    run(*command, cwd=ROOT, env={"LIGHTNING_SWEM_DATA": str(real_data)})
    for name, metric in metrics.items():
        fresh = read_json(tmp_path / f"{name}.json")
        stored = load(name)
        assert (fresh["command"], fresh["rows"]) == (stored["command"], stored["rows"])
        mean = np.mean([seeded["test"][metric] for seeded in fresh["runs"]])
        assert mean == pytest.approx(recipe_score(name, metric)["mean"], abs=0.02)  # processors round differently


def shape(value):
    return {key: shape(part) for key, part in value.items()} if isinstance(value, dict) else None


@pytest.mark.figures
def test_vlaes_benchmark_prints_what_the_stored_result_holds(tmp_path):
    flags = ["--data", REVIEWS, "--vectors", write_vectors(tmp_path / "vectors.txt", toy_vectors()), "--repeats", 1]
    result = run(sys.executable, "-m", "benchmarks.vlae_speed", *flags, cwd=ROOT)
    assert shape(json.loads(result.stdout)) == shape(load("vlae-speed"))


@pytest.mark.figures
def test_vlae_beats_averaging_on_real_reviews(real_data):
    vectors = real_data.parent / "vectors" / "glove.6B.50d.top20k.txt.gz"
    if not vectors.exists():
        pytest.skip("needs GloVe's vectors beside the datasets")
    test = study("convergence", real_data / "imdb", vectors=vectors, encoders="avg-small,vlae", seeds=1, epochs=3)
    assert test["bootstrap"]["systems"] == ["vlae", "avg-small"]
    assert test["bootstrap"]["interval"][0] > 0.02


@pytest.mark.figures
def test_the_tasks_hold_on_real_data(real_data):
    flags = ["--data", real_data, "--vectors", "none", "--seeds", 0]
    (fresh,) = json.loads(run(sys.executable, "-m", "benchmarks.tasks", *flags, cwd=ROOT).stdout)["runs"]
    assert shape(fresh) == shape(load("tasks")["runs"][0])
    assert fresh["multi_label"]["no vectors"]["macro_f1"] > 0.465
    assert all(errors["after"] < 0.03 for errors in fresh["calibration"].values())
    # The model is accurate enough in scope (92.4%) to reach 95% validation precision at a low threshold. There it
    # abstains on 69.3% to 70.2% of the out-of-scope rows, by seed, so a bound of 0.7 would pass or fail by rounding.
    assert fresh["abstention"]["0.95"]["unseen_abstained"] > 0.67
    assert fresh["abstention"]["0.98"]["unseen_abstained"] > 0.85
    assert min(fresh["continuing"]["alone"].values()) > 0.65


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.figures
def test_the_scale_benchmark_prints_what_the_stored_result_holds():
    result = json.loads(
        run(sys.executable, "-m", "benchmarks.scale", "--data", REVIEWS, "--copies", 2, cwd=ROOT).stdout
    )
    assert shape(result["sizes"][0]) == shape(load("scale")["sizes"][0])
    assert result["sizes"][0]["rows"] == 800


def test_the_benchmark_prints_what_the_stored_result_holds():
    result = json.loads(
        run(sys.executable, "-m", "benchmarks.speed", "--data", REVIEWS, "--repeats", 1, cwd=ROOT).stdout
    )
    assert result["data"]["rows"] == 400
    assert shape(result) == shape(load("speed"))
