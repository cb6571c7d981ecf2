"""The two stages that come before VLAE's classifier, within the same `Trainer.fit`: the codebook and the autoencoder.

Both end before the first validation. So every epoch is the classifier's, whatever their number, and stock checkpointing
and early stopping never see another stage.
"""

# Only our modules get these callbacks, so their hooks take a narrower type than Lightning's.
# mypy: disable-error-code="override, assignment"

import math
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from lightning_swem.core.errors import InputError
from lightning_swem.core.options import NO_VECTORS
from lightning_swem.modeling.networks import Encoder
from lightning_swem.modules.data_module import corpus_of
from lightning_swem.modules.distributed import all_gather
from lightning_swem.text.ragged import Ragged
from lightning_swem.training import fused
from lightning_swem.training.codebook import fit_centres, most_frequent_rows, nearest_centres
from lightning_swem.training.learners import autoencoder_learning_rate
from lightning_swem.training.state import to_numpy

if TYPE_CHECKING:
    from lightning_swem.modules.module import TextModule

_BATCH_TEXTS = 256  # over all ranks. Aggregates exist only for a batch: at 128 clusters, a text's take 150 kB.
_TEXTS_FOR_STATISTICS = 20_000
_MAX_LOADER_TOKENS = 20_000_000  # a user's dataloader may never end
_MAX_TRAINER_STEPS = 16


