"""What `evaluate`, `predict` and `embed` share: their arguments, and reading rows a batch at a time."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from lightning_swem.data.tables import Table
from lightning_swem.errors import InputError, listing

if TYPE_CHECKING:
    from lightning_swem.serving.predictor import Predictor

Item = TypeVar("Item")

_BATCH_ROWS = 4096


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or its Hub id")
    parser.add_argument("--revision", metavar="NAME", help="its branch, tag or commit on the Hub (default: main)")


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--text", metavar="NAME", help="the text column: a name, or a position from 0 (default: text)")
    parser.add_argument("--threads", type=int, metavar="N", help="threads to use (default: every core)")


def add_pair_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text-pair", metavar="NAME", help="for a pair model, the second text (default: text_pair)")


def pair_column(parsed: argparse.Namespace, predictor: "Predictor") -> str | None:
    if parsed.text_pair is not None and not predictor.takes_pairs:
        raise InputError(f"{parsed.model} classifies single texts, so it takes no --text-pair.")
    return (parsed.text_pair or "text_pair") if predictor.takes_pairs else None


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    kinds = "a CSV, TSV or JSON Lines file, or a .txt file with a text on each line (default: lines of standard input)"
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help=kinds)


def load_predictor(parsed: argparse.Namespace) -> "Predictor":
    from lightning_swem.serving.predictor import Predictor

    return Predictor.from_pretrained(parsed.model, threads=parsed.threads, revision=parsed.revision)


def load_classifier(parsed: argparse.Namespace) -> "Predictor":
    from lightning_swem.serving.predictor import NO_LABELS

    if not (predictor := load_predictor(parsed)).labels:
        raise InputError(NO_LABELS)
    return predictor


def open_table(source: str) -> Table:
    """The file, or the test split of a folder or Hub dataset."""
    from lightning_swem.data.sources import open_source

    tables = open_source(source)
    if Path(source).is_file():
        return tables["train"]
    if "test" not in tables:
        raise InputError(f"{source} has no test split, only {listing(tables)}; name one file instead.")
    return tables["test"]


def input_batches(parsed: argparse.Namespace, pair: str | None = None) -> Iterator[list[tuple[str, ...]]]:
    """For each batch, its texts and, if there is a `pair` column, their partners."""
    from lightning_swem.data.files import read_lines

    if parsed.file != "-":
        table, size = open_table(parsed.file), _BATCH_ROWS
    else:  # someone who types expects an answer to each line
        table = read_lines("standard input", sys.stdin.buffer, pairs=pair is not None)
        size = 1 if sys.stdin.isatty() else _BATCH_ROWS
    rows = table.texts({"text": parsed.text} | ({} if pair is None else {"text_pair": pair}))
    return (list(zip(*batch, strict=True)) for batch in batches(rows, size))


def batches(items: Iterable[Item], size: int = _BATCH_ROWS) -> Iterator[list[Item]]:
    waiting = iter(items)
    while batch := list(islice(waiting, size)):
        yield batch


def write_lines(records: Iterable[dict[str, Any]]) -> None:
    """JSON Lines, in UTF-8 whatever the locale."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    sys.stdout.buffer.write("".join(encode(record) + "\n" for record in records).encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()
