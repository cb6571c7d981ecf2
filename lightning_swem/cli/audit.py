"""List the rows whose labels are probably wrong."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.cli import listing, writing
from lightning_swem.cli.console import data_source
from lightning_swem.cli.training import parse
from lightning_swem.core.errors import InputError
from lightning_swem.core.launch import is_first_process
from lightning_swem.core.notices import notice, progress
from lightning_swem.runs.settings import FLAGS, Settings

if TYPE_CHECKING:
    from lightning_swem.data.splits import Split
    from lightning_swem.tools.mistakes import Mistake

_FOLDS = 5
_FLAGS_OF_TRAIN = (
    *("text", "label", "text_pair", "task", "label_separator", "weight", "class_weights", "group", "positive_label"),
    *("format", "separator", "encoding", "header", "sheet"),
    *("vectors", "tokenizer", "keep_case", "drop", "normalize", "char_ngrams", "ngram_order", "pair_features"),
    *("epochs", "batch_size", "seed"),
)


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.usage = "%(prog)s DATA [options]"
    kinds = "labelled files, or a folder or Hub dataset, of which the train split is audited"
    parser.add_argument("data", metavar="DATA", nargs="+", help=kinds)
    folds = f"parts to cut the rows into; each is judged by a model of the others (default: {_FOLDS})"
    parser.add_argument("--folds", type=int, metavar="N", default=_FOLDS, help=folds)
    parser.add_argument("--rows", type=int, metavar="N", help="list only the N likeliest mistakes")
    writing.add_output_argument(parser, listing.FORMATS_HELP)
    parsed, given = parse(parser, arguments, without={spec.name for spec in FLAGS} - {*_FLAGS_OF_TRAIN})
    listing.check_rows(parsed.rows)
    if parsed.folds < 2:
        raise InputError(f"folds must be a whole number from 2, not {parsed.folds}.")
    settings, source = Settings(**given), data_source(parsed.data)

    from lightning_swem.runs.inputs import protect_inputs
    from lightning_swem.tools.mistakes import rows_of

    sources = protect_inputs([source], given, *filter(None, [parsed.output]))
    output = parsed.output if is_first_process() else Path(os.devnull)
    with writing.opened(output, listing.SUFFIXES, sources) as file:
        split, places = _read(source, settings)
        mistakes = _mistakes(settings, split, parsed.folds)
        notice(f"Models of the other rows disagree with {len(mistakes):,} of the {len(split):,} rows of {split.name}.")
        rows = zip(rows_of(listed := mistakes[: parsed.rows], split, places), listed, strict=True)
        records = (row | {"suggested": its.answer, "score": float(f"{its.gap:.6g}")} for row, its in rows)
        columns = [*listing.text_columns(split.pairs is not None), "label", "suggested", "score"]
        listing.write_rows(file, parsed.output, columns, records)


def _read(source: Any, settings: Settings) -> tuple["Split", Sequence[int]]:
    """The rows, and their places in the file."""
    from lightning_swem.data.annotations import unwrapped
    from lightning_swem.data.parsing import Schema, read_split
    from lightning_swem.data.sources import open_source
    from lightning_swem.tasks import chosen_task
    from lightning_swem.tools.rows import places_in_file

    table = unwrapped(open_source(source, reading=settings.reading(), only="train")["train"])
    task = chosen_task(settings.task, settings.label_separator)
    schema = Schema(settings.columns(), task, settings.label_separator, needs_labels=True)
    split = read_split(table, schema)
    return split, places_in_file(split, table, schema)


def _mistakes(settings: Settings, split: "Split", folds: int) -> list["Mistake"]:
    import numpy as np

    from lightning_swem.cli.measuring import scored_batches
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.tasks.decisions import Decisions
    from lightning_swem.tools.auditing import fold_models
    from lightning_swem.tools.calibrating import AMPLE_ROWS, calibrated, uncalibrated
    from lightning_swem.tools.mistakes import Mistakes

    mistakes = Mistakes(split.task)
    with progress("Auditing", len(split)) as bar:
        for model, held in fold_models(settings, split, folds):
            targets, in_split = held.targets(model.config.labels), np.array(held.rows)
            predictor = Predictor(uncalibrated(model))
            if len(held) >= AMPLE_ROWS:
                predictor = Predictor(calibrated(model, (its for _, its in scored_batches(predictor, held, targets))))
            # Labels' own thresholds, fitted on these rows, would bend to their mistakes. These are all one half.
            decisions = Decisions.of(model.config.uncalibrated, predictor.labels)
            for rows, scored in scored_batches(predictor, held, targets):
                mistakes.add(in_split[rows], scored, decisions)
            bar.update(len(held))
    return mistakes.worst_first()
