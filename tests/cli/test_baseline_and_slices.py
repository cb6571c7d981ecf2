"""`evaluate --baseline` and `--by`, against scikit-learn and SciPy."""

import shutil

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, root_mean_squared_error
from sklearn.preprocessing import MultiLabelBinarizer

from lightning_swem import Predictor
from lightning_swem.tasks import CLASSIFICATION
from lightning_swem.tasks.calibration import Decisions
from lightning_swem.tools.comparison import compare
from tests.cli.toys import toy_model, toy_rows
from tests.helpers import records, scored_rows, toy_pairs, write_jsonl

ROWS = toy_rows(500, seed=1)
TRUTHS = np.array(ROWS["label"])


@pytest.fixture
def data(tmp_path):
    return write_jsonl(tmp_path / "a.jsonl", ROWS)


@pytest.fixture
def evaluate(command):
    return lambda *arguments: records(command("evaluate", *arguments, "--json"))[0]


def predictions(model, column):
    return Predictor.from_pretrained(model).predict(ROWS[column])


def paired_interval(right, baseline_right):
    decisions = Decisions(["yes", "no"], np.zeros(2), {}, {})
    states = [
        CLASSIFICATION.metric_state(decisions).update(scored_rows(np.c_[hits, ~hits] * 1.0, np.zeros(len(hits), int)))
        for hits in (right, baseline_right)
    ]
    return compare(*states)["difference"]["intervals"]["accuracy"]


def test_a_baseline_reads_its_own_columns_and_the_difference_is_paired(command, evaluate, data):
    model, baseline = toy_model(), toy_model(text="body")
    result = evaluate(model, data, "--baseline", baseline)
    new, old = np.array(predictions(model, "title")), np.array(predictions(baseline, "body"))
    gains = (new == TRUTHS) * 1 - (old == TRUTHS)
    difference = result["difference"]
    assert result["baseline"]["accuracy"] == pytest.approx((old == TRUTHS).mean())
    assert (difference["fixed"], difference["broken"]) == ((gains > 0).sum(), (gains < 0).sum())
    assert difference["accuracy"] == pytest.approx(gains.mean())
    expected = stats.ttest_1samp(gains, 0).confidence_interval()
    assert difference["intervals"]["accuracy"] == pytest.approx(expected, abs=0.01)

    printed = command("evaluate", model, data, "--baseline", baseline).out
    assert f"{difference['fixed']} fixed, {difference['broken']} broken" in printed
    assert "{:+.2%} to {:+.2%}".format(*difference["intervals"]["accuracy"]) in printed
    same_text = evaluate(model, data, "--baseline", baseline, "--text", "title")
    assert same_text["baseline"]["accuracy"] == pytest.approx((predictions(baseline, "title") == TRUTHS).mean())


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_a_fasttext_baseline_with_fewer_labels_of_another_type(loss, command, data):
    printed = command("evaluate", toy_model(), data, "--baseline", toy_model(loss), "--positive-label", 33, "--json")
    (result,) = records(printed)
    assert "The baseline never saw the labels 2" in printed.err
    old = [int(top[0][0]) for top in Predictor.from_pretrained(toy_model(loss)).top_k(ROWS["title"], 1)]
    scores = dict(zip([2, 10, 33], f1_score(TRUTHS, old, average=None), strict=True))
    assert result["baseline"]["f1"] == pytest.approx(scores[33])
    moved = result["difference"]["classes"]
    assert moved[0]["label"] == 2
    assert [entry["baseline_f1"] for entry in moved] == pytest.approx([scores[entry["label"]] for entry in moved])


def test_a_score_that_the_baseline_lacks_is_not_compared(evaluate, data):
    result = evaluate(toy_model(), data, "--baseline", toy_model("softmax"), "--positive-label", 2)
    assert "f1" in result
    assert "f1" not in result["difference"]


def test_a_model_against_itself_is_not_certainly_the_same(evaluate, data):
    difference = evaluate(toy_model(), data, "--baseline", toy_model())["difference"]
    assert [difference[key] for key in ("accuracy", "fixed", "broken", "classes")] == [0, 0, 0, []]
    exact = stats.binomtest(0, 500).proportion_ci().high
    assert difference["intervals"]["accuracy"] == pytest.approx([-exact, exact], rel=0.1)


@pytest.mark.parametrize(("fixed", "broken"), [(1, 0), (4, 0), (5, 0), (7, 1), (8, 0), (14, 2), (30, 20), (60, 30)])
def test_the_interval_leaves_out_0_where_mcnemars_exact_test_does(fixed, broken):
    rows = np.random.default_rng(0).permutation(1000)
    low, _ = paired_interval(rows >= broken, rows < 1000 - fixed)
    assert (low > 0) == (stats.binomtest(fixed, fixed + broken).pvalue < 0.05)


@pytest.mark.parametrize(("fixes", "breaks"), [(0.005, 0), (0.02, 0.005), (0.15, 0.1)])
def test_the_interval_covers_the_true_difference(fixes, breaks):
    draws = np.random.default_rng(0).random((60, 300))
    intervals = [paired_interval(draw >= breaks, draw < 1 - fixes) for draw in draws]
    assert sum(low <= fixes - breaks <= high for low, high in intervals) >= 54


