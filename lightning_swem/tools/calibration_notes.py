"""What a model's card and `metrics.json` say once it has been calibrated again.

The card is edited, not written anew: the run that it tells of is not saved, and its author may have added to it.
"""

import json
import re
from contextlib import suppress
from typing import Any

from lightning_swem.artifact.card import model_card
from lightning_swem.artifact.folder import CARD_FILE, METRICS_FILE, PLAN_FILE, WEIGHTS_FILE
from lightning_swem.artifact.markdown import code, is_generated, with_checksum, without_checksum
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import Evaluation, RunReport, describe_scores
from lightning_swem.core.errors import InputError

_EARLIER = "before_calibration"
# These three match what `model_cards/template.md` says, in this release and in earlier ones.
_CLAIMS = re.compile(r"^- Its (probabilities|thresholds) .*\n", re.MULTILINE)
_FIRST_MODEL = re.compile(r"(?<=^The validation figures) and the calibration", re.MULTILINE)
_HUB_SCORES = re.compile(r"^model-index:\n(?:(?:- | ).*\n)*", re.MULTILINE)
_OUR_SECTION = re.compile(r"\n## Calibration\n\nAfter training, (?:.+\n)+")


def notes_after(model: Artifact, fitted_on: Evaluation) -> dict[str, bytes]:
    """The files, by name, from those in the model's folder."""
    saved: dict[str, bytes] = {}
    for name in (CARD_FILE, METRICS_FILE, PLAN_FILE):
        if model.folder and (model.folder / name).exists():
            saved[name] = (model.folder / name).read_bytes()
    metrics = None
    with suppress(ValueError, RecursionError):
        metrics = json.loads(saved.get(METRICS_FILE, b"{}"))
    if not isinstance(metrics, dict):
        raise InputError(f"The {METRICS_FILE} in {model.folder} is not a JSON object; mend it or delete it.")
    before = saved[CARD_FILE] if CARD_FILE in saved else _new_card(model)
    keeps_answers = model.config.task.is_exclusive
    card = _card(without_checksum(before).decode(errors="surrogateescape"), fitted_on, keeps_answers)
    return saved | {
        CARD_FILE: with_checksum(card) if is_generated(before) else card.encode(errors="surrogateescape"),
        METRICS_FILE: json.dumps(_metrics(metrics, fitted_on, keeps_answers), indent=2).encode() + b"\n",
    }


def _new_card(model: Artifact) -> bytes:
    parameters = sum(array.size for array in model.arrays().values())
    return model_card(model.config, parameters, len(model.files[WEIGHTS_FILE]), RunReport())


def _card(card: str, fitted_on: Evaluation, keeps_answers: bool) -> str:
    card = card.replace("\r\n", "\n").rstrip("\n") + "\n"
    for outdated in (_CLAIMS, _FIRST_MODEL, _OUR_SECTION, *([] if keeps_answers else [_HUB_SCORES])):
        card = outdated.sub("", card)
    rows = f"{fitted_on.rows:,} rows of {code(str(fitted_on.data))}"
    lines = [f"After training, `lightning-swem calibrate` fitted it on {rows}. That holds only for texts like those."]
    if keeps_answers:
        lines.append(f"It changed the probabilities, and no label. On those rows: {describe_scores(fitted_on.scores)}.")
    else:
        lines.append("It changed the answers, so any results above are those of the model as it was before.")
        lines.append(f"On those rows, which flatter it a little: {describe_scores(fitted_on.scores)}.")
    return "\n".join([card, "## Calibration", "", *lines, ""])


def _metrics(metrics: dict[str, Any], fitted_on: Evaluation, keeps_answers: bool) -> dict[str, Any]:
    """Scores that no longer hold are set aside."""
    metrics = {name: value for name, value in metrics.items() if name != "calibration"}
    if not keeps_answers and metrics and _EARLIER not in metrics:
        metrics = {_EARLIER: metrics}
    return metrics | {"calibration": {"data": fitted_on.data, "rows": fitted_on.rows, **fitted_on.scores}}
