"""Training one model from a run's settings, whether by the plain loop or by Lightning's Trainer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple, Self

import numpy as np
import torch

from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import Evaluation, RunReport
from lightning_swem.config.plan import Plan
from lightning_swem.core.errors import interruptible
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.splits import Split
from lightning_swem.runs.materials import Vectors, resolve_for
from lightning_swem.runs.process import exit_on_sigterm
from lightning_swem.runs.settings import Settings
from lightning_swem.training.builder import Builder, ModelFactory
from lightning_swem.training.state import TrainingState, to_numpy


class Fold(NamedTuple):
    """Rows that were held out, and the user's rows that a model learned from meanwhile."""

    kept: Split
    held: Split


class Fit(ABC):
    """One model's training. After `run`, its `state` has the weights of the best epoch.

    Args:
        plan: The plan for this corpus, if it has been resolved already.
    """

    state: TrainingState
    is_first_rank = True

    def __init__(self, settings: Settings, corpus: Corpus, vectors: Vectors, plan: Plan | None = None) -> None:
        self.settings = settings
        self.corpus = corpus
        self.vectors = vectors
        self.plan = plan or resolve_for(settings, corpus, vectors)
        self.epochs = 0  # those that are over
        self.best_epoch = 0  # from 1
        self.resumed_step = 0
        self.seconds = 0.0  # of tokenizing, training and validation
        self.validation_scores: list[float] = []  # the plan's metric at each validation
        self.search: dict[str, object] | None = None
        self.first_validation: Evaluation | None = None  # after a refit, the score of models that did not see the rows
        self.folds: Sequence[Fold] = ()  # what those models learned from, and were scored on
        self._last_epoch: int | None = None

    def run(self, last_epoch: int | None = None) -> Self:
        """Train. Unlike fewer epochs, a `last_epoch` leaves the learning rates' schedule as it was."""
        self._last_epoch = last_epoch
        start = perf_counter()
        gpus = range(0 if self.settings.accelerator() == "cpu" else torch.cuda.device_count())
        with interruptible(), exit_on_sigterm(), torch.random.fork_rng(gpus):
            torch.manual_seed(self.settings.seed)
            self._train()
        self.seconds += perf_counter() - start
        return self

    @abstractmethod
    def _train(self) -> None: ...

    @abstractmethod
    def _score(self, split: str, recorded_as: str) -> None:
        """Score every row of a split, each once whatever its weight, into the state's history."""

    def _new_state(self, new_model: ModelFactory) -> TrainingState:
        settings = self.settings
        if settings.from_model is None:
            return TrainingState(Builder(settings, new_model, vectors=self.vectors or "none", plan=self.plan))
        from lightning_swem.training.warm_start import WarmStartBuilder

        builder = WarmStartBuilder(settings, new_model, vectors=self.vectors, plan=self.plan)
        builder.load_artifact(Artifact.open(settings.from_model))
        return TrainingState(builder)

    def release(self) -> None:
        """Free the model and the token ids, though a caller may still hold this `Fit`."""
        del self.state, self.corpus

    def should_stop(self, finished_epochs: int) -> bool:
        """Whether training ends early: at its `last_epoch`, or once validation has not improved for its patience."""
        if self._last_epoch and finished_epochs >= self._last_epoch:
            return True
        patience = self.settings.patience
        scores = self.validation_scores
        return bool(patience and scores and len(scores) - 1 - np.argmax(scores) >= patience)

    def evaluate(self, split: str) -> Evaluation:
        recorded_as = split if split == "validation" else "test"
        self._score(split, recorded_as)
        return self.state.report().evaluations[recorded_as]

    def evaluations(self) -> dict[str, Evaluation]:
        """Score the validation split and every test split, as far as they can be scored."""
        validation = self.validation()
        tests = sorted(name for name in self.corpus.splits if name.startswith("test") and self._can_score(name))
        return ({"validation": validation} if validation else {}) | {name: self.evaluate(name) for name in tests}

    def validation(self) -> Evaluation | None:
        can_score = self._can_score("validation") and self.corpus.has_clean_validation
        return self.first_validation or (self.evaluate("validation") if can_score else None)

    def _can_score(self, split: str) -> bool:
        return split in self.corpus.splits if self.state.builder.is_embedder else self.corpus.has_labels(split)

    @torch.no_grad()
    def part_logits(self, rows: Split) -> np.ndarray:
        """Return (rows, labels, parts), or uncalibrated shortlists, in this process alone."""
        assert self.state.builder.tokenizer is not None
        texts = self.state.builder.tokenizer.encode(rows.sides())
        device = self.state.classifier.eval().swem.embed_tokens.weight.device
        ids, offsets = (torch.from_numpy(array).to(device) for array in (texts.ids, texts.offsets))
        config = self.state.classifier.config
        if config.shortlist:
            return self.state.shortlists({"input_ids": ids, "offsets": offsets}, config.uncalibrated)
        return to_numpy(self.state.part_logits(input_ids=ids, offsets=offsets))

    def report(self, data: str | None, vectors: str | None) -> RunReport:
        """Return the state's report, with these names for its sources."""
        evaluations = {name: replace(evaluation, data=data) for name, evaluation in self.evaluations().items()}
        report = self.state.report()
        return replace(
            report,
            training=report.training and replace(report.training, data=data, vectors=vectors),
            evaluations=evaluations,
            plan=replace(self.plan, shape=self.state.builder.plan.shape).to_dict(),
            search=self.search,
            is_tuned_on_validation=bool(self.search) and not (self.corpus.has_held_out or self.first_validation),
            is_refitted=self.first_validation is not None,
            validation_folds=len(self.folds) if self.plan.schedule.folds else 0,
            best_epoch=self.best_epoch,
            resumed_step=self.resumed_step,
        )
