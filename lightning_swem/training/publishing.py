"""How a module keeps notes of its training and scores, and parts with its model: to a folder or the Hub."""

import json
import os
import shutil
import tempfile
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from lightning import Trainer

from lightning_swem.artifact.card import model_card
from lightning_swem.artifact.folder import CARD_FILE, METRICS_FILE, WEIGHTS_FILE
from lightning_swem.artifact.report import Evaluation, RunReport, Speed, Training
from lightning_swem.artifact.saving import write_model
from lightning_swem.artifact.upload import Destination
from lightning_swem.base.hardware import processor
from lightning_swem.data.splits import Split
from lightning_swem.learning.threads import thread_count
from lightning_swem.serving.predictor import Predictor
from lightning_swem.serving.saved import SavedModel
from lightning_swem.training.export import model_files
from lightning_swem.training.lifecycle import ModelHolder

_NOTES = "lightning_swem_notes"  # a checkpoint's key
_TIMED_ROWS, _TIMED_SECONDS = 2048, 0.1


class PublishingModule(ModelHolder):
    """Its card tells of its last `fit`, and of each score that was measured on the weights that it has now."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._training_notes: Training | None = None
        self._evaluations: dict[str, tuple[int, Evaluation]] = {}  # by split, each with the `_weights_mark` it had
        self._speed: Speed | None = None
        self._clock: float | None = None  # while training

    def _construction(self) -> str | None:
        """The call that makes such a module."""
        return None

    def _weights_mark(self) -> int:
        """A checksum of a few weights that every step changes."""
        weights = self.model.composition.weight[0] if self._is_headless else self.model.head.output.weight
        return zlib.crc32(weights.detach().float().cpu().contiguous().numpy().tobytes())

    def on_train_start(self) -> None:
        trainer, corpus, earlier = self.trainer, self._corpus(), self._training_notes
        has_own_vectors = earlier is None or self.vector_coverage is not None  # or else a checkpoint has brought them
        self._clock, self._speed = perf_counter(), None
        self._training_notes = Training(
            data=getattr(trainer.train_dataloader, "data_name", None),
            rows=len(corpus.splits["train"]) if corpus else None,
            unlabeled_rows=len(corpus.splits.get("unlabeled", ())) if corpus and self._reads_unlabeled else 0,
            epochs=0,
            seconds=earlier.seconds if earlier and trainer.ckpt_path else 0.0,
            hardware=_hardware(trainer),
            world_size=trainer.world_size,
            base_model=self._base_name,
            vectors=earlier.vectors if earlier and not has_own_vectors else self._vectors_name,
            vector_coverage=earlier.vector_coverage if earlier and not has_own_vectors else self.vector_coverage,
        )

    @property
    def _reads_unlabeled(self) -> bool:
        return bool(self.model.config.encoder == "vlae") or self._vectors_name == "word2vec"

    def on_train_epoch_end(self) -> None:
        self._note_progress(self.current_epoch + 1)

    def on_train_end(self) -> None:
        self._note_progress(self.current_epoch)
        self._clock = None

    def _note_progress(self, epochs: int) -> None:
        if (notes := self._training_notes) and self._clock is not None:
            before, self._clock = self._clock, perf_counter()
            seconds = notes.seconds + self._clock - before
            self._training_notes = replace(notes, epochs=epochs, seconds=seconds)

    def _note_evaluation(self, split: str, evaluation: Evaluation) -> None:
        self._evaluations[split] = (self._weights_mark(), evaluation)

    def _report(self) -> RunReport:
        noted = sorted(self._evaluations.items(), reverse=True)  # validation, and then test
        evaluations = {split: evaluation for split, (mark, evaluation) in noted if mark == self._weights_mark()}
        training = self._training_notes if self._training_notes and self._training_notes.epochs else None
        return RunReport(training, evaluations, construction=self._construction(), is_embedder=self.is_embedder)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        self._note_progress(self.current_epoch + 1)
        checkpoint[_NOTES] = {
            "training": self._training_notes and asdict(self._training_notes),
            "evaluations": {split: [mark, asdict(noted)] for split, (mark, noted) in self._evaluations.items()},
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if notes := checkpoint.get(_NOTES):
            self._training_notes = notes["training"] and Training(**notes["training"])
            noted = notes["evaluations"].items()
            self._evaluations = {split: (mark, Evaluation(**fields)) for split, (mark, fields) in noted}

    def _exported(self) -> Any:
        return self._trained_model()

    def _folder_files(self, model: Any, report: RunReport, *, timed: bool = True) -> dict[str, Any]:
        """The bytes of each file of the model folder."""
        files = model_files(model, self.tokenizer)
        if timed and self._speed is None and self.tokenizer and (corpus := self._corpus()):
            rows = next(corpus.splits[name] for name in ("test", "validation", *corpus.splits) if name in corpus.splits)
            self._speed = _scoring_speed(Predictor(SavedModel(files), threads=1), rows)
        parameters = sum(parameter.numel() for parameter in model.parameters())
        config = model.config.to_dict() | {"architectures": [type(model).__name__]}
        card = model_card(config, parameters, len(files[WEIGHTS_FILE]), replace(report, speed=self._speed))
        files[CARD_FILE] = card.encode(errors="replace")  # a label may hold half an emoji
        if report.evaluations or report.command:
            files[METRICS_FILE] = json.dumps(report.metrics, indent=2).encode() + b"\n"
        return files

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a Hugging Face model folder. Under DDP, call it on every rank: the first one writes."""
        model = self._exported()
        if self.global_rank == 0:
            write_model(Path(folder), self._folder_files(model, self._report()))

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, revision: str | None = None, token: str | None = None
    ) -> str | None:
        """Upload what `save_pretrained` writes, in one commit. Returns its URL, or None on any rank but the first.

        If that fails, the model is kept in a temporary folder, and the error has the command that pushes it.

        Args:
            private: Whether the repository must be private. It is created if need be.
            revision: The branch, which is created if need be.
            token: By default `HF_TOKEN`, or that of `hf auth login`.
        """
        destination, model = Destination(repo_id, private, revision, token), self._exported()
        if self.global_rank != 0:
            return None
        files, folder = self._folder_files(model, self._report()), Path(tempfile.mkdtemp(prefix="lightning-swem-"))
        write_model(folder / "model", files)
        url = destination.upload(folder / "model")
        shutil.rmtree(folder)
        return url


