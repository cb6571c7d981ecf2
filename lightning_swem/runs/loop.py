"""A `Fit` for one process on a CPU, which calls the modules' collaborators in the order that the Trainer would.

Importing Lightning and `transformers` takes longer than most trainings. A test holds the two routes' files equal.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from lightning_swem.artifact.report import Evaluation
from lightning_swem.config.choosing import make_plan
from lightning_swem.config.options import Options
from lightning_swem.config.statistics import Statistics
from lightning_swem.core.launch import launched_layout
from lightning_swem.core.options import pair_features, plain
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.modeling.networks import new_model
from lightning_swem.runs.arguments import SWEM_DEFAULTS, module_arguments
from lightning_swem.runs.resuming import CheckpointFile
from lightning_swem.runs.settings import Settings
from lightning_swem.runs.trained import Trained
from lightning_swem.training import fused, learners, steps
from lightning_swem.training.bare_module import BareModule
from lightning_swem.training.batches import Batches, batches_of
from lightning_swem.training.best import Best
from lightning_swem.training.builder import Builder
from lightning_swem.training.decay import decay_of
from lightning_swem.training.journal import Circumstances, construction


def suits(settings: Settings) -> bool:
    """Whether the run needs nothing that only the Trainer has."""
    is_plain = settings.encoder == "swem" and settings.from_model is None and not settings.search
    is_alone = launched_layout() == {"devices": 1}
    wants_trainer = settings.is_recipe or settings.trainer.keys() - {"accelerator", "enable_progress_bar"}
    return is_plain and is_alone and not wants_trainer and settings.accelerator() == "cpu"


@dataclass(frozen=True, kw_only=True)
class _Looped(Trained):
    module: BareModule

    def evaluate(self, split: str) -> Evaluation:
        noted = split if split == "validation" else "test"
        batches = batches_of(self.corpus, split, self.plan.schedule.evaluation_batch_size, weighted=False)
        with self.module.threads():
            self.module.score(batches, noted)
        return self.module.run_report().evaluations[noted]


def fit(settings: Settings, corpus: Corpus, vectors: Any, *, stop_after: int | None = None) -> Trained:
    settings, start = settings.with_preset(), perf_counter()
    with torch.random.fork_rng(devices=[]), _ending_on_sigterm():
        torch.manual_seed(settings.seed)
        module = _module(settings, corpus, vectors)
        loop, saver = _Loop(module, corpus, settings.seed), None
        if settings.output:
            saver = CheckpointFile(settings, corpus, vectors)
            if checkpoint := saver.find(writer="loop"):
                loop.load(checkpoint)
        resumed_step = loop.step
        loop.run(stop_after, saver, shows_progress=settings.trainer.get("enable_progress_bar", sys.stdout.isatty()))
    return _Looped(
        module=module,
        corpus=corpus,
        plan=loop.plan,
        epochs=loop.epochs,
        best_epoch=loop.best.epoch or loop.epochs,
        seconds=perf_counter() - start,
        resumed_step=resumed_step,
    )


def _module(settings: Settings, corpus: Corpus, vectors: Any) -> BareModule:
    plan = make_plan(settings, Statistics.of(corpus))
    arguments = plain(SWEM_DEFAULTS | module_arguments(settings, plan, SWEM_DEFAULTS))
    call = construction("SWEMModule", SWEM_DEFAULTS, arguments)
    if corpus.is_paired:
        arguments["pair_features"] = pair_features(settings.pair_features or "ordered")
        call = construction("PairMatchingModule", {}, arguments)
    builder = Builder(new_model, Options(**arguments, vectors=vectors or "none"))
    builder.follow(settings)
    builder.options = replace(builder.options, batch_size=settings.batch_size, trainer_epochs=plan.schedule.epochs)
    return BareModule(builder, corpus, call)


class _Loop:
    def __init__(self, module: BareModule, corpus: Corpus, seed: int) -> None:
        self._module, self._model, self._corpus = module, module.model, corpus
        self.plan, self.best, self.step = module.builder.plan(module.model), Best(), 0
        self._batches = batches_of(corpus, "train", self.plan.schedule.batch_size, seed)
        self._optimizer = learners.make_optimizer(self._model, self._model.parameters(), self.plan.learning, corpus)
        all_steps = self.plan.schedule.epochs * len(self._batches)
        self._decay = decay_of(self._optimizer, self.plan.learning, lambda: all_steps)
        self._goals = steps.Goals()
        self._goals.weigh_classes(module.builder, self._model, corpus)
        self._scores: list[float] = []  # each epoch's on validation

    @property
    def epochs(self) -> int:
        """Those that are over."""
        return self.step // len(self._batches)

    def run(self, stop_after: int | None, saver: CheckpointFile | None, shows_progress: bool) -> None:
        model, journal, first_step = self._model, self._module.journal, self.step
        journal.start(self._module.builder, self.plan, self._corpus, Circumstances(is_resumed=first_step > 0))
        fused.keep_freed_memory()
        if saver:
            saver.start_clock()
        last = stop_after or self.plan.schedule.epochs
        with self._module.threads(), _progress(self.step, last * len(self._batches), shows_progress) as bar:
            while self.epochs < last and not self._is_out_of_patience():
                bar.set_description(f"Epoch {self.epochs + 1} of {last}")
                model.train()
                for batch in self._rest_of_the_epoch():
                    if saver and self.step > first_step and saver.is_due():
                        saver.save(self._save)
                    bar.set_postfix_str(f"loss {self._learn(batch):.3g}", refresh=False)
                    bar.update()
                self._validate(is_over=self.epochs == last)
                journal.note_progress(self.epochs)
        self.best.restore(model, model.config)
        journal.note_progress(self.epochs, is_over=True)

    def _rest_of_the_epoch(self) -> Batches:
        epoch, served = divmod(self.step, len(self._batches))
        batches = replace(self._batches, already_served=lambda: served)
        batches.set_epoch(epoch)
        return batches

    def _learn(self, batch: dict[str, Any]) -> float:
        builder, model = self._module.builder, self._model
        texts, labels = steps.labelled(builder, model, batch)
        goal = self._goals.of(labels, batch.get("sample_weight"))
        loss = steps.loss(model, *steps.ragged(builder, model, texts), goal, row_gradients=True)
        if not loss.isfinite():
            raise steps.divergence(loss, self.step)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        if self._decay:
            self._decay.step()
        self.step += 1
        return loss.item()

    def _validate(self, is_over: bool) -> None:
        if not self._corpus.has_labels("validation"):
            return
        schedule = self.plan.schedule
        batches = batches_of(self._corpus, "validation", schedule.evaluation_batch_size)
        scores = self._module.score(batches, "validation", calibrates=not batches.is_pseudo_labelled).scores
        if schedule.metric in scores:
            self._scores.append(score := float(np.float32(scores[schedule.metric])))  # as Lightning logs it
            self.best.consider(self._model, self._model.config, self.epochs, score, schedule.slack, is_over)

    def _is_out_of_patience(self) -> bool:
        patience, scores = self.plan.schedule.patience, self._scores
        return bool(patience and scores and len(scores) - 1 - np.argmax(scores) >= patience)

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self._model, "optimizer": self._optimizer, "best": self.best}
        return parts | ({"decay": self._decay} if self._decay else {})

    def _save(self, path: Path) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        state |= {"step": self.step, "scores": self._scores, "random": torch.get_rng_state()}
        state["config"] = plain(vars(ModelConfig.of(self._model.config)))
        self._module.journal.save_to(state, self.epochs + 1)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:  # given a path, torch would hide why a write failed
            torch.save(state, file)

    def load(self, path: Path) -> None:
        state = torch.load(path, weights_only=True)
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self._model.config.update(state["config"])
        self._module.journal.load_from(state)
        self.step, self._scores = state["step"], state["scores"]
        torch.set_rng_state(state["random"])


def _progress(done: int, total: int, is_shown: bool) -> tqdm:
    return tqdm(initial=done, total=total, unit=" steps", file=sys.stdout, leave=False, disable=not is_shown)


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """By an exception, so that the run gives its folder up. A program's own handler stays."""
    is_ours = (
        threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
