"""What the modules of all encoders share: their options, their optimizer, and when they take the tuned path."""

import inspect
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning import Callback
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from transformers import PreTrainedModel

from lightning_swem.base.errors import InputError
from lightning_swem.base.options import POOLINGS, check_options
from lightning_swem.data.corpus import Corpus
from lightning_swem.learning import fused, naive_bayes
from lightning_swem.learning.optimizer import RowOptimizer, clip_gradients
from lightning_swem.learning.pretrained import fit_to_vectors
from lightning_swem.learning.threads import OwnThreads
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.pretrained.word2vec import train_word2vec, wants_word2vec
from lightning_swem.training.callbacks import TableExchange
from lightning_swem.training.classifier import ClassifierModule
from lightning_swem.training.lifecycle import UNSAVED_ARGUMENTS, plain
from lightning_swem.training.plan import Plan
from lightning_swem.training.ranks import from_first_rank
from lightning_swem.training.stages import Stages, autoencoder_rate, has_codebook

_WORD_TABLE, _NGRAM_TABLE = "model.swem.embed_tokens.weight", "model.ngrams.weight"
_PROJECTION = "model.swem.projection.weight"
_EMBEDDING_DIM = 64  # without pretrained vectors
# With one label a row, and with several: then the head has many more decisions to learn from the same rows.
_USUAL = {"head_width": (256, 1024), _WORD_TABLE: (0.03, 0.1), _NGRAM_TABLE: (0.5, 0.3)}
_SMALL_HEAD = 200_000  # weights
_REFINED_WIDTHS = ((_EMBEDDING_DIM, 128), (32, 64))  # of a word and of the head; the second on an ample corpus
_NGRAM_MARGIN = 2.0
_CHANNEL_WEIGHTS = ((0.3, 0.7), (0.5, 0.5))  # the head's and the n-grams', without pretrained vectors and with them
_MAX_NGRAM_WEIGHTS = 1 << 24  # 64 MB, however many classes there are


