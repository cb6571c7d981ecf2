"""Rows as the user sees them: their texts, and their places in a file, where those that were left out count too."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from lightning_swem.core.notices import without_notices
from lightning_swem.data.parsing import Schema, read_split
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Rows, Table


def places_in_file(split: Split, table: Table, schema: Schema) -> Sequence[int]:
    """Of each row that was read so: from 0, as `predict` would give the table's rows."""
    if split.all_rows is None:
        return range(len(split))
    places = _usable_places(table, schema)
    if len(places) == len(split):
        return places
    firsts: dict[int, int] = {}  # the rows of each text were joined into its first
    for place, sides in zip(places, sides_by_row(split.all_rows.take(places)), strict=True):
        firsts.setdefault(hash(sides), place)
    return list(firsts.values())


def sides_by_row(split: Split) -> Iterator[tuple[str, ...]]:
    """Each row's text, and any pair."""
    return zip(split.texts, *([split.pairs] if split.pairs else []), strict=True)


def text_fields(sides: Sequence[str]) -> dict[str, str]:
    """A row's text or two, under the names that `train` looks for."""
    return dict(zip(("text", "text_pair"), sides, strict=False))


class _TableOfPlaces(Table):
    def text(self, number: int, values: Sequence[Any]) -> str:
        return str(number)


def _usable_places(table: Table, schema: Schema) -> list[int]:
    """Read it again, with each row's place for its text: a text may stand both in a usable row and in another."""

    def select(columns: list[str]) -> Rows:
        return ((place, values) for place, (_, values) in enumerate(table.select(columns)))

    same = {spec.name: getattr(table, spec.name) for spec in fields(Table) if spec.name != "read"}
    with without_notices():
        return list(map(int, read_split(_TableOfPlaces(**same, read=select), schema).texts))
