"""A model for each fold of the rows, which did not train on that fold and so cannot have learned its mistakes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice, without_notices
from lightning_swem.data.sampling import folds
from lightning_swem.data.splits import Split
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.quiet import quiet_lightning
from lightning_swem.runs.settings import Settings


@dataclass(frozen=True)
class Part(Split):
    """Some rows of a split, which know their indices there."""

    rows: list[int] = field(default_factory=list)

    def _columns(self) -> dict[str, Any]:
        return super()._columns() | {"rows": self.rows}


def fold_models(settings: Settings, split: Split, count: int) -> Iterator[tuple[Artifact, Part]]:
    """Each model, and the rows that it has not seen. Repeats of a text are in one fold."""
    # Validation rows would be lost to training, and the epoch that they choose finds no more mistakes.
    settings = replace(settings, validation_fraction=0, trainer={**settings.trainer, "enable_progress_bar": False})
    materials = Materials.of(settings, {"train": split})
    if split.task.has_classes:  # so that a model has an output even for a class that its own rows lack
        split = replace(split, declared_classes=split.classes())
        _remark_on_lone_labels(split)
    whole = Part(**vars(split), rows=list(range(len(split))))
    parts = folds(whole, count, settings.seed, materials.tokenizing(settings))

    from lightning_swem.runs.fit import fit

    for kept, held in parts:
        if len(set(kept.require_labels())) < 2:
            raise InputError(f"{split.name} cannot be audited: without one fold, all its rows have the same label.")
        with quiet_lightning(), without_notices():
            corpus = materials.with_splits({"train": kept}).corpus(settings)
            module = fit(settings, corpus, materials.lazy_vectors_for(settings, corpus)).module
        yield module.to_artifact(timed=False), cast(Part, held)


def _remark_on_lone_labels(split: Split) -> None:
    counts = split.targets(classes := split.classes()).counts()
    if lone := [label for label, rows in zip(classes, counts, strict=True) if rows == 1]:
        labels = f"{len(lone):,} of the labels of {split.name} are in one row each"
        notice(f"{labels}, which no other row can confirm, so those rows are listed: {listing(lone)}.")
