"""Calibrates a saved model again. The calibration lies in the config alone, so the weights stay as they are."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lightning_swem.artifact.folder import (
    CARD_DATA_FILE,
    CONFIG_FILE,
    METRICS_FILE,
    PLAN_FILE,
    WEIGHTS_FILE,
    json_file,
)
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import Evaluation, RunReport
from lightning_swem.core.errors import InputError
from lightning_swem.modeling.model_config import Calibration
from lightning_swem.tasks.calibration import Sample
from lightning_swem.tasks.metrics import ScoredRows

AMPLE_ROWS = 200  # on fewer, one confident mistake can sway the scale
_EARLIER_SCORES = "before_calibration"  # the key in `metrics.json` of scores that no longer hold


def without_calibration(model: Artifact) -> Artifact:
    return _with_calibration(model, model.config.uncalibrated)


def calibrate(model: Artifact, batches: Iterable[ScoredRows]) -> Artifact:
    """Fit the calibration as training does, on logits that the model gave `without_calibration`."""
    sample = Sample()
    for batch in batches:
        sample.add(batch)
    return _with_calibration(model, model.config.task.calibrate(model.config, Sample.rows([sample]))[0])


def _with_calibration(model: Artifact, calibration: Calibration) -> Artifact:
    config = json.loads(model.files[CONFIG_FILE]) | vars(calibration)
    return Artifact({**model.files, CONFIG_FILE: json_file(config)}, model.folder)


def report_files(model: Artifact, folder: Path, fitted_on: Evaluation) -> dict[str, bytes]:
    """Return the card, scores and plan of a model that was calibrated again, from those in its `folder`."""
    from lightning_swem.artifact.card import card_files

    names = (CARD_DATA_FILE, METRICS_FILE, PLAN_FILE)
    saved = {path.name: path.read_bytes() for path in folder.iterdir() if path.name in names}
    try:
        metrics = json.loads(saved.get(METRICS_FILE, "{}"))
        metrics.pop("calibration", None)
        if CARD_DATA_FILE in saved:
            card_data = json.loads(saved[CARD_DATA_FILE])
            report = RunReport.from_dict(card_data["report"])
            parameters = card_data["parameters"]
        else:
            report = RunReport.from_metrics(metrics.get(_EARLIER_SCORES, metrics))
            parameters = sum(array.size for array in model.arrays().values())
        report = replace(report, calibration=fitted_on)
        saved |= card_files(model.config, parameters, len(model.files[WEIGHTS_FILE]), report)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        problem = f"The {METRICS_FILE} or {CARD_DATA_FILE} in {folder} cannot be read ({error})"
        raise InputError(f"{problem}; mend it or delete it.") from error
    if metrics and not model.config.task.is_exclusive and _EARLIER_SCORES not in metrics:  # the answers have changed
        metrics = {_EARLIER_SCORES: metrics}
    metrics["calibration"] = {"data": fitted_on.data, "rows": fitted_on.rows, **fitted_on.scores}
    return saved | {METRICS_FILE: json_file(metrics)}
