"""What a run reads, for the check that it writes over none of it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_swem.data.overwriting import is_replaced_by, refuse_overwriting
from lightning_swem.runs.output import CHECKPOINTS
from lightning_swem.runs.recipes import DATA_VARIABLE, DatasetChoices

_KEPT_IN_THE_MODEL = ("from_model", "tokenizer", "codebook")


def protect_inputs(
    sources: Sequence[Any], options: Mapping[str, Any], *outputs: Path, recipe: DatasetChoices | None = None
) -> list[Path]:
    """`options` are fields of `Settings`. A run may replace the model that it takes weights, words or clusters from."""
    folder = None if options.get("output") is None else Path(options["output"])
    models = [its for name in _KEPT_IN_THE_MODEL if (its := options.get(name)) is not None]
    models = [source for source in models if not (folder and is_replaced_by(folder, source))]
    data, splits = [*sources, options.get("unlabeled")], recipe.splits if recipe else None
    models += [options.get("vectors"), options.get("teacher")]
    deleted = (folder / CHECKPOINTS).rglob("*") if folder else ()
    return refuse_overwriting(*outputs, *deleted, data=data, models=models, new_model=folder, other_splits=splits)


def local_data(recipe: DatasetChoices, data: str | None) -> Path | str | None:
    """Where `recipe.open(data)` looks on disk."""
    root = data or os.environ.get(DATA_VARIABLE)
    return Path(root, recipe.name) if root and Path(root, recipe.name).is_dir() else data
