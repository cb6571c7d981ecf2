"""What `evaluate`, `predict`, `explain` and `embed` share: their arguments, and reading rows a batch at a time."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.base.errors import InputError
from lightning_swem.base.notices import notice
from lightning_swem.base.options import CHOICES, check_options
from lightning_swem.data.tables import COLUMN_HELP, READING_HELP, Columns, Reading, Table

if TYPE_CHECKING:
    from lightning_swem.data.parsing import Schema
    from lightning_swem.serving.predictor import Predictor

_BATCH_ROWS, _BATCH_CHARACTERS, _BATCH_LOGITS = 4096, 1 << 24, 1 << 22
_MOSTLY_UNKNOWN, _ROWS_SPELLED = 0.5, 200


@dataclass(frozen=True)
class Batch:
    texts: list[str]
    pairs: list[str] | None
    ids: list[Any] | None


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or its Hub id")
    parser.add_argument("--revision", metavar="NAME", help="its branch, tag or commit on the Hub (default: main)")


def add_scoring_arguments(parser: argparse.ArgumentParser, *, pairs: bool = True) -> None:
    add_model_argument(parser)
    parser.add_argument("--text", metavar="NAME", help=COLUMN_HELP["text"].replace("text, or", "as in training, or"))
    if pairs:
        parser.add_argument("--text-pair", metavar="NAME", help="for a pair model, the second text's column")
    parser.add_argument("--threads", type=int, metavar="N", help="threads to use (default: every core)")
    for name, text in READING_HELP.items():
        value: dict[str, Any] = {"choices": CHOICES[name]} if name in CHOICES else {"metavar": "NAME"}
        switch: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        parser.add_argument(f"--{name}", help=text, **(switch if name == "header" else value))


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a table in any format that train reads, or a text on each line (default: lines of standard input)"
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help=kinds)
    parser.add_argument("--id", metavar="NAME", help="a column to copy into each result")


def add_threshold_arguments(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--threshold", type=float, metavar="X", help="abstain below this probability")
    either.add_argument("--precision", type=float, metavar="X", help="take the threshold that gave this on validation")


def chosen_threshold(parsed: argparse.Namespace, predictor: "Predictor") -> float | None:
    check_options({"threshold": parsed.threshold})
    if not predictor.artifact.config.task.has_classes and (parsed.threshold, parsed.precision) != (None, None):
        raise InputError(f"{parsed.model} predicts a number, so it takes no --threshold or --precision.")
    return parsed.threshold if parsed.precision is None else predictor.threshold_for(parsed.precision)


def load_predictor(parsed: argparse.Namespace) -> "Predictor":
    from lightning_swem.serving.predictor import Predictor

    return Predictor.from_pretrained(parsed.model, threads=parsed.threads, revision=parsed.revision)


def load_classifier(parsed: argparse.Namespace) -> "Predictor":
    from lightning_swem.serving.predictor import NO_LABELS

    if not (predictor := load_predictor(parsed)).labels:
        raise InputError(NO_LABELS)
    if parsed.text_pair is not None and not predictor.takes_pairs:
        raise InputError(f"{parsed.model} classifies single texts, so it takes no --text-pair.")
    return predictor


def protect_inputs(predictor: "Predictor", source: str | None, *outputs: Path | None) -> None:
    """Refuse outputs that would overwrite the model, or the data at `source`, which may be "-"."""
    from lightning_swem.data.overwriting import refuse_overwriting

    refuse_overwriting(*outputs, data=[sys.stdin if source == "-" else source], models=[predictor.artifact.folder])


def open_input(parsed: argparse.Namespace, source: str, predictor: "Predictor") -> tuple[Table, "Schema"]:
    """The file, standard input, or the test split of a folder or Hub dataset; and how the model reads it."""
    from lightning_swem.data.annotations import unwrapped
    from lightning_swem.data.parsing import Schema
    from lightning_swem.data.readers import files
    from lightning_swem.data.sources import open_source
    from lightning_swem.tasks import chosen_task

    flag, pairs = vars(parsed).get, predictor.takes_pairs and "text_pair" in parsed
    columns = Columns(parsed.text, flag("label"), flag("text_pair"), flag("group"))
    separator = flag("label_separator")
    schema = Schema(columns, chosen_task(None, separator), separator, has_pairs=pairs, needs_labels="label" in parsed)
    schema = schema.or_that_of(predictor.artifact.config)
    named = [*columns.given().values(), *([] if flag("id") is None else [parsed.id])]
    expected = (*named, *(name for names in schema.remembered.values() for name in names))
    needs_columns = bool(named) or "label" in parsed
    said = {name: getattr(parsed, name) for name in READING_HELP}
    reading = Reading(**said, expected=expected, needs_columns=needs_columns, is_lenient=True)
    if source != "-":
        if files.is_data_file(Path(source)):
            return unwrapped(files.read_file(Path(source), reading, pairs=pairs)), schema
        return unwrapped(open_source(source, reading=reading, only="test")["test"]), schema
    is_table = needs_columns or any(flag(name) is not None for name in ("format", "separator", "header", "sheet"))
    read = files.read_stream if is_table and parsed.format != "lines" else files.stream_lines
    return unwrapped(read(sys.stdin.buffer, "standard input", reading, pairs=pairs)), schema


def batch_rows(predictor: "Predictor") -> int:
    return min(_BATCH_ROWS, _BATCH_LOGITS // max(len(predictor.labels), 1))


def input_batches(parsed: argparse.Namespace, predictor: "Predictor", *, shows_progress: bool) -> Iterator[Batch]:
    """Mistakes in the arguments are raised at once, before any row is asked for."""
    from lightning_swem.data.parsing import text_rows
    from lightning_swem.serving.predictor import familiarity

    table, schema = open_input(parsed, parsed.file, predictor)
    carried = [] if parsed.id is None else [table.require(parsed.id, "id")]
    roles = schema.text_roles(table, carried)
    rows = text_rows(table, roles, carried, "Scoring" if shows_progress else None)
    size = 1 if parsed.file == "-" and sys.stdin.isatty() else batch_rows(predictor)  # who types expects an answer

    def batches() -> Iterator[Batch]:
        for number, run in enumerate(runs(((sides, others) for _, sides, others in rows), size)):
            texts, *pairs = map(list, zip(*(sides for sides, _ in run), strict=True))
            rate = predictor.unknown_rate(texts) if number == 0 else 0
            if rate > _MOSTLY_UNKNOWN and familiarity(predictor, texts[:_ROWS_SPELLED]) < 1 - _MOSTLY_UNKNOWN:
                notice(f"The model does not know {rate:.0%} of the first rows' tokens, so it has little to go by.")
            yield Batch(texts, pairs[0] if pairs else None, [others[0] for _, others in run] if carried else None)

    return batches()


def runs(rows: Iterator[tuple[Any, Any]], size: int) -> Iterator[list[tuple[Any, Any]]]:
    """Lists of so many rows, or of fewer if their texts, which come first in a row, are long."""
    run, characters = [], 0
    for row in rows:
        run.append(row)
        characters += sum(map(len, row[0]))
        if len(run) == size or characters > _BATCH_CHARACTERS:
            yield run
            run, characters = [], 0
    if run:
        yield run
