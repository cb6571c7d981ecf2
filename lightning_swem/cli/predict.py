"""Label texts: one JSON line for each row, with its "label" and "score"."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lightning_swem.cli import scoring, writing
from lightning_swem.core.errors import InputError
from lightning_swem.core.options import check_options
from lightning_swem.data.tables import Cells, Record

if TYPE_CHECKING:
    from lightning_swem.inference.predictor import Predictor


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    scoring.add_input_arguments(parser)
    scoring.add_threshold_arguments(parser)
    parser.add_argument("--top-k", type=int, metavar="N", help='add the N most probable labels, as "top"')
    writing.add_output_argument(parser, "; a name that ends in .csv or .tsv gives that format")
    parser.add_argument("--csv", action="store_true", help="write CSV rather than JSON lines")
    parsed = parser.parse_intermixed_args(arguments)
    check_options({"top_k": parsed.top_k})
    predictor = scoring.load_classifier(parsed)
    threshold = scoring.chosen_threshold(parsed, predictor)
    top_k = min(parsed.top_k or 0, len(predictor.labels))
    if top_k and not predictor.artifact.config.task.has_classes:
        raise InputError(f"{parsed.model} predicts a number, so it takes no --top-k.")
    separator = writing.separator_for(parsed.output) or ("," if parsed.csv else None)
    has_commas = any("," in str(label) for label in predictor.labels)

    sources = scoring.protect_inputs(predictor, parsed.file, parsed.output)
    batches = scoring.input_batches(parsed, predictor, shows_progress=writing.shows_progress(parsed))
    suffixes = writing.SEPARATORS if separator else writing.LIST_SUFFIXES
    with writing.open_output(parsed.output, suffixes, sources) as file:
        if separator:
            header = ["label", "score"] if parsed.id is None else ["id", "label", "score"]
            for rank in range(1, top_k + 1):
                header += f"label_{rank}", f"score_{rank}"
            writing.write(file, writing.csv_lines([header], separator))
        for batch in batches:
            records = writing.with_ids(_predict(predictor, batch, threshold, top_k), batch.ids)
            if separator:
                rows = (_csv_row(record, has_commas, top_k) for record in records)
                writing.write(file, writing.csv_lines(rows, separator))
            else:
                writing.write(file, writing.json_lines(records), is_printable=True)


def _predict(predictor: "Predictor", batch: scoring.Batch, threshold: float | None, top_k: int) -> list[Record]:
    task = predictor.artifact.config.task
    logits = predictor.logits(batch.texts, batch.pairs)
    records = task.records(logits, predictor.decisions, threshold)
    if top_k:
        for record, top in zip(records, predictor.decisions.top(task.probabilities(logits), top_k), strict=True):
            record["top"] = [{"label": label, "score": round(score, 6)} for label, score in top]
    return batch.with_nulls(records)


def _csv_row(record: Record, has_commas: bool, top_k: int) -> Cells:
    """Flatten a record. Commas join its labels, unless a label of the model has one: then they are a JSON list."""
    if has_commas:
        record["label"] = writing.list_as_json(record["label"])
    top = record.pop("top", None) or [{"label": None, "score": None}] * top_k
    return [*record.values(), *(value for entry in top for value in entry.values())]
