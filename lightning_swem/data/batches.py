"""Ragged batches, cut straight from the token arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from lightning_swem.hub.folder import Label
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokenizer


def origin_of(tokenizer: Tokenizer | None, classes: list[Label] | None) -> dict[str, str]:
    """What a batch's ids and labels count in, as far as it is known."""
    origin = {"tokenizer": tokenizer and tokenizer.fingerprint, "classes": classes and repr(list(map(str, classes)))}
    return {name: value for name, value in origin.items() if isinstance(value, str)}


class Batches:
    """Yields dicts of `input_ids` (tokens,), `offsets` (texts + 1,) and, if there are targets, `labels` (texts,).

    It is no DataLoader, because a batch takes 0.1 ms: workers would only slow it, and Lightning would ask for them.
    Batches differ in size by one row at most. Each rank takes its share of every batch, so that all ranks take the same
    steps and no row is repeated; a share may be empty.

    Args:
        size: The most rows in a batch, over all ranks.
        seed: Shuffles the rows anew in each epoch; None keeps their order.
        origin: Added to every batch, so that a module can tell whether the ids and labels mean what it thinks.
    """

    batch_sampler = None  # Lightning expects this of whatever has a `sampler`

    def __init__(
        self,
        ids: Ragged,
        targets: np.ndarray | None,
        size: int,
        seed: int | None,
        origin: dict[str, str],
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self._ids, self._targets, self._size, self._seed = ids, targets, size, seed
        self._origin, self._rank, self._world_size = origin, rank, world_size
        self._epoch = 0

    @property
    def sampler(self) -> "Batches":
        """Where Lightning looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return -(-len(self._ids) // self._size)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        order = np.arange(len(self._ids))
        if self._seed is not None:
            np.random.default_rng([self._seed, self._epoch]).shuffle(order)
        self._epoch += 1  # for loops that never call `set_epoch`
        for everyones in np.array_split(order, len(self)) if len(self) else ():
            rows = everyones[self._rank :: self._world_size]
            texts = self._ids.take(rows)
            batch: dict[str, Any] = {"input_ids": torch.from_numpy(texts.ids), **self._origin}
            batch["offsets"] = torch.from_numpy(texts.offsets)
            if self._targets is not None:
                batch["labels"] = torch.from_numpy(self._targets[rows])
            if self._world_size > 1:
                # DDP averages the ranks' means; weighted so, that is the mean over the whole batch.
                batch["loss_weight"] = torch.tensor(len(rows) * self._world_size / len(everyones))
            yield batch
