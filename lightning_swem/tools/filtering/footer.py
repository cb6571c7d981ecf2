"""A Parquet file's footer, which is edited so that a shard keeps its schema.

Arrow cannot hold every Parquet type. It wraps an INT96 timestamp around or cuts its nanoseconds, writes either all
timestamps as INT96 or none, and forgets annotations such as ENUM and VARIANT. So it is told that such columns are plain
bytes and integers, and the file that it writes gets the input's schema back.
"""

import base64
import io
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from lightning_swem.tools.filtering import thrift
from lightning_swem.tools.filtering.thrift import Field, Struct

# Field ids in the format's parquet.thrift.
_SCHEMA, _ROW_GROUPS = 2, 4  # FileMetaData
_TYPE, _TYPE_LENGTH, _NAME, _NUM_CHILDREN, _CONVERTED_TYPE, _LOGICAL_TYPE = 1, 2, 4, 5, 6, 10  # SchemaElement
_COLUMNS, _META_DATA, _PATH_IN_SCHEMA = 1, 3, 3  # RowGroup, ColumnChunk, ColumnMetaData
_INT96, _FIXED_LEN_BYTE_ARRAY = Field(thrift.I32, 3), Field(thrift.I32, 7)
_MAGIC = b"PAR1"

_LOSSLESS_TYPES = ("NONE", "STRING", "INT", "DATE", "TIME", "TIMESTAMP")  # Arrow writes their values as it read them
_SPARK_TYPES = {"int64": "long", "bool": "boolean"}  # where its name is not Arrow's
# Their readers fall back on the Parquet schema if these copies are absent, and miss columns if they are stale.
_DROPPED_KEYS = (b"parquet.avro.schema", b"avro.schema", b"iceberg.schema", b"pig.schema")


def is_opaque(column: Any) -> bool:
    """Whether this leaf column is read as its physical type."""
    return column.physical_type == "INT96" or column.logical_type.type not in _LOSSLESS_TYPES


def is_stored_alike(original: Any, written: Any) -> bool:
    """Whether the pages of the leaf column `written` are valid under the `original`'s schema."""
    kind = "FIXED_LEN_BYTE_ARRAY" if original.physical_type == "INT96" else original.physical_type
    levels = (original.max_definition_level, original.max_repetition_level)
    return written.physical_type == kind and (written.max_definition_level, written.max_repetition_level) == levels


def lossless_metadata(path: Path, metadata: Any) -> Any:
    """The file's `metadata`, changed so that Arrow converts no value."""
    from pyarrow import parquet

    opaque = [index for index, column in enumerate(metadata.schema) if is_opaque(column)]
    if not opaque:
        return metadata
    with path.open("rb") as file:
        _seek_footer(file)
        footer = thrift.read_struct(file)
    leaves = list(_leaves(footer))
    for index in opaque:
        leaf, _ = leaves[index]
        leaf.pop(_CONVERTED_TYPE, None)
        leaf.pop(_LOGICAL_TYPE, None)
        if leaf[_TYPE] == _INT96:  # which is encoded as 12 bytes are
            leaf[_TYPE] = _FIXED_LEN_BYTE_ARRAY
            leaf[_TYPE_LENGTH] = Field(thrift.I32, 12)
    return parquet.read_metadata(io.BytesIO(_MAGIC + _encode(footer)))


def restore_schema(output: IO[bytes], source: Path) -> None:
    """Give a finished file the schema of `source`, followed by the columns that it has added to those."""
    with source.open("rb") as file:
        _seek_footer(file)
        root, *original = _items(thrift.read_struct(file, last=_SCHEMA)[_SCHEMA])
    output.flush()
    with Path(output.name).open("rb") as file:
        start = _seek_footer(file)
        footer = thrift.read_struct(file)

    schema = _items(footer[_SCHEMA])
    added = iter(schema[1:])
    for _ in _subtree(added, root):  # skips the input's columns
        pass
    schema[:] = [root | {_NUM_CHILDREN: schema[0][_NUM_CHILDREN]}, *original, *added]
    output.seek(start)
    output.write(_encode(footer))
    output.truncate()