class Stages(Callback):
    """Fits the codebook when training starts, and then trains the autoencoder on all texts, labelled or not.

    The autoencoder's updates are spread over the Trainer's first few steps, in which the classifier stands still, so
    that a checkpoint can fall inside the stage. They bypass DDP, which would raise on the unused head, and average
    their one gradient themselves. A model without a head skips them: the Trainer's own steps train its autoencoder.
    """

    def __init__(self) -> None:
        self._seed: int | None = None
        self._texts: Ragged | None = None  # while the autoencoder needs them
        self._adam: torch.optim.Adam | None = None
        self._adam_state: dict[str, Any] | None = None  # from a checkpoint
        self._classifier_waits = False

    @staticmethod
    def has_codebook(encoder: Encoder) -> bool:
        return bool(encoder.word_clusters.max() >= 0)

    def state_dict(self) -> dict[str, object]:
        return {"seed": self._seed, "adam": self._adam.state_dict() if self._adam else self._adam_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._seed = state["seed"]
        self._adam_state = state["adam"]

    def on_fit_start(self, trainer: Trainer, module: "TextModule") -> None:
        if not module.training_state.encoder.embed_tokens.weight.any():
            raise InputError(NO_VECTORS)
        if module.is_embedder:
            rank_zero_info("There are no labels, so VLAE trains its autoencoder alone, and becomes an embedder.")

    def on_train_start(self, trainer: Trainer, module: "TextModule") -> None:
        has_codebook = self.has_codebook(module.model.base_model)
        if has_codebook and not _steps_left(module):
            return
        if self._seed is None:
            self._seed = trainer.strategy.broadcast(int(torch.randint(2**31, ())))
        texts = _training_texts(trainer, module)
        if not has_codebook:
            self._fit_codebook(trainer, module, texts)
            self._fit_standardisation(trainer, module, texts)
        if _steps_left(module):
            self._texts = texts

    def run_at_once(self, trainer: Trainer, module: "TextModule") -> None:
        """Run both stages, for a Trainer that does not have this callback."""
        self.on_fit_start(trainer, module)
        self.on_train_start(trainer, module)
        if self._texts is not None:
            self._train_autoencoder(trainer, module, self._texts, _steps_left(module))

    def on_train_batch_start(self, trainer: Trainer, module: "TextModule", batch: object, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches:  # a step is under way
            return
        waiting = _trainer_steps(trainer) - trainer.global_step
        self._classifier_waits = self._texts is not None and waiting > 0
        if self._texts is None:
            return
        loss = self._train_autoencoder(trainer, module, self._texts, math.ceil(_steps_left(module) / max(waiting, 1)))
        module.log("autoencoder_loss", loss, batch_size=_BATCH_TEXTS)
        if not _steps_left(module):
            self._texts = self._adam = None

    def on_before_optimizer_step(self, trainer: Trainer, module: object, optimizer: torch.optim.Optimizer) -> None:
        if self._classifier_waits:
            optimizer.zero_grad()

    def _fit_codebook(self, trainer: Trainer, module: "TextModule", texts: Ragged) -> None:
        encoder = module.model.base_model
        learning = module.plan.learning
        table = to_numpy(encoder.embed_tokens.weight)
        distance = encoder.config.cluster_distance
        saved = module.training_state.builder.codebook
        if saved is not None:
            saved.check_fits(table, module.tokenizer.words if module.tokenizer else [])
            centres = saved.centres
        else:
            rows = most_frequent_rows(table, texts.counts(len(table)), learning.codebook_words, len(encoder.codebook))
            centres = fit_centres(table[rows], len(encoder.codebook), learning.clustering, distance, self._seed or 0)
        # Ranks on unlike machines may round differently, so the first one's results count.
        centres, word_clusters = trainer.strategy.broadcast((centres, nearest_centres(table, centres, distance)))
        encoder.codebook.copy_(torch.from_numpy(centres))
        encoder.word_clusters.copy_(torch.from_numpy(word_clusters))

    def _fit_standardisation(self, trainer: Trainer, module: "TextModule", texts: Ragged) -> None:
        encoder = module.model.base_model
        sample = np.random.default_rng(self._seed).permutation(len(texts))[:_TEXTS_FOR_STATISTICS]
        total, squares = torch.zeros(2, len(encoder.composition.mean), dtype=torch.float64)
        for start in range(0, len(sample), _BATCH_TEXTS):
            aggregates, _ = _aggregates(encoder, texts.take(sample[start : start + _BATCH_TEXTS]))
            features = aggregates.flatten(1).cpu().to(torch.float64, copy=True)  # in two steps: MPS has no float64
            total += features.sum(0)
            squares += features.square_().sum(0)
        mean = total / len(sample)
        scale = _inverse_deviations(mean, squares / len(sample), len(encoder.codebook))
        mean, scale = trainer.strategy.broadcast((mean, scale))
        encoder.composition.mean.copy_(mean)
        encoder.composition.scale.copy_(scale)

    def _train_autoencoder(self, trainer: Trainer, module: "TextModule", texts: Ragged, steps: int) -> float:
        """Take so many steps, and return their mean loss."""
        encoder = module.model.base_model
        autoencoder = encoder.composition
        weight = autoencoder.weight
        all_steps = module.plan.learning.autoencoder_steps
        if self._adam is None:
            self._adam = torch.optim.Adam([weight], fused=weight.is_cpu or weight.is_cuda)
            if self._adam_state is not None:
                self._adam.load_state_dict(self._adam_state)
                self._adam_state = None
        total_loss = 0.0
        was_trainable = weight.requires_grad
        weight.requires_grad_()
        try:
            for step in range(int(autoencoder.steps), int(autoencoder.steps) + steps):
                rows = np.random.default_rng([self._seed or 0, step]).integers(len(texts), size=_BATCH_TEXTS)
                share = texts.take(rows[trainer.global_rank :: trainer.world_size])
                loss = autoencoder.reconstruction_loss(*_aggregates(encoder, share)).sum() / _BATCH_TEXTS
                weight.grad = trainer.strategy.reduce(torch.autograd.grad(loss, weight)[0], reduce_op="sum")
                self._adam.param_groups[0]["lr"] = autoencoder_learning_rate(weight) * (1 - step / all_steps)
                self._adam.step()
                weight.grad = None
                autoencoder.steps += 1
                total_loss += float(trainer.strategy.reduce(loss.detach(), reduce_op="sum"))
        finally:
            weight.requires_grad_(was_trainable)
        return total_loss / steps


def _steps_left(module: "TextModule") -> int:
    autoencoder = module.model.base_model.composition
    if module.is_embedder or autoencoder.weight is None:
        return 0
    return max(0, module.plan.learning.autoencoder_steps - int(autoencoder.steps))


def _inverse_deviations(mean: Tensor, mean_square: Tensor, clusters: int) -> Tensor:
    """Return one over each feature's standard deviation. All three tensors are (clusters * width,)."""
    variance = (mean_square - mean.square()).view(clusters, -1)
    # In a rare cluster, a feature may be near zero by chance; a new word would then be magnified without bound.
    floor = (0.01 * variance.mean(1, keepdim=True)).clamp(min=1e-4 * float(variance.mean()))
    has_varied = variance.flatten() > 1e-10 * mean_square  # below that, it is rounding
    return torch.where(has_varied, variance.maximum(floor).flatten().rsqrt(), 0)


def _aggregates(encoder: Encoder, texts: Ragged) -> tuple[Tensor, Tensor]:
    ids, offsets = (torch.from_numpy(array).to(encoder.codebook.device) for array in (texts.ids, texts.offsets))
    return fused.aggregates(encoder, ids, offsets)


def _trainer_steps(trainer: Trainer) -> int:
    """Count the steps that the autoencoder takes up: at most a quarter of those before the first validation."""
    batches = min(trainer.num_training_batches, trainer.val_check_batch or 0)  # which is None if a clock decides
    steps = min(batches / trainer.accumulate_grad_batches, math.inf if trainer.max_steps < 0 else trainer.max_steps)
    return int(min(_MAX_TRAINER_STEPS, steps / 4))


def _training_texts(trainer: Trainer, module: "TextModule") -> Ragged:
    """Return the training texts' ids, the same on every rank."""
    corpus = corpus_of(trainer)
    if corpus:
        return corpus.training_ids()
    loader: Any = trainer.train_dataloader
    if isinstance(loader, Iterator):
        raise InputError("VLAE reads the batches once before it trains, so they must come from a dataloader or a list.")
    parts = []
    tokens = 0
    for batch in islice(loader, int(min(trainer.num_training_batches, _MAX_LOADER_TOKENS))):
        texts, _ = module.training_state.unpack(batch)
        ids, offsets = map(to_numpy, module.training_state.ragged(texts))
        parts.append(Ragged(ids.astype(np.int32), offsets.astype(np.int64)))
        tokens += len(ids) + len(offsets)
        if tokens > _MAX_LOADER_TOKENS:
            break
    if getattr(loader, "persistent_workers", False):
        iter(loader)  # rewinds the one iterator, which the Trainer already holds
    return Ragged.join(all_gather(Ragged.join(parts), trainer.world_size))
