"""How a module comes by its model: from arguments, data or a checkpoint."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import lightning
import torch
from transformers import PreTrainedModel

from lightning_swem.artifact.folder import (
    FORMAT_VERSION,
    PROBLEM_TYPES,
    Label,
    labels_from_config,
    labels_to_config,
    positive_index,
    task_of,
)
from lightning_swem.base import limits
from lightning_swem.base.errors import InputError, listing
from lightning_swem.data.corpus import Corpus
from lightning_swem.learning.pretrained import copy_vectors
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.modeling_swem import SWEMForSequenceClassification, SWEMModel
from lightning_swem.pretrained.tokenizers import resolve_tokenizer
from lightning_swem.pretrained.vectors import resolve_vectors, vectors_name
from lightning_swem.pretrained.word2vec import is_yet_to_train
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training.calibration import CALIBRATION_KEYS, uncalibrated
from lightning_swem.training.data_module import TextDataModule
from lightning_swem.training.tasks import starting_point

# A checkpoint holds the tokenizer, table and codebook themselves, so that it opens where their sources are gone.
UNSAVED_ARGUMENTS = ("tokenizer", "vectors", "codebook")


def plain(value: Any) -> Any:
    """Python's own numbers and lists for NumPy's and torch's, which a weights-only checkpoint would refuse."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple | range) else value


