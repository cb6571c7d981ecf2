"""Ragged batches, cut straight from the token arrays."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from lightning_swem.base.labels import Label
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer

_BATCHES_SORTED_TOGETHER = 20  # more would make lengths more alike, and batches less random


def origin_of(tokenizer: Tokenizer | None, classes: list[Label] | None, paired: bool) -> dict[str, str]:
    """What a batch's ids and labels count in, as far as it is known, and what its rows are."""
    origin = {"tokenizer": tokenizer and tokenizer.fingerprint, "classes": classes and repr(list(map(str, classes)))}
    known = {name: value for name, value in origin.items() if isinstance(value, str)}
    return known | {"kind of row": "pair" if paired else "text"}


class Batches:
    """Yields dicts of `input_ids` (tokens,), `offsets` (texts + 1,) and, if there are targets, `labels`.

    It is no DataLoader, because a batch takes 0.1 ms: workers would only slow it, and Lightning would ask for them.
    Batches differ in size by one row at most. Each rank takes its share of every batch, so that all ranks take the same
    steps and no row is repeated; a share may be empty.

    Args:
        targets: An array or `Targets`, or None.
        size: The most rows in a batch, over all ranks.
        seed: Shuffles the rows anew in each epoch; None keeps their order.
        origin: Added to every batch, so that a module can tell whether the ids and labels mean what it thinks.
        paired: Whether a row is two texts in `ids`.
        columns: More arrays (rows,) to serve by their names, such as `groups`.
        data_name: What a model card calls the data.
        by_length: Whether to put rows of similar length together. That changes their order, even without a seed.
        already_served: Says, when an epoch starts, how many of its batches a resumed run has had.
    """

    batch_sampler = None  # Lightning expects this of whatever has a `sampler`

    def __init__(
        self,
        ids: Ragged,
        targets: Any,
        size: int,
        seed: int | None,
        origin: dict[str, Any],
        rank: int = 0,
        world_size: int = 1,
        *,
        paired: bool = False,
        columns: Mapping[str, np.ndarray | None] | None = None,
        data_name: str | None = None,
        by_length: bool = False,
        already_served: Callable[[], int] = int,
    ) -> None:
        self.data_name, self._ids, self._size, self._seed = data_name, ids, size, seed
        columns = {"labels": targets, **(columns or {})}
        self._columns = {name: column for name, column in columns.items() if column is not None}
        self._origin, self._rank, self._world_size = origin, rank, world_size
        self._sides, self._by_length = 2 if paired else 1, by_length
        self._rows, self._epoch = len(ids) // self._sides, 0
        self._already_served = already_served

    @property
    def sampler(self) -> "Batches":
        """Where Lightning looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self._epoch}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._epoch = state["epoch"]

    def __len__(self) -> int:
        return -(-self._rows // self._size)

    def _plan(self) -> list[np.ndarray]:
        """The rows of each batch of this epoch."""
        generator = None if self._seed is None else np.random.default_rng([self._seed, self._epoch])
        order = np.arange(self._rows) if generator is None else generator.permutation(self._rows)
        batches = np.array_split(order, len(self)) if len(self) else []
        if not self._by_length:
            return batches
        lengths = np.diff(self._ids.offsets).reshape(-1, self._sides).max(1)
        for start in range(0, len(batches), _BATCHES_SORTED_TOGETHER):
            part = slice(start, start + _BATCHES_SORTED_TOGETHER)
            rows = np.concatenate(batches[part])
            batches[part] = np.array_split(rows[np.argsort(lengths[rows], kind="stable")], len(batches[part]))
        return batches if generator is None else [batches[index] for index in generator.permutation(len(batches))]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        plan = self._plan()[self._already_served() :]
        self._epoch += 1  # for loops that never call `set_epoch`
        for everyones in plan:
            rows = everyones[self._rank :: self._world_size]
            texts = self._ids.take((rows[:, None] * self._sides + np.arange(self._sides)).ravel())
            batch: dict[str, Any] = {"input_ids": torch.from_numpy(texts.ids), **self._origin}
            batch["offsets"] = torch.from_numpy(texts.offsets)
            batch |= {name: torch.from_numpy(column[rows]) for name, column in self._columns.items()}
            if self._world_size > 1:
                # DDP averages the ranks' means; weighted so, that is the mean over the whole batch.
                batch["loss_weight"] = torch.tensor(len(rows) * self._world_size / len(everyones))
            yield batch
