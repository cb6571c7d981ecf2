"""The training, validation, test and prediction steps, for any encoder."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lightning_swem.data.batches import origin_of
from lightning_swem.errors import InputError
from lightning_swem.hub.report import Evaluation
from lightning_swem.modeling.heads import channel_loss, total_logits
from lightning_swem.training.inputs import to_ragged, unpack
from lightning_swem.training.metrics import Scores
from lightning_swem.training.publishing import PublishingModule
from lightning_swem.training.ranks import distinct_rows, gathered, scored_loader

_RANDOM_STATES = "lightning_swem_random_states"  # a checkpoint's key


class ClassifierModule(PublishingModule):
    """Takes padded `input_ids` and `attention_mask` (texts, length), or flat `input_ids` with `offsets`."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._scores: dict[int, Scores] = {}  # by dataloader
        self._scored_rows: Counter[int] = Counter()
        self._random_states: list[dict[str, Tensor]] = []  # each rank's, from a checkpoint

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._scores, self._scored_rows = {}, Counter()  # an interrupted pass must not count towards the next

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
        states, self._random_states = self._random_states, []
        if self.trainer.ckpt_path and len(states) == self.trainer.world_size:
            torch.set_rng_state(states[self.global_rank]["cpu"].cpu())
            if self.on_gpu and "cuda" in states[self.global_rank]:
                torch.cuda.set_rng_state(states[self.global_rank]["cuda"].cpu(), self.device)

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
        return total_logits(self._channels_ragged(*self._ragged(input_ids, attention_mask, offsets)))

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
        # A subclass's own logits are the ones to train.
        channels = [self(**inputs)] if self._has_own_forward else self._channels_ragged(*self._ragged(**inputs))
        return self._checked_loss(channel_loss(channels, labels, _column(batch, "sample_weight")), batch, len(labels))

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

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Probabilities (texts, labels)."""
        return self(**self._unpack(batch)[0]).float().softmax(1)

    def _unpack(self, batch: Any) -> tuple[dict[str, Any], Tensor | None]:
        if isinstance(batch, dict) and isinstance(batch.get("tokenizer"), str):
            for name, ours in origin_of(self.tokenizer, self.labels, self.is_paired).items():
                if batch.get(name, ours) != ours:
                    advice = "give the Trainer the TextDataModule itself, rather than its dataloader"
                    raise InputError(f"The batch was not made with this module's {name}; {advice}.")
        return unpack(batch, self.is_paired)

    def _labelled(self, batch: Any) -> tuple[dict[str, Any], Tensor]:
        inputs, labels = self._unpack(batch)
        classes = self._classifier().config.num_labels
        if not isinstance(labels, Tensor) or labels.dim() != 1 or labels.is_floating_point():
            raise InputError("The batch needs labels: an integer tensor with one class index for each text.")
        if len(labels) and not 0 <= labels.min() <= labels.max() < classes:
            raise InputError(
                f"The labels must be class indices from 0 to {classes - 1}, not {labels.unique().tolist()}."
            )
        return inputs, labels.long()

    def _score(self, batch: Any, dataloader: int) -> None:
        inputs, labels = self._labelled(batch)
        logits = self(**inputs)
        if dataloader not in self._scores:
            self._scores[dataloader] = Scores(logits.shape[1], self._positive_index(), self.device)
        rows = self._counted(dataloader, len(labels))
        groups, weights = (_column(batch, name, rows) for name in ("groups", "sample_weight"))
        self._scores[dataloader].update(logits[rows], labels[rows], groups, weights)

    def _counted(self, dataloader: int, rows: int) -> slice:
        """The rows of this batch that are no other rank's too."""
        rows = min(rows, distinct_rows(scored_loader(self._trainer, dataloader)) - self._scored_rows[dataloader])
        self._scored_rows[dataloader] += rows
        return slice(rows)

    def _figures(self) -> dict[int, dict[str, Tensor]]:
        """End a pass, and give each dataloader's."""
        scores, self._scores = self._scores, {}
        return {dataloader: score.compute() for dataloader, score in scores.items()}

    def _log_scores(self, stage: str) -> None:
        figures, rows, self._scored_rows = self._figures(), self._scored_rows[0], Counter()
        counts = [values.pop("class_counts", torch.zeros(0)).tolist() for values in figures.values()]
        for dataloader, values in figures.items():
            suffix = f"/dataloader_idx_{dataloader}" if len(figures) > 1 else ""
            for name, value in values.items():
                key = f"{stage}_{name}{suffix}"
                self.log(key, value, prog_bar=name in ("accuracy", "map"), sync_dist=True, add_dataloader_idx=False)
        if list(figures) == [0] and self._trainer and not self.trainer.sanity_checking:
            scores = {name: float(value) for name, value in figures[0].items()}
            loss = scores.pop("loss")
            data = getattr(scored_loader(self.trainer, 0), "data_name", None)
            rows = sum(gathered(self.trainer, rows))
            evaluation = Evaluation(data, rows, scores or {"reconstruction_loss": loss}, counts[0])
            self._note_evaluation("validation" if stage == "val" else "test", evaluation)


def _column(batch: Any, name: str, rows: slice = slice(None)) -> Tensor | None:
    return batch[name][rows] if isinstance(batch, Mapping) and batch.get(name) is not None else None
