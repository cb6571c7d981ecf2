"""Reads labels as paths in a hierarchy: from one column with a separator, or from a column for each level."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import is_missing, without_zero_decimals
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Cells
from lightning_swem.tasks.task import UnfitLabelError
from lightning_swem.tasks.taxonomy import levels_of

DEFAULT_SEPARATOR = " > "


def join_levels(cells: Cells, names: list[str], separator: str) -> str | None:
    """Return the path in a row's level columns. It ends at a blank."""
    levels = ["" if is_missing(cell) else str(without_zero_decimals(cell)).strip() for cell in cells]
    depth = [*levels, ""].index("")
    if any(levels[depth:]):
        raise UnfitLabelError(cells[depth], f"a {listing([names[depth]])} for its lower levels")
    for level in levels:
        if len(levels_of(level, separator)) > 1:
            raise UnfitLabelError(level, f"a level without {separator!r}", "choose another separator with --hierarchy")
    return separator.join(levels[:depth]) or None


def check_nesting(paths: Sequence[str | None], names: list[str], separator: str, source: str) -> None:
    """Refuse level columns in which most rows' values occur under several parents. A few may, as "Other" does."""
    counts = Counter(tuple(levels_of(path, separator)) for path in paths if path)
    for depth in range(1, len(names)):
        parents = Counter(child for _, child in {path[depth - 1 : depth + 1] for path in counts if len(path) > depth})
        is_shared = Counter[bool]()
        for path, rows in counts.items():
            if len(path) > depth:
                is_shared[parents[path[depth]] > 1] += rows
        if is_shared[True] > is_shared[False]:
            raise InputError(
                f"The label columns of {source} do not nest: most rows' {names[depth]!r} occurs under more than one "
                f"{names[depth - 1]!r}. Name the widest level first; or train a model for each column; or, if they "
                "are a hierarchy even so, join them in one column and pass --hierarchy."
            )


def as_paths(split: Split, separator: str | None) -> Split:
    """Spell each label as its levels with the separator between them, whatever spaces were around that."""
    if separator is None or split.labels is None:
        return split
    if not split.task.is_exclusive or not separator:
        raise InputError("--hierarchy (hierarchy=) needs a separator, and one label a row.")

    def spell(label: object) -> str:
        return separator.join(levels_of(str(label), separator)) or str(label)

    paths = {label: label if label is None else spell(label) for label in set(split.labels)}
    classes = split.declared_classes and list(dict.fromkeys(map(spell, split.declared_classes)))
    return replace(
        split, labels=list(map(paths.__getitem__, split.labels)), declared_classes=classes, hierarchy=separator
    )
