"""A module's hooks for validation, testing and prediction."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from lightning_swem.modules import callbacks
from lightning_swem.modules.base import BaseModule
from lightning_swem.modules.distributed import all_gather
from lightning_swem.modules.metrics import ModuleEvaluator
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.training.history import weights_checksum


class ScoringModule(BaseModule):
    """Scores each dataloader with torchmetrics, and logs the results."""

    def on_validation_epoch_start(self) -> None:
        """Each validation within `fit` calibrates the model anew, so that every checkpoint is calibrated."""
        trainer = self._stock_trainer
        if trainer and callbacks.is_fitting(trainer) and not self._has_own_forward:
            self._evaluators = {}
            if self.training_state.calibrates_on(self._loaders()[0]):
                self._evaluator(0, calibrates=True)

    def validation_step(self, batch: object, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._update_metrics(batch, batch_idx, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val", "validation")

    def test_step(self, batch: object, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._update_metrics(batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", "test")

    def predict_step(self, batch: object, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Return probabilities (texts, labels), or a numeric target's predictions (texts, 1)."""
        texts, _ = self.training_state.unpack(batch)
        logits = self(**texts).float()
        task = self.training_state.task
        if not task.has_classes:
            return logits
        return logits.softmax(1) if task.is_exclusive else logits.sigmoid()

    def _score_batch(self, batch: object, batch_idx: int, in_parts: bool) -> tuple[ScoredRows, np.ndarray | None]:
        state = self.training_state
        if in_parts or state.encoder.config.shortlist:
            self._prepare_tables()
        return state.score_batch(batch, None if in_parts else self, batch_idx)

    def _loaders(self) -> list[object]:
        """Return the validation or test dataloaders that are being read."""
        trainer = self._stock_trainer
        loaders = trainer and (trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)
        if isinstance(loaders, Mapping):
            return list(loaders.values())
        return list(loaders) if isinstance(loaders, list | tuple) and loaders else [loaders]

    @torch.compiler.disable
    def _update_metrics(self, batch: object, batch_idx: int, dataloader: int) -> None:
        evaluator = self._evaluator(dataloader)
        evaluator.update(*self._score_batch(batch, batch_idx, evaluator.calibrates))

    def _evaluator(self, dataloader: int, calibrates: bool = False) -> ModuleEvaluator:
        """Return this pass's evaluator for a dataloader, which the first call makes."""
        if dataloader not in self._evaluators:
            model = self.training_state.model
            loaders = self._loaders()
            loader = loaders[min(dataloader, len(loaders) - 1)]
            is_own_validation = getattr(loader, "calibrates", False) == self._builder.corpus_key
            evaluator = ModuleEvaluator(
                model.config,
                self.labels,
                self._user_metrics,
                loader,
                self._world_size,
                calibrates=calibrates,
                has_calibrated=is_own_validation and self.training_state.calibrates_on(loader),
                is_embedder=self.is_embedder,
            )
            self._evaluators[dataloader] = evaluator
            self._task_metrics[str(dataloader)] = evaluator.metric
            self._scored_checksum = weights_checksum(model)
        return self._evaluators[dataloader]

    def _log_scores(self, prefix: str, split: str) -> None:
        trainer = self._stock_trainer
        # A rank that has had no batch must still take part in each sync.
        dataloaders = sorted(set().union(*all_gather(set(self._evaluators), self._world_size)))
        for dataloader in dataloaders:
            evaluator = self._evaluator(dataloader)
            result = evaluator.compute()
            self._task_metrics[str(dataloader)] = evaluator.metric
            evaluator.metric.reset()
            if not result.rows:
                continue
            suffix = f"/dataloader_idx_{dataloader}" if len(dataloaders) > 1 else ""
            scores: dict[str, float | Tensor] = {"loss": result.loss, **result.scores, **evaluator.user_scores()}
            for name, value in scores.items():
                is_shown = name in ("accuracy", "map", "r2")
                self.log(f"{prefix}_{name}{suffix}", value, prog_bar=is_shown, sync_dist=True, add_dataloader_idx=False)
            if dataloaders == [0] and trainer and not trainer.sanity_checking:
                self.training_state.record(split, self._loaders()[0], result, self._scored_checksum)
        self._evaluators = {}
