"""What the scoring commands share: loading the model, reading their input in batches, and opening their output."""

import io
import sys
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from lightning_swem.cli.flags import STANDARD_INPUT
from lightning_swem.cli.writing import open_output
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import is_missing
from lightning_swem.core.notices import notice
from lightning_swem.data.annotations import unwrap_annotations
from lightning_swem.data.logs import read_for_scoring
from lightning_swem.data.overwriting import refuse_overwriting
from lightning_swem.data.parsing import Schema, text_rows
from lightning_swem.data.readers.files import Pipe, read_stream
from lightning_swem.data.sources import open_source
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import READING_HELP, Cells, Columns, Reading, Record, Table
from lightning_swem.inference.predictor import NO_LABELS, Predictor, for_rendered, ngram_coverage
from lightning_swem.modeling.records import template_of
from lightning_swem.tasks import chosen_task

_BATCH_ROWS = 4096
_BATCH_CHARACTERS = 1 << 24
_BATCH_LOGITS = 1 << 22
_MOSTLY_UNKNOWN = 0.5  # a share of tokens
_OOV_SAMPLE_ROWS = 200


class Batch(NamedTuple):
    sides: list[Cells]  # the texts, and then any pairs
    ids: Cells | None = None
    textless: Collection[int] = ()  # rows that are broken or lack a text; an empty one holds their place

    def finish(self, records: Iterable[Record], start: int = 0) -> Iterator[Record]:
        """Yield the records of the rows from `start`: after any id, and with None for a textless row's values."""
        for row, record in enumerate(records, start):
            if row in self.textless:
                record = dict.fromkeys(record)
            yield {"id": self.ids[row], **record} if self.ids else record


def load_predictor(parsed: Namespace, needs_labels: bool = True) -> Predictor:
    """Load MODEL, for the strings that the readers make of rows."""
    flag = vars(parsed).get  # not every command has every flag
    predictor = Predictor.from_pretrained(parsed.model, threads=flag("threads"), revision=parsed.revision)
    if needs_labels and not predictor.labels:
        raise InputError(NO_LABELS)
    if flag("text_pair") is not None and not predictor.takes_pairs:
        raise InputError(f"{parsed.model} classifies single texts, so it takes no --text-pair.")
    for name in ("threshold", "precision", "top_k", "plot", "keep"):
        if flag(name) not in (None, []) and not predictor.artifact.config.task.has_classes:
            raise InputError(f"{parsed.model} predicts a number, so it takes no --{name.replace('_', '-')}.")
    return for_rendered(predictor)


def chosen_threshold(parsed: Namespace, predictor: Predictor) -> float | None:
    return parsed.threshold if parsed.precision is None else predictor.threshold_for(parsed.precision)


def protect_inputs(predictor: Predictor, source: object, *outputs: Path | None) -> list[Path]:
    """Refuse outputs that would overwrite the model or the data, and return the data's files."""
    data = [sys.stdin if source == STANDARD_INPUT else source]
    return refuse_overwriting(*outputs, data=data, models=[predictor.artifact.folder])


def open_results(parsed: Namespace, predictor: Predictor, suffixes: Iterable[str]) -> AbstractContextManager[IO[bytes]]:
    """Open `--output` or standard output, unless that would overwrite the model or the data."""
    return open_output(parsed.output, suffixes, protect_inputs(predictor, parsed.data, parsed.output))


def _reading_and_schema(parsed: Namespace, predictor: Predictor) -> tuple[Reading, Schema]:
    flag = vars(parsed).get
    columns = Columns(parsed.text, flag("label"), flag("text_pair"), flag("group"), by=flag("by"))
    separator = flag("label_separator")
    has_pairs = predictor.takes_pairs and "text_pair" in parsed
    schema = Schema(
        columns,
        chosen_task(None, separator),
        separator,
        has_pairs=has_pairs,
        needs_labels="label" in parsed,
        keeps_positions=bool(flag("errors")),
    ).for_model(predictor.artifact.config)
    named = [name for name in (*vars(columns).values(), flag("id")) if name is not None]
    reading = Reading(
        **{name: vars(parsed)[name] for name in READING_HELP},
        expected=(*named, *(name for names in schema.remembered.values() for name in names)),
        needs_columns=bool(named) or schema.needs_labels,
        is_lenient=True,
        has_pairs=has_pairs,
    )
    return reading, schema


def _open_table(source: object, reading: Reading) -> Table:
    """Open files, or the test split of a folder or Hub dataset. Standard input is read to its end."""
    if source == STANDARD_INPUT:
        return read_stream(_standard_input(), "standard input", reading)
    return open_source(source, reading=reading, only="test")["test"]


