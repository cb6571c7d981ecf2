"""Parquet shards. Only the text leaves Arrow, and every other value is copied. Importing this imports no pyarrow."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby, repeat, zip_longest
from pathlib import Path
from typing import IO, Any

from lightning_swem.core.errors import InputError, listing
from lightning_swem.data.readers.columnar import blaming, cells_of
from lightning_swem.tools.filtering import footer
from lightning_swem.tools.filtering.judge import Verdicts
from lightning_swem.tools.filtering.output import BAD_ROWS
from lightning_swem.tools.filtering.work import Work

_BATCH_ROWS, _SAMPLE_ROWS = 1024, 100
_BATCH_BYTES, _GROUP_BYTES = 1 << 22, 1 << 25
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZ4_HADOOP": "LZ4"}  # where the writer has another name


def _opened(path: Path, metadata: Any = None) -> Any:
    from pyarrow import parquet

    with blaming(str(path)):
        return parquet.ParquetFile(
            path, metadata=metadata, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        )


def columns(path: Path) -> list[str]:
    with _opened(path) as file:
        return file.schema_arrow.names


def sample(path: Path) -> list[dict[str, Any]]:
    """Of the columns that may hold text. The others' values are None."""
    with _opened(path) as file:
        for batch in map(_flattened, _batches(file, path, _SAMPLE_ROWS)):
            cells = [_texts(column) if _holds_text(column.type) else [None] * len(batch) for column in batch.columns]
            return [dict(zip(batch.column_names, row, strict=True)) for row in zip(*cells, strict=True)]
    return []


def _batches(file: Any, path: Path, most: int, columns: list[str] | None = None) -> Iterator[Any]:
    """Of fewer rows where a row group's are long."""
    with blaming(str(path)):
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows = max(1, min(most, _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)))
            yield from file.iter_batches(rows, [index], columns, use_threads=False)


def _flattened(rows: Any) -> Any:
    """A table of a batch's columns, with each field of a struct as a column under its dotted name."""
    import pyarrow

    table = pyarrow.table(rows)
    while any(map(pyarrow.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _flat_schema(schema: Any) -> Any:
    import pyarrow

    return _flattened(pyarrow.Table.from_batches([], schema)).schema


def _column(batch: Any, name: str) -> Any:
    return batch[name] if name in batch.column_names else _flattened(batch)[name]


def _holds_text(kind: Any) -> bool:
    from pyarrow import types

    name = str(kind.value_type if types.is_dictionary(kind) else kind)
    return name.removeprefix("large_").startswith(("string", "binary"))


def _texts(column: Any) -> list[Any]:
    """Some writers do not mark their strings as such."""
    from pyarrow import types

    is_binary = types.is_binary(column.type) or types.is_large_binary(column.type)
    return cells_of(column.cast("large_string", safe=False) if is_binary else column)


def filter_rows(path: Path, work: Work) -> None:
    import pyarrow

    def judge(batches: tuple[Any, Any]) -> tuple[Any, Verdicts]:
        batch, converted = batches
        tables = {name: converted if name in opaque else batch for name in text_columns}
        sides = [[_texts(_column(tables[name], name)) for name in side] for side in layout.sides]
        return batch, work.judge(sides, {})

    draft, layout = work.draft, work.layout
    kinds = [pyarrow.scalar(value).type for value in work.judge.example().values()]
    fields = list(map(pyarrow.field, layout.names, kinds))
    with ExitStack() as stack:
        typed = stack.enter_context(_opened(path))
        file = stack.enter_context(_opened(path, footer.lossless_metadata(path, typed.metadata)))
        own = file.schema_arrow
        text_columns = [name for side in layout.sides for name in side if file.metadata.num_rows]
        flat, typed_flat = _flat_schema(own), _flat_schema(typed.schema_arrow)
        for name in text_columns:
            if flat.names.count(name) != 1:
                raise InputError(f"{path} needs one column {name!r}, but has {listing(flat.names)}.")
        # A decimal that is part of the text must be read as a number, and yet be copied as its bytes.
        opaque = [name for name in text_columns if flat.field(name) != typed_flat.field(name)]
        batches = _batches(file, path, _BATCH_ROWS)
        converted = _batches(typed, path, _BATCH_ROWS, opaque) if opaque else repeat(None)

        write_kept = stack.enter_context(_writer(draft.file(), path, typed, own, fields))
        write_bad = None
        for batch, verdicts in work.map(judge, zip(batches, converted, strict=False)):
            added = map(pyarrow.array, verdicts.added.values(), kinds)
            write_kept([*_taken(batch, verdicts.kept).columns, *added])
            if verdicts.faults:
                write_bad = write_bad or stack.enter_context(_writer(draft.file(BAD_ROWS), path, typed, own, []))
                write_bad(_taken(batch, list(verdicts.faults)).columns)
            for row, fault in verdicts.faults.items():
                draft.set_aside(f"Index {draft.counts.rows + row:,}", fault)
            draft.counts.rows += len(batch)
            draft.counts.kept += len(verdicts.kept)
            work.advance(draft.counts.rows / file.metadata.num_rows)


def _taken(batch: Any, rows: list[int]) -> Any:
    """By slices, because `take` and `filter` refuse some types, such as string views."""
    import pyarrow

    runs = ([row for _, row in run] for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]))
    return pyarrow.concat_batches([batch.slice(run[0], len(run)) for run in runs] or [batch.slice(0, 0)])


@contextmanager
def _writer(output: IO[bytes], source: Path, like: Any, own: Any, fields: list[Any]) -> Iterator[Any]:
    """Yields what takes a batch's columns, and gathers them into row groups.

    Args:
        like: The `source`, opened. The output gets its schema, metadata and compression.
        own: The schema that its columns were read with.
        fields: The columns that follow those.
    """
    import pyarrow
    from pyarrow import parquet

    schema = pyarrow.schema([*own, *fields])
    codec = like.metadata.row_group(0).column(0).compression if like.metadata.num_rows else "SNAPPY"
    options = {"compression": _CODECS.get(codec, codec), "store_schema": False, "data_page_version": "1.0"}
    parquet.write_metadata(schema, trial := io.BytesIO())
    written = parquet.read_metadata(trial).schema
    if not all(map(footer.is_stored_alike, like.schema, written)):
        raise InputError(f"{source} has a column that pyarrow cannot copy unchanged; save it with plainer types.")
    # The least and greatest bytes of an opaque column need not be its least and greatest values.
    leaves = zip_longest(written, map(footer.is_opaque, like.schema))
    options["write_statistics"] = [column.path for column, is_opaque in leaves if not is_opaque]
    waiting, size = list[Any](), 0

    def flush() -> None:
        nonlocal size
        if waiting:
            writer.write_table(pyarrow.Table.from_batches(waiting, schema))
        waiting.clear()
        size = 0

    def add(columns: list[Any]) -> None:
        nonlocal size
        batch = pyarrow.record_batch(columns, schema=schema)
        if len(batch):
            waiting.append(batch)
            size += batch.get_total_buffer_size()
        if size > _GROUP_BYTES:
            flush()

    with parquet.ParquetWriter(output, schema, **options) as writer:
        yield add
        flush()
        writer.add_key_value_metadata(footer.with_columns(like.metadata.metadata, fields))
    footer.restore_schema(output, source)
