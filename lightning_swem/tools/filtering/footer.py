"""Edits a Parquet file's footer, so that a filtered shard keeps its schema.

Arrow cannot hold every Parquet type. It wraps an INT96 timestamp around or cuts its nanoseconds, writes either all
timestamps as INT96 or none, and forgets annotations such as ENUM and VARIANT. So it is told that such columns are plain
bytes and integers, and the file that it writes gets the input's schema back. pyarrow can read a footer but not change
one, so this module has Thrift's compact protocol too, without an IDL: unknown fields are kept.
"""

import base64
import io
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow
from pyarrow import parquet
from pyarrow.pandas_compat import get_logical_type

# A Thrift struct has each field's type and value by its id. A list's value is its items' type and the items. Integers
# stay zigzag-encoded, which doubles one that is not negative.
Struct = dict[int, tuple[int, Any]]
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_LONG_LIST = 15  # in place of a length that follows in full

# The ids of fields in the format's parquet.thrift.
_SCHEMA = 2  # of FileMetaData
_ROW_GROUPS = 4
_COLUMNS = 1  # of RowGroup
_META_DATA = 3  # of ColumnChunk
_PATH_IN_SCHEMA = 3  # of ColumnMetaData
_TYPE = 1  # of ColumnMetaData and SchemaElement
_TYPE_LENGTH = 2
_NAME = 4
_NUM_CHILDREN = 5
_CONVERTED_TYPE = 6
_LOGICAL_TYPE = 10

_TWELVE_BYTES: Struct = {_TYPE: (_I32, 2 * 7), _TYPE_LENGTH: (_I32, 2 * 12)}  # 7 is FIXED_LEN_BYTE_ARRAY
_MAGIC = b"PAR1"
_LOSSLESS_TYPES = ("NONE", "STRING", "INT", "DATE", "TIME", "TIMESTAMP")  # Arrow writes their values as it read them
_SPARK_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_SPARK_TYPES = {"int64": "long", "bool": "boolean"}  # where its name is not Arrow's
# Their readers fall back on the Parquet schema if these copies are absent, and miss columns if they are stale.
_DROPPED_KEYS = (b"parquet.avro.schema", b"avro.schema", b"iceberg.schema", b"pig.schema")


def is_opaque(leaf: parquet.ColumnSchema) -> bool:
    """Return whether the column must be read as its physical type to be copied exactly."""
    return leaf.physical_type == "INT96" or leaf.logical_type.type not in _LOSSLESS_TYPES


def is_stored_alike(original: parquet.ColumnSchema, written: parquet.ColumnSchema) -> bool:
    """Return whether the pages of the column `written` are valid under the `original`'s schema."""
    return (
        written.physical_type == original.physical_type.replace("INT96", "FIXED_LEN_BYTE_ARRAY")
        and written.max_definition_level == original.max_definition_level
        and written.max_repetition_level == original.max_repetition_level
    )


def lossless_metadata(path: Path, metadata: parquet.FileMetaData) -> parquet.FileMetaData:
    """Return the file's `metadata`, changed so that Arrow converts no value."""
    if not any(map(is_opaque, metadata.schema)):
        return metadata
    footer, _ = _read_footer(path)
    for column, (element, _) in zip(metadata.schema, _leaves(_items(footer, _SCHEMA)), strict=True):
        if is_opaque(column):
            element.pop(_CONVERTED_TYPE, None)
            element.pop(_LOGICAL_TYPE, None)
        if column.physical_type == "INT96":
            element |= _TWELVE_BYTES
    return parquet.read_metadata(io.BytesIO(_MAGIC + _encode_footer(footer)))


def restore_schema(output: IO[bytes], source: Path) -> None:
    """Give a finished file the schema of `source`, followed by the columns that it has added to those."""
    root, *original = _items(_read_footer(source, last=_SCHEMA)[0], _SCHEMA)
    output.flush()
    footer, start = _read_footer(Path(output.name))
    schema = _items(footer, _SCHEMA)
    rest = iter(schema[1:])
    list(_leaves_below(root, rest))  # skips the input's columns
    schema[:] = [root | {_NUM_CHILDREN: schema[0][_NUM_CHILDREN]}, *original, *rest]
    output.seek(start)
    output.write(_encode_footer(footer))
    output.truncate()


def _read_footer(path: Path, last: int | None = None) -> tuple[Struct, int]:
    """Return the footer, up to any field `last`, and its offset."""
    with path.open("rb") as file:
        file.seek(-8, io.SEEK_END)
        start = file.seek(-8 - int.from_bytes(file.read(4), "little"), io.SEEK_END)
        return _read_struct(file, last), start


def _encode_footer(footer: Struct) -> bytes:
    """Return the end of a file. Each column chunk repeats its column's type and path, so the schema sets those."""
    leaves = list(_leaves(_items(footer, _SCHEMA)))
    for group in _items(footer, _ROW_GROUPS):
        for chunk, (element, path) in zip(_items(group, _COLUMNS), leaves, strict=True):
            chunk[_META_DATA][1].update({_TYPE: element[_TYPE], _PATH_IN_SCHEMA: (_LIST, (_BINARY, path))})
    encoded = _encode(_STRUCT, footer)
    return encoded + len(encoded).to_bytes(4, "little") + _MAGIC


