"""What `evaluate`, `predict`, `explain` and `embed` share: their arguments, and reading rows a batch at a time."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.cli.console import data_source
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import is_missing
from lightning_swem.core.notices import notice, progress
from lightning_swem.core.options import CHOICES, check_options
from lightning_swem.data.tables import COLUMN_HELP, READING_HELP, Columns, Reading, Table

if TYPE_CHECKING:
    from lightning_swem.data.parsing import Schema
    from lightning_swem.data.readers.pipes import Pipe
    from lightning_swem.inference.predictor import Predictor

_BATCH_ROWS, _BATCH_CHARACTERS, _BATCH_LOGITS = 4096, 1 << 24, 1 << 22
_MOSTLY_UNKNOWN, _ROWS_SPELLED = 0.5, 200
_STANDARD_INPUT = "standard input"

Input = str | list[Path]  # as `data_source` gives it; "-" is standard input


@dataclass(frozen=True)
class Batch:
    texts: list[str]
    pairs: list[str] | None
    ids: list[Any] | None
    textless: Collection[int] = ()  # rows that are broken or lack a text. An empty one holds their place

    def with_nulls(self, records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """A record for each row, where a textless row's values are None."""
        return [dict.fromkeys(record) if row in self.textless else record for row, record in enumerate(records)]


class _StoreInput(argparse.Action):
    def __call__(self, parser: Any, parsed: argparse.Namespace, paths: Any, flag: str | None = None) -> None:
        setattr(parsed, self.dest, self.default if paths in ([], self.default) else data_source(paths))


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder or fastText's .bin or .ftz, or a Hub id")
    parser.add_argument("--revision", metavar="NAME", help="its branch, tag or commit on the Hub (default: main)")


def add_threads_argument(parser: argparse.ArgumentParser) -> None:
    default = "(default: OMP_NUM_THREADS, or every core)"
    parser.add_argument("--threads", type=int, metavar="N", help=f"the most threads to use {default}")


def add_scoring_arguments(parser: argparse.ArgumentParser, *, pairs: bool = True) -> None:
    add_model_argument(parser)
    parser.add_argument("--text", metavar="NAME", help=COLUMN_HELP["text"].replace("text, or", "as in training, or"))
    if pairs:
        parser.add_argument("--text-pair", metavar="NAME", help="for a pair model, the second text's column")
    add_threads_argument(parser)
    for name, text in READING_HELP.items():
        value: dict[str, Any] = {"choices": CHOICES[name]} if name in CHOICES else {"metavar": "NAME"}
        switch: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        parser.add_argument(f"--{name}", help=text, **(switch if name == "header" else value))


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a table in any format that train reads, or a text on each line; or several, or a glob"
    default = "(default: lines of standard input, each answered as it comes)"
    parser.add_argument("file", metavar="FILE", nargs="*", default="-", action=_StoreInput, help=f"{kinds} {default}")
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

    if not (predictor := load_predictor(parsed)).labels:
        raise InputError(NO_LABELS)
    if vars(parsed).get("text_pair") is not None and not predictor.takes_pairs:
        raise InputError(f"{parsed.model} classifies single texts, so it takes no --text-pair.")
    return predictor


def protect_inputs(predictor: "Predictor", source: Input | None, *outputs: Path | None) -> list[Path]:
    """Refuse outputs that would overwrite the model, or the data at `source`, which may be "-". Returns its files."""
    from lightning_swem.data.overwriting import refuse_overwriting

    data = [sys.stdin if source == "-" else source]
    return refuse_overwriting(*outputs, data=data, models=[predictor.artifact.folder])


def open_input(parsed: argparse.Namespace, source: Input, predictor: "Predictor") -> tuple[Table, "Schema"]:
    """The files, standard input, or the test split of a folder or Hub dataset; and how the model reads it."""
    from lightning_swem.data.annotations import unwrapped

    reading, schema = _how_to_read(parsed, source, predictor)
    return unwrapped(_table(source, reading, bool(schema.has_pairs))), schema


def _how_to_read(parsed: argparse.Namespace, source: Input, predictor: "Predictor") -> tuple[Reading, "Schema"]:
    from lightning_swem.data.parsing import Schema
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
    is_table = needs_columns or any(flag(name) is not None for name in ("separator", "header", "sheet"))
    if source == "-" and not is_table:
        said["format"] = parsed.format or "lines"
    return Reading(**said, expected=expected, needs_columns=needs_columns, is_lenient=True), schema


def _table(source: Input, reading: Reading, pairs: bool) -> Table:
    from lightning_swem.data.readers import files
    from lightning_swem.data.sources import open_source

    if source == "-":
        read = files.stream_lines if reading.format == "lines" else files.read_stream
        return read(sys.stdin.buffer, _STANDARD_INPUT, reading, pairs=pairs)
    return open_source(source, reading=reading, only="test", pairs=pairs)["test"]