def _seek_footer(file: IO[bytes]) -> int:
    file.seek(-8, io.SEEK_END)
    length = int.from_bytes(file.read(4), "little")
    return file.seek(-8 - length, io.SEEK_END)


def _encode(footer: Struct) -> bytes:
    """The end of a file. Each column chunk repeats its column's type and path, so those are set from the schema."""
    leaves = list(_leaves(footer))
    for group in _items(footer[_ROW_GROUPS]):
        for chunk, (leaf, path) in zip(_items(group[_COLUMNS]), leaves, strict=True):
            column = chunk[_META_DATA].value
            column[_TYPE] = leaf[_TYPE]
            column[_PATH_IN_SCHEMA] = Field(thrift.LIST, Field(thrift.BINARY, path))
    encoded = thrift.encode(thrift.STRUCT, footer)
    return encoded + len(encoded).to_bytes(4, "little") + _MAGIC


def _items(field: Field) -> list[Struct]:
    return field.value.value


def _leaves(footer: Struct) -> Iterator[tuple[Struct, list[bytes]]]:
    elements = iter(_items(footer[_SCHEMA]))
    return _subtree(elements, next(elements))


def _subtree(elements: Iterator[Struct], group: Struct) -> Iterator[tuple[Struct, list[bytes]]]:
    """The leaves below `group`, with their paths. A schema is a tree, listed depth first."""
    for _ in range(_children(group)):
        child = next(elements)
        below = _subtree(elements, child) if _children(child) else [(child, [])]
        for leaf, path in below:
            yield leaf, [child[_NAME].value, *path]


def _children(element: Struct) -> int:
    return element[_NUM_CHILDREN].value if _NUM_CHILDREN in element else 0


def with_columns(metadata: dict[bytes, bytes] | None, fields: list[Any]) -> dict[bytes, bytes]:
    """Key-value metadata, with these Arrow fields added to the copies of the schema that libraries keep there."""
    import pyarrow

    updated = {key: value for key, value in (metadata or {}).items() if key not in _DROPPED_KEYS or not fields}
    if b"ARROW:schema" in updated:
        schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(updated[b"ARROW:schema"])))
        schema = pyarrow.schema([*schema, *fields], with_columns(schema.metadata, fields))
        updated[b"ARROW:schema"] = base64.b64encode(schema.serialize())
    for key in updated.keys() & _JSON_SCHEMAS.keys():
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # a form that we do not know stays as it is
            copy = json.loads(updated[key])
            for field in fields:
                _JSON_SCHEMAS[key](copy, field)
                updated[key] = json.dumps(copy).encode()
    return updated


def _add_to_spark(schema: Any, field: Any) -> None:
    item = str(getattr(field.type, "value_type", field.type))
    kind: Any = _SPARK_TYPES.get(item, item)
    if field.type.num_fields:
        kind = {"type": "array", "elementType": kind, "containsNull": True}
    schema["fields"].append({"name": field.name, "type": kind, "nullable": True, "metadata": {}})


def _add_to_pandas(schema: Any, field: Any) -> None:
    from pyarrow.pandas_compat import get_logical_type

    kind = get_logical_type(field.type)
    dtype = kind if kind in ("float64", "int64", "bool") else "object"
    names = {"name": field.name, "field_name": field.name}
    schema["columns"].append({**names, "pandas_type": kind, "numpy_type": dtype, "metadata": None})
    if [level["pandas_type"] for level in schema["column_indexes"]] != ["unicode"]:
        schema["column_indexes"] = []  # or the new name would be parsed as a number or a tuple, as the others are


def _add_to_datasets(schema: Any, field: Any) -> None:
    feature = {"dtype": str(getattr(field.type, "value_type", field.type)), "_type": "Value"}
    schema["info"]["features"][field.name] = [feature] if field.type.num_fields else feature


_JSON_SCHEMAS = {
    b"org.apache.spark.sql.parquet.row.metadata": _add_to_spark,
    b"pandas": _add_to_pandas,
    b"huggingface": _add_to_datasets,
}
