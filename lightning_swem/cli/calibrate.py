"""Fit a model's probabilities and thresholds again, on a clean file."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.folder import CARD_DATA_FILE, CONFIG_FILE, ONNX_FILE, fixed_files
from lightning_swem.artifact.hub import source_name
from lightning_swem.artifact.report import METRIC_TITLES, Evaluation, describe_scores, format_share
from lightning_swem.artifact.saving import check_destination, write_model
from lightning_swem.cli import scoring
from lightning_swem.cli.console import data_source
from lightning_swem.cli.evaluate import add_labelled_arguments
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import positive_index
from lightning_swem.core.notices import notice

if TYPE_CHECKING:
    from lightning_swem.data.splits import Split
    from lightning_swem.tasks import Task
    from lightning_swem.tasks.labels import Targets

_PRECISION_SHOWN = 0.95


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add_labelled_arguments(parser)
    parser.add_argument("--output", metavar="DIR", type=Path, help="the model folder to write (default: MODEL itself)")
    parsed = parser.parse_intermixed_args(arguments)
    data_name = ", ".join(map(source_name, parsed.data))
    parsed.data = data_source(parsed.data)

    from lightning_swem.cli.measuring import Measurement, scored_batches, targets_for
    from lightning_swem.data.overwriting import is_replaced_by, refuse_overwriting
    from lightning_swem.data.parsing import read_split
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.tools.calibrating import calibrate, report_files, without_calibration

    predictor = scoring.load_classifier(parsed)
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

    split = read_split(*scoring.open_input(parsed, parsed.data, predictor))
    targets = targets_for(predictor, split)
    _check_rows(split, targets, predictor.labels)

    def measure(scorer: Predictor) -> dict[str, Any]:
        """Score the rows as `evaluate` does, with `--precision` if the model has a threshold for it."""
        threshold = None
        with suppress(InputError):
            threshold = scorer.threshold_for(_PRECISION_SHOWN)
        positive = positive_index(scorer.positive_label, scorer.labels)
        measurement = Measurement(scorer, split, targets, positive, threshold)
        for rows, batch in scored_batches(scorer, split, targets):
            measurement.add(rows, batch)
        return measurement.result()

    batches = scored_batches(Predictor(without_calibration(model), parsed.threads), split, targets)
    new_model = calibrate(model, (batch for _, batch in batches))
    before = measure(predictor)
    after = measure(Predictor(new_model, parsed.threads))

    scores = {name: value for name, value in after.items() if name in METRIC_TITLES}
    files = report_files(new_model, folder, Evaluation(data_name, len(split), scores))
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
    if before["unknown_rate"] == 0 and model.tokenizer.is_compiled:
        notice(f"The model knows every word of {split.name}; if it trained on those rows, calibrate on others.")
    say(f"Calibrated on {len(split):,} rows. These scores are from the same rows; `evaluate` tells of others.")
    say(f"Before: {_summary(before, split.task)}.")
    say(f"After: {_summary(after, split.task)}.")
    say(f"Saved to {output}")


def _check_rows(split: "Split", targets: "Targets", labels: Sequence[object]) -> None:
    """Refuse too few rows, and warn of few rows or of classes without any."""
    from lightning_swem.tasks.calibration import MIN_CALIBRATION_ROWS
    from lightning_swem.tools.calibrating import AMPLE_ROWS

    split.require_texts()
    counts = targets.counts()[: len(labels)] if split.task.has_classes else [len(split)]
    rows = min(len(split), int(sum(counts)))
    if rows < MIN_CALIBRATION_ROWS:
        which = "rows with a label that the model knows" if rows < len(split) else "rows"
        needed = f"calibrating needs {MIN_CALIBRATION_ROWS}, and better {AMPLE_ROWS} or more"
        raise InputError(f"{split.name} has too few {which} ({rows:,}); {needed}.")
    if rows < AMPLE_ROWS:
        notice(f"{split.name} has only {rows:,} rows, so the calibration is rough; {AMPLE_ROWS} or more are better.")
    if missing := [label for label, count in zip(labels, counts, strict=True) if not count]:
        problem = f"{len(missing):,} of the model's classes have no row in {split.name}"
        notice(f"{problem}, so the calibration may not hold for them: {listing(missing)}.")


def _summary(result: dict[str, Any], task: "Task") -> str:
    """Describe the scores that calibrating changes."""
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
