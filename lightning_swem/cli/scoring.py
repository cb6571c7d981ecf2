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


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, or its Hub id")
    parser.add_argument("--text", metavar="NAME", help="the text column: a name, or a position from 0 (default: text)")
    parser.add_argument("--threads", type=int, metavar="N", help="threads to use (default: every core)")


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    kinds = "a CSV, TSV or JSON Lines file, or a .txt file with a text on each line (default: lines of standard input)"
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help=kinds)


def load_predictor(parsed: argparse.Namespace) -> "Predictor":
    from lightning_swem.serving.predictor import Predictor

    return Predictor.from_pretrained(parsed.model, threads=parsed.threads)


def open_table(source: str) -> Table:
    """The file, or the test split of a folder or Hub dataset."""
    from lightning_swem.data.sources import open_source

    tables = open_source(source)
    if Path(source).is_file():
        return tables["train"]
    if "test" not in tables:
        raise InputError(f"{source} has no test split, only {listing(tables)}; name one file instead.")
    return tables["test"]


def input_batches(parsed: argparse.Namespace) -> Iterator[list[str]]:
    from lightning_swem.data.files import read_lines

    if parsed.file != "-":
        return batches(open_table(parsed.file).texts(parsed.text))
    texts = read_lines("standard input", sys.stdin.buffer).texts(parsed.text)
    return batches(texts, 1 if sys.stdin.isatty() else _BATCH_ROWS)  # someone who types expects an answer to each line


def batches(items: Iterable[Item], size: int = _BATCH_ROWS) -> Iterator[list[Item]]:
    waiting = iter(items)
    while batch := list(islice(waiting, size)):
        yield batch


def write_lines(records: Iterable[dict[str, Any]]) -> None:
    """JSON Lines, in UTF-8 whatever the locale."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    sys.stdout.buffer.write("".join(encode(record) + "\n" for record in records).encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()
