"""Thrift's compact protocol, in which a Parquet footer is written. It needs no IDL, so unknown fields are kept.

pyarrow can read a footer but not change it. Parquet uses no maps or sets, so they are left out.
"""

from typing import IO, Any, NamedTuple

_TRUE, _FALSE, _BYTE, _I16, I32, _I64, _DOUBLE, BINARY, LIST, _SET, _MAP, STRUCT = range(1, 13)
_LONG_LIST = 15  # in place of a length that follows in full


class Field(NamedTuple):
    type: int
    value: Any  # a list's is a Field too, of its items' type and their values


Struct = dict[int, Field]  # by field id


def read_struct(stream: IO[bytes], last: int | None = None) -> Struct:
    """All its fields, or those up to the one with the id `last`."""
    fields: Struct = {}
    number = 0
    while number != last and (header := stream.read(1)[0]):
        delta, kind = divmod(header, 16)
        number = number + delta if delta else _read(stream, _I16)
        fields[number] = Field(kind, None if kind in (_TRUE, _FALSE) else _read(stream, kind))
    return fields


def _read(stream: IO[bytes], kind: int) -> Any:
    if kind in (_I16, I32, _I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == STRUCT:
        return read_struct(stream)
    if kind == LIST:
        length, item_kind = divmod(stream.read(1)[0], 16)
        if length == _LONG_LIST:
            length = _read_varint(stream)
        return Field(item_kind, [_read(stream, item_kind) for _ in range(length)])
    return stream.read(8 if kind == _DOUBLE else 1)


def _read_varint(stream: IO[bytes]) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + (_read_varint(stream) << 7)


def encode(kind: int, value: Any) -> bytes:
    if kind in (_I16, I32, _I64):
        return _varint((value << 1) ^ (value >> 63))
    if kind == BINARY:
        return _varint(len(value)) + value
    if kind == STRUCT:
        return _encode_struct(value)
    if kind == LIST:
        length = len(value.value)
        header = bytes([min(length, _LONG_LIST) << 4 | value.type])
        if length >= _LONG_LIST:
            header += _varint(length)
        return header + b"".join(encode(value.type, item) for item in value.value)
    return value or b""  # a boolean field has its value in its type


def _encode_struct(fields: Struct) -> bytes:
    parts = []
    previous = 0
    for number, field in sorted(fields.items()):
        if 0 < number - previous < 16:
            parts.append(bytes([(number - previous) << 4 | field.type]))
        else:
            parts.append(bytes([field.type]) + encode(_I16, number))
        parts.append(encode(*field))
        previous = number
    return b"".join(parts) + b"\0"


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)
