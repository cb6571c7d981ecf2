"""Reads a `Cascade`'s log among the data. Its labels are a teacher's, and only its random rows may be scored."""

from dataclasses import replace

import numpy as np

from lightning_swem.core.call_log import REASON, UNSURE
from lightning_swem.data.corpus import CHOSEN
from lightning_swem.data.parsing import Schema, read_splits
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Table
from lightning_swem.tasks.labels import every_label


def read_splits_and_logs(tables: dict[str, Table], schema: Schema) -> dict[str, Split]:
    """Call `read_splits`, and move the training rows that a cascade was unsure of to the split `CHOSEN`."""
    logs = [name for name, table in tables.items() if REASON in table.columns and name != "unlabeled"]
    splits = read_splits(tables, replace(schema, keeps_positions=True) if logs else schema)
    for name in logs:
        split = splits[name]
        cells = [cell for _, (cell,) in tables[name].select([REASON])]  # None in another file's rows, the user's own
        reasons = np.array(cells, object)[split.positions]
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
