"""Holds what the scoring commands share: their arguments, and reading their input a batch at a time."""

import argparse
import io
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from lightning_swem.cli.console import data_source
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.core.options import CHOICES, check_options
from lightning_swem.data.tables import COLUMN_HELP, READING_HELP, Cells, Columns, Reading, Record, Table

if TYPE_CHECKING:
    from lightning_swem.data.parsing import Schema
    from lightning_swem.inference.predictor import Predictor

Input = str | list[Path]  # as `data_source` gives it
TextRow = TypeVar("TextRow", bound=Sequence[Any])  # its first item holds the row's text or two

_STANDARD_INPUT = "-"  # the default of FILE
_BATCH_ROWS = 4096
_BATCH_CHARACTERS = 1 << 24
_BATCH_LOGITS = 1 << 22
_MOSTLY_UNKNOWN = 0.5  # a share of tokens
_OOV_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Batch:
    texts: list[str]
    pairs: list[str] | None
    ids: Cells | None
    textless: Collection[int] = ()  # rows that are broken or lack a text; an empty one holds their place

    def with_nulls(self, records: Iterable[Record]) -> list[Record]:
        """Return a record for each row, where a textless row's values are None."""
        return [dict.fromkeys(record) if row in self.textless else record for row, record in enumerate(records)]


class _StoreInput(argparse.Action):
    def __call__(self, parser: object, parsed: argparse.Namespace, paths: Any, flag: str | None = None) -> None:
        parsed.file = self.default if paths in ([], self.default) else data_source(paths)


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder or fastText's .bin or .ftz, or a Hub id")
    parser.add_argument("--revision", metavar="NAME", help="its branch, tag or commit on the Hub (default: main)")


def add_threads_argument(parser: argparse.ArgumentParser) -> None:
    default = "(default: OMP_NUM_THREADS, or every core)"
    parser.add_argument("--threads", type=int, metavar="N", help=f"the most threads to use {default}")


def add_text_arguments(parser: argparse.ArgumentParser, pairs: bool = True) -> None:
    parser.add_argument("--text", metavar="NAME", help=COLUMN_HELP["text"].replace("text, or", "as in training, or"))
    if pairs:
        parser.add_argument("--text-pair", metavar="NAME", help="for a pair model, the second text's column")


def add_scoring_arguments(parser: argparse.ArgumentParser, *, pairs: bool = True) -> None:
    add_model_argument(parser)
    add_text_arguments(parser, pairs)
    add_threads_argument(parser)
    for name, text in READING_HELP.items():
        if name == "header":
            parser.add_argument("--header", help=text, action=argparse.BooleanOptionalAction)
        else:
            choices = CHOICES.get(name)
            parser.add_argument(f"--{name}", help=text, choices=choices, metavar=None if choices else "NAME")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    text = (
        "a table in any format that train reads, or a text on each line; or several, or a glob "
        "(default: lines of standard input, each answered as it comes)"
    )
    parser.add_argument("file", metavar="FILE", nargs="*", default=_STANDARD_INPUT, action=_StoreInput, help=text)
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
    from lightning_swem.inference.predictor import Predictor

    return Predictor.from_pretrained(parsed.model, threads=parsed.threads, revision=parsed.revision)


def load_classifier(parsed: argparse.Namespace) -> "Predictor":
    from lightning_swem.inference.predictor import NO_LABELS

    predictor = load_predictor(parsed)
    if not predictor.labels:
        raise InputError(NO_LABELS)
    if vars(parsed).get("text_pair") is not None and not predictor.takes_pairs:
        raise InputError(f"{parsed.model} classifies single texts, so it takes no --text-pair.")
    return predictor


def protect_inputs(predictor: "Predictor", source: Input | None, *outputs: Path | None) -> list[Path]:
    """Refuse outputs that would overwrite the model or the data, and return the data's files."""
    from lightning_swem.data.overwriting import refuse_overwriting

    data = [sys.stdin if source == _STANDARD_INPUT else source]
    return refuse_overwriting(*outputs, data=data, models=[predictor.artifact.folder])


def open_input(parsed: argparse.Namespace, source: Input, predictor: "Predictor") -> tuple[Table, "Schema"]:
    """Open files, or the test split of a folder or Hub dataset. Returns the table, and how the model reads it."""
    from lightning_swem.data.annotations import unwrap_annotations
    from lightning_swem.data.sources import open_source

    reading, schema = _reading_and_schema(parsed, predictor)
    tables = open_source(source, reading=reading, only="test", pairs=bool(schema.has_pairs))
    return unwrap_annotations(tables["test"]), schema


