"""The SWEM LightningModule: its options, its optimizer, and when it takes the tuned path."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from lightning import Callback
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lightning_swem.data.corpus import Corpus
from lightning_swem.errors import InputError
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.modeling_swem import SWEMForSequenceClassification, SWEMModel
from lightning_swem.options import check_options
from lightning_swem.training import fused
from lightning_swem.training.callbacks import TableExchange
from lightning_swem.training.classifier import ClassifierModule
from lightning_swem.training.lifecycle import UNSAVED_ARGUMENTS, plain
from lightning_swem.training.optimizer import RowOptimizer, clip_gradients

_WORD_TABLE, _NGRAM_TABLE = "model.swem.embed_tokens.weight", "model.ngrams.weight"
_EMBEDDING_DIM = 64  # without pretrained vectors
_MAX_NGRAM_WEIGHTS = 1 << 24  # 64 MB, however many classes there are


class SWEMModule(ClassifierModule):
    """A text classifier that pools word vectors, with a linear n-gram channel beside them.

    It takes its vocabulary and labels from a `TextDataModule` when `fit` starts, or else from its arguments.

    Args:
        pooling: "aver", "max", "concat" (both) or "hier" (the maximum over the means of `window` neighbouring words).
        vectors: A GloVe, word2vec or fastText vector file, or an alias such as "glove-840b". By default none.
        tokenizer: A Hugging Face tokenizer, its path or Hub id, or a `TextDataModule`'s.
        vocab_size: The number of ids, for data that you tokenize yourself.
        labels: The classes, in the order of the logits.
        num_labels: The number of classes, if they have no names.
        embedding_dim: Numbers in a word vector. By default those of `vectors`, or 64.
        embedding_mode: "finetune" trains the word vectors; "frozen" trains a ReLU layer over each word instead.
        embedding_dropout: Dropout on the word vectors.
        window: Words in a run, under "hier".
        head_width: Hidden units in the head; 0 makes it linear.
        head_dropout: Dropout before the head's last layer.
        ngram_order: The longest run of tokens in the n-gram channel; 0 turns it off.
        ngram_buckets: Rows that the n-grams are hashed into. By default it grows with the vocabulary.
        optimizer: "adagrad" trains the two tables by row-wise Adagrad and the rest by Adam, at rates that fall linearly
            to zero. "adam" is the paper's: Adam everywhere (on the touched rows), at a constant `learning_rate`.
        learning_rate: Adam's rate.
        embedding_learning_rate: Adagrad's rate for the word table.
        ngram_learning_rate: Adagrad's rate for the n-gram table.
    """

    encoder_class = SWEMModel
    classifier_class = SWEMForSequenceClassification

    def __init__(
        self,
        pooling: str = "concat",
        *,
        vectors: Any = None,
        tokenizer: Any = None,
        vocab_size: int | None = None,
        labels: Sequence[Any] | None = None,
        num_labels: int | None = None,
        embedding_dim: int | None = None,
        embedding_mode: str = "finetune",
        embedding_dropout: float = 0.0,
        window: int = 5,
        head_width: int = 256,
        head_dropout: float = 0.3,
        ngram_order: int = 2,
        ngram_buckets: int | None = None,
        optimizer: str = "adagrad",
        learning_rate: float = 0.002,
        embedding_learning_rate: float = 0.03,
        ngram_learning_rate: float = 0.5,
    ) -> None:
        check_options(locals())
        super().__init__(tokenizer, vocab_size, labels, num_labels, vectors)
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)
        shape = {
            "pooling": pooling,
            "embedding_dim": embedding_dim,
            "embedding_mode": embedding_mode,
            "window": window,
            "head_width": head_width,
            "ngram_order": ngram_order,
            "ngram_buckets": ngram_buckets,
        }
        self._shape = {name: plain(value) for name, value in shape.items()}
        self._dropouts: dict[str, Any] = {
            "embedding_dropout": float(embedding_dropout),
            "head_dropout": float(head_dropout),
        }
        self._optimizer_name, self.learning_rate = optimizer, float(learning_rate)
        self._table_rates = {_WORD_TABLE: float(embedding_learning_rate), _NGRAM_TABLE: float(ngram_learning_rate)}
        self._build_from_arguments()

    def _build(self, corpus: Corpus | None = None) -> None:
        # A module that is built from its arguments may get its vectors by hand.
        if corpus and not self.model and self._shape["embedding_mode"] == "frozen" and self._vectors in (None, "none"):
            raise InputError("The frozen embedding mode needs pretrained word vectors; pass --vectors (vectors=).")
        super()._build(corpus)

    def _new_config(self, vocab_size: int, num_labels: int | None, vector_width: int | None) -> SWEMConfig:
        shape = dict(self._shape)
        if vector_width and shape["embedding_dim"] not in (None, vector_width):
            raise InputError(f"embedding_dim is {shape['embedding_dim']}, but the word vectors have {vector_width}.")
        shape["embedding_dim"] = shape["embedding_dim"] or vector_width or _EMBEDDING_DIM
        buckets = min(32 * int(vocab_size), 1 << 21, _MAX_NGRAM_WEIGHTS // (num_labels or 1))
        shape["ngram_buckets"] = (shape["ngram_buckets"] or buckets) if shape["ngram_order"] else 0
        return SWEMConfig(vocab_size=int(vocab_size), **shape, **self._dropouts)

    def _restored_config(self, saved: dict[str, Any]) -> SWEMConfig:
        stated = [name for name in self._shape if self.hparams.get(name) is not None]
        self.hparams.update({name: saved[name] for name in stated if saved[name] or name != "ngram_buckets"})
        return SWEMConfig(**saved | self._dropouts)

    def _encode_ragged(self, ids: Tensor, offsets: Tensor) -> Tensor:
        if not fused.suits_kernels(self._encoder().embed_tokens.weight):
            return super()._encode_ragged(ids, offsets)
        return fused.encode(self._encoder(), ids, offsets, self._row_gradients_wanted())

    def _channels_ragged(self, ids: Tensor, offsets: Tensor) -> list[Tensor]:
        if not fused.suits_kernels(self._encoder().embed_tokens.weight):
            return super()._channels_ragged(ids, offsets)
        return fused.channels(self._classifier(), ids, offsets, self._row_gradients_wanted())

    def _row_gradients_wanted(self) -> bool:
        """Only while our optimizer is training this very module: any other, and DDP itself, get dense gradients."""
        trainer: Any = self._trainer
        return (
            trainer is not None
            and trainer.training
            and trainer.lightning_module is self
            and {type(optimizer) for optimizer in trainer.optimizers} == {RowOptimizer}
            and (trainer.world_size == 1 or any(isinstance(callback, TableExchange) for callback in trainer.callbacks))
        )

    def on_train_start(self) -> None:
        fused.keep_freed_memory()

    def configure_callbacks(self) -> list[Callback]:
        strategy = self.trainer.strategy
        if self.trainer.state.fn == "fit" and isinstance(strategy, DDPStrategy) and strategy.root_device.type == "cpu":
            return [TableExchange(list(self._table_rates))]
        return []

    def configure_optimizers(self) -> Any:
        adagrad, dense, groups = self._optimizer_name == "adagrad", [], []
        for name, parameter in self.named_parameters():
            if name not in self._table_rates:
                dense.append(parameter)
            elif adagrad:
                groups.append({"params": [parameter], "rule": "row_adagrad", "lr": self._table_rates[name]})
            else:
                groups.append({"params": [parameter], "rule": "row_adam", "lr": self.learning_rate})
        optimizer = RowOptimizer([{"params": dense, "rule": "adam", "lr": self.learning_rate}, *groups])
        steps = self.trainer.estimated_stepping_batches if adagrad and self._trainer else math.inf
        if not 0 < steps < math.inf:  # with no end in sight, the rates stay as they are
            return optimizer
        schedule = LambdaLR(optimizer, partial(_linear_decay, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if gradient_clip_val and self._row_gradients_wanted():
            clip_gradients(
                self.parameters(), gradient_clip_val, "value" if gradient_clip_algorithm == "value" else "norm"
            )
        else:
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)


def _linear_decay(steps: float, step: int) -> float:
    # Checkpoints leave `steps` out, so a run that is resumed with more epochs decays to its new end.
    return max(0.0, 1 - step / steps)
