"""Defines `Table`, the named columns that every reader gives, and the user's options for reading one."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import is_missing, to_nfc
from lightning_swem.core.notices import RowNotices
from lightning_swem.core.options import check_options
from lightning_swem.modeling.records import Template

Column = str | int  # a name, or a position from 0
Cells = list[Any]  # values as their source stores them, along a row or down a column
Record = dict[str, Any]  # a row by column name, or an object of a JSON file
Row = tuple[int, Cells]  # its number for messages, and the values of the columns that were asked for
Rows = Iterator[Row]

# The flags that training and scoring share.
COLUMN_HELP = {
    "text": "the text column: a name, a position from 0, or several with commas (default: text, or a guess)",
    "label": "the label column, or several of zeros and ones with commas (default: label, or a guess)",
    "label_separator": "what stands between the labels of a row that has several",
}
READING_HELP = {
    "format": "the file's format (default: detected)",
    "separator": "the character between its columns, or tab (default: detected)",
    "encoding": "its encoding, such as utf-8 or cp1251 (default: detected)",
    "header": "whether its first row names the columns (default: detected)",
    "sheet": "a workbook's sheet: a name, or a position from 0 (default: the longest)",
}

# What people call their columns, in the form that `normalise_name` gives.
_TEXT = """text texts body content message sentence review comment description document tweet utterance query question
    post abstract input txt fulltext reviewtext commenttext messagetext textbody subject title headline"""
_LABEL = """label labels category categories class classes target intent sentiment topic topics tag tags emotion y
    labeltext labelname classname"""
_PAIR = "premise hypothesis question answer query passage claim evidence context response sentence anchor"
_EXAMPLES = "patterns examples utterances samples phrases trainingphrases queries questions sentences texts text"
TEXT_NAMES = set(_TEXT.split())
LABEL_NAMES = set(_LABEL.split())
PAIR_NAMES = set(_PAIR.split())
EXAMPLE_NAMES = _EXAMPLES.split()  # for the list of a class's texts, the most likely first
KNOWN_NAMES = TEXT_NAMES | LABEL_NAMES | {"id", "textpair"}

SAMPLE_ROWS = 1000
_SAMPLE_CHARACTERS = 2000  # of each value
_MAX_CHOICES = 16  # columns that an error lists
_MAX_FIELD_DEPTH = 8
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class Columns:
    """Names the column of each role. With None, the text and label are guessed; the others are not read."""

    text: Column | Sequence[Column] | None = None
    label: Column | None = None
    text_pair: Column | None = None
    group: Column | None = None
    weight: Column | None = None
    time: Column | None = None
    features: Column | Sequence[Column] | None = None
    by: Column | None = None

    def given(self) -> dict[str, Any]:
        return {role: column for role, column in vars(self).items() if column is not None}

    def names(self) -> tuple[Column, ...]:
        """Return all that is given, with a list's columns one by one."""
        lists = (given if isinstance(given, list | tuple) else [given] for given in self.given().values())
        return tuple(name for names in lists for name in names)


