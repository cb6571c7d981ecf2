"""The training, validation, test and prediction steps, for any encoder."""

import warnings
from collections import Counter
from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from lightning_swem.artifact.folder import task_of
from lightning_swem.artifact.report import Evaluation
from lightning_swem.base.errors import InputError
from lightning_swem.learning.rehearsal import Rehearsal
from lightning_swem.modeling.losses import channel_loss
from lightning_swem.serving.decisions import Decisions
from lightning_swem.serving.tally import Tally
from lightning_swem.training.batches import origin_of
from lightning_swem.training.calibration import Sample, calibrate, uncalibrated
from lightning_swem.training.class_weights import class_weights_for, rarity_weights, resolve_class_weights
from lightning_swem.training.inputs import to_ragged, unpack
from lightning_swem.training.publishing import PublishingModule
from lightning_swem.training.ranks import distinct_rows, gathered, scored_loader
from lightning_swem.training.tasks import checked_labels

_RANDOM_STATES = "lightning_swem_random_states"  # a checkpoint's key


class ClassifierModule(PublishingModule):
    """Takes padded `input_ids` and `attention_mask` (texts, length), or flat `input_ids` with `offsets`."""

    def __init__(self, class_weights: Any, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._class_weights_asked = class_weights
        self._class_weights: Tensor | None = None
        self._rehearsal: Rehearsal | None = None
        self._tallies: dict[int, Tally] = {}  # by dataloader
        self._sample: Sample | None = None  # while a validation is calibrating
        self._scored_rows: Counter[int] = Counter()
        self._random_states: list[dict[str, Tensor]] = []  # each rank's, from a checkpoint

    def setup(self, stage: str) -> None:
        super().setup(stage)
        # An interrupted pass must not count towards the next.
        self._tallies, self._sample, self._scored_rows = {}, None, Counter()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if "optimizer_states" in checkpoint:  # Lightning leaves these out, so dropout would not resume where it was
            on_gpu = {"cuda": torch.cuda.get_rng_state(self.device)} if self.on_gpu else {}
            checkpoint[_RANDOM_STATES] = gathered(self._trainer, {"cpu": torch.get_rng_state(), **on_gpu})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._random_states = checkpoint.get(_RANDOM_STATES, [])

    def on_train_start(self) -> None:
        super().on_train_start()
        self._weigh_classes()
        states, self._random_states = self._random_states, []
        if self.trainer.ckpt_path and len(states) == self.trainer.world_size:
            torch.set_rng_state(states[self.global_rank]["cpu"].cpu())
            if self.on_gpu and "cuda" in states[self.global_rank]:
                torch.cuda.set_rng_state(states[self.global_rank]["cuda"].cpu(), self.device)

    def _weigh_classes(self) -> None:
        corpus, config = self._corpus(), self._trained_model().config
        asked = class_weights_for(self._class_weights_asked, corpus.splits["train"] if corpus else None)
        task, weights = task_of(vars(config)), None
        if asked is not None and (task == "regression" or self._is_headless):
            raise InputError("There are no classes to weigh; weigh the rows with --weight (weight=).")
        if asked is not None:
            counts = corpus.targets("train").counts() if corpus else None
            weights = resolve_class_weights(asked, self.labels or range(config.num_labels), counts)
        if corpus and task == "multi-label":
            weights = rarity_weights(corpus.targets("train").counts(), len(corpus.splits["train"])) * (
                1 if weights is None else weights
            )
        self._class_weights = (
            None if weights is None else torch.tensor(weights, dtype=torch.float32, device=self.device)
        )

    def _encode_ragged(self, ids: Tensor, offsets: Tensor) -> Tensor:
        return self._encoder().encode(ids.long(), offsets.long())

    def _channels_ragged(self, ids: Tensor, offsets: Tensor) -> list[Tensor]:
        return self._classifier().channels(ids.long(), offsets.long())

    def _ragged(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, offsets: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return to_ragged(input_ids, attention_mask, offsets, self._encoder().config.vocab_size)

    def encode(self, input_ids: Tensor, attention_mask: Tensor | None = None, offsets: Tensor | None = None) -> Tensor:
        """The texts' vectors (texts, feature_dim)."""
        return self._encode_ragged(*to_ragged(input_ids, attention_mask, offsets, self._encoder().config.vocab_size))

    @property
    def feature_dim(self) -> int:
        """Numbers in a text's vector."""
        return int(self._encoder().config.pooled_dim)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, offsets: Tensor | None = None) -> Tensor:
        """Logits (texts, labels)."""
        return self._classifier().total_logits(self._channels_ragged(*self._ragged(input_ids, attention_mask, offsets)))

    @property
    def _has_own_forward(self) -> bool:
        return not type(self).forward.__module__.startswith("lightning_swem.")

    def _exported(self) -> Any:
        if self._has_own_forward:
            name = type(self).__name__
            warnings.warn(f"A model folder holds only `model`, so it will not apply {name}.forward.", stacklevel=3)
        return super()._exported()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        inputs, labels = self._labelled(batch)
        config, weights = self.model.config, _column(batch, "sample_weight")
        if self._rehearsal is not None:
            ids, offsets, labels, weights = self._rehearsal.extend(*self._ragged(**inputs), labels, weights)
            inputs = {"input_ids": ids, "offsets": offsets}
        if self._has_own_forward:  # its logits are the ones to train, as one channel
            logits = self(**inputs)
            channels = [(logits - logits.new_tensor(config.target_offsets or 0)) / config.target_scale]
        else:
            channels = self._channels_ragged(*self._ragged(**inputs))
        loss = channel_loss(config, channels, labels, weights, self._class_weights)
        return self._checked_loss(loss, batch, len(labels))

    def _checked_loss(self, loss: Tensor, batch: Any, rows: int) -> Tensor:
        if not loss.isfinite():
            raise InputError(
                f"Training diverged: the loss is {loss} at step {self.global_step}; lower the learning rate."
            )
        # Logging costs a tenth of a step, so it is done only when the logger would take the value, or an epoch ends.
        interval = getattr(self._trainer, "log_every_n_steps", 0)
        if interval and ((self.global_step + 1) % interval == 0 or self.trainer.is_last_batch):
            self.log("train_loss", loss, prog_bar=True, batch_size=rows)
        return loss * batch["loss_weight"] if isinstance(batch, dict) and "loss_weight" in batch else loss

    def on_validation_epoch_start(self) -> None:
        """Each validation within `fit` calibrates the model anew, so that every checkpoint is calibrated."""
        is_fitting = self._trainer and self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        if is_fitting and not self._is_headless and not self._has_own_forward and self._rehearsal is None:
            self.model.config.update(uncalibrated(self.model.config))
            self._sample = Sample()

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Probabilities (texts, labels), or a numeric target's predictions (texts, 1)."""
        logits, task = self(**self._unpack(batch)[0]).float(), task_of(vars(self.model.config))
        return logits if task == "regression" else logits.sigmoid() if task == "multi-label" else logits.softmax(1)

    def _unpack(self, batch: Any) -> tuple[dict[str, Any], Tensor | None]:
        if isinstance(batch, dict) and isinstance(batch.get("tokenizer"), str):
            for name, ours in origin_of(self.tokenizer, self.labels, self.is_paired).items():
                if batch.get(name, ours) != ours:
                    advice = "give the Trainer the TextDataModule itself, rather than its dataloader"
                    raise InputError(f"The batch was not made with this module's {name}; {advice}.")
        return unpack(batch, self.is_paired)

    def _labelled(self, batch: Any) -> tuple[dict[str, Any], Tensor]:
        inputs, labels = self._unpack(batch)
        config = self._classifier().config
        unseen = batch.get("unseen_labels", 0) if isinstance(batch, Mapping) else 0
        return inputs, checked_labels(labels, task_of(vars(config)), config.num_labels, unseen)

    def _new_tally(self) -> Tally:
        config = self.model.config
        return Tally(Decisions.of(vars(config), config.num_labels), self._positive_index())

    def _score(self, batch: Any, dataloader: int) -> None:
        inputs, labels = self._labelled(batch)
        rows = self._counted(dataloader, len(labels))
        columns = (self(**inputs).float(), labels, _column(batch, "sample_weight"), _column(batch, "groups"))
        logits, targets, weights, groups = (_array(column, rows) for column in columns)
        if dataloader not in self._tallies:
            self._tallies[dataloader] = self._new_tally()
        self._tallies[dataloader].add(logits, targets, weights, groups)
        if self._sample is not None and dataloader == 0:
            self._sample.add(logits, targets, weights)

    def _counted(self, dataloader: int, rows: int) -> slice:
        """The rows of this batch that are no other rank's too."""
        rows = min(rows, distinct_rows(scored_loader(self._trainer, dataloader)) - self._scored_rows[dataloader])
        self._scored_rows[dataloader] += rows
        return slice(rows)

    def _figures(self) -> dict[int, dict[str, Any]]:
        """End a pass, and give each dataloader's loss, scores and `class_counts`, over all ranks."""
        ranks, self._tallies, self._sample = gathered(self._trainer, (self._tallies, self._sample)), {}, None
        figures = {}
        for dataloader in sorted({dataloader for tallies, _ in ranks for dataloader in tallies}):
            tally = lossy = reduce(Tally.merge, [tallies[dataloader] for tallies, _ in ranks if dataloader in tallies])
            if dataloader == 0 and (samples := [sample for _, sample in ranks if sample is not None]):
                logits, targets, weights = Sample.rows(samples)
                logits = calibrate(self.model.config, logits, targets, weights)
                lossy = self._new_tally().add(logits, targets, weights)
                tally = tally if self.model.config.problem_type is None else lossy  # a scale changes no single label
            counts = [] if self.model.config.problem_type == "regression" else tally.class_counts.tolist()
            figures[dataloader] = {"loss": lossy.loss(), **tally.scores(), "class_counts": counts}
        return figures

    def _log_scores(self, stage: str) -> None:
        figures, rows, self._scored_rows = self._figures(), self._scored_rows[0], Counter()
        counts = [values.pop("class_counts", []) for values in figures.values()]
        for dataloader, values in figures.items():
            suffix = f"/dataloader_idx_{dataloader}" if len(figures) > 1 else ""
            for name, value in values.items():
                key = f"{stage}_{name}{suffix}"
                self.log(
                    key, value, prog_bar=name in ("accuracy", "map", "r2"), sync_dist=True, add_dataloader_idx=False
                )
        if list(figures) == [0] and self._trainer and not self.trainer.sanity_checking:
            scores = {name: float(value) for name, value in figures[0].items()}
            loss = scores.pop("loss")
            data = getattr(scored_loader(self.trainer, 0), "data_name", None)
            rows = sum(gathered(self.trainer, rows))
            evaluation = Evaluation(data, rows, scores or {"reconstruction_loss": loss}, counts[0])
            self._note_evaluation("validation" if stage == "val" else "test", evaluation)


def _column(batch: Any, name: str) -> Tensor | None:
    return batch.get(name) if isinstance(batch, Mapping) else None


def _array(column: Tensor | None, rows: slice) -> Any:
    if column is None:
        return None
    return (column.float() if column.is_floating_point() else column)[rows].detach().cpu().numpy()
