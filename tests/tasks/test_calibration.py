"""Calibration, on logits whose truth is known."""

import numpy as np
import pytest
import torch

from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.tasks import CLASSIFICATION, calibration, task_of
from tests.helpers import scored_rows


@pytest.mark.parametrize("scale", [0.3, 2.5])
def test_calibration_recovers_the_truth(scale):
    generator = np.random.default_rng(0)
    true = generator.normal(0, 2, (20_000, 3))
    classes = (true + generator.gumbel(size=true.shape)).argmax(1)
    marks = true - [0, 1, 2] + generator.logistic(size=true.shape) > 0
    numbers = true[:, 0] + 7 + generator.normal(size=len(true))
    for kind, targets, bias in [
        (None, classes, None),
        ("multi_label_classification", marks, [0, -1, -2]),
        ("regression", numbers, [7]),
    ]:
        config, _ = task_of(kind).calibrate(SWEMConfig(), scored_rows(true[:, : len(bias or "abc")] / scale, targets))
        assert config.logit_scale == pytest.approx(scale, rel=0.03)
        assert config.logit_bias == (bias and pytest.approx(bias, abs=0.1))


def test_calibration_recovers_a_damping():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 1, (40_000, 3)) * generator.exponential(size=(40_000, 1))
    true = 2 * logits / (1 + 0.3 * 2 * (logits.max(1) - logits.mean(1)))[:, None]
    classes = (true + generator.gumbel(size=true.shape)).argmax(1)
    config, calibrated = CLASSIFICATION.calibrate(SWEMConfig(), scored_rows(logits, classes))
    assert (config.logit_scale, config.logit_damping) == pytest.approx((2, 0.3), rel=0.1)
    assert np.abs(calibrated - true).mean() < 0.03


def test_a_few_rows_without_an_error_promise_no_certainty():
    classes = np.arange(30) % 2
    config, logits = CLASSIFICATION.calibrate(SWEMConfig(), scored_rows(np.eye(2)[classes], classes))
    assert 0.95 < torch.tensor(logits).softmax(1).max() < 31 / 32
    assert max(map(float, config.precision_thresholds)) == 0.92  # 0.1 ** (1 / 30), by the binomial distribution


def test_a_large_validation_split_is_thinned_evenly():
    sample = calibration.Sample(max_logits=0)
    for rows in np.array_split(np.arange(3000), 41):
        sample.add(scored_rows(np.zeros((len(rows), 2)), rows))
    assert calibration.Sample.rows([sample])[1].tolist() == list(range(0, 3000, 8))
