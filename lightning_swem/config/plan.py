"""Every choice of a run, as one frozen value. `resolve.resolve` makes it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from lightning_swem.artifact.report import METRIC_TITLES
from lightning_swem.config.options import ClassWeights
from lightning_swem.core.options import plain
from lightning_swem.modeling.model_config import Shape


@dataclass(frozen=True, kw_only=True)
class Learning:
    """The optimisation settings. `SWEMModule` and `VLAEModule` explain most of them."""

    optimizer: str
    learning_rate: float
    embedding_learning_rate: float
    ngram_learning_rate: float
    rows_in_a_step: int  # over all devices and accumulated batches
    class_weights: ClassWeights | None
    follows_vectors: bool  # learning rates are scaled by the pretrained vectors' size
    clustering: str
    codebook_words: int
    autoencoder_steps: int
    finetune_encoder: bool


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: int  # 0 while the data is unknown, and -1 if the Trainer ends by steps or time
    batch_size: int  # on each device if the user chose it, or else over all
    evaluation_batch_size: int
    batches_by_length: bool
    metric: str | None  # the validation score that picks the best epoch; None keeps the last
    slack: float  # a later epoch is preferred if it is no further than this below the best
    patience: int | None
    refit: bool
    is_by_agreement: bool  # the metric is measured against a teacher's labels
    folds: int  # of a cross-validation, which then takes the place of one model with held-out rows


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: str | None  # None for an embedder
    shape: Shape
    learning: Learning
    schedule: Schedule
    reasons: Mapping[str, str]  # why the data led to a choice, by that choice's name

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `plan.json`."""
        return plain(asdict(self) | {"reasons": list(self.reasons.values())})

    def with_schedule(self, **changes: Any) -> Self:
        """Return the plan with these fields of its schedule overruled, and without its reasons for them."""
        schedule = replace(self.schedule, **changes)
        changed = {name for name in changes if getattr(schedule, name) != getattr(self.schedule, name)}
        reasons = {name: reason for name, reason in self.reasons.items() if name not in changed}
        return replace(self, schedule=schedule, reasons=reasons)

    def __str__(self) -> str:
        text = f"Plan: {self._describe_model()}"
        if self.schedule.epochs:
            text += f"; {self._describe_schedule()}"
        if self.reasons:
            text += f".\nWhy: {'; '.join(self.reasons.values())}"
        return text + "."

    def _describe_model(self) -> str:
        shape = self.shape
        subject = self.task or "an embedder"
        if shape.pair_features:
            subject += " of pairs"
        frozen = "frozen " if shape.embedding_mode == "frozen" else ""
        parts = [f"{frozen}word vectors of {shape.embedding_dim} dimensions"]
        if shape.shortlist:
            parts = [f"a shortlist of {shape.shortlist} labels"]
        if self.task and (shape.has_ngram_table or shape.sparse_ngrams):
            parts.append(f"word n-grams up to {shape.ngram_order}")
        if shape.char_ngrams:
            parts.append("character n-grams of {} to {}".format(*shape.char_ngrams))
        if shape.overlap_buckets:
            parts.append("word overlap")
        if shape.alignment_dim:
            parts.append("word alignment")
        return f"{subject} by {shape.encoder.upper()}, with {', '.join(parts)}"

    def _describe_schedule(self) -> str:
        schedule = self.schedule
        text = f"batches of {schedule.batch_size}"
        if schedule.epochs > 0:
            text = f"{schedule.epochs} {'epoch' if schedule.epochs == 1 else 'epochs'} in {text}"
        if schedule.metric:
            metric = "agreement" if schedule.is_by_agreement else schedule.metric
            text += f", keeping the best by {METRIC_TITLES[metric]}"
        if schedule.folds:
            text += f", checked by {schedule.folds} folds"
        elif schedule.refit:
            text += ", then a refit"
        return text
