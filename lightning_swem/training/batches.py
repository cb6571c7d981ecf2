"""Ragged batches, cut straight from the token arrays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from uuid import UUID

import numpy as np
import torch
from torch.utils.data import DataLoader

from lightning_swem.core.labels import Label
from lightning_swem.data.corpus import Corpus
from lightning_swem.tasks.calibration import MIN_CALIBRATION_ROWS
from lightning_swem.tasks.labels import SoftTargets, Targets
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer

_BATCHES_SORTED_TOGETHER = 20  # more would make lengths more alike, and batches less random


def origin_of(tokenizer: Tokenizer | None, classes: list[Label] | None, paired: bool) -> dict[str, str]:
    """Return what identifies a batch's ids and labels, as far as that is known, and its kind of row."""
    origin = {"tokenizer": tokenizer and tokenizer.fingerprint, "classes": classes and _spelled(tuple(classes))}
    known = {name: value for name, value in origin.items() if isinstance(value, str)}
    return known | {"kind of row": "pair" if paired else "text"}


@lru_cache(maxsize=4)  # for thousands of labels, this would take as long as the step
def _spelled(classes: tuple[Label, ...]) -> str:
    return repr(list(map(str, classes)))


@dataclass(eq=False, repr=False)
class Batches:
    """Yields dicts of `input_ids` (tokens,), `offsets` (texts + 1,) and, if there are targets, `labels`.

    It is no DataLoader, because a batch takes 0.1 ms: workers would only slow it, and Lightning would ask for them.
    Batches differ in size by one row at most. Each rank takes its share of every batch, so that all ranks take the same
    steps and no row is repeated; a share may be empty.
    """

    ids: Ragged
    targets: np.ndarray | Targets | SoftTargets | None
    size: int  # the most rows in a batch, over all ranks
    seed: int | None  # shuffles the rows anew in each epoch; None keeps their order
    origin: Mapping[str, object]  # is in every batch, so that a module can check what the ids and labels mean
    rank: int = 0
    world_size: int = 1
    sides: int = 1  # the texts in a row
    columns: Mapping[str, np.ndarray | None] = field(default_factory=dict)  # more arrays (rows,), such as `groups`
    data_name: str | None = None  # what a model card calls the data
    is_pseudo_labelled: bool = False  # its labels are a teacher's, so they show only agreement
    is_clean: bool = True  # False if the model may have trained on these rows, whose scores then go unreported
    calibrates: UUID | None = None  # the key of a corpus, if they are its validation rows and fit to calibrate on
    unseen_labels: int = 0  # those that the model lacks; they follow its classes
    by_length: bool = False  # rows of similar length go together, which changes their order even without a seed
    already_served: Callable[[], int] = int  # says, when an epoch starts, how many of its batches a resumed run has had
    _epoch = 0
    batch_sampler = None  # Lightning expects this of whatever has a `sampler`

    @property
    def sampler(self) -> "Batches":
        """Where Lightning looks for `set_epoch`."""
        return self

    @property
    def rows(self) -> range:
        return range(len(self.ids) // self.sides)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._epoch}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._epoch = state["epoch"]

    def __len__(self) -> int:
        return -(-len(self.rows) // self.size)

    def _epoch_rows(self, epoch: int) -> list[np.ndarray]:
        """Return the rows of each batch of this epoch."""
        generator = None if self.seed is None else np.random.default_rng([self.seed, epoch])
        order = np.arange(len(self.rows)) if generator is None else generator.permutation(len(self.rows))
        batches = np.array_split(order, len(self)) if len(self) else []
        if not self.by_length:
            return batches
        lengths = np.diff(self.ids.offsets).reshape(-1, self.sides).max(1)
        for start in range(0, len(batches), _BATCHES_SORTED_TOGETHER):
            part = slice(start, start + _BATCHES_SORTED_TOGETHER)
            rows = np.concatenate(batches[part])
            batches[part] = np.array_split(rows[np.argsort(lengths[rows], kind="stable")], len(batches[part]))
        return batches if generator is None else [batches[index] for index in generator.permutation(len(batches))]

    def __iter__(self) -> Iterator[dict[str, object]]:
        yield from self.epoch(self._epoch, self.already_served())

    def epoch(self, epoch: int, first_batch: int) -> Iterator[dict[str, object]]:
        batches = self._epoch_rows(epoch)[first_batch:]
        self._epoch = epoch + 1  # for loops that never call `set_epoch`
        for all_rows in batches:
            rows = all_rows[self.rank :: self.world_size]
            batch = self._collate(rows)
            if self.world_size > 1:
                # DDP averages the ranks' means; weighted so, that is the mean over the whole batch.
                batch["loss_weight"] = torch.tensor(len(rows) * self.world_size / len(all_rows))
            yield batch

    def _collate(self, indices: np.ndarray | list[int]) -> dict[str, object]:
        rows = np.asarray(indices)
        texts = self.ids.take((rows[:, None] * self.sides + np.arange(self.sides)).ravel())
        columns = {"labels": self.targets, **self.columns}
        arrays = {name: column[rows] for name, column in columns.items() if column is not None}
        arrays = {"input_ids": texts.ids, "offsets": texts.offsets} | arrays
        return {**{name: torch.from_numpy(array) for name, array in arrays.items()}, **self.origin}

    def as_dataloader(self) -> DataLoader:
        """Return all rows in a stock loader, whose sampler Lightning may replace to share them out or to track them."""
        loader: DataLoader = DataLoader(
            self.rows,  # type: ignore[arg-type]
            batch_size=max(1, self.size // self.world_size),
            shuffle=self.seed is not None,
            collate_fn=self._collate,
            generator=torch.Generator().manual_seed(self.seed or 0),  # or each pass would draw from dropout's
        )
        for name in ("data_name", "is_pseudo_labelled", "is_clean", "calibrates", "unseen_labels"):
            setattr(loader, name, getattr(self, name))
        return loader


def batches_of(
    corpus: Corpus, name: str, size: int, seed: int | None = None, *, weighted: bool = True, has_labels: bool = True
) -> Batches:
    """Return a split's batches, for one process. Unless they are `weighted`, each row counts once."""
    split = corpus.splits[name]
    targets = corpus.targets(name) if has_labels else None
    unseen = len(targets.unseen) if targets else 0
    origin = origin_of(corpus.tokenizer(), corpus.classes() if has_labels else None, corpus.is_paired)
    is_clean = name != "validation" or corpus.has_clean_validation
    # Any other teacher's probabilities are there to be imitated, and calibrating on its top class would sharpen them.
    has_fit_labels = corpus.calibrates_to_teacher or not split.is_pseudo_labelled
    can_calibrate = is_clean and has_fit_labels and len(split) >= MIN_CALIBRATION_ROWS
    label_ids = targets.as_indices() if targets and corpus.lists_labels else None
    labels = corpus.training_targets() if name == "train" and weighted and targets else targets
    return Batches(
        corpus.ids(name),
        labels if label_ids is None else None,
        size,
        seed,
        {**origin, "unseen_labels": unseen} if unseen else origin,
        sides=2 if corpus.is_paired else 1,
        columns={
            "label_ids": label_ids,
            "groups": None if name == "train" else split.group_indices(),
            "units": None if name == "train" else corpus.units(name),
            "sample_weight": split.relative_weights() if weighted else None,
        },
        is_pseudo_labelled=split.is_pseudo_labelled,
        is_clean=is_clean,
        calibrates=corpus.key if name == "validation" and can_calibrate else None,
        unseen_labels=unseen,
    )
