"""The command `calibrate`. A calibration lies in the config alone, so the weights stay as they are."""

import json
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lightning_swem.artifact.folder import (
    CARD_DATA_FILE,
    CONFIG_FILE,
    METRICS_FILE,
    ONNX_FILE,
    PLAN_FILE,
    WEIGHTS_FILE,
    fixed_files,
    json_file,
)
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import METRIC_TITLES, Evaluation, RunReport, describe_scores, format_share
from lightning_swem.artifact.saving import check_destination, write_model
from lightning_swem.artifact.seen_rows import SeenRows
from lightning_swem.cli import scoring
from lightning_swem.cli.evaluate import measure, score_batches, targets_for
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import positive_index
from lightning_swem.core.notices import notice
from lightning_swem.data.overwriting import is_replaced_by, refuse_overwriting
from lightning_swem.data.related import is_seen, scoring_units
from lightning_swem.data.sources import name_of
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Record
from lightning_swem.inference.predictor import Predictor, for_rendered, shortlists_of
from lightning_swem.modeling.model_config import Calibration
from lightning_swem.tasks.calibration import MIN_CALIBRATION_ROWS, Sample
from lightning_swem.tasks.labels import Targets
from lightning_swem.tasks.shortlists import scored_rows

AMPLE_ROWS = 200  # on fewer, one confident mistake can sway the scale
_PRECISION_SHOWN = 0.95
_EARLIER_SCORES = "before_calibration"  # the key in `metrics.json` of scores that no longer hold


def calibrate_command(parsed: Namespace) -> None:
    predictor = scoring.load_predictor(parsed)
    model = predictor.artifact
    model.require_own("calibrating")
    folder = model.folder
    if not folder or folder.is_file():
        raise InputError(f"{parsed.model} is one file, and this needs a folder; `lightning-swem import` writes one.")
    if model.repo_id and not parsed.output:
        raise InputError(f"{parsed.model} is on the Hub, so name a local folder with --output.")
    output = parsed.output or Path(parsed.model)
    is_in_place = is_replaced_by(output, folder)
    refuse_overwriting(data=[parsed.data], models=[] if is_in_place else [folder], new_model=output)
    scoring.protect_inputs(predictor, parsed.data)  # from standard output
    check_destination(output)

    split = _new_rows(scoring.read_labelled(parsed, predictor), model)
    targets = targets_for(predictor, split)
    _check_rows(split, targets, predictor.labels)
    calibrated = calibrate(without_calibration(predictor, parsed.threads), split, targets, parsed.threads)
    before = _measure(predictor, split, targets)
    after = _measure(calibrated, split, targets)

    new_model = calibrated.artifact
    scores = {name: value for name, value in after.items() if name in METRIC_TITLES}
    files = _report_files(new_model, folder, Evaluation(name_of(parsed.data), len(split), scores))
    if not is_in_place:
        files |= {**fixed_files(), **new_model.files}
    elif model.is_on_disk:
        files[CONFIG_FILE] = new_model.files[CONFIG_FILE]
    else:
        raise InputError(f"The model in {output} changed while it was being calibrated; run the command again.")
    had_graph = (output / ONNX_FILE).exists()
    # Without a saved report, the new card cannot say all that the earlier one did.
    write_model(output, files, keep_card=is_in_place and not (folder / CARD_DATA_FILE).exists())

    if had_graph:
        notice(f"{output / ONNX_FILE} held the earlier model and is deleted; `export --onnx` writes it again.")
    if model.seen_rows is None and before["unknown_rate"] == 0 and model.tokenizer.is_compiled:
        notice(f"The model knows every word of {split.name}; if it trained on those rows, calibrate on others.")
    say(
        f"Calibrated on {len(split):,} rows. These scores are from the same rows; `evaluate` tells of others.\n"
        f"Before: {_summary(before, split)}.\n"
        f"After: {_summary(after, split)}.\n"
        f"Saved to {output}"
    )


def _new_rows(split: Split, model: Artifact) -> Split:
    """Leave out the rows that the model is known to have trained on, which would make it overconfident."""
    was_seen = is_seen(split, model.seen_rows or SeenRows())
    if was_seen.all():
        raise InputError(f"The model has trained on the rows of {split.name}; calibrate it on others.")
    if was_seen.any():
        notice(f"The model has trained on {was_seen.sum():,} of the rows of {split.name}, so those are left out.")
    return split.take(np.flatnonzero(~was_seen))


def without_calibration(predictor: Predictor, threads: int | None = None) -> Predictor:
    return _with_calibration(predictor.artifact, predictor.artifact.config.uncalibrated, threads)


def calibrate(uncalibrated: Predictor, split: Split, targets: Targets, threads: int | None = None) -> Predictor:
    """Fit a calibration on these rows, as training does on the validation rows."""
    sample = Sample()
    model = uncalibrated.artifact
    if model.config.shortlist:
        shortlists = shortlists_of(uncalibrated, split.texts)
        sample.add(scored_rows(split.task, shortlists, targets.as_indices(), np.ones(len(split)), scoring_units(split)))
    else:
        for _, scored in score_batches(uncalibrated, split, targets):
            sample.add(scored)
    calibration, _ = split.task.calibrate(model.config, Sample.rows([sample]))
    return _with_calibration(model, model.config.with_weights(calibration), threads)


def _with_calibration(model: Artifact, calibration: Calibration, threads: int | None) -> Predictor:
    config = json.loads(model.files[CONFIG_FILE]) | vars(calibration)
    return for_rendered(Predictor(Artifact({**model.files, CONFIG_FILE: json_file(config)}, model.folder), threads))


def _check_rows(split: Split, targets: Targets, labels: list) -> None:
    """Refuse too few rows, and warn of few rows or of classes without any."""
    split.require_texts()
    counts = targets.counts()[: len(labels)] if split.task.has_classes else [len(split)]
    rows = min(len(split), int(sum(counts)))
    if rows < MIN_CALIBRATION_ROWS:
        which = "rows with a label that the model knows" if rows < len(split) else "rows"
        raise InputError(
            f"{split.name} has too few {which} ({rows:,}); "
            f"calibrating needs {MIN_CALIBRATION_ROWS}, and better {AMPLE_ROWS} or more."
        )
    if rows < AMPLE_ROWS:
        notice(f"{split.name} has only {rows:,} rows, so the calibration is rough; {AMPLE_ROWS} or more are better.")
    if missing := [label for label, count in zip(labels, counts, strict=True) if not count]:
        notice(
            f"{len(missing):,} of the model's classes have no row in {split.name}, "
            f"so the calibration may not hold for them: {listing(missing)}."
        )


def _measure(predictor: Predictor, split: Split, targets: Targets) -> Record:
    """Score the rows as `evaluate` does, with `--precision` if the model has a threshold for it."""
    threshold = None
    with suppress(InputError):
        threshold = predictor.threshold_for(_PRECISION_SHOWN)
    return measure(predictor, split, targets, positive_index(predictor.positive_label, predictor.labels), threshold)


def _summary(result: Record, split: Split) -> str:
    """Describe the scores that calibrating changes."""
    task = split.task
    parts = []
    if not task.is_exclusive:
        parts.append(describe_scores({name: result[name] for name in result if name.endswith(("_f1", "rmse", "mae"))}))
    if task.has_classes:
        effect = "has no threshold"
        if scores := result.get("at_threshold"):
            reach = "coverage" if task.is_exclusive else "recall"
            effect = f"gives {scores[reach]:.1%} {reach} at {format_share(scores['precision'])} precision"
        parts.append(f"calibration error {result['calibration_error']:.3f}; --precision {_PRECISION_SHOWN} {effect}")
    return "; ".join(parts)


def _report_files(model: Artifact, folder: Path, fitted_on: Evaluation) -> dict[str, bytes]:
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
        raise InputError(
            f"The {METRICS_FILE} or {CARD_DATA_FILE} in {folder} cannot be read ({error}); mend it or delete it."
        ) from error
    if metrics and not model.config.task.is_exclusive and _EARLIER_SCORES not in metrics:  # the answers have changed
        metrics = {_EARLIER_SCORES: metrics}
    metrics["calibration"] = {"data": fitted_on.data, "rows": fitted_on.rows, **fitted_on.scores}
    return saved | {METRICS_FILE: json_file(metrics)}