def _items(struct: Struct, field: int) -> list[Struct]:
    return struct[field][1][1]


def _leaves(schema: list[Struct]) -> Iterator[tuple[Struct, list[bytes]]]:
    return _leaves_below(schema[0], iter(schema[1:]))


def _leaves_below(group: Struct, elements: Iterator[Struct]) -> Iterator[tuple[Struct, list[bytes]]]:
    """Yield the leaves with their paths, and consume their `elements`. A schema is a tree, listed depth first."""
    for _ in range(group.get(_NUM_CHILDREN, (_I32, 0))[1] // 2):
        child = next(elements)
        for leaf, path in list(_leaves_below(child, elements)) or [(child, [])]:
            yield leaf, [child[_NAME][1], *path]


def _read_struct(stream: IO[bytes], last: int | None = None) -> Struct:
    struct = {}
    field = 0
    while field != last and (header := stream.read(1)[0]):
        delta, kind = divmod(header, 16)
        field = field + delta if delta else _read_varint(stream) // 2
        struct[field] = kind, b"" if kind in (_TRUE, _FALSE) else _read(stream, kind)  # a bool's value is its type
    return struct


def _read(stream: IO[bytes], kind: int) -> object:
    """Read one value. Parquet uses no maps or sets."""
    if kind in (_I16, _I32, _I64):
        return _read_varint(stream)
    if kind == _BINARY:
        return stream.read(_read_varint(stream))
    if kind == _STRUCT:
        return _read_struct(stream)
    if kind == _LIST:
        length, item_kind = divmod(stream.read(1)[0], 16)
        if length == _LONG_LIST:
            length = _read_varint(stream)
        return item_kind, [_read(stream, item_kind) for _ in range(length)]
    return stream.read(8 if kind == _DOUBLE else 1)


def _read_varint(stream: IO[bytes]) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + (_read_varint(stream) << 7)


def _encode(kind: int, value: Any) -> bytes:
    if kind in (_I16, _I32, _I64):
        return _varint(value)
    if kind == _BINARY:
        return _varint(len(value)) + value
    if kind == _LIST:
        item_kind, items = value
        header = bytes([min(len(items), _LONG_LIST) << 4 | item_kind])
        if len(items) >= _LONG_LIST:
            header += _varint(len(items))
        return header + b"".join(_encode(item_kind, item) for item in items)
    if kind != _STRUCT:
        return value
    parts = []
    previous = 0
    for field, (field_kind, content) in sorted(value.items()):
        delta = field - previous
        parts.append(bytes([delta << 4 | field_kind]) if delta < 16 else bytes([field_kind]) + _varint(2 * field))
        parts.append(_encode(field_kind, content))
        previous = field
    return b"".join(parts) + b"\0"


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def add_to_schema_copies(metadata: dict[bytes, bytes] | None, fields: list[pyarrow.Field]) -> dict[bytes, bytes]:
    """Return the key-value metadata, with the fields added to the copies of the schema that libraries keep there."""
    updated = {key: value for key, value in (metadata or {}).items() if key not in _DROPPED_KEYS or not fields}
    if b"ARROW:schema" in updated:
        schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(updated[b"ARROW:schema"])))
        schema = pyarrow.schema([*schema, *fields], add_to_schema_copies(schema.metadata, fields))
        updated[b"ARROW:schema"] = base64.b64encode(schema.serialize())
    for key in (_SPARK_KEY, b"pandas", b"huggingface"):
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # a form that we do not know stays as it is
            for field in fields:
                updated[key] = _add_to_json_schema(key, updated[key], field)
    return updated


def _add_to_json_schema(key: bytes, content: bytes, field: pyarrow.Field) -> bytes:
    schema = json.loads(content)
    name = field.name
    is_list = field.type.num_fields
    scalar_type = str(field.type.value_type if is_list else field.type)
    if key == _SPARK_KEY:
        kind: object = _SPARK_TYPES.get(scalar_type, scalar_type)
        if is_list:
            kind = {"type": "array", "elementType": kind, "containsNull": True}
        schema["fields"].append({"name": name, "type": kind, "nullable": True, "metadata": {}})
    elif key == b"pandas":
        kind = get_logical_type(field.type)
        dtype = kind if kind in ("float64", "int64", "bool") else "object"
        column = {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        schema["columns"].append(column)
        if [level["pandas_type"] for level in schema["column_indexes"]] != ["unicode"]:
            schema["column_indexes"] = []  # or the new name would be parsed as a number or a tuple, as the others are
    else:
        feature = {"dtype": scalar_type, "_type": "Value"}
        schema["info"]["features"][name] = [feature] if is_list else feature
    return json.dumps(schema).encode()