def _hardware(trainer: Trainer) -> str:
    count, device = trainer.world_size, trainer.strategy.root_device
    if device.type == "cpu":
        threads = thread_count()
        kind = f"CPU process{'es' * (count > 1)} of {threads} thread{'s' * (threads > 1)}"
    else:
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
        kind = f"{name} device{'s' * (count > 1)}"
    nodes, precision = trainer.num_nodes, trainer.precision  # on a CPU, Lightning turns 16-mixed into bf16-mixed
    return f"{count} {kind}" + f", on {nodes} nodes" * (nodes > 1) + f", in {precision}" * (precision != "32-true")


def _scoring_speed(predictor: Predictor, split: Split) -> Speed | None:
    """From raw texts, in batches that double until the time or the rows run out."""
    if not split or (split.pairs is not None) != predictor.takes_pairs:
        return None

    def score(rows: Split) -> None:
        predictor.logits(rows.texts, rows.pairs) if predictor.labels else predictor.encode(rows.texts)

    sample = split.take(range(0, len(split), -(-len(split) // _TIMED_ROWS)))
    score(sample.take([0]))  # loads the kernels
    start, done = perf_counter(), 0
    while done < len(sample) and (not done or perf_counter() - start < _TIMED_SECONDS):
        first, done = done, min(2 * done + 16, len(sample))
        score(sample.take(list(range(first, done))))
    seconds = perf_counter() - start
    return Speed(done / seconds, sum(map(len, sample.take(list(range(done))).sides())) / done, processor())
