"""Every choice of a run, as one value. `choosing.make_plan` makes it."""

from dataclasses import dataclass

from lightning_swem.artifact.report import METRIC_TITLES
from lightning_swem.config.options import ClassWeights
from lightning_swem.modeling.model_config import Shape


@dataclass(frozen=True, kw_only=True)
class Learning:
    """How the weights move. `SWEMModule` and `VLAEModule` explain each."""

    optimizer: str
    learning_rate: float
    embedding_learning_rate: float
    ngram_learning_rate: float
    rows_in_a_step: int
    class_weights: ClassWeights | None
    follows_vectors: bool  # steps are in units of the pretrained vectors' size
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
    metric: str | None  # the epoch that has the most of it on validation is kept; None keeps the last
    slack: float  # a later epoch is preferred if it is no further than this below the best
    patience: int | None
    refit: bool
    is_by_agreement: bool = False  # the metric is measured against a teacher's labels
    folds: int = 0  # of a cross-validation, which then takes the place of one model with held-out rows


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: str | None  # None for an embedder
    shape: Shape
    learning: Learning
    schedule: Schedule
    reasons: tuple[str, ...]  # for the choices that the data made

    def __str__(self) -> str:
        shape, schedule = self.shape, self.schedule
        words = f"{'frozen ' * (shape.embedding_mode == 'frozen')}word vectors of {shape.embedding_dim} numbers"
        has_ngrams = shape.has_ngram_table or shape.sparse_ngrams
        ngrams = f" and n-grams of up to {shape.ngram_order} tokens" * bool(has_ngrams and self.task)
        matches = ", comparing the texts' words" * bool(shape.overlap_buckets)
        matches += " by meaning too" * bool(shape.alignment_dim)
        letters = ", and runs of {} to {} letters".format(*shape.char_ngrams) if shape.char_ngrams else ""
        model = f"{self.task or 'an embedder'}{' of pairs' * bool(shape.pair_features)} by {shape.encoder.upper()}"
        epochs = f"{schedule.epochs} epoch{'s' * (schedule.epochs > 1)} in " * (schedule.epochs > 0)
        steps = f"; {epochs}batches of {schedule.batch_size}" * bool(schedule.epochs)
        metric = "agreement" if schedule.is_by_agreement else schedule.metric
        steps += f", keeping the best by {METRIC_TITLES[str(metric)]}" if schedule.metric else ""
        after = f", checked by {schedule.folds} folds" if schedule.folds else ", then a refit" * schedule.refit
        why = f"\nWhy: {'; '.join(self.reasons)}." * bool(self.reasons)
        return f"Plan: {model}, with {words}{ngrams}{letters}{matches}{steps}{after}.{why}"
