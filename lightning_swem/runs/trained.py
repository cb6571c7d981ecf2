"""A model that a run has trained, whether by Lightning's Trainer or by the loop, and its scores."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

from lightning_swem.artifact.report import Evaluation, RunReport
from lightning_swem.config.plan import Plan
from lightning_swem.data.corpus import Corpus
from lightning_swem.runs.settings import Settings
from lightning_swem.runs.validating import Turn, teacher_report

if TYPE_CHECKING:
    from lightning_swem.distillation.pseudo_labels import PseudoLabeller
    from lightning_swem.modules.module import TextModule
    from lightning_swem.training.bare_module import BareModule


@dataclass(frozen=True, kw_only=True)
class Trained:
    """A module with the weights of its best epoch."""

    module: "TextModule | BareModule"
    corpus: Corpus
    plan: Plan
    epochs: int
    best_epoch: int  # from 1
    seconds: float  # of tokenizing, training and validation
    resumed_step: int = 0
    search: dict[str, Any] | None = None
    first_validation: Evaluation | None = None  # after a refit, the score of the model that did not see those rows
    turns: Sequence[Turn] = ()  # and what that model, or each fold's, saw and was scored on

    @property
    def is_first_rank(self) -> bool:
        return True

    def evaluate(self, split: str) -> Evaluation:
        """On every row. Each counts once, whatever its weight."""
        raise NotImplementedError

    def validation(self) -> Evaluation | None:
        has_rows = self.corpus.has_labels("validation")
        return self.first_validation or (self.evaluate("validation") if has_rows else None)

    def score(self, split: str) -> dict[str, float]:
        return self.evaluate(split).scores

    def scores(self) -> dict[str, dict[str, float]]:
        return {name: self.score(name) for name in self._scored_splits()}

    def _scored_splits(self) -> list[str]:
        """The validation split and every test split, as far as they can be scored."""
        corpus = self.corpus
        names = ["validation", *sorted(name for name in corpus.splits if name.startswith("test"))]
        return list(filter(corpus.splits.__contains__ if self.module.is_embedder else corpus.has_labels, names))

    def report(self, data: str | None, vectors: str | None) -> RunReport:
        """The module's, with these names for its sources."""
        scored = {"validation": self.first_validation} if self.first_validation else {}
        scored |= {name: self.evaluate(name) for name in self._scored_splits()}
        evaluations = {name: replace(evaluation, data=data) for name, evaluation in scored.items()}
        report = self.module.run_report()
        training = report.training and replace(report.training, data=data, vectors=vectors)
        report = replace(report, training=training, evaluations=evaluations, plan=asdict(self.plan), search=self.search)
        is_refitted = self.first_validation is not None
        report = replace(
            report, is_refitted=is_refitted, validation_folds=len(self.turns) * bool(self.plan.schedule.folds)
        )
        return replace(report, best_epoch=self.best_epoch, resumed_step=self.resumed_step)

    def beside_teacher(self, report: RunReport, labeller: "PseudoLabeller") -> RunReport:
        """With the teacher's scores, and the speeds of both."""
        teacher = teacher_report(labeller, self.corpus, self.turns, self.module.model.config)
        return replace(report, teacher=teacher, speed=self.module.speed())


class Fit(Protocol):
    """Trains one model. `vectors` are word vectors, a function that makes them, or None.

    Unlike fewer epochs, `stop_after` so many leaves the rates' schedule as it was.
    """

    def __call__(
        self, settings: Settings, corpus: Corpus, vectors: Any, *, stop_after: int | None = None
    ) -> Trained: ...
