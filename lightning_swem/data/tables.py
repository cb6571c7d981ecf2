"""A table of named columns, wherever it comes from, and choosing a column of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lightning_swem.errors import InputError, listing

Column = str | int  # a name, or a position from 0
Row = tuple[int, list[Any]]  # its number for messages, and the values of the columns that were asked for


@dataclass(frozen=True)
class Columns:
    """Which column plays which part. None stands for the column of that name; `group` is read only if it is given."""

    text: Column | None = None
    label: Column | None = None
    text_pair: Column | None = None
    group: Column | None = None


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    select: Callable[[list[str]], Iterator[Row]]  # streams the rows, with just these columns
    unit: str = "Line"  # what a row's number counts
    class_names: dict[str, list[str]] = field(default_factory=dict)  # for columns whose values index declared names

    def place(self, number: int) -> str:
        return f"{self.unit} {number:,} of {self.name}"

    def find(self, column: Column | None, role: str) -> str | None:
        """The name of `column` or, if none is given, of the one called `role` ("text", say), if it exists."""
        if column is None:
            return role if role in self.columns else None
        if isinstance(column, str) and column in self.columns:
            return column
        if str(column).isdecimal() and int(column) < len(self.columns):
            return self.columns[int(column)]
        return None

    def require(self, column: Column | None, role: str) -> str:
        name = self.find(column, role)
        if name is None:
            missing = f"{self.name} has no column {role if column is None else column!r}"
            flag = f"--{role.replace('_', '-')} (in Python, {role}=)"
            raise InputError(f"{missing}; choose one of {listing(self.columns)} with {flag}.")
        if self.columns.count(name) > 1:
            raise InputError(f"{self.name} has several columns called {name!r}; rename all but one.")
        return name

    def mapped(self, change: Callable[[dict[str, Any]], dict[str, Any] | None]) -> "Table":
        """With each row's values changed, or the row dropped where that gives None."""

        def select(columns: list[str]) -> Iterator[Row]:
            for number, values in self.select(self.columns):
                if (row := change(dict(zip(self.columns, values, strict=True)))) is not None:
                    yield number, [row.get(column) for column in columns]

        return replace(self, select=select)

    def checked_text(self, number: int, value: Any) -> str:
        if not isinstance(value, str):
            raise InputError(f"{self.place(number)} has {listing([value])} where a text should be.")
        return value

    def texts(self, columns: Mapping[str, Column | None]) -> Iterator[list[str]]:
        """Each row's texts, from the columns that are given by role."""
        rows = self.select([self.require(column, role) for role, column in columns.items()])
        return ([self.checked_text(number, text) for text in texts] for number, texts in rows)


def table_from_columns(name: str, columns: Mapping[Any, Any]) -> Table:
    """A table over a dict of lists or a pandas DataFrame."""
    by_name = {str(column): column for column in columns}

    def select(names: list[str]) -> Iterator[Row]:
        values: list[Sequence[Any]] = [list(columns[by_name[column]]) for column in names]
        if len(sizes := {len(column) for column in values}) > 1:
            raise InputError(f"The columns {listing(names)} of {name} differ in length: {listing(sorted(sizes))}.")
        return enumerate(map(list, zip(*values, strict=True)))

    return Table(name, [str(column) for column in columns], select, unit="Index")