def _reading_and_schema(parsed: argparse.Namespace, predictor: "Predictor") -> tuple[Reading, "Schema"]:
    from lightning_swem.data.parsing import Schema
    from lightning_swem.tasks import chosen_task

    flag = vars(parsed).get  # not every command has every flag
    columns = Columns(parsed.text, flag("label"), flag("text_pair"), flag("group"))
    separator = flag("label_separator")
    has_pairs = predictor.takes_pairs and "text_pair" in parsed
    schema = Schema(columns, chosen_task(None, separator), separator, {}, has_pairs, needs_labels="label" in parsed)
    schema = schema.for_model(predictor.artifact.config)
    named = [name for name in (*vars(columns).values(), flag("id")) if name is not None]
    reading = Reading(
        **{name: flag(name) for name in READING_HELP},
        expected=(*named, *(name for names in schema.remembered.values() for name in names)),
        needs_columns=bool(named) or schema.needs_labels,
        is_lenient=True,
    )
    return reading, schema


def batch_rows(predictor: "Predictor") -> int:
    return min(_BATCH_ROWS, _BATCH_LOGITS // max(len(predictor.labels), 1))


def input_batches(parsed: argparse.Namespace, predictor: "Predictor", *, shows_progress: bool) -> Iterator[Batch]:
    """Open FILE at once, so that mistakes are raised before any output. No batch waits for a pipe to fill it."""
    from lightning_swem.data.annotations import unwrap_annotations
    from lightning_swem.data.parsing import text_rows
    from lightning_swem.data.readers.files import Pipe

    reading, schema = _reading_and_schema(parsed, predictor)
    pipe = None
    assumes_lines = False
    if parsed.file == _STANDARD_INPUT:
        table_flags = {reading.format, reading.separator, reading.header, reading.sheet}
        assumes_lines = table_flags == {None} and not reading.needs_columns
        stream: Any = sys.stdin.buffer
        stream = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
        pipe = Pipe(stream, replace(reading, format="lines") if assumes_lines else reading, "standard input")
    elif isinstance(parsed.file, str) and Path(parsed.file).is_fifo():
        pipe = Pipe(Path(parsed.file).open("rb"), reading, parsed.file)  # noqa: SIM115, as the command reads to its end

    if pipe:
        table = unwrap_annotations(pipe.table(bool(schema.has_pairs)))
        if pipe.has_few_rows:
            table = _add_expected_columns(table, schema, parsed.id)
    else:
        table, _ = open_input(parsed, parsed.file, predictor)
    id_columns = [] if parsed.id is None else [table.require(parsed.id, "id")]
    roles = schema.text_roles(table, id_columns)
    if pipe:
        pipe.is_streaming = True
    rows = text_rows(table, roles, id_columns, "Scoring" if shows_progress else None, needs_texts=True)

    def batches() -> Iterator[Batch]:
        is_last = (lambda: pipe.is_drained) if pipe else None
        for index, batch in enumerate(make_batches(rows, batch_rows(predictor), is_last)):
            textless = {row for row, (sides, _, _) in enumerate(batch) if not sides}
            texts = [sides[0] if sides else "" for sides, _, _ in batch]
            pairs = [sides[1] if sides else "" for sides, _, _ in batch] if "text_pair" in roles else None
            if index == 0:
                _check_first_texts(texts, predictor, assumes_lines)
            ids = [cells[0] for _, _, cells in batch] if id_columns else None
            yield Batch(texts, pairs, ids, textless)

    return batches()


def _add_expected_columns(table: Table, schema: "Schema", id_column: str | None) -> Table:
    """Add what a pipe's first row lacks. That row may be bad, and its writer may send no other without an answer."""
    others = [name for name in table.columns if id_column is None or name != table.find(id_column)]
    has_text = any(isinstance(value, str) for name in others for value in table.sample[name])
    expected = [] if id_column is None else [id_column]
    for role in ("text", "text_pair") if schema.has_pairs else ("text",):
        given = getattr(schema.columns, role)
        if given is not None:
            expected += [given] if table.find(given) else given.split(",")
        elif not has_text:
            expected += schema.remembered.get(role, [role])
    return replace(table, columns=table.columns + [name for name in dict.fromkeys(expected) if not table.find(name)])


def _check_first_texts(texts: list[str], predictor: "Predictor", assumes_lines: bool) -> None:
    """Point out texts that look like JSON, or that are mostly out of the model's vocabulary."""
    from lightning_swem.inference.predictor import ngram_coverage

    if assumes_lines and texts[0].startswith('{"') and texts[0].endswith("}"):
        notice("Each line of standard input is taken for a text; if they are JSON Lines, pass --format jsonl.")
    unknown = predictor.unknown_rate(texts)
    if unknown > _MOSTLY_UNKNOWN and ngram_coverage(predictor, texts[:_OOV_SAMPLE_ROWS]) < 1 - _MOSTLY_UNKNOWN:
        notice(f"The model does not know {unknown:.0%} of the first rows' tokens, so it has little to go by.")


def make_batches(
    rows: Iterable[TextRow], size: int, is_last: Callable[[], bool] | None = None
) -> Iterator[list[TextRow]]:
    """Yield lists of `size` rows, or of fewer if their texts are long or if `is_last` says so after a row."""
    batch = []
    characters = 0
    for row in rows:
        batch.append(row)
        characters += sum(map(len, row[0]))
        if len(batch) == size or characters > _BATCH_CHARACTERS or (is_last and is_last()):
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch
