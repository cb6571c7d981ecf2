"""Filters Parquet shards. Only the text leaves Arrow, and every other value is copied."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby, repeat, zip_longest
from typing import IO

import pyarrow
from pyarrow import parquet, types

from lightning_swem.core.errors import InputError, listing
from lightning_swem.data.readers.columnar import cells_of, open_parquet, parquet_batches
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import Cells, Record
from lightning_swem.tools.filtering import footer
from lightning_swem.tools.filtering.judge import Judge, Layout
from lightning_swem.tools.filtering.output import BAD_ROWS, Draft

_SAMPLE_ROWS = 100
_GROUP_BYTES = 1 << 25
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZ4_HADOOP": "LZ4"}  # where the writer has another name


class ParquetShard:
    def __init__(self, source: Source) -> None:
        self._source = source
        with open_parquet(source) as file:
            self._metadata = file.metadata
            self._schema = file.schema_arrow
        self.columns = self._schema.names

    @property
    def sample(self) -> list[Record]:
        """The first rows, with None in the columns that cannot hold text."""
        with open_parquet(self._source) as file:
            for batch in parquet_batches(file, self._source.name):
                table = _flatten(pyarrow.table(batch[:_SAMPLE_ROWS]))
                cells = [_texts(column) if _holds_text(column.type) else [None] * len(table) for column in table]
                return [dict(zip(table.column_names, row, strict=True)) for row in zip(*cells, strict=True)]
        return []

    def filter(self, judge: Judge, layout: Layout, draft: Draft) -> None:
        source = self._source
        fields = list(map(pyarrow.field, layout.names, (pyarrow.scalar(value).type for value in judge.example)))
        with ExitStack() as stack:
            file = stack.enter_context(open_parquet(source, footer.lossless_metadata(source.path, self._metadata)))
            schema = file.schema_arrow
            raw_types = _flatten(pyarrow.Table.from_batches([], schema)).schema
            real_types = _flatten(pyarrow.Table.from_batches([], self._schema)).schema
            text_columns = [name for side in layout.sides for name in side if self._metadata.num_rows]
            for name in text_columns:
                if raw_types.names.count(name) != 1:
                    raise InputError(f"{source.name} needs one column {name!r}, but has {listing(raw_types.names)}.")
            # A decimal that is part of the text must be read as a number, and yet be copied as its bytes.
            opaque = [name for name in text_columns if raw_types.field(name) != real_types.field(name)]
            typed_file = stack.enter_context(open_parquet(source))
            typed_batches = parquet_batches(typed_file, source.name, opaque) if opaque else repeat(None)

            def judge_batch(raw: pyarrow.RecordBatch, typed: pyarrow.RecordBatch) -> tuple:
                texts = {name: _texts(_column(typed if name in opaque else raw, name)) for name in text_columns}
                return raw, judge([[texts[name] for name in side] for side in layout.sides])

            write_kept = stack.enter_context(self._writer(draft.file(), schema, fields))
            write_bad = None
            batches = zip(parquet_batches(file, source.name), typed_batches, strict=False)
            for batch, verdicts in draft.map(judge_batch, batches):
                write_kept(_take(batch, verdicts.kept) + verdicts.added)
                if verdicts.faults:
                    write_bad = write_bad or stack.enter_context(self._writer(draft.file(BAD_ROWS), schema, []))
                    write_bad(_take(batch, list(verdicts.faults)))
                draft.record(verdicts, "Index", draft.counts.rows)
                draft.advance(draft.counts.rows / self._metadata.num_rows)

    @contextmanager
    def _writer(
        self, output: IO[bytes], raw_schema: pyarrow.Schema, fields: list[pyarrow.Field]
    ) -> Iterator[Callable[[Cells], None]]:
        """Yield a function that takes a batch's columns. The file gets this shard's schema, metadata and compression.

        Args:
            raw_schema: The schema that the shard's columns were read with.
            fields: The columns that follow those.
        """
        original = self._metadata
        schema = pyarrow.schema([*raw_schema, *fields])
        trial = io.BytesIO()
        parquet.write_metadata(schema, trial)
        leaves = parquet.read_metadata(trial).schema
        if not all(map(footer.is_stored_alike, original.schema, leaves)):
            problem = f"{self._source.name} has a column that pyarrow cannot copy unchanged"
            raise InputError(f"{problem}; save it with plainer types.")
        codec = original.row_group(0).column(0).compression if original.num_rows else "SNAPPY"
        # The least and greatest bytes of an opaque column need not be its least and greatest values.
        opacities = zip_longest(leaves, map(footer.is_opaque, original.schema))
        writer = parquet.ParquetWriter(
            output,
            schema,
            compression=_CODECS.get(codec, codec),
            store_schema=False,
            data_page_version="1.0",
            write_statistics=[leaf.path for leaf, is_opaque in opacities if not is_opaque],
        )
        row_group: list[pyarrow.RecordBatch] = []
        size = 0

        def flush() -> None:
            nonlocal size
            if row_group:
                writer.write_table(pyarrow.Table.from_batches(row_group))
            row_group.clear()
            size = 0

        def write(columns: Cells) -> None:
            nonlocal size
            batch = pyarrow.record_batch(columns, schema=schema)
            if len(batch):
                row_group.append(batch)
                size += batch.get_total_buffer_size()
            if size > _GROUP_BYTES:
                flush()

        with writer:
            yield write
            flush()
            writer.add_key_value_metadata(footer.add_to_schema_copies(original.metadata, fields))
        footer.restore_schema(output, self._source.path)


def _flatten(table: pyarrow.Table) -> pyarrow.Table:
    """Make each field of a struct a column, under its dotted name."""
    while any(map(types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _column(batch: pyarrow.RecordBatch, name: str) -> pyarrow.Array:
    return batch[name] if name in batch.column_names else _flatten(pyarrow.table(batch))[name]


def _holds_text(data_type: pyarrow.DataType) -> bool:
    name = str(data_type.value_type if types.is_dictionary(data_type) else data_type)
    return name.removeprefix("large_").startswith(("string", "binary"))


def _texts(column: pyarrow.Array) -> Cells:
    """Decode binary columns too, since some writers do not mark their strings as such."""
    is_binary = str(column.type) in ("binary", "large_binary")
    return cells_of(column.cast("large_string", safe=False) if is_binary else column)


def _take(batch: pyarrow.RecordBatch, rows: list[int]) -> list[pyarrow.Array]:
    """Return the columns at these rows. It slices, because `take` and `filter` refuse types such as string views."""
    slices = [batch[:0]]
    for _, consecutive in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]):
        span = [row for _, row in consecutive]
        slices.append(batch.slice(span[0], len(span)))
    return pyarrow.concat_batches(slices).columns