class TunedModule(ClassifierModule):
    """A classifier from the arguments of an encoder's module. Those that it has no other use for shape the config."""

    def __init__(self, encoder: str, arguments: Mapping[str, Any]) -> None:
        options = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        check_options(options | {"encoder": encoder})
        self.encoder_name = encoder
        self._arguments = {name: value for name, value in options.items() if name not in UNSAVED_ARGUMENTS}
        sources = (
            "tokenizer",
            "vocab_size",
            "labels",
            "num_labels",
            "vectors",
            "positive_label",
            "task",
            "class_weights",
        )
        super().__init__(**{name: options.pop(name) for name in sources})
        self._has_vectors = self._is_ample = self._suits_freezing = False
        self._plan = Plan.take_from(options) if encoder == "vlae" else None
        self._dropouts: dict[str, Any] = {
            name: float(options.pop(name, 0)) for name in ("embedding_dropout", "head_dropout")
        }
        self._optimizer_name, self.learning_rate = options.pop("optimizer"), float(options.pop("learning_rate"))
        self._table_rates = {
            _WORD_TABLE: options.pop("embedding_learning_rate", 0),
            _NGRAM_TABLE: options.pop("ngram_learning_rate"),
        }
        self._shape: dict[str, Any] = {"pooling": POOLINGS[encoder][0]}
        self._shape |= {name: plain(value) for name, value in options.items()}

    def _build(self, corpus: Corpus | None = None) -> None:
        # A module that is built from its arguments may get its vectors by hand.
        is_frozen = self._shape.get("embedding_mode") == "frozen"
        if corpus and not self.model and is_frozen and self._vectors in (None, "none"):
            raise InputError("The frozen embedding mode needs pretrained word vectors; pass --vectors (vectors=).")
        if corpus and wants_word2vec(self._vectors):
            corpus.adopt(self.tokenizer, None)
            width, seed = self._shape["embedding_dim"], int(torch.randint(2**31, ()))
            self._vectors = partial(train_word2vec, corpus, width, seed, self.tokenizer)
        if are_trained_here := callable(self._vectors):
            self._vectors = from_first_rank(self._trainer, self._vectors)
        self._has_vectors |= self._vectors is not None and str(self._vectors).lower() != "none"
        self._is_ample = corpus is not None and corpus.is_ample
        # Few rows move only the words that they hold, away from the like words that new texts will bring.
        self._suits_freezing = self._has_vectors and not are_trained_here and not (corpus is None or corpus.is_large)
        is_new = self.model is None
        super()._build(corpus)
        if self._is_refined and self._has_vectors and (is_new or self.model.config.standardised):
            fit_to_vectors(self.model, corpus.ids("train") if corpus else None)
        self._freeze_autoencoder()

    def _replace_model(self, model: PreTrainedModel) -> None:
        super()._replace_model(model)
        self._freeze_autoencoder()

    def _autoencoder_weight(self) -> Any:
        return self._encoder().composition.weight if self._plan else None

    def _freeze_autoencoder(self) -> None:
        """Unless the Trainer's steps are to train it. DDP then does not wait for its gradient."""
        if self._plan and (weight := self._autoencoder_weight()) is not None:
            weight.requires_grad_(self._plan.finetune_encoder or self.is_embedder)

    def _fitted_encoder(self) -> Any:
        encoder = self._encoder()
        # Lightning's sanity check comes before the codebook, and gets zeros.
        if self._plan and not has_codebook(encoder) and not getattr(self._trainer, "sanity_checking", False):
            raise InputError("VLAE has no codebook yet; train this module with Trainer.fit first.")
        return encoder

    def _exported(self) -> Any:
        self._fitted_encoder()
        return super()._exported()

    def _construction(self) -> str:
        defaults = {name: its.default for name, its in inspect.signature(type(self)).parameters.items()}
        arguments = ({"encoder": self.encoder_name} if self.is_paired else {}) | self._arguments
        arguments = {name.removeprefix("pair_"): plain(value) for name, value in arguments.items() if name != "labels"}
        chosen = (f"{name}={value!r}" for name, value in arguments.items() if value != plain(defaults.get(name)))
        return f"{type(self).__name__}({', '.join(chosen)})"

    def _or_usual(self, name: str, value: Any) -> Any:
        return _USUAL[name][self._task == "multi-label"] if value is None else value

    def _new_config(self, vocab_size: int, num_labels: int | None, vector_width: int | None) -> SWEMConfig:
        shape: dict[str, Any] = dict(self._shape)
        if vector_width and shape["embedding_dim"] not in (None, vector_width):
            raise InputError(f"embedding_dim is {shape['embedding_dim']}, but the word vectors have {vector_width}.")
        dimensions, units = _REFINED_WIDTHS[self._is_ample] if self._is_refined else (_EMBEDDING_DIM, None)
        shape["embedding_dim"] = shape["embedding_dim"] or vector_width or dimensions
        shape["head_width"] = units if shape["head_width"] is None else shape["head_width"]
        shape["head_width"] = self._or_usual("head_width", shape["head_width"])
        shape["embedding_mode"] = self._embedding_mode()
        columns = (num_labels or 1) * (2 if self.is_paired else 1)
        buckets = min(32 * int(vocab_size), 1 << 21, _MAX_NGRAM_WEIGHTS // columns)
        shape["ngram_buckets"] = (shape["ngram_buckets"] or buckets) if shape["ngram_order"] else 0
        shape |= self._refinements()
        return SWEMConfig(vocab_size=int(vocab_size), encoder=self.encoder_name, **shape, **self._dropouts)

    def _embedding_mode(self) -> str:
        if asked := self._shape.get("embedding_mode", "frozen"):  # VLAE has no other
            return asked
        if self.model is not None:
            return self.model.config.embedding_mode
        # Only the n-grams can then learn a word that has no vector.
        return "frozen" if self._is_refined and self._suits_freezing and self._shape["ngram_order"] else "finetune"

    @property
    def _is_refined(self) -> bool:
        """Whether this is the case that `_refinements` were chosen on: SWEM under Adagrad, with a class for a text."""
        is_default = (self.encoder_name, self._optimizer_name) == ("swem", "adagrad")
        return is_default and not self.is_paired and self._task in (None, "classification")

    def _refinements(self) -> dict[str, Any]:
        if not self._is_refined:
            return {}
        of_ngrams = {
            "ngram_edges": self._shape["ngram_order"] > 1,
            "ngram_margin": _NGRAM_MARGIN,
            "naive_bayes_steps": True,
            "channel_weights": list(_CHANNEL_WEIGHTS[self._has_vectors]),
        }
        is_standardised = self._has_vectors and self._embedding_mode() == "finetune"
        return (of_ngrams if self._shape["ngram_order"] else {}) | {"standardised": is_standardised}

    def _restored_config(self, saved: dict[str, Any]) -> SWEMConfig:
        config = SWEMConfig(**saved | self._dropouts)
        if (config.encoder, bool(config.pair_features)) != (self.encoder_name, self.is_paired):
            kind = f"{config.encoder} model for {'pairs' if config.pair_features else 'single texts'}"
            raise InputError(f"The checkpoint holds a {kind}, which this {type(self).__name__} is not.")
        if self._plan:  # the arguments may have left these to a codebook
            self._shape |= {name: saved[name] for name in ("clusters", "code_size", "cluster_distance")}
        stated = [name for name in self._shape if self.hparams.get(name) is not None]
        self.hparams.update({name: saved[name] for name in stated if saved[name] or name != "ngram_buckets"})
        return config

    def _encode_ragged(self, ids: Tensor, offsets: Tensor) -> Tensor:
        if not fused.suits_kernels(self._fitted_encoder().embed_tokens.weight):
            return super()._encode_ragged(ids, offsets)
        return fused.encode(self._encoder(), ids, offsets, self._row_gradients_wanted())

    def _channels_ragged(self, ids: Tensor, offsets: Tensor) -> list[Tensor]:
        if not fused.suits_kernels(self._fitted_encoder().embed_tokens.weight):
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

    @property
    def _has_small_products(self) -> bool:
        """Whether a step's time goes into the kernels, and not into torch."""
        config, table = self.model.config, self._encoder().embed_tokens.weight
        is_plain = (config.encoder, config.embedding_mode) == ("swem", "finetune") and not self._has_own_forward
        dense = sum(weight.numel() for name, weight in self.named_parameters() if name not in self._table_rates)
        return is_plain and fused.suits_kernels(table) and self._row_gradients_wanted() and dense <= _SMALL_HEAD

    def on_train_start(self) -> None:
        super().on_train_start()
        fused.keep_freed_memory()
        callbacks = getattr(self.trainer, "callbacks", [])
        if self._plan and not any(isinstance(callback, Stages) for callback in callbacks):  # the Tuner removes them all
            Stages(self._plan).run_at_once(self.trainer, self)

    def configure_callbacks(self) -> list[Callback]:
        if self.trainer.state.fn != "fit":
            return []
        strategy = self.trainer.strategy
        on_cpus = isinstance(strategy, DDPStrategy) and strategy.root_device.type == "cpu"
        exchange = [TableExchange(list(self._table_rates))] if on_cpus else []
        return [OwnThreads(), *exchange, *([Stages(self._plan)] if self._plan else [])]

    def configure_optimizers(self) -> Any:
        if any(parameter.dtype == torch.float16 for parameter in self.parameters()):
            raise InputError("The optimizer's sums underflow in float16 weights; use precision 16-mixed or bf16-true.")
        adagrad, dense, groups = self._optimizer_name == "adagrad", [], []
        for name, parameter in self.named_parameters():
            if parameter is self._autoencoder_weight():
                rate = autoencoder_rate(parameter, None if self.is_embedder else self.learning_rate)
                groups.append({"params": [parameter], "rule": "adam", "lr": rate})
            elif name == _PROJECTION and adagrad and (word_scale := self.model.config.word_scale) != 1:
                groups.append({"params": [parameter], "rule": "adam", "lr": self.learning_rate / word_scale})
            elif name not in self._table_rates:
                dense.append(parameter)
            elif adagrad:
                rate = float(self._or_usual(name, self._table_rates[name]))
                unit = self.model.config.word_scale if name == _WORD_TABLE else 1
                groups.append({"params": [parameter], "rule": "row_adagrad", "lr": rate * unit})
            else:
                groups.append({"params": [parameter], "rule": "row_adam", "lr": self.learning_rate})
        groups.insert(0, {"params": dense, "rule": "adam", "lr": self.learning_rate})
        optimizer = RowOptimizer(groups, self._step_sizes() if adagrad else None)
        steps = self.trainer.estimated_stepping_batches if adagrad and self._trainer else math.inf
        if not 0 < steps < math.inf:  # with no end in sight, the rates stay as they are
            return optimizer
        schedule = LambdaLR(optimizer, partial(_linear_decay, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _step_sizes(self) -> dict[Tensor, Tensor]:
        """They need the whole corpus. A saved model goes on without: new rows may be few, or lack classes."""
        corpus, config = self._corpus(), self.model.config if self.model else None
        if not (corpus and config and config.naive_bayes_steps) or config.problem_type or self._base_name:
            return {}
        rows = (
            corpus.ids("train"),
            np.asarray(corpus.targets("train").values),
            corpus.splits["train"].relative_weights(),
        )
        table = self._classifier().ngrams.weight
        return {table: naive_bayes.step_sizes(config, *rows).to(table)}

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
