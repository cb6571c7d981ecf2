"""Reads a `Cascade`'s log among the data. Its labels are a teacher's, and only its random rows may be scored."""

from dataclasses import replace

import numpy as np

from lightning_swem.core.call_log import REASON, UNSURE
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.data.parsing import Schema, read_split, read_splits
from lightning_swem.data.splits import CHOSEN, Split
from lightning_swem.data.tables import Table
from lightning_swem.tasks.labels import every_label


def read_splits_and_logs(tables: dict[str, Table], schema: Schema) -> dict[str, Split]:
    """Call `read_splits`, and move the training rows that a cascade was unsure of to the split `CHOSEN`."""
    logs = [name for name, table in tables.items() if REASON in table.columns and name != "unlabeled"]
    splits = read_splits(tables, replace(schema, keeps_positions=True) if logs else schema)
    for name in logs:
        split = splits[name]
        reasons = _reasons(tables[name], split)
        soft_labels = [
            tuple((part, 1.0) for part in every_label([label])) if isinstance(reason, str) and reason else None
            for label, reason in zip(split.require_labels(), reasons, strict=True)
        ]
        split = replace(split, soft_labels=soft_labels)
        if name == "train":
            split = replace(split, declared_classes=split.classes())
            splits[CHOSEN] = replace(split.take(np.flatnonzero(reasons == UNSURE)), name="")
        splits[name] = split.take(np.flatnonzero(reasons != UNSURE))
    return splits


def read_for_scoring(table: Table, schema: Schema) -> Split:
    """Call `read_split`, and leave out the rows that a cascade was unsure of, which are harder than its traffic."""
    if REASON not in table.columns:
        return read_split(table, schema)
    split = read_split(table, replace(schema, keeps_positions=True))
    kept = np.flatnonzero(_reasons(table, split) != UNSURE)
    if not len(kept):
        raise InputError(f"{split.name} is a cascade's log with no sampled rows yet, and only those can be scored.")
    notice(
        f"{split.name} is a cascade's log, so its labels are the teacher's. "
        f"The {len(split) - len(kept):,} rows that were not sampled at random are left out."
    )
    return split.take(kept)


def _reasons(table: Table, split: Split) -> np.ndarray:
    """Return why the teacher was asked about each row. It is None in another file's rows, the user's own."""
    cells = [cell for _, (cell,) in table.select([REASON])]
    return np.array(cells, object)[split.positions]
