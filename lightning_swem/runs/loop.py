"""The plain training loop, for one process on a CPU.

Importing Lightning and `transformers` takes longer than most trainings. A test holds its saved files equal to the
Trainer's.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from lightning_swem.core.environment import launched_layout
from lightning_swem.modeling.networks import new_model
from lightning_swem.runs.checkpoints import CheckpointFile
from lightning_swem.runs.fit import Fit
from lightning_swem.runs.settings import Settings
from lightning_swem.training.batches import batches_of
from lightning_swem.training.evaluation import BestEpoch
from lightning_swem.training.history import Environment
from lightning_swem.training.state import check_finite, make_scheduler
from lightning_swem.training.threads import lend_threads


class LoopFit(Fit):
    @staticmethod
    def suits(settings: Settings) -> bool:
        """Whether the run needs nothing that only the Trainer has."""
        is_plain = settings.encoder == "swem" and settings.from_model is None and not settings.search
        is_alone = launched_layout() == {"devices": 1}
        wants_trainer = settings.is_recipe or settings.trainer.keys() - {"accelerator", "enable_progress_bar"}
        return is_plain and is_alone and not wants_trainer and settings.accelerator() == "cpu"

    def _train(self) -> None:
        corpus = self.corpus
        schedule = self.plan.schedule
        self.state = state = self._new_state(new_model)
        state.builder.prepare_training(corpus)
        model = state.classifier
        batches = batches_of(corpus, "train", schedule.batch_size, self.settings.seed)
        optimizer = state.make_optimizer(model.parameters(), self.plan.learning, corpus)
        scheduler = make_scheduler(optimizer, self.plan.learning, lambda: schedule.epochs * len(batches))
        best = BestEpoch()
        parts: dict[str, Any] = {"state": state, "optimizer": optimizer, "best": best}
        if scheduler:
            parts["scheduler"] = scheduler
        checkpoint = CheckpointFile(self, writer="loop")
        if checkpoint.exists():
            self._load(checkpoint.path, parts)

        step = self.resumed_step
        self.epochs = step // len(batches)
        last_epoch = self._last_epoch or schedule.epochs
        state.start(state.builder.plan, corpus, Environment(is_resumed=step > 0))
        checkpoint.start_clock()
        is_shown = self.settings.trainer.get("enable_progress_bar", sys.stdout.isatty())
        total = last_epoch * len(batches)
        bar = tqdm(initial=step, total=total, unit=" steps", file=sys.stdout, leave=False, disable=not is_shown)
        with self._threads(), bar:
            while self.epochs < schedule.epochs and not self.should_stop(self.epochs):
                bar.set_description(f"Epoch {self.epochs + 1} of {last_epoch}")
                model.train()
                for batch in batches.epoch(*divmod(step, len(batches))):
                    if step > self.resumed_step and checkpoint.is_due():
                        checkpoint.save(partial(self._save, parts, step))
                    loss = state.step(batch, sparse_gradients=True)
                    check_finite(loss, step)
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    if scheduler:
                        scheduler.step()
                    step += 1
                    bar.set_postfix_str(f"loss {loss.item():.3g}", refresh=False)
                    bar.update()
                self.epochs += 1
                self._validate(best, is_last=self.epochs == last_epoch)
                state.history.record_progress(self.epochs)
        best.restore(model, model.config)
        self.best_epoch = best.epoch or self.epochs
        state.history.record_progress(self.epochs, is_over=True)

    def _validate(self, best: BestEpoch, is_last: bool) -> None:
        if not self.corpus.has_labels("validation"):
            return
        schedule = self.plan.schedule
        batches = batches_of(self.corpus, "validation", schedule.evaluation_batch_size)
        scores = self.state.evaluate(batches, "validation", is_training=True).scores
        if schedule.metric in scores:
            score = float(np.float32(scores[schedule.metric]))  # as Lightning logs it
            self.validation_scores.append(score)
            best.update(self.state.model, self.state.model.config, self.epochs, score, schedule.slack, is_last)

    def _score(self, split: str, recorded_as: str) -> None:
        batches = batches_of(self.corpus, split, self.plan.schedule.evaluation_batch_size, weighted=False)
        with self._threads():
            self.state.evaluate(batches, recorded_as)

    def _threads(self) -> AbstractContextManager[None]:
        return lend_threads() if self.state.can_lend_threads(self.state.model) else nullcontext()

    def _save(self, parts: dict[str, Any], step: int, path: Path) -> None:
        self.state.history.record_progress(self.epochs + 1)
        saved = {name: part.state_dict() for name, part in parts.items()}
        saved.update(step=step, scores=self.validation_scores, random=torch.get_rng_state())
        with path.open("wb") as file:  # given a path, torch would hide why a write failed
            torch.save(saved, file)

    def _load(self, path: Path, parts: dict[str, Any]) -> None:
        saved = torch.load(path, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        self.resumed_step = saved["step"]
        self.validation_scores = saved["scores"]
        torch.set_rng_state(saved["random"])
