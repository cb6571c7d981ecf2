"""The VLAE paper's studies, against its formulas and scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import cosine
from sklearn.metrics import f1_score, silhouette_score

from lightning_swem import study
from lightning_swem.studies.vlae import describe_test, divergences, macro_f1, paired_bootstrap
from lightning_swem.text.ragged import Ragged
from tests.helpers import LABELS, TEXTS, toy_vectors, write_vectors
from tests.modeling.test_vlae import topic_vectors
from tests.studies.test_studies import written

SPLITS = {"train": {"text": TEXTS[:300], "label": LABELS[:300]}, "test": {"text": TEXTS[300:], "label": LABELS[300:]}}
SMALL = {"autoencoder_steps": 8, "head_width": 16, "batch_size": 30, "learning_rate": 0.01}


def test_divergence_is_equation_1_within_each_cluster():
    table = np.random.default_rng(0).normal(size=(5, 4))
    texts = Ragged.from_lists([[0, 1, 1, 2, 4], [3], [], [4]])
    whole = np.mean([cosine(table[[0, 1, 1, 2]].mean(0), table[word]) for word in (0, 1, 1, 2)])
    local = sum(cosine(table[[0, 2]].mean(0), table[word]) for word in (0, 2)) / 4
    for word_clusters, expected in (([0, 0, 0, 0, -1], whole), ([2, 0, 2, 1, -1], local)):
        values = divergences(table, np.array(word_clusters), texts)
        np.testing.assert_allclose(values, [expected, 0, np.nan, np.nan], atol=1e-9)


def test_the_bootstrap_agrees_with_the_normal_approximation_and_needs_the_pairing():
    truths = np.arange(2000) % 2
    good = truths.copy()
    fair = truths.copy()
    good[:420], fair[20:460] = 1 - truths[:420], 1 - truths[20:460]  # they share 400 errors; 20 and 40 are their own
    assert macro_f1((truths, good), np.arange(2000)) == pytest.approx(f1_score(truths, good, average="macro"))
    test = paired_bootstrap({"poor": [(truths, 1 - truths)], "fair": [(truths, fair)], "good": [(truths, good)]})
    error = (20 + 40) ** 0.5 / 2000  # unpaired, it would be over three times that
    assert (test["systems"], test["lead"]) == (["good", "fair"], pytest.approx(0.01))
    assert test["interval"] == pytest.approx([0.01 - 1.96 * error, 0.01 + 1.96 * error], abs=0.001)
    assert test["p"] == pytest.approx(0.01, abs=0.005)
    assert describe_test(test).endswith("is significant.")
    assert paired_bootstrap({"one": [(truths, good)], "same": [(truths, good)]})["p"] == 1


def test_information_loss_bins_every_text_and_finds_less_loss_under_vlae(tmp_path):
    vectors = write_vectors(tmp_path / "vectors.txt", toy_vectors())
    result = study("information-loss", SPLITS, output=tmp_path, seeds=2, vectors=vectors, clusters=8, epochs=2, **SMALL)
    averaging, vlae = result["encoders"].values()
    assert vlae["divergence"] < averaging["divergence"] / 2
    assert averaging["length_correlation"] > 0.1
    for encoder in (averaging, vlae):
        places = [part["divergence"] for part in encoder["bins"]]
        assert ([part["rows"] for part in encoder["bins"]], places) == ([20] * 5, sorted(places))
        assert np.mean(places) == pytest.approx(encoder["divergence"])
    scores = [encoder["test"]["macro_f1"]["mean"] for encoder in (averaging, vlae)]
    assert result["bootstrap"]["lead"] == pytest.approx(np.ptp(scores), abs=1e-6)
    assert f"| {vlae['bins'][0]['divergence']:.3f} |" in written(tmp_path, "information-loss", result)


def test_the_silhouette_is_highest_at_the_true_number_of_clusters(tmp_path):
    topics = topic_vectors()
    pair = type(topics)(topics.words[:24], topics.table[:24])
    data = {"text": [f"{word} {'!' * row}" for row in range(9) for word in pair.words], "label": [0, 1] * 108}
    data = {"train": data, "validation": data, "test": data}  # or a word's rows would all be held out, as repeats
    result = study("clusters", data, output=tmp_path, seeds=2, vectors=write_vectors(tmp_path / "vectors.txt", pair))
    expected = silhouette_score(pair.table, np.arange(24) // 12, metric="cosine")
    assert list(result["methods"]) == ["kmeans", "hierarchical"]
    for curve in result["methods"].values():
        scores = {point["clusters"]: point["silhouette"]["mean"] for point in curve}
        assert (list(scores), scores[2]) == ([2, 4, 8, 16], pytest.approx(expected, abs=1e-4))
        assert scores[2] > scores[4] + 0.2
    assert f"| kmeans | {expected:.3f} |" in written(tmp_path, "clusters", result)


def test_convergence_gives_avg_large_the_width_of_vlae_and_tests_the_top_two(tmp_path):
    vectors = write_vectors(tmp_path / "vectors.txt", toy_vectors())
    result = study("convergence", SPLITS, output=tmp_path, seeds=1, vectors=vectors, code_size=2, epochs=4, **SMALL)
    encoders = result["encoders"]
    assert {name: encoder["features"] for name, encoder in encoders.items()} == {
        "avg-small": 6,
        "avg-large": 12,
        "vlae": 12,
    }
    for encoder in encoders.values():
        (run,) = encoder["runs"]
        scores = [point["macro_f1"] for point in run["curve"]]
        assert [point["epoch"] for point in run["curve"]] == [1, 2, 3, 4]
        assert max(scores) == pytest.approx(run["scores"]["validation"]["macro_f1"])
        assert encoder["converged"]["epoch"] == np.argmax(np.array(scores) >= max(scores) - 0.005) + 1
        assert 0 < encoder["converged"]["seconds"] < run["seconds"]
    ranked = sorted(encoders, key=lambda name: -encoders[name]["test"]["macro_f1"]["mean"])
    assert result["bootstrap"]["systems"] == ranked[:2]
    assert f"{ranked[0]} leads {ranked[1]} by" in written(tmp_path, "convergence", result)
