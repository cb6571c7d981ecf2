"""A table of named columns, wherever it comes from, and what the user has said about reading it."""

import codecs
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import composed, is_missing
from lightning_swem.core.notices import RowNotices
from lightning_swem.core.options import check_options

Column = str | int  # a name, or a position from 0
Row = tuple[int, list[Any]]  # its number for messages, and the values of the columns that were asked for
Rows = Generator[Row, None, None]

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

SAMPLE_ROWS = 1000
_SAMPLE_CHARACTERS = 2000  # of each value
_MOST_CHOICES, _DEEPEST_FIELD = 16, 8
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class Columns:
    """Which column plays which part. With None, the text and label are guessed; `group` and `weight` are not read."""

    text: Column | None = None
    label: Column | None = None
    text_pair: Column | None = None
    group: Column | None = None
    weight: Column | None = None

    def given(self) -> dict[str, Column]:
        return {role: column for role, column in vars(self).items() if column is not None}


@dataclass(frozen=True)
class Reading:
    """How a file was saved, as far as the user has said, and what is wanted of it. None leaves it to be detected."""

    format: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: Column | None = None
    expected: tuple[Column, ...] = ()  # columns that were named, which help to find the header
    needs_columns: bool = True  # or else lines of plain text will do
    is_lenient: bool = False  # a row that cannot be read is reported, and has no values

    def __post_init__(self) -> None:
        check_options({"format": self.format, "header": self.header})
        if self.separator is not None:
            object.__setattr__(self, "separator", separator := _SEPARATOR_NAMES.get(self.separator, self.separator))
            if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
                raise InputError(f"separator must be one character other than a quote, or tab, not {separator!r}.")
        try:
            codecs.getincrementaldecoder(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            raise InputError(f"encoding must be a name such as utf-8 or cp1251, not {self.encoding!r}.") from None

    def reject(self, notices: RowNotices, number: int, fault: str, advice: str = "") -> None:
        """Raise for a row that cannot be read, unless the job must go on."""
        if not self.is_lenient:
            raise InputError(f"{notices.place(number)} {fault}{advice and '; '}{advice}.")
        notices.add(number, fault)


def simplified(name: Any) -> str:
    """A column's name, without what people vary: case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", composed(name)).casefold()


def flag_for(role: str) -> str:
    return "--id" if role == "id" else f"--{role.replace('_', '-')} (in Python, {role}=)"


@dataclass(frozen=True)
class LeftOut:
    """Stands for the label of a row that is no example."""

    reason: str  # continues a sentence about the row


@dataclass(frozen=True)
class Table:
    notices: RowNotices
    columns: list[str]
    read: Callable[[list[str]], Rows]  # streams the rows, with just these columns
    class_names: dict[str, list[str]] = field(
        default_factory=dict
    )  # of the columns that hold classes, if any are declared
    in_memory: bool = False  # so that a missing value is the caller's to mend
    questions: list[str] | None = None  # in an annotation tool's export, the columns that are known to hold answers
    has_own_names: bool = True  # False where the source names no columns, as plain lines do, and the names are ours

    @property
    def name(self) -> str:
        return self.notices.name

    @cached_property
    def sample(self) -> dict[str, list[Any]]:
        """The first rows of each column, with long texts cut short."""
        names = list(dict.fromkeys(self.columns))
        with closing(self.select(names)) as rows:
            short = [[_shortened(value) for value in values] for _, values in islice(rows, SAMPLE_ROWS)]
        return {name: [values[position] for values in short] for position, name in enumerate(names)}

    @cached_property
    def nested(self) -> dict[str, tuple[str, ...]]:
        """By dotted name, the column and keys of each field within the sample's objects."""
        paths = (path for name, values in self.sample.items() for value in values for path in _paths(value, (name,)))
        return {".".join(map(str, path)): path for path in dict.fromkeys(paths)}

    def sampled(self, name: str) -> list[Any]:
        """The sample of a column or of a nested field."""
        if name in self.sample:
            return self.sample[name]
        column, *keys = self.nested[name]
        return [field_of(value, keys) for value in self.sample[column]]

    def select(self, names: list[str]) -> Rows:
        """Stream the rows, with the values of these columns or nested fields."""
        if set(names) <= set(self.columns):
            return self.read(names)
        paths = [(name,) if name in self.columns else self.nested[name] for name in names]
        return (
            (number, [field_of(value, path[1:]) for value, path in zip(values, paths, strict=True)])
            for number, values in self.read([path[0] for path in paths])
        )

    def named(self, name: Column) -> str | None:
        """The column or nested field of that name, spelled exactly so or else nearly so."""
        if name in self.columns:
            return str(name)
        names = [*self.columns, *self.nested] if "." in str(name) and self.has_own_names else self.columns
        if name in names:
            return str(name)
        alike = {column for column in names if simplified(column) == simplified(name) != ""}
        return alike.pop() if len(alike) == 1 else None

    def find(self, column: Column) -> str | None:
        """The column of that name or position."""
        if isinstance(column, str) and (name := self.named(column)) is not None:
            return name
        is_position = re.fullmatch("[0-9]{1,9}", str(column)) and int(column) < len(self.columns)
        return self.columns[int(column)] if is_position else None

    def require(self, column: Column, role: str) -> str:
        if (name := self.find(column)) is None:
            raise InputError(f"{self.name} has no column {column!r}; {self.choices(role)}.")
        if self.columns.count(name) > 1:
            raise InputError(f"{self.name} has several columns called {name!r}; rename all but one.")
        return name

    def choices(self, role: str) -> str:
        """The end of an error about a missing column."""
        names = [*self.columns, *self.nested] if self.has_own_names else self.columns
        return f"choose one of {listing(names, _MOST_CHOICES)} with {flag_for(role)}"

    def require_all(self, given: Column | Sequence[Column], role: str) -> list[str]:
        """One column, or several: in a list, or with commas between them."""
        if isinstance(given, str | int):
            given = [given] if self.find(given) or isinstance(given, int) else given.split(",")
        return [self.require(part, role) for part in given]

    def mapped(self, change: Callable[[dict[str, Any]], dict[str, Any] | None]) -> "Table":
        """With each row changed, or dropped where that gives None. Its columns are the first changed row's."""

        def changed() -> Iterator[tuple[int, dict[str, Any]]]:
            for number, values in self.select(self.columns):
                if (row := change(dict(zip(self.columns, values, strict=True)))) is not None:
                    yield number, row

        def select(columns: list[str]) -> Rows:
            return ((number, [row.get(column) for column in columns]) for number, row in changed())

        return replace(self, columns=list(next(changed(), (0, dict[str, Any]()))[1]), read=select)

    def text(self, number: int, values: Sequence[Any]) -> str:
        """A row's text, from its values in one or more columns."""
        text = values[0]
        if len(values) > 1:
            text = "\n".join(self._as_text(number, value) for value in values if not is_missing(value))
        elif not isinstance(text, str):
            text = self._as_text(number, text)
        if len(text) > limits.TEXT_CHARACTERS:
            raise refuse_long_text(self.notices, number)
        return text

    def _as_text(self, number: int, value: Any) -> str:
        if isinstance(value, str):
            return value
        if self.in_memory:
            raise InputError(f"{self.notices.place(number)} has {listing([value])} where a text should be.")
        if is_missing(value):
            self.notices.add(number, "has no text, so it is read as an empty one")
            return ""
        self.notices.add(number, f"has a value of type {type(value).__name__} for its text, which is read as text")
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def refuse_long_text(notices: RowNotices, number: int) -> InputError:
    limit = f"the limit of {limits.TEXT_CHARACTERS:,} characters for a text"
    return InputError(f"{notices.place(number)} is longer than {limit}; split it, or check the file's format.")


def field_of(value: Any, keys: Sequence[str]) -> Any:
    """The value under those keys, or None. From a list of objects, it is the list of their values."""
    for key in keys:
        if isinstance(value, Mapping):
            value = value.get(key)
        elif is_list(value):
            value = [item.get(key) for item in value if isinstance(item, Mapping)]
        else:
            return None
    return value


def _paths(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for item in value if is_list(value) else [value]:
        if isinstance(item, Mapping) and len(path) <= _DEEPEST_FIELD:
            for key, inner in item.items():
                yield (*path, key)
                yield from _paths(inner, (*path, key))


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1  # pandas holds Arrow's lists as arrays


def _shortened(value: Any) -> Any:
    return value[:_SAMPLE_CHARACTERS] if isinstance(value, str | bytes) else value


def table_from_columns(
    name: str, columns: Mapping[Any, Any], *, in_memory: bool = True, has_own_names: bool = True
) -> Table:
    """A table over a dict of sequences or a pandas DataFrame."""
    by_name = {str(column): _as_list(columns[column]) if isinstance(columns, Mapping) else column for column in columns}

    def select(names: list[str]) -> Rows:
        values = [by_name[name] if isinstance(columns, Mapping) else list(columns[by_name[name]]) for name in names]
        if len(sizes := {len(column) for column in values}) > 1:
            raise InputError(f"The columns {listing(names)} of {name} differ in length: {listing(sorted(sizes))}.")
        yield from enumerate(map(list, zip(*values, strict=True)))

    names = [str(column) for column in columns]
    return Table(RowNotices(name, "Index"), names, select, in_memory=in_memory, has_own_names=has_own_names)


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        raise InputError(f"A column must hold a value for each row, but one is {listing([values])}.")
    return values.to_pylist() if hasattr(values, "to_pylist") else values if type(values) is list else list(values)
