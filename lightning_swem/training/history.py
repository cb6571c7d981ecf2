"""The record of a model's training and scores, for its card. Checkpoints carry it."""

import zlib
from dataclasses import asdict, replace
from time import perf_counter
from typing import Any, NamedTuple

import torch

from lightning_swem.artifact.report import Evaluation, RunReport, Speed, Training
from lightning_swem.config.plan import Plan
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sources import name_of
from lightning_swem.data.splits import CHOSEN
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.modeling.networks import Classifier, Model
from lightning_swem.training.builder import Builder
from lightning_swem.training.threads import thread_count


class Environment(NamedTuple):
    """Where and how a training runs. The defaults are a new run of our own optimizer, in one process on a CPU."""

    data_name: str | None = None
    is_resumed: bool = False
    has_our_optimizer: bool = True
    device: torch.device = torch.device("cpu")
    world_size: int = 1
    nodes: int = 1
    precision: str = "32-true"

    def describe_hardware(self) -> str:
        is_several = self.world_size > 1
        if self.device.type == "cpu":
            threads = thread_count()
            kind = (
                f"CPU {'processes' if is_several else 'process'} of {threads} {'threads' if threads > 1 else 'thread'}"
            )
        else:
            name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type.upper()
            kind = f"{name} {'devices' if is_several else 'device'}"
        text = f"{self.world_size} {kind}"
        if self.nodes > 1:
            text += f", on {self.nodes} nodes"
        if self.precision != "32-true":
            text += f", in {self.precision}"
        return text


class History:
    """It reports a score only while the model still has the weights that it was measured on.

    Likewise, a teacher's labels leave the model no promise of precision, and the user's no promise of agreement.
    """

    def __init__(self) -> None:
        self.speed: Speed | None = None  # measured once after each `fit`, so that saving twice gives the same card
        self.evaluations: dict[str, tuple[int, Evaluation]] = {}  # by split, each after its `weights_checksum`
        self._training: Training | None = None
        self._plan: dict[str, object] | None = None
        self._clock: float | None = None  # while training
        self._config: ModelConfig | None = None
        self._unfounded: tuple[str, ...] = ()  # its promises that the validation rows are no evidence for

    def start(self, builder: Builder, plan: Plan, corpus: Corpus | None, environment: Environment) -> None:
        earlier = self._training
        training = Training(
            data=environment.data_name,
            rows=None,
            unlabeled_rows=0,
            epochs=0,
            seconds=earlier.seconds if earlier and environment.is_resumed else 0.0,
            hardware=environment.describe_hardware(),
            world_size=environment.world_size,
            base_model=builder.options.from_model and name_of(builder.options.from_model),
            vectors=builder.vectors_name,
            vector_coverage=builder.vector_coverage,
        )
        if earlier and builder.vector_coverage is None:  # a checkpoint has brought the vectors
            training = replace(training, vectors=earlier.vectors, vector_coverage=earlier.vector_coverage)
        self._training = _with_row_counts(training, corpus, builder.reads_unlabeled) if corpus else training
        self._clock = perf_counter()
        self.speed = None
        self._config = builder.model.config if builder.model and not builder.rehearsal else None
        is_teachers = corpus and corpus.calibrates_to_teacher
        self._unfounded = ("precision_thresholds", "precision_rows") if is_teachers else ("agreement_thresholds",)
        # With the user's own batches or optimizer, that part of the plan is not followed.
        self._plan = plan.to_dict()
        if corpus is None:
            self._plan.update(schedule=None, reasons=None)
        if not environment.has_our_optimizer:
            self._plan.update(learning=None)

    def record_progress(self, epochs: int, is_over: bool = False) -> None:
        if self._training and self._clock is not None:
            if self._config:
                self._config.update(dict.fromkeys(self._unfounded))
            now = perf_counter()
            self._training = replace(self._training, epochs=epochs, seconds=self._training.seconds + now - self._clock)
            self._clock = None if is_over else now

    def report(self, model: Model) -> RunReport:
        recorded = sorted(self.evaluations.items(), reverse=True)  # validation, and then test
        evaluations = {split: scores for split, (checksum, scores) in recorded if checksum == weights_checksum(model)}
        if self._training and self._training.epochs:
            return RunReport(self._training, evaluations, plan=self._plan)
        return RunReport(evaluations=evaluations)

    def state_dict(self) -> dict[str, Any]:
        return {
            "training": self._training and asdict(self._training),
            "plan": self._plan,
            "evaluations": {
                split: [checksum, asdict(scores)] for split, (checksum, scores) in self.evaluations.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._training = state["training"] and Training(**state["training"])
        self._plan = state.get("plan")  # format 1 has none
        recorded = state["evaluations"].items()
        self.evaluations = {split: (checksum, Evaluation(**scores)) for split, (checksum, scores) in recorded}


def weights_checksum(model: Model) -> int:
    """Return a checksum of a few weights that every step changes."""
    if isinstance(model, Classifier):
        weights = model.head.output.weight if model.head else model.lexicon.bias
    else:
        weights = model.composition.weight[0]  # type: ignore[index, union-attr]
    return zlib.crc32(weights.detach().float().cpu().contiguous().numpy().tobytes())


def _with_row_counts(training: Training, corpus: Corpus, reads_unlabeled: bool) -> Training:
    train = corpus.splits["train"]
    teacher = corpus.labeller.name if corpus.labeller else None
    unlabeled = len(corpus.splits.get("unlabeled", ())) if reads_unlabeled else 0
    if corpus.labeller and not teacher:  # self-training, whose rows count as unlabeled
        unlabeled = len(train) - len(corpus.given_rows)
        train = corpus.given_rows
    elif not teacher and CHOSEN in corpus.splits:  # which is named after its teacher, unless it is from a log
        teacher = corpus.splits[CHOSEN].name or None
    pseudo_labelled = int((~train.is_user_labelled()).sum())
    return replace(training, rows=len(train), unlabeled_rows=unlabeled, teacher=teacher, taught_rows=pseudo_labelled)
