"""Trains a model for each fold of the rows. It has not seen that fold, and so cannot have learned its wrong labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice, without_notices
from lightning_swem.data.sampling import folds
from lightning_swem.data.splits import Split
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.process import quiet_lightning
from lightning_swem.runs.settings import Settings


@dataclass(frozen=True, kw_only=True)
class IndexedSplit(Split):
    """A split whose rows keep their original indices when some are taken."""

    indices: list[int]

    def _columns(self) -> dict:
        return super()._columns() | {"indices": self.indices}


def fold_models(settings: Settings, split: Split, count: int) -> Iterator[tuple[Artifact, IndexedSplit]]:
    """Yield each model with the rows that it has not seen. Repeats of a text are in one fold."""
    # Validation rows would be lost to training, and the epoch that they choose finds no more mistakes.
    settings = replace(settings, validation_fraction=0, trainer={**settings.trainer, "enable_progress_bar": False})
    materials = Materials.of(settings, {"train": split})
    if split.task.has_classes:
        classes = split.classes()
        split = replace(split, declared_classes=classes)  # so that each model has an output for every class
        counts = split.targets(classes).counts()
        singletons = [label for label, rows in zip(classes, counts, strict=True) if rows == 1]
        if singletons:
            notice(
                f"{len(singletons):,} of the labels of {split.name} are in one row each, "
                f"which no other row can confirm, so those rows are listed: {listing(singletons)}."
            )
    split = IndexedSplit(**vars(split), indices=list(range(len(split))))
    for train, held_out in folds(split, count, settings.seed, materials.tokenizing(settings)):
        if len(set(train.require_labels())) < 2:
            raise InputError(f"{split.name} cannot be audited: without one fold, all its rows have the same label.")
        yield _train(settings, materials.with_splits({"train": train})), cast(IndexedSplit, held_out)


def _train(settings: Settings, materials: Materials) -> Artifact:
    from lightning_swem.runs.selection import new_fit

    with quiet_lightning(), without_notices():
        corpus = materials.corpus(settings)
        state = new_fit(settings, corpus, materials.vectors_for(settings, corpus)).run().state
    return state.to_artifact(state.report())
