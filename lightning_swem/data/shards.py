"""Several tables as one. Whatever is said of a row names the shard that it is in."""

from dataclasses import dataclass, field

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import RowNotices
from lightning_swem.data.tables import Column, Rows, Table

_STRIDE = 1 << 40  # a row's number is its shard's times this, plus its own in the shard


def name_of_several(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"


def joined(shards: list[Table]) -> Table:
    """Their rows in turn. The formats may differ, and so may the order of the columns."""
    if len(shards) == 1:
        return shards[0]

    def select(columns: list[str]) -> Rows:
        for index, shard in enumerate(shards):
            own = list(map(shard.named, columns))
            present = [name for name in own if name is not None]
            for number, values in shard.select(present or shard.columns[:1]):
                if len(present) < len(own):
                    cells = iter(values)
                    values = [None if name is None else next(cells) for name in own]
                yield index * _STRIDE + number, values

    first, class_names = shards[0], dict[str, list[str]]()
    later = dict.fromkeys(name for shard in shards[1:] for name in shard.columns if first.named(name) is None)
    for shard in shards:
        for column, names in shard.class_names.items():
            class_names[column] = list(dict.fromkeys([*class_names.get(column, ()), *names]))
    columns, has_own_names = [*first.columns, *later], any(shard.has_own_names for shard in shards)
    return _Joined(_ShardNotices(shards), columns, select, class_names, has_own_names=has_own_names, shards=shards)


@dataclass(frozen=True)
class _Joined(Table):
    shards: list[Table] = field(default_factory=list)

    def require(self, column: Column, role: str) -> str:
        """A column that is used must be in every shard. One that an export's unwrapping has made is in none."""
        name = super().require(column, role)
        lacking = [shard for shard in self.shards if shard.named(name) is None]
        if 0 < len(lacking) < len(self.shards) and self.questions is None:
            problem = f"{lacking[0].name} has no column {name!r}, only {listing(lacking[0].columns)}"
            raise InputError(f"{problem}; every shard needs the column of the {role}.")
        return name


class _ShardNotices(RowNotices):
    def __init__(self, shards: list[Table]) -> None:
        super().__init__(name_of_several([shard.name for shard in shards]))
        self._of_shards = [shard.notices for shard in shards]

    def place(self, number: int) -> str:
        return self._of_shards[number // _STRIDE].place(number % _STRIDE)

    def sum_up(self) -> None:
        for notices in self._of_shards:
            notices.sum_up()
        super().sum_up()