@dataclass(frozen=True)
class Reading:
    """Says how a file was saved, as far as the user knows, and what is wanted of it. None leaves it to be detected."""

    format: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: Column | None = None
    expected: tuple[Column, ...] = ()  # columns that were named, which help to find the header
    needs_columns: bool = True  # or else lines of plain text will do
    is_lenient: bool = False  # a row that cannot be read is reported, and has no values
    has_pairs: bool = False  # whether plain lines hold two texts each

    def __post_init__(self) -> None:
        check_options({"format": self.format, "header": self.header})
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
                raise InputError(f"separator must be one character other than a quote, or tab, not {separator!r}.")
            object.__setattr__(self, "separator", separator)
        try:
            codecs.getincrementaldecoder(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")  # which refuses codecs that are not for text, such as base64
        except (LookupError, TypeError, ValueError):
            raise InputError(f"encoding must be a name such as utf-8 or cp1251, not {self.encoding!r}.") from None

    def reject(self, notices: RowNotices, number: int, fault: str, advice: str = "") -> None:
        """Raise for a row that cannot be read or, if the reading is lenient, only report it."""
        if not self.is_lenient:
            ending = f"; {advice}." if advice else "."
            raise InputError(f"{notices.place(number)} {fault}{ending}")
        notices.add(number, fault)


@dataclass(frozen=True)
class LeftOut:
    """Stands for the label of a row that is not to be trained or scored on."""

    reason: str  # continues a sentence about the row


@dataclass(frozen=True)
class Table:
    """Streams the rows of a source, any number of times. A nested field counts as a column under its dotted name."""

    notices: RowNotices
    columns: list[str]
    read: Callable[[list[str]], Rows]  # streams the rows, with just these top-level columns
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column, where the source declares classes
    in_memory: bool = False  # so that a missing value is the caller's to mend
    questions: list[str] | None = None  # in an annotation tool's export, the columns that are known to hold answers
    has_own_names: bool = True  # False where the source names no columns, as plain lines do, and the names are ours

    @property
    def name(self) -> str:
        return self.notices.name

    @cached_property
    def sample(self) -> dict[str, Cells]:
        """The first rows of each column, with long texts cut short."""
        sample: dict[str, Cells] = {name: [] for name in self.columns}
        for _, values in islice(self.read(list(sample)), SAMPLE_ROWS):
            for cells, value in zip(sample.values(), values, strict=True):
                cells.append(value[:_SAMPLE_CHARACTERS] if isinstance(value, str | bytes) else value)
        return sample

    @cached_property
    def nested(self) -> dict[str, tuple[str, ...]]:
        """The column and keys of each field within the sample's objects, by dotted name."""
        paths = (path for name, cells in self.sample.items() for cell in cells for path in _field_paths(cell, (name,)))
        return {".".join(map(str, path)): path for path in dict.fromkeys(paths)}

    def sample_of(self, name: str) -> Cells:
        """Return the sample of a column or of a nested field."""
        column, *keys = self._path(name)
        return [_get_field(value, keys) for value in self.sample[column]]

    def select(self, names: list[str]) -> Rows:
        """Stream the rows, with the values of these columns or nested fields."""
        if set(names) <= set(self.columns):
            return self.read(names)
        paths = list(map(self._path, names))
        keys = [path[1:] for path in paths]
        rows = self.read([path[0] for path in paths])
        return ((number, list(map(_get_field, values, keys))) for number, values in rows)

    def _path(self, name: str) -> tuple[str, ...]:
        return (name,) if name in self.columns else self.nested[name]

    def find_name(self, name: str) -> str | None:
        """Return the column or nested field of that name, spelled exactly so or else nearly so."""
        names = self.columns
        if name not in names and "." in name and self.has_own_names:
            names = [*names, *self.nested]
        if name in names:
            return name
        alike = {column for column in names if normalise_name(column) == normalise_name(name) != ""}
        return alike.pop() if len(alike) == 1 else None

    def find(self, column: Column) -> str | None:
        """Return the column of that name or position."""
        if isinstance(column, str) and (name := self.find_name(column)) is not None:
            return name
        is_position = re.fullmatch("[0-9]{1,9}", str(column)) and int(column) < len(self.columns)
        return self.columns[int(column)] if is_position else None

    def require(self, column: Column, role: str) -> str:
        name = self.find(column)
        if name is None:
            raise InputError(f"{self.name} has no column {column!r}; {self.choices(role)}.")
        if self.columns.count(name) > 1:
            raise InputError(f"{self.name} has several columns called {name!r}; rename all but one.")
        return name

    def require_all(self, given: Column | Sequence[Column], role: str) -> list[str]:
        """Find one column, or several that come in a list or with commas between them."""
        if isinstance(given, str | int):
            given = [given] if self.find(given) or isinstance(given, int) else given.split(",")
        return [self.require(part, role) for part in given]

    def choices(self, role: str) -> str:
        """Return the advice that ends an error about a missing column."""
        names = [*self.columns, *self.nested] if self.has_own_names else self.columns
        return f"choose one of {listing(names, _MAX_CHOICES)} with {flag_for(role)}"

    def records(self) -> Iterator[tuple[int, Record]]:
        """Stream the rows with all their columns, by name."""
        names = list(dict.fromkeys(self.columns))
        return ((number, dict(zip(names, values, strict=True))) for number, values in self.read(names))

    def mapped(self, change: Callable[[Record], Record | None]) -> "Table":
        """Change each row, or drop it where `change` gives None. The first changed row names the columns."""

        def records() -> Iterator[tuple[int, Record]]:
            changed = ((number, change(record)) for number, record in self.records())
            return ((number, record) for number, record in changed if record is not None)

        columns = [name for _, record in islice(records(), 1) for name in record]
        return replace(self, columns=columns, read=table_from_records(self.notices, columns, records).read)

    def text(self, number: int, values: Cells, template: Template | None = None) -> str:
        """Return a row's text, from its values in one or more columns."""
        text = values[0]
        if len(values) > 1:
            texts = [None if is_missing(value) else self._as_text(number, value) for value in values]
            if template:
                text = template.render_texts([text or "" for text in texts])
            else:
                text = "\n".join(text for text in texts if text is not None)
        elif template or not isinstance(text, str):
            text = self._as_text(number, text)
            text = template.render_texts([text]) if template else text
        if len(text) > limits.TEXT_CHARACTERS:
            raise long_text_error(self.notices, number)
        return text

    def _as_text(self, number: int, value: object) -> str:
        if isinstance(value, str):
            return value
        if self.in_memory:
            raise InputError(f"{self.notices.place(number)} has {listing([value])} where a text should be.")
        if is_missing(value):
            self.notices.add(number, "has no text, so it is read as an empty one")
            return ""
        self.notices.add(number, f"has a value of type {type(value).__name__} for its text, which is read as text")
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def table_from_records(
    notices: RowNotices,
    columns: list[str],
    records: Callable[[], Iterable[tuple[int, Record]]],
    class_column: str | None = None,
) -> Table:
    """Make a table of numbered records. With `class_column`, that column holds classes, and the names are ours."""

    def read(names: list[str]) -> Rows:
        return ((number, [record.get(name) for name in names]) for number, record in records())

    return Table(notices, columns, read, {class_column: []} if class_column else {}, has_own_names=not class_column)


def table_from_columns(name: str, columns: Any, *, in_memory: bool = True, has_own_names: bool = True) -> Table:
    """Make a table of a dict of sequences or of a pandas DataFrame."""
    if isinstance(columns, Mapping):
        columns = {key: _as_list(values) for key, values in columns.items()}
    keys = {str(key): key for key in columns}

    def read(names: list[str]) -> Rows:
        values = [_as_list(columns[keys[name]]) for name in names]
        sizes = set(map(len, values))
        if len(sizes) > 1:
            raise InputError(f"The columns {listing(names)} of {name} differ in length: {listing(sorted(sizes))}.")
        return enumerate(map(list, zip(*values, strict=True)))

    names = list(map(str, columns))
    return Table(RowNotices(name, "Index"), names, read, in_memory=in_memory, has_own_names=has_own_names)


def _as_list(values: object) -> Cells:
    if type(values) is list:
        return values
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        raise InputError(f"A column must hold a value for each row, but one is {listing([values])}.")
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)


