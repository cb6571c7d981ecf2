"""List the rows whose labels are probably wrong."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_swem.cli import writing
from lightning_swem.cli.console import Parser, data_source
from lightning_swem.cli.evaluate import write_mistakes
from lightning_swem.cli.training import parse
from lightning_swem.cli.writing import FORMATS_HELP, LIST_SUFFIXES, check_rows
from lightning_swem.core.environment import is_first_process
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice, progress
from lightning_swem.runs.settings import FLAGS, Settings

if TYPE_CHECKING:
    from lightning_swem.data.splits import Split
    from lightning_swem.tools.mistakes import Mistake

_TRAINING_FLAGS = {
    *("text", "label", "text_pair", "task", "label_separator", "weight", "class_weights", "group", "positive_label"),
    *("format", "separator", "encoding", "header", "sheet"),
    *("vectors", "tokenizer", "keep_case", "drop", "normalize", "char_ngrams", "ngram_order", "pair_features"),
    *("epochs", "batch_size", "seed"),
}


def main(parser: Parser, arguments: Sequence[str]) -> None:
    parser.usage = "%(prog)s DATA [options]"
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        help="labelled files, or a folder or Hub dataset, of which the train split is audited",
    )
    parser.add_argument(
        "--folds",
        type=int,
        metavar="N",
        default=5,
        help="parts to cut the rows into; each is judged by a model of the others (default: %(default)s)",
    )
    parser.add_argument("--rows", type=int, metavar="N", help="list only the N most probable mistakes")
    writing.add_output_argument(parser, FORMATS_HELP)
    parsed, given = parse(parser, arguments, without={flag.name for flag in FLAGS} - _TRAINING_FLAGS)
    check_rows(parsed.rows)
    if parsed.folds < 2:
        raise InputError(f"folds must be a whole number from 2, not {parsed.folds}.")
    settings = Settings(**given)
    source = data_source(parsed.data)

    from lightning_swem.data.annotations import unwrap_annotations
    from lightning_swem.data.parsing import Schema, read_split
    from lightning_swem.data.sources import open_source
    from lightning_swem.runs.inputs import protect_inputs
    from lightning_swem.tasks import chosen_task
    from lightning_swem.tools.mistakes import positions_in_file

    sources = protect_inputs([source], given, *filter(None, [parsed.output]))
    output = parsed.output if is_first_process() else Path(os.devnull)
    with writing.open_output(output, LIST_SUFFIXES, sources) as file:
        table = unwrap_annotations(open_source(source, reading=settings.reading(), only="train")["train"])
        task = chosen_task(settings.task, settings.label_separator)
        schema = Schema(settings.columns(), task, settings.label_separator, needs_labels=True)
        split = read_split(table, schema)
        positions = positions_in_file(split, table, schema)
        mistakes = _cross_validated_mistakes(settings, split, parsed.folds)
        notice(f"Models of the other rows disagree with {len(mistakes):,} of the {len(split):,} rows of {split.name}.")
        worst = sorted(mistakes, key=lambda mistake: -mistake.severity)[: parsed.rows]
        listed = [mistake._replace(score=float(f"{mistake.severity:.6g}")) for mistake in worst]
        write_mistakes(file, parsed.output, listed, split, positions, "suggested")


def _cross_validated_mistakes(settings: Settings, split: "Split", folds: int) -> list["Mistake"]:
    import numpy as np

    from lightning_swem.cli.measuring import scored_batches
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.tools.auditing import fold_models
    from lightning_swem.tools.calibrating import AMPLE_ROWS, calibrate, without_calibration
    from lightning_swem.tools.mistakes import Mistakes

    mistakes = Mistakes(split.task)
    with progress("Auditing", len(split)) as bar:
        for model, held_out in fold_models(settings, split, folds):
            predictor = Predictor(without_calibration(model))
            decisions = predictor.decisions  # thresholds that were fitted on these rows would adapt to their mistakes
            targets = held_out.targets(predictor.labels)
            if len(held_out) >= AMPLE_ROWS:
                batches = (scored for _, scored in scored_batches(predictor, held_out, targets))
                predictor = Predictor(calibrate(model, batches))
            indices = np.array(held_out.indices)
            for rows, scored in scored_batches(predictor, held_out, targets):
                mistakes.add(indices[rows], scored, decisions)
            bar.update(len(held_out))
    return mistakes.in_file_order()
