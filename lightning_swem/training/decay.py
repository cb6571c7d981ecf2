"""The rates' linear fall to zero."""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lightning_swem.config.plan import Learning


class LinearDecay(LambdaLR):
    """Over so many `steps`. A group that joins later, as in fine-tuning, keeps the rate that it is given."""

    def __init__(self, optimizer: Optimizer, steps: float) -> None:
        super().__init__(optimizer, partial(_share_left, steps))

    def get_lr(self) -> list[float | Tensor]:
        rates = super().get_lr()
        return [*rates, *(group["lr"] for group in self.optimizer.param_groups[len(rates) :])]


def decay_of(optimizer: Optimizer, learning: Learning, count_steps: Callable[[], float]) -> LinearDecay | None:
    """Under the paper's optimizer, or with no end in sight, the rates stay as they are."""
    steps = count_steps() if learning.optimizer == "adagrad" else math.inf
    return LinearDecay(optimizer, steps) if 0 < steps < math.inf else None


def _share_left(steps: float, step: int) -> float:
    # Checkpoints leave `steps` out, so a run that is resumed with more epochs decays to its new end.
    return max(0.0, 1 - step / steps)
