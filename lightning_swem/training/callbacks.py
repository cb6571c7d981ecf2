"""The callbacks that our modules and runs add to the stock Trainer."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed

from lightning_swem.training.calibration import CALIBRATION_KEYS

_DDP_IGNORES = "_ddp_params_and_buffers_to_ignore"  # read by DistributedDataParallel and by Lightning


class TableExchange(Callback):
    """Averages the named tables' gradients over CPU ranks in DDP's place, so that only the touched rows travel.

    DDP must know when it wraps a module whether a gradient will be sparse, but that depends on the optimizer, which is
    made afterwards. So DDP is told to leave the tables alone, and a hook exchanges either kind of gradient.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._undo = ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            ignored = getattr(pl_module, _DDP_IGNORES, [])
            setattr(pl_module, _DDP_IGNORES, [*ignored, *self._names])
            self._undo.callback(setattr, pl_module, _DDP_IGNORES, ignored)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, table in pl_module.named_parameters():
            if name in self._names:
                distributed.broadcast(table.detach(), src=0)
                if table.requires_grad:
                    self._undo.enter_context(table.register_hook(_average_over_ranks))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._undo.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._undo.close()


def _average_over_ranks(gradient: Tensor) -> Tensor:
    gradient = gradient / distributed.get_world_size()
    distributed.all_reduce(gradient)
    return gradient


class KeepBest(Callback):
    """Ends training with the weights and calibration that had the highest `monitor`; on a tie, the later ones.

    With a `slack`, later ones are also preferred if they are no further than that below the highest.
    They wait in memory, which is quicker than a checkpoint and needs no disk that all ranks share.
    """

    def __init__(self, monitor: str = "val_accuracy", slack: float = 0) -> None:
        self.epoch: int | None = None  # from 1
        self._monitor, self._slack, self._score = monitor, slack, -math.inf
        self._calibration: dict[str, Any] = {}
        self._weights: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "score": self._score, "weights": self._weights, "calibration": self._calibration}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self._score, self._weights = state["epoch"], state["score"], state["weights"]
        self._calibration = state["calibration"]

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if (score := float(trainer.callback_metrics[self._monitor])) >= self._score - self._slack:
            self.epoch, self._score = trainer.current_epoch + 1, max(score, self._score)
            trained = ((name, weight) for name, weight in pl_module.named_parameters() if weight.requires_grad)
            is_over = trainer.is_last_batch and self.epoch == trainer.max_epochs  # so they stay as they are
            self._weights = {} if is_over else {name: weight.detach().to("cpu", copy=True) for name, weight in trained}
            self._calibration = {name: getattr(pl_module.model.config, name) for name in CALIBRATION_KEYS}

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.load_state_dict(self._weights, strict=False)
        pl_module.model.config.update(self._calibration)
        self._weights = {}
