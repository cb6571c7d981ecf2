"""What a recipe file declares: where a dataset is, how to read it, and the choices made for it."""

import os
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning_swem.artifact.hub import DatasetName
from lightning_swem.core.errors import InputError, listing
from lightning_swem.data.tables import Reading, Table
from lightning_swem.runs.settings import Settings

DATA_VARIABLE = "LIGHTNING_SWEM_DATA"
RowMapper = Callable[[dict[str, Any]], dict[str, Any] | None]
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True, kw_only=True)
class DatasetChoices:
    """`Recipe`, which describes these fields, adds the command line."""

    name: str
    hub_id: str
    hub_config: str | None = None
    hub_revision: str | None = None
    from_hub: RowMapper = dict
    from_local: RowMapper | None = None
    splits: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    paper: Mapping[str, object] = field(default_factory=dict)

    def settings_with(self, given: Mapping[str, Any]) -> Settings:
        return Settings(**{**self.settings, "paper": self.paper, "is_recipe": True, **given})

    def local_data(self, data: str | None) -> Path | str | None:
        """Return where `open(data)` looks on disk."""
        root = data or os.environ.get(DATA_VARIABLE)
        return Path(root, self.name) if root and Path(root, self.name).is_dir() else data

    def open(self, data: str | None = None, reading: Reading | None = None) -> tuple[dict[str, Table], str]:
        """Return the tables by split, and what to call them."""
        from lightning_swem.data.sources import name_of

        local = self.local_data(data)
        on_hub = DatasetName(self.hub_id, self.hub_config)
        root = os.environ.get(DATA_VARIABLE)
        if local and local not in (self.hub_id, str(on_hub)):
            tables = self._open_local(local, reading or Reading())
            name = f"{self.name} (local copy)" if isinstance(local, Path) else name_of(local)
        elif root and not data and not Path(root).is_dir():
            raise InputError(f"{DATA_VARIABLE} names {root}, which is not a folder.")
        else:
            tables = self._open_on_hub(on_hub)
            name = str(on_hub)
        if "test" not in tables and "validation" in tables:  # the test labels are secret; `run` holds out new rows
            tables["test"] = tables.pop("validation")
        return tables, name

    def _open_local(self, source: str | Path, reading: Reading) -> dict[str, Table]:
        from lightning_swem.data.sources import open_source

        tables = open_source(source, reading=reading, other_splits=self.splits)
        return {name: table.mapped(self.from_local) for name, table in tables.items()} if self.from_local else tables

    def _open_on_hub(self, on_hub: DatasetName) -> dict[str, Table]:
        from lightning_swem.data.hub_datasets import load_splits
        from lightning_swem.data.readers.columnar import dataset_table
        from lightning_swem.data.sources import SPLIT_NAMES

        advice = "pass --data with a folder of train and test files"
        splits = load_splits(on_hub, advice, self.hub_revision)
        names = {**SPLIT_NAMES, **self.splits}
        known = {names[name]: split for name, split in splits.items() if name in names}
        if not known:
            raise InputError(f"{on_hub} has no train, validation or test split, only {listing(map(str, splits))}.")
        raw = {name: dataset_table(split, f"the {name} split", named_classes=False) for name, split in known.items()}
        try:
            tables = {name: table.mapped(self.from_hub) for name, table in raw.items()}
        except KeyError as error:
            raise InputError(f"{self.hub_id} has no column {error}, which the recipe expects; {advice}.") from error
        return {name: table for name, table in tables.items() if table.columns}


def recipe_files() -> dict[str, Path]:
    """Return our own recipes, by name. A wheel holds them inside the package; a checkout, beside it."""
    folder = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def find_recipe(source: object) -> DatasetChoices | None:
    """Return the recipe that `source` is, or names by its Python file or its name; None if it is anything else."""
    if not isinstance(source, str | os.PathLike):
        return source if isinstance(source, DatasetChoices) else None
    path = Path(source) if Path(source).exists() else recipe_files().get(str(source))
    if path is None or path.suffix != ".py":
        return None
    recipe = runpy.run_path(str(path)).get("recipe")
    if not isinstance(recipe, DatasetChoices):
        raise InputError(f"{path} does not define `recipe = Recipe(...)`.")
    return recipe
