"""Intervals against SciPy's and by their coverage, and the promise of `--precision` on rows whose truth is known."""

import numpy as np
import pytest
from scipy import stats

import lightning_swem
from lightning_swem import InputError
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.tasks import TASKS
from lightning_swem.tasks.calibration import Decisions
from lightning_swem.tasks.intervals import t_quantile
from tests.helpers import LABELS, REVIEWS, TEXTS, read_json, records, scored_rows


def computed(task, rows, labels=2):
    return TASKS[task].metric_state(Decisions.of(ModelConfig(), list(range(labels)))).update(rows).compute()


def accuracy_interval(is_right, units=None):
    rows = scored_rows(np.eye(2)[is_right.astype(int)], np.ones(len(is_right), int))
    return computed("classification", rows if units is None else rows._replace(units=units)).intervals["accuracy"]


@pytest.mark.parametrize("degrees", [1, 2, 5, 30, 127, 10_000])
def test_students_quantiles(degrees):
    assert t_quantile(0.975, degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=2e-3)


@pytest.mark.parametrize(("right", "rows"), [(40, 40), (0, 9), (38, 40), (70, 100), (4500, 5000)])
def test_unrelated_rows_get_about_wilsons_interval(right, rows):
    wilson = stats.binomtest(right, rows).proportion_ci(method="wilson")
    interval = accuracy_interval(np.random.default_rng(0).permutation(rows) < right)
    assert interval == pytest.approx(wilson, abs=0.06 * (wilson.high - wilson.low))


@pytest.mark.parametrize("groups", [4, 30])
def test_an_interval_allows_for_groups(groups):
    generator = np.random.default_rng(0)
    units = np.arange(1200) % groups
    draws = [generator.random(1200) < generator.beta(7, 3, groups)[units] for _ in range(200)]
    covered = [
        sum(low < 0.7 < high for low, high in (accuracy_interval(draw, given) for draw in draws))
        for given in (units, None)
    ]
    assert covered[0] >= 183
    assert covered[1] < 150, "the test needs groups that matter"
    assert accuracy_interval(draws[0], np.zeros(1200, int)) == [0, 1]


def test_the_intervals_of_a_number_cover_the_truth():
    generator = np.random.default_rng(0)
    truth = {
        "rmse": 1,
        "mae": (2 / np.pi) ** 0.5,
        "r2": 0.5,
        "pearson": 0.5**0.5,
        "spearman": 6 / np.pi * np.arcsin(0.5**1.5),
    }
    draws = [
        computed("regression", scored_rows(x[:, None], x + noise), 1)
        for x, noise in generator.normal(size=(60, 2, 300))
    ]
    for name, value in truth.items():
        assert sum(draw.intervals[name][0] < value < draw.intervals[name][1] for draw in draws) >= 52
        assert np.ptp(draws[0].intervals[name]) < 0.3


def test_the_same_intervals_are_in_the_terminal_the_json_and_the_card(command, tmp_path):
    data = {"train": {"text": TEXTS[:300], "label": LABELS[:300]}, "test": {"text": TEXTS[300:], "label": LABELS[300:]}}
    lightning_swem.train(data, tmp_path / "model", epochs=1, refit=False)
    low, high = read_json(tmp_path / "model" / "metrics.json")["intervals"]["test"]["accuracy"]
    (tmp_path / "test.csv").write_text("text,label\n" + "".join(REVIEWS.read_text().splitlines(True)[301:]))
    evaluate = ["evaluate", tmp_path / "model", tmp_path / "test.csv"]
    assert command(*evaluate).out.count(f"accuracy {low:.2%} to {high:.2%}") == 2  # after what `train` printed
    assert records(command(*evaluate, "--json"))[0]["intervals"]["accuracy"] == pytest.approx([low, high])
    assert f"{low:.2%} to {high:.2%}" in (tmp_path / "model" / "README.md").read_text()


def simulated(generator, count, copies=1):
    """Logits (rows, 2) that are too confident by half, and their classes."""
    leads = generator.normal(0, 3.5, count)
    classes = (leads + generator.logistic(size=count) > 0).astype(int)
    return np.column_stack([0 * leads, 1.5 * leads]).repeat(copies, 0), classes.repeat(copies)


@pytest.mark.parametrize(("count", "copies"), [(250, 1), (600, 1), (200, 5)])
def test_a_precision_is_kept_nine_times_in_ten(count, copies):
    generator = np.random.default_rng(0)
    task = TASKS["classification"]
    new_logits, new_classes = simulated(generator, 100_000)
    precisions = []
    for _ in range(100):
        rows = scored_rows(*simulated(generator, count, copies))._replace(units=np.arange(count).repeat(copies))
        calibration, logits = task.calibrate(ModelConfig(), rows)
        if threshold := (calibration.precision_thresholds or {}).get("0.95"):
            lead = np.abs(rows.logits[task.probabilities(logits).max(1) >= threshold, 1]).min()
            is_answered = np.abs(new_logits[:, 1]) >= lead
            precisions.append(np.mean((new_logits.argmax(1) == new_classes)[is_answered]))
    assert sum(precision < 0.95 for precision in precisions) <= 12
    assert len(precisions) > (85 if count == 600 else 15)


def test_too_few_rows_are_refused_with_a_way_to_get_enough():
    flags = {"epochs": 3, "batch_size": 32, "refit": False}
    with pytest.raises(
        InputError, match=r"too few held-out rows.*That needs about [\d,]+: train with --folds.*`calibrate`"
    ):
        lightning_swem.train(REVIEWS, **flags).threshold_for(0.9)
    assert 0.5 <= lightning_swem.train(REVIEWS, folds=3, **flags).threshold_for(0.9) < 1
    with pytest.raises(InputError, match="at least 45"):
        lightning_swem.train(REVIEWS, validation_fraction=0, **flags).threshold_for(0.95)