def test_numbers(command, evaluate, data):
    arguments = toy_model("amount"), data, "--baseline", toy_model("amount", "body"), "--by", "shop"
    result = evaluate(*arguments)
    new, old = predictions(arguments[0], "title"), predictions(arguments[3], "body")
    change = root_mean_squared_error(ROWS["amount"], new) - root_mean_squared_error(ROWS["amount"], old)
    assert result["difference"]["rmse"] == pytest.approx(change, abs=1e-5)
    closer = abs(np.subtract(new, ROWS["amount"])) < abs(np.subtract(old, ROWS["amount"]))
    assert f"{closer.sum()} closer, {(~closer).sum()} further off" in command("evaluate", *arguments).out


def test_several_labels_and_a_column_of_lists(evaluate, data):
    model, baseline = toy_model("tags"), toy_model("tags", "body")
    result = evaluate(model, data, "--baseline", baseline, "--by", "tags")
    marks = MultiLabelBinarizer().fit(ROWS["tags"]).transform
    truths, new, old = map(marks, (ROWS["tags"], predictions(model, "title"), predictions(baseline, "body")))
    assert result["difference"]["fixed"] == ((new == truths).all(1) & (old != truths).any(1)).sum()
    assert {entry["value"] for entry in result["slices"]} == {"2", "10", "33", "old"}
    for entry in result["slices"]:
        rows = [entry["value"] in tags for tags in ROWS["tags"]]
        after, before = (f1_score(truths[rows], given[rows], average="micro") for given in (new, old))
        assert (entry["micro_f1"], entry["difference"]["micro_f1"]) == pytest.approx((after, after - before))


def test_a_slice_scores_as_a_file_of_its_rows_would(command, evaluate, data, tmp_path):
    slices = evaluate(toy_model(), data, "--by", "shop")["slices"]
    assert slices[0]["value"] == "north"
    assert sum(entry["rows"] for entry in slices) == 500
    for entry in slices:
        value = entry.pop("value")
        rows = [row for row, shop in enumerate(ROWS["shop"]) if shop == value]
        part = write_jsonl(tmp_path / "b.jsonl", {name: [cells[row] for row in rows] for name, cells in ROWS.items()})
        assert entry.items() <= evaluate(toy_model(), part).items()
    assert "\n(blank) " in command("evaluate", toy_model(), data, "--by", "shop").out


def test_a_value_for_each_row(command, data):
    printed = command("evaluate", toy_model(), data, "--by", "amount").out
    assert len(printed.partition("(50 of 500 values):\n")[2].splitlines()) == 51


def test_one_group_gives_the_intervals_of_its_rows(command, evaluate, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ROWS | {"firm": ["a"] * 500, "site": ["x", "y"] * 250})
    printed = command("evaluate", toy_model(), path, "--group", "firm", "--json")
    assert "all of one group" in printed.err
    assert records(printed)[0]["intervals"] == evaluate(toy_model(), path)["intervals"]
    by_site = toy_model(), path, "--by", "site"
    assert evaluate(*by_site, "--group", "site")["slices"] == evaluate(*by_site)["slices"]


def test_ranked_pairs_by_their_label(command, evaluate, tmp_path):
    model = toy_model("pairs")
    path = write_jsonl(tmp_path / "a.jsonl", toy_pairs(seed=1))
    arguments = model, path, "--baseline", model, "--by", "label", "--group", "question", "--positive-label", "answer"
    result = evaluate(*arguments)
    assert result["difference"]["map"] == 0
    assert {entry["value"]: entry.get("map") for entry in result["slices"]} == {"other": None, "answer": 1}
    assert "MAP" in command("evaluate", *arguments).out.partition("By label")[2]


def test_a_baseline_that_trained_on_the_rows_is_pointed_out(command, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", toy_rows(600, seed=0))
    notes = command("evaluate", toy_model("softmax"), path, "--text", "title", "--baseline", toy_model()).err
    assert "the baseline, which trained on them" in notes
    assert "these scores are too good" not in notes


@pytest.mark.parametrize(("model", "baseline"), [("label", "amount"), ("tags", "label"), ("label", "pairs")])
def test_a_baseline_for_another_job_is_refused(model, baseline, refusal, data):
    assert "cannot be the baseline" in refusal("evaluate", toy_model(model), data, "--baseline", toy_model(baseline))


def test_no_output_replaces_an_input_or_another_output(refusal, data, tmp_path):
    baseline = shutil.copy(toy_model("softmax"), tmp_path / "old.bin")
    start = "evaluate", toy_model(), data, "--baseline", baseline
    for flag in ("--report", "--errors"):
        for target in (baseline, data):
            assert "would overwrite" in refusal(*start, flag, target)
    assert "both name" in refusal(*start, "--report", tmp_path / "out", "--errors", tmp_path / "out")
    assert "not written as .pdf" in refusal(*start, "--report", tmp_path / "a.pdf")
    assert baseline.read_bytes() == toy_model("softmax").read_bytes()
    assert set(tmp_path.iterdir()) == {data, baseline}
