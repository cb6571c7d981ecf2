"""Choosing the model that a run keeps: by a search, cross-validation, or a refit on the held-out rows too."""

import gc
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from operator import add
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from lightning_swem.artifact.report import Evaluation, TeacherReport
from lightning_swem.config.plan import Plan
from lightning_swem.config.resolve import lead_standard_error
from lightning_swem.core.labels import Label
from lightning_swem.core.notices import notice, without_notices
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.related import scoring_units
from lightning_swem.data.splits import Split
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.runs.fit import Fit, Fold
from lightning_swem.runs.loop import LoopFit
from lightning_swem.runs.materials import Materials, Vectors
from lightning_swem.runs.settings import Settings
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.tasks.shortlists import scored_rows
from lightning_swem.training.evaluation import MAX_SCORED_LOGITS, calibrate, new_metric_state
from lightning_swem.training.publishing import timed_rows
from lightning_swem.training.state import as_evaluation

if TYPE_CHECKING:
    from lightning_swem.distillation.pseudo_labels import PseudoLabeller

_WEIGHTS_WORTH_COLLECTING = 1 << 23  # a collection takes a few tenths of a second


def new_fit(settings: Settings, corpus: Corpus, vectors: Vectors, plan: Plan | None = None) -> Fit:
    """Return a `Fit` by the plain loop if that can do it, or else by the Trainer."""
    if LoopFit.suits(settings):
        return LoopFit(settings, corpus, vectors, plan)
    from lightning_swem.runs.trainer import TrainerFit

    return TrainerFit(settings, corpus, vectors, plan)


def fit_final_model(settings: Settings, corpus: Corpus, vectors: Vectors, plan: Plan | None = None) -> Fit:
    """Train the model to keep. Self-training is set aside if validation shows that it did harm."""
    fit = _fit_all_rows(new_fit(settings, corpus, vectors, plan))
    is_self_trained = corpus.labeller is not None and not corpus.labeller.name
    validation = fit.validation() if is_self_trained else None
    if validation is None:
        return fit
    with without_notices():
        plain_fit = _fit_all_rows(new_fit(settings, corpus.without_pseudo_labels(), vectors))
    accuracy = validation.scores["accuracy"]
    plain_accuracy = (plain_fit.validation() or validation).scores["accuracy"]
    if accuracy < plain_accuracy - lead_standard_error(validation.rows):
        fit = plain_fit
        outcome = "so they are set aside"
    else:
        outcome = "so they are kept" if accuracy > plain_accuracy else "which may be chance"
    notice(
        f"Validation accuracy is {accuracy:.1%} with the unlabelled texts and {plain_accuracy:.1%} without, {outcome}."
    )
    return fit


def _fit_all_rows(first: Fit) -> Fit:
    """Run a `Fit`, or cross-validate in its place. A refit takes its settings, share of the epochs, and calibration."""
    if first.plan.schedule.folds:
        return _cross_validate(first)
    first = _search(first) if first.settings.search else first.run()
    if not first.plan.schedule.refit:
        return first

    corpus = first.corpus
    plan = first.plan
    second = new_fit(first.settings, corpus.with_nothing_held_out(), first.vectors)
    second.first_validation = first.validation()
    second.folds = [Fold(corpus.given_rows, corpus.splits["validation"])]
    second.seconds = first.seconds
    second.search = first.search
    calibration = Calibration.of(first.state.model.config)
    is_large = sum(weight.numel() for weight in first.state.model.parameters()) > _WEIGHTS_WORTH_COLLECTING
    share = first.best_epoch / plan.schedule.epochs
    resumed_step = first.resumed_step
    first.release()
    if is_large:  # a module and its Trainer hold each other
        gc.collect()
    with without_notices():
        second.run(last_epoch=math.ceil(share * second.plan.schedule.epochs) if share < 1 else None)
    second.state.model.config.update(vars(calibration))
    second.plan = plan
    second.resumed_step = second.resumed_step or resumed_step
    return second


def _search(planned: Fit) -> Fit:
    """Choose settings on the user's validation split, or else on other rows than those that are to be scored."""
    from lightning_swem.runs.search import search

    if not planned.corpus.has_held_out:
        return search(planned)
    with without_notices():
        best = search(new_fit(planned.settings, planned.corpus.for_tuning(), planned.vectors))
    best.release()
    fit = new_fit(best.settings, planned.corpus, planned.vectors).run()
    fit.search = best.search
    return fit


def _cross_validate(planned: Fit) -> Fit:
    """Train a model of all rows, and calibrate it on each fold's logits from a model that has not seen them."""
    corpus = planned.corpus
    count = planned.plan.schedule.folds
    final = new_fit(planned.settings, corpus.with_nothing_held_out(), planned.vectors).run()
    folds = []
    parts = []
    with without_notices():
        for fold_corpus, held in corpus.folds(count):
            fit = new_fit(planned.settings, fold_corpus, planned.vectors).run()
            folds.append(Fold(fold_corpus.given_rows, held))
            parts.append(fit.part_logits(held))
            final.seconds += fit.seconds
            final.resumed_step = fit.resumed_step or final.resumed_step
    if not folds:
        notice(f"{corpus.given_rows.name} has too few different texts to hold any out, so the model is not validated.")
        return final

    final.plan = final.plan.with_schedule(folds=count, refit=True)
    final.first_validation = _calibrate(final, [fold.held for fold in folds], parts)
    final.folds = folds
    return final