def _standard_input() -> io.BufferedReader:
    stream: Any = sys.stdin.buffer
    return stream if hasattr(stream, "peek") else io.BufferedReader(stream)


def read_labelled(parsed: Namespace, predictor: Predictor) -> Split:
    reading, schema = _reading_and_schema(parsed, predictor)
    return read_for_scoring(unwrap_annotations(_open_table(parsed.data, reading)), schema)


def input_batches(parsed: Namespace, predictor: Predictor, *, prints_at_once: bool = True) -> Iterator[Batch]:
    """Open FILE now, so that mistakes are raised before any output. No batch waits for a pipe to fill it.

    Args:
        prints_at_once: Whether each batch's results are written as they come, which a progress bar would garble.
    """
    reading, schema = _reading_and_schema(parsed, predictor)
    pipe = None
    assumes_lines = False
    if parsed.data == STANDARD_INPUT:
        table_flags = {reading.format, reading.separator, reading.header, reading.sheet}
        assumes_lines = table_flags == {None} and not reading.needs_columns
        pipe = Pipe(_standard_input(), replace(reading, format="lines") if assumes_lines else reading, "standard input")
    elif isinstance(parsed.data, str) and Path(parsed.data).is_fifo():
        pipe = Pipe(Path(parsed.data).open("rb"), reading, parsed.data)  # noqa: SIM115, as the command reads to its end

    table = unwrap_annotations(pipe.table() if pipe else _open_table(parsed.data, reading))
    if pipe and pipe.has_few_rows:
        table = _add_expected_columns(table, schema, parsed.id)
    id_columns = [] if parsed.id is None else [table.require(parsed.id, "id")]
    features = schema.feature_columns(table)
    roles = schema.text_roles(table, id_columns + features)
    if pipe:
        pipe.is_streaming = True
    shares_terminal = prints_at_once and not parsed.output and sys.stdout.isatty()
    title = None if shares_terminal else "Scoring"
    template = template_of(predictor.artifact.config)
    all_rows = text_rows(table, roles, id_columns, title, needs_texts=True, template=template, features=features)

    def make_batch(index: int, rows: Cells) -> Batch:
        sides = [[texts[side] if texts else "" for texts, _, _ in rows] for side in range(len(roles))]
        if index == 0:
            _check_first_texts(sides[0], predictor, assumes_lines)
        ids = [None if is_missing(key) else key for _, _, (key,) in rows] if id_columns else None
        return Batch(sides, ids, {row for row, (texts, _, _) in enumerate(rows) if not texts})

    return (make_batch(*batch) for batch in enumerate(group_rows(all_rows, len(predictor.labels), pipe)))


def _add_expected_columns(table: Table, schema: Schema, id_column: str | None) -> Table:
    """Add what a pipe's first row lacks. That row may be bad, and its writer may send no other without an answer."""
    expected = [] if id_column is None else [id_column]
    others = set(table.columns).difference(map(table.find, expected))
    has_text = any(isinstance(value, str) for name in others for value in table.sample[name])
    for role in ("text", "text_pair") if schema.has_pairs else ("text",):
        given = getattr(schema.columns, role)
        if given is not None:
            expected += [given] if table.find(given) else given.split(",")
        elif not has_text:
            expected += schema.remembered.get(role, [role])
    expected += schema.remembered.get("features", [])
    return replace(table, columns=table.columns + [name for name in dict.fromkeys(expected) if not table.find(name)])


def _check_first_texts(texts: list[str], predictor: Predictor, assumes_lines: bool) -> None:
    """Point out texts that look like JSON, or that are mostly out of the model's vocabulary."""
    if assumes_lines and texts[0].startswith('{"') and texts[0].endswith("}"):
        notice("Each line of standard input is taken for a text; if they are JSON Lines, pass --format jsonl.")
    unknown = predictor.unknown_rate(texts)
    if unknown > _MOSTLY_UNKNOWN and ngram_coverage(predictor, texts[:_OOV_SAMPLE_ROWS]) < 1 - _MOSTLY_UNKNOWN:
        notice(f"The model does not know {unknown:.0%} of the first rows' tokens, so it has little to go by.")


def group_rows(rows: Iterable[Sequence], logits_per_row: int, pipe: Pipe | None = None) -> Iterator[Cells]:
    """Yield lists of rows that fit in memory, and end one wherever the `pipe` pauses. A row starts with its texts."""
    size = min(_BATCH_ROWS, _BATCH_LOGITS // max(logits_per_row, 1))
    batch = []
    characters = 0
    for row in rows:
        batch.append(row)
        characters += sum(map(len, row[0]))
        if len(batch) == size or characters > _BATCH_CHARACTERS or (pipe and pipe.is_drained):
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch
