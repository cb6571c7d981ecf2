"""Keeping the best epoch."""

import math
from typing import Any

from torch import Tensor, nn

from lightning_swem.modeling.model_config import Calibration


class Best:
    """The weights and calibration of the best epoch so far. An `owner` is the model, or a module that has it.

    They wait in memory, which is quicker than a checkpoint and needs no disk that all ranks share.
    """

    def __init__(self) -> None:
        self.epoch: int | None = None  # from 1
        self._score = -math.inf
        self._calibration: dict[str, Any] = {}
        self._weights: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "score": self._score, "weights": self._weights, "calibration": self._calibration}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self._score, self._weights = state["epoch"], state["score"], state["weights"]
        self._calibration = state["calibration"]

    def consider(self, owner: nn.Module, config: Any, epoch: int, score: float, slack: float, is_over: bool) -> None:
        """A later epoch is kept unless it trails by more than the `slack`. If training `is_over`, nothing is copied."""
        if score >= self._score - slack:
            self.epoch, self._score = epoch, max(score, self._score)
            trained = ((name, weight) for name, weight in owner.named_parameters() if weight.requires_grad)
            self._weights = {} if is_over else {name: weight.detach().to("cpu", copy=True) for name, weight in trained}
            self._calibration = vars(Calibration.of(config))

    def restore(self, owner: nn.Module, config: Any) -> None:
        owner.load_state_dict(self._weights, strict=False)
        config.update(self._calibration)
        self._weights, self._calibration, self._score = {}, {}, -math.inf