def _calibrate(fit: Fit, held: list[Split], logits: list[np.ndarray]) -> Evaluation:
    """Calibrate a model on other models' `part_logits` for the rows that they `held` out, and score those."""
    config = fit.state.model.config
    labels = fit.state.builder.labels or []
    split = reduce(add, held)
    rows = _scored_rows(np.concatenate(logits), split, labels, bool(config.shortlist))
    weights = split.relative_weights()
    rows = rows._replace(logits=calibrate(config, rows if weights is None else rows._replace(weights=weights)).logits)
    return as_evaluation(new_metric_state(config, labels, rows).update(rows, split.group_indices()).compute())


class FoldTests:
    """The tests of `--folds`: a run of its own for each fold, whose logits then calibrate the model that is kept."""

    def __init__(self, settings: Settings, materials: Materials, folds: Iterable[tuple[Split, Split]]) -> None:
        self.tests: list[Evaluation] = []
        self._held: list[Split] = []
        self._logits: list[np.ndarray] = []
        self._channels: list[list[object]] = []
        rows = materials.splits["train"]
        classes = rows.classes()
        for kept, held in folds:
            with without_notices():  # the saved model's run gives them once
                splits = {"train": replace(kept, declared_classes=classes), "test": held}
                corpus = materials.with_splits(splits).corpus(settings)
                fit = fit_final_model(settings, corpus, materials.vectors_for(settings, corpus))
                self.tests.append(fit.evaluate("test"))
            stride = 1 + 3 * len(rows) * (fit.plan.shape.shortlist or len(classes)) // MAX_SCORED_LOGITS
            self._held.append(held.take(range(0, len(held), stride)))
            self._logits.append(fit.part_logits(self._held[-1]))
            self._channels.append(_parts_of(fit))

    def conclude(self, fit: Fit, data_name: str | None) -> Evaluation:
        """Return the folds' mean scores, with their pooled rows' intervals. Calibrate the model, if it is alike."""
        config = fit.state.model.config
        means = {name: fmean(test.scores[name] for test in self.tests) for name in self.tests[0].scores}
        rows = sum(test.rows for test in self.tests)
        if any(parts != _parts_of(fit) for parts in self._channels):  # rarely; their intervals' hull is then safe
            ends = {name: [end for test in self.tests for end in test.intervals.get(name, ())] for name in means}
            return Evaluation(data_name, rows, means, intervals=_hulls(ends, means))
        own_calibration = Calibration.of(config)
        pooled = _calibrate(fit, self._held, self._logits)
        if fit.search or self._held[0].is_pseudo_labelled or fit.state.builder.rehearsal:
            config.update(vars(own_calibration))
        if self._held[0].is_pseudo_labelled:
            pooled = pooled.as_agreement(fit.state.task.agreement)
        return Evaluation(data_name, rows, means, intervals=_hulls(pooled.intervals, means))


def _parts_of(fit: Fit) -> list[object]:
    return [fit.state.model.config.channel_names, fit.state.model.config.char_ngrams]


def _hulls(ends: dict[str, list[float]], means: dict[str, float]) -> dict[str, list[float]]:
    """Return the intervals that hold these ends and the mean, which for macro-F1 may lie below the pooled score."""
    return {name: [min([*values, means[name]]), max([*values, means[name]])] for name, values in ends.items()}


def teacher_report(labeller: "PseudoLabeller", fit: Fit) -> TeacherReport:
    """Score the teacher on the rows that the student was scored on, after it has learned from the same ones."""
    corpus = fit.corpus
    scorer = labeller.fit_teacher(corpus.given_rows)
    config = ModelConfig(problem_type=fit.state.task.problem_type, positive_label=fit.state.model.config.positive_label)
    jobs = {"validation": [(labeller.fit_teacher(kept), held) for kept, held in fit.folds]} if fit.folds else {}
    for name, split in corpus.splits.items():
        if corpus.has_labels(name) and name.startswith(("validation", "test")):
            jobs[name] = [(scorer, split)]
    if not corpus.has_clean_validation:
        del jobs["validation"]
    scores = {}
    for name, parts in jobs.items():
        rows = reduce(add, (held for _, held in parts))
        if not rows.is_pseudo_labelled:
            logits = np.concatenate([score(part) for score, held in parts for part in labeller.batches(held)])
            state = new_metric_state(config, labeller.teacher.classes)
            state.update(_scored_rows(logits, rows, labeller.teacher.classes), rows.group_indices())
            scores[name] = state.scores()
    model = labeller.model
    assert model is not None
    sample = timed_rows(corpus)
    before = model.seconds
    scorer(sample)
    return TeacherReport(scores, len(sample) / (model.seconds - before), model.hardware)


def _scored_rows(logits: np.ndarray, rows: Split, labels: list[Label], are_shortlists: bool = False) -> ScoredRows:
    """Each row counts once, whatever its weight."""
    targets = rows.targets(labels)
    columns = np.ones(len(rows)), scoring_units(rows)
    if are_shortlists:
        return scored_rows(rows.task, logits, targets.as_indices(), *columns)
    return ScoredRows(logits, targets[np.arange(len(rows))], *columns)