def normalise_name(name: object) -> str:
    """Return a column's name without what people vary: case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", to_nfc(name)).casefold()


def field_name(name: str) -> str:
    """Return the normalised last part of a dotted name."""
    return normalise_name(name.rpartition(".")[2])


def flag_for(role: str) -> str:
    return f"--{role}" if role in ("id", "by") else f"--{role.replace('_', '-')} (in Python, {role}=)"


def long_text_error(notices: RowNotices, number: int) -> InputError:
    limit = f"the limit of {limits.TEXT_CHARACTERS:,} characters for a text"
    return InputError(f"{notices.place(number)} is longer than {limit}; split it, or check the file's format.")


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1  # pandas holds Arrow's lists as arrays


def _get_field(value: Any, keys: Sequence[str]) -> object:
    """Return the value under those keys, or None. A list of objects gives the list of their values."""
    for key in keys:
        if isinstance(value, Mapping):
            value = value.get(key)
        elif is_list(value):
            value = [item.get(key) for item in value if isinstance(item, Mapping)]
        else:
            return None
    return value


def _field_paths(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for item in value if is_list(value) else [value]:
        if isinstance(item, Mapping) and len(path) <= _MAX_FIELD_DEPTH:
            for key, inner in item.items():
                yield (*path, key)
                yield from _field_paths(inner, (*path, key))
