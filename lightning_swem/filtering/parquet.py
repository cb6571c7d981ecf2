"""Parquet shards. Only the text leaves Arrow, so every column keeps its type. Importing this imports no pyarrow."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from lightning_swem.base.errors import InputError, listing
from lightning_swem.data.readers.columnar import blaming, cells_of
from lightning_swem.filtering.judge import Verdicts
from lightning_swem.filtering.output import BAD_ROWS
from lightning_swem.filtering.work import Work

_BATCH_ROWS, _SAMPLE_ROWS = 1024, 100
_BATCH_BYTES, _GROUP_BYTES = 1 << 22, 1 << 25
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZ4_HADOOP": "LZ4"}  # where the writer has another name


def _opened(path: Path) -> Any:
    from pyarrow import parquet

    with blaming(str(path)):
        return parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True)


def columns(path: Path) -> list[str]:
    with _opened(path) as file:
        return file.schema_arrow.names


def sample(path: Path) -> list[dict[str, Any]]:
    """Of the columns that may hold text. The others' values are None."""
    with _opened(path) as file:
        for batch in _batches(file, path, _SAMPLE_ROWS):
            cells = [_texts(column) if _holds_text(column.type) else [None] * len(batch) for column in batch.columns]
            return [dict(zip(batch.column_names, row, strict=True)) for row in zip(*cells, strict=True)]
    return []


def _batches(file: Any, path: Path, most: int) -> Iterator[Any]:
    """Of fewer rows where a row group's are long."""
    with blaming(str(path)):
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows = max(1, min(most, _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)))
            yield from file.iter_batches(rows, [index], use_threads=False)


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

    def judge(batch: Any) -> tuple[Any, Verdicts]:
        return batch, work.judge([[_texts(batch[name]) for name in side] for side in work.layout.sides], {})

    draft, kinds = work.draft, [pyarrow.scalar(value).type for value in work.judge.example().values()]
    with _opened(path) as file, ExitStack() as writers:
        own = schema = file.schema_arrow
        for name in (name for side in work.layout.sides for name in side if file.metadata.num_rows):
            if own.names.count(name) != 1:
                raise InputError(f"{path} needs one column {name!r}, but has {listing(own.names)}.")
        for name, kind in zip(work.layout.names, kinds, strict=True):
            schema = schema.append(pyarrow.field(name, kind))
        kept, bad = writers.enter_context(_writer(draft.file(), schema, file)), None
        for batch, verdicts in work.map(judge, _batches(file, path, _BATCH_ROWS)):
            added = map(pyarrow.array, verdicts.added.values(), kinds)
            kept(pyarrow.record_batch([*_taken(batch, verdicts.kept).columns, *added], schema=schema))
            if verdicts.faults:
                bad = bad or writers.enter_context(_writer(draft.file(BAD_ROWS), own, file))
                bad(_taken(batch, list(verdicts.faults)))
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
def _writer(output: IO[bytes], schema: Any, like: Any) -> Iterator[Any]:
    """Yields what takes a batch. It compresses as the file `like` does, and gathers batches into row groups."""
    import pyarrow
    from pyarrow import parquet

    codec = like.metadata.row_group(0).column(0).compression if like.metadata.num_rows else "SNAPPY"
    has_int96 = any(column.physical_type == "INT96" for column in like.schema)  # Spark reads no other nanoseconds
    options = {"compression": _CODECS.get(codec, codec), "use_deprecated_int96_timestamps": has_int96}
    waiting, size = list[Any](), 0

    def flush() -> None:
        nonlocal size
        if waiting:
            writer.write_table(pyarrow.Table.from_batches(waiting, schema))
        waiting.clear()
        size = 0

    def add(batch: Any) -> None:
        nonlocal size
        if len(batch):
            waiting.append(batch)
            size += batch.get_total_buffer_size()
        if size > _GROUP_BYTES:
            flush()

    with parquet.ParquetWriter(output, schema, **options) as writer:
        yield add
        flush()
