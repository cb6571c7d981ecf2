"""Arrow tables and files, Parquet, and Hugging Face datasets, a batch at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.notices import RowNotices
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import Rows, Table

_BATCH_ROWS = 1024


@contextmanager
def blaming(name: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{name} cannot be read: {first_line(error)}.") from error


def read_parquet(source: Source) -> Table:
    from pyarrow import parquet

    def batches(columns: list[str]) -> Iterator[Any]:
        with parquet.ParquetFile(source.path, pre_buffer=False, buffer_size=1 << 20) as file:
            yield from file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)

    with blaming(source.name):
        return _table(source.name, parquet.read_schema(source.path), batches)


def read_arrow(source: Source) -> Table:
    import pyarrow

    def opened() -> Any:
        file = pyarrow.memory_map(str(source.path))
        return pyarrow.ipc.open_file(file) if file.read_at(6, 0) == b"ARROW1" else pyarrow.ipc.open_stream(file)

    def batches(columns: list[str]) -> Iterator[Any]:
        is_file = hasattr(reader := opened(), "get_batch")
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch.validate(full=True)  # its offsets are trusted from here on
            yield from (batch.slice(start, _BATCH_ROWS) for start in range(0, len(batch), _BATCH_ROWS))

    with blaming(source.name):
        return _table(source.name, opened().schema, batches)


def arrow_table(rows: Any, name: str) -> Table:
    """Over anything that offers an Arrow stream, such as a polars DataFrame."""
    import pyarrow

    whole = pyarrow.table(rows)
    return _table(name, whole.schema, lambda columns: whole.select(columns).to_batches(_BATCH_ROWS), in_memory=True)


def dataset_table(dataset: Any, name: str, *, named_classes: bool = True) -> Table:
    def batches(columns: list[str]) -> Iterator[Any]:
        return dataset.select_columns(columns).with_format("arrow").iter(_BATCH_ROWS)

    schema = dataset.features.arrow_schema
    return _table(name, schema if named_classes else schema.remove_metadata(), batches)


def _table(name: str, schema: Any, batches: Callable[[list[str]], Iterable[Any]], in_memory: bool = False) -> Table:
    class_names = _class_names(schema)

    def select(columns: list[str]) -> Rows:
        start = 0
        with blaming(name):
            for batch in batches(list(dict.fromkeys(columns))):
                values = [cells_of(batch.column(column), class_names.get(column)) for column in columns]
                yield from enumerate(map(list, zip(*values, strict=True)), start)
                start += len(batch)

    return Table(RowNotices(name, "Index"), schema.names, select, class_names, in_memory)


def cells_of(column: Any, class_names: list[str] | None = None) -> list[Any]:
    try:
        values = column.to_pylist()
    except UnicodeDecodeError:  # the bytes get a notice, row by row
        values = [_decoded(value) for value in column.cast("large_binary").to_pylist()]
    if class_names is None:
        return values
    names = dict(enumerate(class_names))  # -1 marks a row without a label
    return [list(map(names.get, value)) if isinstance(value, list) else names.get(value) for value in values]


def _decoded(value: bytes | None) -> Any:
    with suppress(UnicodeDecodeError):
        return value if value is None else value.decode()
    return value


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Those of the `ClassLabel` columns, and of lists of them, as `datasets` records them in a schema."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        kinds = {column: kind.get("feature", kind) for column, kind in features.items() if isinstance(kind, dict)}
        return {column: kind["names"] for column, kind in kinds.items() if kind.get("_type") == "ClassLabel"}
    return {}