def _pipe(source: Input, reading: Reading) -> "Pipe | None":
    from lightning_swem.data.readers.pipes import Pipe, is_pipe

    if source == "-":
        return Pipe(sys.stdin.buffer, reading, _STANDARD_INPUT) if is_pipe(sys.stdin) else None
    return Pipe.named(Path(source), reading) if isinstance(source, str) and Path(source).is_fifo() else None


def batch_rows(predictor: "Predictor") -> int:
    return min(_BATCH_ROWS, _BATCH_LOGITS // max(len(predictor.labels), 1))


def input_batches(parsed: argparse.Namespace, predictor: "Predictor", *, shows_progress: bool) -> Iterator[Batch]:
    """Mistakes in the arguments are raised before any batch is asked for. None waits for a pipe to fill it."""
    from lightning_swem.data.annotations import unwrapped

    reading, schema = _how_to_read(parsed, parsed.file, predictor)
    pipe, pairs = _pipe(parsed.file, reading), bool(schema.has_pairs)
    table = unwrapped(pipe.table(pairs) if pipe else _table(parsed.file, reading, pairs))
    if pipe and pipe.is_sample_small:
        table = _with_expected_columns(table, schema, parsed.id)
    carried = [] if parsed.id is None else [table.require(parsed.id, "id")]
    roles = schema.text_roles(table, carried)
    if pipe:
        pipe.flow()
    rows = _rows(table, list(roles.values()), carried)

    def batches() -> Iterator[Batch]:
        is_last = (lambda: pipe.is_drained) if pipe else None
        with progress("Scoring" if shows_progress else None) as bar:
            for number, run in enumerate(runs(rows, batch_rows(predictor), is_last)):
                textless = {row for row, (sides, _) in enumerate(run) if not sides}
                texts, *pairs = map(list, zip(*(sides or [""] * len(roles) for sides, _ in run), strict=True))
                if number == 0:
                    _note_odd_texts(texts, predictor, is_taken_for_lines=reading.format != parsed.format)
                ids = [others[0] for _, others in run] if carried else None
                yield Batch(texts, pairs[0] if pairs else None, ids, textless)
                bar.update(len(run))
        table.notices.sum_up()

    return batches()


def _with_expected_columns(table: Table, schema: "Schema", id_column: str | None) -> Table:
    """A pipe's first row may be the bad one, and its writer may send no other until it has an answer."""
    others = [name for name in table.columns if id_column is None or name != table.find(id_column)]
    has_text = any(isinstance(value, str) for name in others for value in table.sample[name])
    expected = [] if id_column is None else [id_column]
    for role in ("text", "text_pair") if schema.has_pairs else ("text",):
        if (given := getattr(schema.columns, role)) is not None:
            expected += [given] if table.find(given) else given.split(",")
        elif not has_text:
            expected += schema.remembered.get(role, [role])
    return replace(table, columns=table.columns + [name for name in dict.fromkeys(expected) if not table.find(name)])


def _rows(table: Table, sides: list[list[str]], carried: list[str]) -> Iterator[tuple[list[str], list[Any]]]:
    """Each row's text or two, or none if one is missing; and its values in the `carried` columns."""
    names = [name for side in sides for name in side]
    first, count = len(sides[0]), len(names)
    parts = [slice(first), slice(first, count)][: len(sides)]
    for number, values in table.select(names + carried):
        texts: list[str] = []
        for part in parts:
            cells = values[part]
            if type(cells[0]) is not str and all(map(is_missing, cells)):
                table.notices.add(number, f"has no text in {listing(names[part])}, so it gets no answer")
                texts = []
                break
            texts.append(table.text(number, cells))
        yield texts, values[count:]


def _note_odd_texts(texts: list[str], predictor: "Predictor", *, is_taken_for_lines: bool) -> None:
    from lightning_swem.inference.predictor import familiarity

    if is_taken_for_lines and texts[0].startswith('{"') and texts[0].endswith("}"):
        notice("Each line of standard input is taken for a text; if they are JSON Lines, pass --format jsonl.")
    rate = predictor.unknown_rate(texts)
    if rate > _MOSTLY_UNKNOWN and familiarity(predictor, texts[:_ROWS_SPELLED]) < 1 - _MOSTLY_UNKNOWN:
        notice(f"The model does not know {rate:.0%} of the first rows' tokens, so it has little to go by.")


def runs(
    rows: Iterator[tuple[Any, Any]], size: int, is_last: Callable[[], bool] | None = None
) -> Iterator[list[tuple[Any, Any]]]:
    """Lists of so many rows, or of fewer if their texts, which come first in a row, are long.

    Args:
        is_last: Asked after each row, whether to end the list with it.
    """
    run, characters = [], 0
    for row in rows:
        run.append(row)
        characters += sum(map(len, row[0]))
        if len(run) == size or characters > _BATCH_CHARACTERS or (is_last and is_last()):
            yield run
            run, characters = [], 0
    if run:
        yield run
