"""Fit a model's probabilities and thresholds again, on a clean file."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.folder import CONFIG_FILE, MODEL_TYPE, ONNX_FILE, UNFINISHED_TYPE, fixed_files
from lightning_swem.artifact.names import source_name
from lightning_swem.artifact.report import METRIC_TITLES, Evaluation, describe_scores, format_share
from lightning_swem.artifact.saving import check_destination, write_model
from lightning_swem.cli import scoring
from lightning_swem.cli.console import data_source
from lightning_swem.cli.evaluate import add_labelled_arguments
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice

if TYPE_CHECKING:
    from lightning_swem.data.splits import Split
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.tasks import Task
    from lightning_swem.tasks.labels import Targets

_PRECISION_SHOWN = 0.95


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add_labelled_arguments(parser)
    parser.add_argument("--output", metavar="DIR", type=Path, help="the model folder to write (default: MODEL itself)")
    parsed = parser.parse_intermixed_args(arguments)
    data_name = "standard input" if parsed.data == ["-"] else ", ".join(map(source_name, parsed.data))
    parsed.data = data_source(parsed.data)

    from lightning_swem.cli.measuring import scored_batches, targets_for
    from lightning_swem.data.parsing import read_split
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.tools.calibrating import calibrated, uncalibrated
    from lightning_swem.tools.calibration_notes import notes_after

    _refuse_other_types(parsed.model, parsed.revision)
    model = (before := scoring.load_classifier(parsed)).artifact
    output, is_in_place = _destination(parsed, before)
    split = read_split(*scoring.open_input(parsed, parsed.data, before))
    _check_rows(before, split, targets := targets_for(before, split))

    batches = scored_batches(Predictor(uncalibrated(model), parsed.threads), split, targets)
    after = Predictor(calibrated(model, (scored for _, scored in batches)), parsed.threads)
    results = {"Before": _measure(before, split, targets), "After": _measure(after, split, targets)}
    notes = notes_after(after.artifact, Evaluation(data_name, len(split), _scores(results["After"])))
    if is_in_place and not model.is_on_disk:
        raise InputError(f"The model in {output} changed while it was being calibrated; run the command again.")
    files, had_graph = after.artifact.files, (output / ONNX_FILE).exists()
    changed = {CONFIG_FILE: files[CONFIG_FILE]} if is_in_place else {**fixed_files(), **files}
    write_model(output, notes | changed, amends_card=is_in_place)

    if had_graph:
        notice(f"{output / ONNX_FILE} held the earlier model and is deleted; `export --onnx` writes it again.")
    if results["Before"]["unknown_rate"] == 0 and model.tokenizer.is_compiled:
        notice(f"The model knows every word of {split.name}; if it trained on those rows, calibrate on others.")
    say(f"Calibrated on {len(split):,} rows. These figures are from the same rows; `evaluate` tells of others.")
    for title, result in results.items():
        say(f"{title}: {_summary(result, split.task)}.")
    say(f"Saved to {output}")


def _refuse_other_types(model: str, revision: str | None) -> None:
    from lightning_swem.artifact.downloads import resolve_model

    if Path(model).is_file():
        raise InputError(f"{model} is a file, such as fastText's; only a folder that `train` made can be calibrated.")
    folder, kind = resolve_model(model, revision), None
    with suppress(OSError, ValueError, RecursionError, AttributeError):  # loading it says what is wrong
        kind = json.loads((folder / CONFIG_FILE).read_bytes()).get("model_type")
    if kind not in (None, MODEL_TYPE, UNFINISHED_TYPE):
        raise InputError(f"{model} is of the type {listing([kind])}; only a model that `train` made can be calibrated.")


def _destination(parsed: argparse.Namespace, predictor: "Predictor") -> tuple[Path, bool]:
    """The folder to write, and whether it is the model's own."""
    from lightning_swem.data.overwriting import is_replaced_by, refuse_overwriting

    model = predictor.artifact
    if model.repo_id is not None and parsed.output is None:
        raise InputError(f"{parsed.model} is on the Hub, so name a local folder with --output.")
    output = parsed.output or Path(parsed.model)
    is_in_place = is_replaced_by(output, model.folder)
    data = [sys.stdin if parsed.data == "-" else parsed.data]
    refuse_overwriting(data=data, models=[] if is_in_place else [model.folder], new_model=output)
    scoring.protect_inputs(predictor, parsed.data)  # from standard output
    check_destination(output)
    return output, is_in_place


def _check_rows(predictor: "Predictor", split: "Split", targets: "Targets") -> None:
    from lightning_swem.tasks.calibration import FEWEST_ROWS
    from lightning_swem.tools.calibrating import AMPLE_ROWS

    split.require_texts()
    counts = targets.counts()[: len(predictor.labels)] if split.task.has_classes else [len(split)]
    if (rows := min(len(split), int(sum(counts)))) < FEWEST_ROWS:
        known = " with a label that the model knows" * (rows < len(split))
        needed = f"calibrating needs {FEWEST_ROWS}, and better {AMPLE_ROWS} or more"
        raise InputError(f"{split.name} has too few rows{known} ({rows:,}); {needed}.")
    if rows < AMPLE_ROWS:
        notice(f"{split.name} has only {rows:,} rows, so the calibration is rough; {AMPLE_ROWS} or more are better.")
    if missing := [label for label, count in zip(predictor.labels, counts, strict=True) if not count]:
        classes = f"{len(missing):,} of the model's classes have no row in {split.name}"
        notice(f"{classes}, so the calibration may not hold for them: {listing(missing)}.")


def _measure(predictor: "Predictor", split: "Split", targets: "Targets") -> dict[str, Any]:
    """As `evaluate` does, with `--precision` if the model has a threshold for it."""
    from lightning_swem.cli.measuring import Measurement, scored_batches
    from lightning_swem.core.labels import positive_index

    threshold = None
    with suppress(InputError):
        threshold = predictor.threshold_for(_PRECISION_SHOWN)
    positive = positive_index(predictor.positive_label, predictor.labels)
    measurement = Measurement(predictor, split, targets, positive, threshold)
    for rows, scored in scored_batches(predictor, split, targets):
        measurement.add(rows, scored)
    return measurement.result()


def _scores(result: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in result.items() if name in METRIC_TITLES}


def _summary(result: dict[str, Any], task: "Task") -> str:
    """The figures that calibrating changes."""
    changed = {name: value for name, value in result.items() if name.endswith(("_f1", "rmse", "mae"))}
    parts = [] if task.is_exclusive else [describe_scores(changed)]
    if task.has_classes:
        effect = "has no threshold"
        if figures := result.get("at_threshold"):
            reach = "coverage" if task.is_exclusive else "recall"
            effect = f"gives {figures[reach]:.1%} {reach} at {format_share(figures['precision'])} precision"
        parts += [f"calibration error {result['calibration_error']:.3f}", f"--precision {_PRECISION_SHOWN} {effect}"]
    return "; ".join(parts)
