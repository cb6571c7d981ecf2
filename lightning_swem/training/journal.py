"""A module's notes of its training and scores, for its card. Checkpoints carry them."""

import zlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from time import perf_counter
from typing import Any, NamedTuple

import torch

from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import Evaluation, RunReport, Speed, Training
from lightning_swem.config.plan import Plan
from lightning_swem.core.options import plain
from lightning_swem.data.corpus import Corpus
from lightning_swem.tasks import Task
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training.builder import Builder, Model, has_head
from lightning_swem.training.pruning import without_masks
from lightning_swem.training.publishing import bare_artifact, scoring_speed, with_report
from lightning_swem.training.ranks import is_pseudo_labelled
from lightning_swem.training.scorekeeper import Figures
from lightning_swem.training.threads import thread_count

_NOTES = "lightning_swem_notes"  # a checkpoint's key


class Circumstances(NamedTuple):
    """Those of a training. The defaults are a new run of our own optimizer in one process on a CPU."""

    data_name: str | None = None
    is_resumed: bool = False
    has_our_optimizer: bool = True
    device: torch.device = torch.device("cpu")
    world_size: int = 1
    nodes: int = 1
    precision: str = "32-true"


class Journal:
    def __init__(self) -> None:
        self._training: Training | None = None
        self._plan: dict[str, Any] | None = None
        self._evaluations: dict[str, tuple[int, Evaluation]] = {}  # by split, each with the `_weights_mark` it had
        self._speed: Speed | None = None
        self._clock: float | None = None  # while training
        self._mark = 0  # of the weights that are being scored

    def start(self, builder: Builder, plan: Plan, corpus: Corpus | None, run: Circumstances) -> None:
        earlier = self._training
        inherited = earlier if builder.vector_coverage is None else None  # a checkpoint has brought the vectors
        rows = len(corpus.splits["train"]) if corpus else 0
        unlabeled = len(corpus.splits.get("unlabeled", ())) if corpus and builder.reads_unlabeled else 0
        taught = int((~corpus.splits["train"].is_own()).sum()) if corpus else 0
        if corpus and corpus.labeller and not corpus.labeller.name:  # they taught themselves
            unlabeled = rows - len(corpus.given_rows)
            rows, taught = rows - unlabeled, taught - unlabeled
        self._clock, self._speed = perf_counter(), None
        self._training = Training(
            data=run.data_name,
            rows=rows if corpus else None,
            unlabeled_rows=unlabeled,
            epochs=0,
            seconds=earlier.seconds if earlier and run.is_resumed else 0.0,
            hardware=_hardware(run),
            world_size=run.world_size,
            base_model=builder.base_name,
            teacher=corpus.labeller.name if corpus and corpus.labeller else None,
            taught_rows=taught,
            vectors=inherited.vectors if inherited else builder.vectors_name,
            vector_coverage=inherited.vector_coverage if inherited else builder.vector_coverage,
        )
        # With the user's own batches or optimizer, that part of the plan was not followed.
        unused = ["schedule", "reasons"] * (corpus is None) + ["learning"] * (not run.has_our_optimizer)
        self._plan = plain(asdict(plan)) | dict.fromkeys(unused)

    def note_progress(self, epochs: int, is_over: bool = False) -> None:
        if (notes := self._training) and (before := self._clock) is not None:
            now = perf_counter()
            self._training = replace(notes, epochs=epochs, seconds=notes.seconds + now - before)
            self._clock = None if is_over else now

    def note_weights(self, model: Any) -> None:
        """When a pass starts. By its end, averaging may have swapped them back."""
        self._mark = _weights_mark(model)

    def forget_scores(self) -> None:
        self._evaluations = {}

    def note_scores(self, loader: Any, split: str, figures: Figures, task: Task) -> None:
        data, scores = getattr(loader, "data_name", None), figures.scores
        noted = Evaluation(data, figures.rows, scores or {"reconstruction_loss": figures.loss}, figures.class_counts)
        if is_pseudo_labelled(loader):
            noted = noted.as_agreement(task.agreement)
        self._evaluations[split] = (self._mark, noted)

    def speed(self, artifact: Artifact, corpus: Corpus | None) -> Speed | None:
        """It is measured once after each `fit`, so that saving twice gives the same card."""
        if self._speed is None and corpus:
            self._speed = scoring_speed(artifact, corpus)
        return self._speed

    def publish(
        self, model: Model, tokenizer: Tokenizer | None, report: RunReport, timed_on: Corpus | None
    ) -> Artifact:
        """The files of the model's folder."""
        artifact = bare_artifact(without_masks(model), tokenizer)
        return with_report(artifact, model, replace(report, speed=self.speed(artifact, timed_on)))

    def report(self, model: Any) -> RunReport:
        noted = sorted(self._evaluations.items(), reverse=True)  # validation, and then test
        evaluations = {split: evaluation for split, (mark, evaluation) in noted if mark == _weights_mark(model)}
        is_trained = self._training and self._training.epochs
        return RunReport(self._training if is_trained else None, evaluations, plan=self._plan if is_trained else None)

    def save_to(self, checkpoint: dict[str, Any], epochs: int) -> None:
        self.note_progress(epochs)
        checkpoint[_NOTES] = {
            "training": self._training and asdict(self._training),
            "plan": self._plan,
            "evaluations": {split: [mark, asdict(noted)] for split, (mark, noted) in self._evaluations.items()},
        }

    def load_from(self, checkpoint: dict[str, Any]) -> None:
        if notes := checkpoint.get(_NOTES):
            self._training, self._plan = notes["training"] and Training(**notes["training"]), notes.get("plan")
            noted = notes["evaluations"].items()
            self._evaluations = {split: (mark, Evaluation(**fields)) for split, (mark, fields) in noted}


def construction(kind: str, defaults: Mapping[str, Any], arguments: Mapping[str, Any]) -> str:
    """The call that makes such a module, without what it would take by default."""
    named = {name.removeprefix("pair_"): value for name, value in arguments.items() if name != "labels"}
    chosen = (f"{name}={value!r}" for name, value in named.items() if value != plain(defaults.get(name)))
    return f"{kind}({', '.join(chosen)})"


def _weights_mark(model: Any) -> int:
    """A checksum of a few weights that every step changes."""
    weights = model.head.output.weight if has_head(model) else model.composition.weight[0]
    return zlib.crc32(weights.detach().float().cpu().contiguous().numpy().tobytes())


def _hardware(run: Circumstances) -> str:
    count, device = run.world_size, run.device
    if device.type == "cpu":
        threads = thread_count()
        kind = f"CPU process{'es' * (count > 1)} of {threads} thread{'s' * (threads > 1)}"
    else:
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
        kind = f"{name} device{'s' * (count > 1)}"
    nodes, precision = run.nodes, run.precision
    return f"{count} {kind}" + f", on {nodes} nodes" * (nodes > 1) + f", in {precision}" * (precision != "32-true")
