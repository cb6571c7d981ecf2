"""Label texts: one JSON line for each row, with its "label" and "score"."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lightning_swem.base.errors import InputError
from lightning_swem.base.options import check_options
from lightning_swem.cli import scoring, writing

if TYPE_CHECKING:
    from lightning_swem.serving.predictor import Predictor

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    scoring.add_input_arguments(parser)
    scoring.add_threshold_arguments(parser)
    parser.add_argument("--top-k", type=int, metavar="N", help='add the N likeliest labels, as "top"')
    writing.add_output_argument(parser, "; a name that ends in .csv or .tsv gives that format")
    parser.add_argument("--csv", action="store_true", help="write CSV rather than JSON lines")
    parsed = parser.parse_intermixed_args(arguments)
    check_options({"top_k": parsed.top_k})
    predictor = scoring.load_classifier(parsed)
    threshold, top_k = scoring.chosen_threshold(parsed, predictor), min(parsed.top_k or 0, len(predictor.labels))
    if top_k and predictor.task == "regression":
        raise InputError(f"{parsed.model} predicts a number, so it takes no --top-k.")
    separator = _SEPARATORS.get(parsed.output.suffix.lower() if parsed.output else "", "," * parsed.csv)

    batches = scoring.input_batches(parsed, predictor, shows_progress=writing.shows_progress(parsed))
    with writing.opened(parsed.output, parsed.file) as file:
        if separator:
            ranks = (f"{name}_{rank}" for rank in range(1, top_k + 1) for name in ("label", "score"))
            header = [*["id"] * (parsed.id is not None), "label", "score", *ranks]
            writing.write(file, writing.csv_lines([header], separator))
        for batch in batches:
            records = writing.with_ids(_results(predictor, batch, threshold, top_k), batch.ids)
            lines = writing.csv_lines(map(_flat, records), separator) if separator else writing.json_lines(records)
            writing.write(file, lines)


def _results(predictor: "Predictor", batch: scoring.Batch, threshold: float | None, top_k: int) -> list[dict[str, Any]]:
    from lightning_swem.serving.decisions import likeliest_first, top_indices

    if predictor.task == "regression":
        return [
            {"label": float(f"{value:.7g}"), "score": None} for value in predictor.predict(batch.texts, batch.pairs)
        ]
    probabilities, labels = predictor.predict_proba(batch.texts, batch.pairs), predictor.labels
    chosen, scores = predictor._decisions.chosen(probabilities, threshold), probabilities.astype(float).round(6)
    records: list[dict[str, Any]]
    if predictor.task == "multi-label":
        rows = zip(likeliest_first(probabilities, chosen), scores, strict=True)
        records = [{"label": [labels[index] for index in row], "score": its[row].tolist()} for row, its in rows]
    else:
        best = zip(chosen.tolist(), scores.max(1).tolist(), strict=True)
        records = [{"label": labels[index] if index >= 0 else None, "score": score} for index, score in best]
    if top_k:
        for record, row, its in zip(records, top_indices(probabilities, top_k).tolist(), scores, strict=True):
            record["top"] = [{"label": labels[index], "score": float(its[index])} for index in row]
    return records


def _flat(record: dict[str, Any]) -> list[Any]:
    top = record.pop("top", ())
    return [*record.values(), *(value for entry in top for value in entry.values())]