class ModelHolder(lightning.LightningModule):
    """A LightningModule whose `model` is a PreTrainedModel, built as soon as its vocabulary is known.

    Until the labels are known too, `model` is the bare encoder, so that DDP finds no unused head in a module that only
    gives features.
    """

    is_paired = False

    def __init__(
        self,
        tokenizer: Any,
        vocab_size: int | None,
        labels: Iterable[Label] | None,
        num_labels: int | None,
        vectors: Any,
        positive_label: Label | None,
        task: str | None,
    ) -> None:
        super().__init__()
        self.model: Any = None
        self.tokenizer: Tokenizer | None = resolve_tokenizer(tokenizer)
        if self.tokenizer and self.is_paired:
            self.tokenizer = self.tokenizer.without_template()
        self._positive_label = None if positive_label is None else str(plain(positive_label))
        self._task = task
        self._base_name: str | None = None  # a saved model's, which may grow
        if task == "regression":
            num_labels = num_labels or 1
        self.labels: list[Label] | None = _checked_labels(labels, num_labels, task)
        self.vector_coverage: dict[str, float] | None = None
        self._vocab_size, self._num_labels, self._vectors = vocab_size, num_labels, vectors
        self._vectors_name = vectors_name(vectors) if isinstance(vectors, str | os.PathLike) else None
        if self.tokenizer and vocab_size is not None and vocab_size < self.tokenizer.vocab_size:
            raise InputError(f"vocab_size is {vocab_size:,}, but the tokenizer has {self.tokenizer.vocab_size:,} ids.")

    def _new_config(self, vocab_size: int, num_labels: int | None, vector_width: int | None) -> SWEMConfig:
        """The config that this module's arguments ask for."""
        raise NotImplementedError

    def _restored_config(self, saved: dict[str, Any]) -> SWEMConfig:
        """The config for a checkpoint's weights."""
        raise NotImplementedError

    @property
    def is_embedder(self) -> bool:
        """Whether it learns without labels, and has no head."""
        return False

    @property
    def _is_headless(self) -> bool:
        return not isinstance(self.model, SWEMForSequenceClassification)

    def _build_from_arguments(self) -> None:
        if (self.tokenizer is not None or self._vocab_size is not None) and not is_yet_to_train(self._vectors):
            self._build()

    def setup(self, stage: str) -> None:
        if corpus := self._corpus():
            self.bind_data(corpus, stage)

    def on_fit_start(self) -> None:
        self._trained_model()  # by now the data or a checkpoint has brought the sizes, or this names what is missing

    def bind_data(self, corpus: Corpus, stage: str) -> None:
        """Take from the data what we lack, and have it use our ids and labels: others would be misread unnoticed."""
        if corpus.is_paired != self.is_paired:
            raise InputError(
                f"The data has pairs of texts, which {type(self).__name__} cannot read; use PairMatchingModule."
                if corpus.is_paired
                else "The data has no pairs; name the column of the second texts with --text-pair (text_pair=)."
            )
        if stage != "predict":
            self._take_task(corpus.task)
        if stage == "fit":
            if not (self.is_embedder and corpus.is_unlabelled) and not (self._base_name and self.labels):
                classes = corpus.own_classes()  # also refuses data of one class
                if self.labels is None:
                    self._take_labels(classes)
            if self.tokenizer is None and self.model is not None:
                self._take_tokenizer(corpus.own_tokenizer())
            if self._is_headless:
                self._build(corpus)
        elif self.model is not None:
            if self.tokenizer is None and not corpus.has_tokenizer:
                raise InputError("The module has no tokenizer; give the TextDataModule the one that made its ids.")
            self._take_tokenizer(self.tokenizer or corpus.tokenizer())
            if self.labels is None and stage != "predict" and not self.is_embedder:
                self._take_labels(corpus.classes())
        corpus.adopt(self.tokenizer, self.labels)
        if stage == "fit":
            self._describe_data(corpus)

    def _take_task(self, task: str | None) -> None:
        if task is None:
            return
        if self._task not in (None, task):
            advice = f"pass task={self._task!r} to the TextDataModule"
            raise InputError(f"The module's task is {self._task}, but the data was read for {task}; {advice}.")
        self._task = task
        if not self._is_headless:
            self.model.config.problem_type = PROBLEM_TYPES[task]

    def _describe_data(self, corpus: Corpus) -> None:
        """Note in the config what later data is to be read like, and where a new model's logits start."""
        config, train = self.model.config, corpus.splits["train"]
        # A position would silently pick whatever another file has there.
        named = {role: names for role, names in train.columns.items() if not any(map(str.isdecimal, names))}
        config.update({"columns": named or None, "label_separator": train.label_separator})
        if train.task != "classification" and config.target_offsets is None and not self._is_headless:
            config.update(starting_point(train.task, corpus.targets("train"), len(train)))
            config.update(uncalibrated(config))

    def _data_hints(self) -> dict[str, Any]:
        """What `TextDataModule` should know before it reads, in a config's terms."""
        if self._task is None:
            return {}
        return {"problem_type": PROBLEM_TYPES[self._task]} | (
            vars(self.model.config) if self.labels and self.model else {}
        )

    def _corpus(self) -> Corpus | None:
        data = getattr(self._trainer, "datamodule", None)
        return data.corpus if isinstance(data, TextDataModule) else None

    def _take_tokenizer(self, tokenizer: Tokenizer) -> None:
        if tokenizer.vocab_size > self.model.config.vocab_size:
            raise InputError(f"The data has {tokenizer.vocab_size:,} ids, more than the module; omit vocab_size.")
        self.tokenizer = tokenizer

    def _take_labels(self, classes: list[Label]) -> None:
        has_head = not self._is_headless
        expected = self.model.config.num_labels if has_head else self._num_labels
        if expected not in (None, len(classes)):
            raise InputError(f"num_labels is {expected}, but the data has {listing(classes)}; omit num_labels.")
        self.labels = classes
        if has_head:
            self.model.config.update(labels_to_config(classes))
            self._positive_index()

    def _positive_index(self) -> int | None:
        """Where the positive label is among the logits. If the classes have no names, their indices stand for them."""
        config = self.model.config
        return positive_index(config.positive_label, self.labels or range(config.num_labels))

    def _build(self, corpus: Corpus | None = None) -> None:
        encoder, vectors = self.model, resolve_vectors(self._vectors)
        if corpus is not None and self.tokenizer is None:
            self.tokenizer = corpus.own_tokenizer(vectors)
        if self.tokenizer is None and vectors:
            raise InputError("Word vectors are matched by their words, so they need a tokenizer, not just vocab_size.")
        vocab_size = self._vocab_size or (self.tokenizer.vocab_size if self.tokenizer else 0)
        num_labels = len(self.labels) if self.labels else self._num_labels
        width = encoder.config.embedding_dim if encoder else vectors.width if vectors else None
        config = self._new_config(encoder.config.vocab_size if encoder else vocab_size, num_labels, width)
        config.update(labels_to_config(self.labels) if self.labels else {"num_labels": num_labels or 2})
        config.positive_label, config.problem_type = self._positive_label, PROBLEM_TYPES[self._task or "classification"]
        if self.labels:
            positive_index(self._positive_label, self.labels)

        self.model = SWEMForSequenceClassification(config) if num_labels else encoder or SWEMModel(config)
        if encoder:
            encoder.config = config
        if encoder and num_labels:
            self.model.swem = encoder
        if vectors and self.tokenizer:
            ids = corpus.ids("train") if corpus else None
            self.vector_coverage = copy_vectors(self.model.get_input_embeddings().weight, self.tokenizer, vectors, ids)
        self._vectors = None

    def _encoder(self) -> Any:
        if self.model is None:
            raise InputError(
                "The module has no vocabulary; fit it on a TextDataModule, or pass vocab_size or tokenizer."
            )
        return self.model.base_model

    def _classifier(self) -> Any:
        if self._encoder() is self.model:
            raise InputError("The module has no head; pass num_labels or labels, or use encode() for features.")
        return self.model

    def get_extra_state(self) -> torch.Tensor:
        """What it takes to rebuild `model`, as JSON bytes.

        It travels in the state dict, not beside it, so that it also comes back from a spawned process, and inside the
        checkpoint of a module that holds this one.
        """
        state = {
            "config": self.model.config.to_diff_dict() if self.model else None,
            "has_head": not self._is_headless,
            "has_labels": self.labels is not None,
            "tokenizer": self.tokenizer.to_dict() if self.tokenizer else None,
        }
        return torch.frombuffer(bytearray(json.dumps(state), "ascii"), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        saved = json.loads(state.cpu().numpy().tobytes())
        if saved["config"] is None:
            return
        if (version := saved["config"]["format_version"]) > FORMAT_VERSION:
            raise InputError(f"The checkpoint has the newer format {version}; upgrade lightning-swem.")
        self.tokenizer = Tokenizer.from_dict(saved["tokenizer"]) if saved["tokenizer"] else self.tokenizer
        self.labels = labels_from_config(saved["config"]) if saved["has_labels"] else None
        config = self._restored_config(saved["config"])
        config.positive_label = self._positive_label or config.positive_label
        model_class = SWEMForSequenceClassification if saved["has_head"] else SWEMModel
        self._task = task_of(saved["config"]) if saved["has_head"] else self._task
        if self.model is not None:  # these change with every validation, and need no new model
            self.model.config.update({name: getattr(config, name) for name in CALIBRATION_KEYS})
        if type(self.model) is not model_class or self.model.config.to_diff_dict() != config.to_diff_dict():
            self._replace_model(model_class(config).to(self.device).train(self.training))
        self._vectors = None
        if corpus := self._corpus():
            corpus.adopt(self.tokenizer, self.labels)

    def _replace_model(self, model: PreTrainedModel) -> None:
        # An optimizer may already hold the parameters, so those that still fit stay the same objects.
        shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
        for name, parameter in self.model.named_parameters() if self.model else ():
            if shapes.get(name) == parameter.shape:
                owner, _, attribute = name.rpartition(".")
                setattr(model.get_submodule(owner), attribute, parameter)
        self.model = model

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A subclass's own `save_hyperparameters` brings back the objects that would stop a weights-only load.
        arguments = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY, {})
        kept = {name: plain(value) for name, value in arguments.items() if name not in UNSAVED_ARGUMENTS}
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = kept

    def _trained_model(self) -> Any:
        return self._encoder() if self.is_embedder else self._classifier()


def _checked_labels(labels: Iterable[Label] | None, num_labels: int | None, task: str | None) -> list[Label] | None:
    if task == "regression":
        if len(names := list(labels or ["target"])) != 1 or num_labels != 1:
            raise InputError("A numeric target has one output, so leave out labels and num_labels.")
        return [str(names[0])] if labels else None
    if (num_labels or 0) > limits.CLASSES:
        raise InputError(f"num_labels is {num_labels:,}, but the limit is {limits.CLASSES:,}.")
    if num_labels is not None and num_labels < 2:
        raise InputError(f"num_labels is {num_labels}, but a classifier needs two classes.")
    if labels is None:
        return None
    values = plain(list(labels))
    if isinstance(labels, str) or len(set(map(str, values))) != len(values) or len(values) < 2:
        raise InputError(f"labels must list two or more classes, each once, not {listing(values)}.")
    if num_labels not in (None, len(values)):
        raise InputError(f"num_labels is {num_labels}, but labels lists {len(values)}.")
    return values if len(set(map(type, values))) == 1 else [str(value) for value in values]
