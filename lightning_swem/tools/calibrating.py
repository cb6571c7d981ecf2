"""A saved model with another calibration. That lies in its config alone, so the weights stay as they are."""

import json
from collections.abc import Iterable

from lightning_swem.artifact.folder import CONFIG_FILE
from lightning_swem.artifact.model import Artifact
from lightning_swem.modeling.model_config import Calibration
from lightning_swem.tasks.calibration import Sample
from lightning_swem.tasks.metrics import ScoredRows

AMPLE_ROWS = 200  # on fewer, one confident mistake can sway the scale


def uncalibrated(model: Artifact) -> Artifact:
    return _with(model, model.config.uncalibrated)


def calibrated(model: Artifact, batches: Iterable[ScoredRows]) -> Artifact:
    """As training does it, from what the `uncalibrated` model gave."""
    sample = Sample()
    for batch in batches:
        sample.add(batch)
    return _with(model, model.config.task.calibrate(model.config, Sample.rows([sample]))[0])


def _with(model: Artifact, calibration: Calibration) -> Artifact:
    config = json.loads(model.files[CONFIG_FILE]) | vars(calibration)
    return Artifact({**model.files, CONFIG_FILE: json.dumps(config, indent=2).encode() + b"\n"}, model.folder)
