"""Reads Parquet, Arrow and Hugging Face datasets, a batch at a time. Importing this module imports pyarrow."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow
from pyarrow import parquet

from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.notices import RowNotices
from lightning_swem.data.readers.source import Source, decode_if_valid
from lightning_swem.data.tables import Cells, Rows, Table

if TYPE_CHECKING:
    from datasets import Dataset

BATCH_ROWS = 1024
_BATCH_BYTES = 1 << 22
Batches = Iterable[pyarrow.RecordBatch]


@contextmanager
def _as_input_errors(name: str | Path) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{name} cannot be read: {first_line(error)}.") from error


def open_parquet(source: Source, metadata: parquet.FileMetaData | None = None) -> parquet.ParquetFile:
    """Open the file to be read in bounded memory. `metadata` takes the place of its own footer."""
    with _as_input_errors(source.name):
        return parquet.ParquetFile(
            source.path, metadata=metadata, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        )


def parquet_batches(file: parquet.ParquetFile, name: str, columns: list[str] | None = None) -> Batches:
    """Yield batches of `BATCH_ROWS` rows, or of fewer where a row group's rows are long."""
    with _as_input_errors(name):
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows = min(BATCH_ROWS, _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
            yield from file.iter_batches(max(rows, 1), [index], columns, use_threads=False)


def read_parquet(source: Source) -> Table:
    def batches(columns: list[str]) -> Batches:
        with open_parquet(source) as file:
            yield from parquet_batches(file, source.name, columns)

    with _as_input_errors(source.name):
        return _table(source.name, parquet.read_schema(source.path), batches)


def read_arrow(source: Source) -> Table:
    """Read Arrow's file format or its streaming format."""

    def open_reader() -> pyarrow.RecordBatchReader:
        file = pyarrow.memory_map(str(source.path))
        return pyarrow.ipc.open_file(file) if file.read_at(6, 0) == b"ARROW1" else pyarrow.ipc.open_stream(file)

    def batches(columns: list[str]) -> Batches:
        reader = open_reader()
        if hasattr(reader, "get_batch"):
            reader = map(reader.get_batch, range(reader.num_record_batches))
        for batch in reader:
            batch.validate(full=True)  # its offsets are trusted from here on
            yield from pyarrow.table(batch).to_batches(BATCH_ROWS)

    with _as_input_errors(source.name):
        return _table(source.name, open_reader().schema, batches)


def arrow_table(rows: object, name: str) -> Table:
    """Wrap anything that offers an Arrow stream, such as a polars DataFrame."""
    table = pyarrow.table(rows)
    return _table(name, table.schema, lambda columns: table.to_batches(BATCH_ROWS), in_memory=True)


def dataset_table(dataset: "Dataset", name: str, *, named_classes: bool = True) -> Table:
    """Wrap a dataset. Without `named_classes`, a `ClassLabel` column gives its numbers."""

    def batches(columns: list[str]) -> Batches:
        return dataset.select_columns(columns).with_format("arrow").iter(BATCH_ROWS)

    schema = dataset.features.arrow_schema
    return _table(name, schema if named_classes else schema.remove_metadata(), batches)


def _table(
    name: str, schema: pyarrow.Schema, batches: Callable[[list[str]], Batches], in_memory: bool = False
) -> Table:
    class_names = _class_names(schema)

    def read(columns: list[str]) -> Rows:
        start = 0
        with _as_input_errors(name):
            for batch in batches(list(dict.fromkeys(columns))):
                values = [cells_of(batch[column], class_names.get(column)) for column in columns]
                yield from enumerate(map(list, zip(*values, strict=True)), start)
                start += len(batch)

    return Table(RowNotices(name, "Index"), schema.names, read, class_names, in_memory)


def cells_of(column: pyarrow.Array, class_names: list[str] | None = None) -> Cells:
    """Convert a column to Python values. A string that is not UTF-8 stays bytes, so that its row can be named."""
    try:
        values = column.to_pylist()
    except UnicodeDecodeError:
        values = [decode_if_valid(value) for value in column.cast("large_binary").to_pylist()]
    if class_names is None:
        return values
    names = dict(enumerate(class_names))  # -1 marks a row without a label
    return [list(map(names.get, value)) if isinstance(value, list) else names.get(value) for value in values]


def _class_names(schema: pyarrow.Schema) -> dict[str, list[str]]:
    """Return the names of each `ClassLabel` column, or list of them, as `datasets` records them in a schema."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        kinds = {column: kind.get("feature", kind) for column, kind in features.items() if isinstance(kind, dict)}
        return {column: kind["names"] for column, kind in kinds.items() if kind.get("_type") == "ClassLabel"}
    return {}
