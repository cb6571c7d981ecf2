"""How a module comes by its model: from its arguments, and then from the data."""

import os
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

import torch

from lightning_swem.artifact.config import Config, labels_to_config
from lightning_swem.config.choosing import make_plan
from lightning_swem.config.options import Options
from lightning_swem.config.plan import Plan
from lightning_swem.config.statistics import Statistics
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label, positive_index
from lightning_swem.core.options import ENCODER_OPTIONS
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.model_config import ModelConfig, Shape
from lightning_swem.modeling.networks import CHANNELS, Classifier, Encoder
from lightning_swem.pretrained.tokenizers import resolve_tokenizer
from lightning_swem.pretrained.vectors import resolve_vectors, vectors_name
from lightning_swem.pretrained.word2vec import is_yet_to_train, train_word2vec, wants_word2vec
from lightning_swem.tasks import CLASSIFICATION, chosen_task
from lightning_swem.text.rules import PAD, UNKNOWN
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import learners
from lightning_swem.training.codebook import SavedCodebook
from lightning_swem.training.pretrained import copy_vectors, fit_encoder, fit_head
from lightning_swem.training.ranks import from_first_rank

if TYPE_CHECKING:
    from lightning import Trainer

Model = Encoder | Classifier
_OF_THE_SCHEDULE = ("preset", "epochs", "metric", "patience", "refit", "train_rows", "has_own_trainer")


def has_head(model: Model | None) -> bool:
    return isinstance(model, Classifier)


def encoder_of(model: Model | None) -> Any:
    if model is None:
        raise InputError("The module has no vocabulary; fit it on a TextDataModule, or pass vocab_size or tokenizer.")
    return getattr(model, "swem", model)


def classifier_of(model: Model | None) -> Any:
    if encoder_of(model) is model:
        raise InputError("The module has no head; pass num_labels or labels, or use encode() for features.")
    return model


def encoder_options(config: ModelConfig) -> dict[str, Any]:
    """Those that an encoder's weights have fixed."""
    own = {spec.name for spec in fields(Shape)}.intersection(ENCODER_OPTIONS[config.encoder]) - {
        "head_layers",
        "char_ngrams",
    }
    names = ["embedding_dim", "pooling", *sorted(own), *["embedding_mode"] * (config.encoder != "vlae")]
    return {name: getattr(config, name) for name in names}


def _unknown_id(tokenizer: Tokenizer | None) -> int | None:
    return tokenizer.unknown_id if tokenizer and tokenizer.unknown_id >= 0 else None


class Builder:
    """Holds all that a module knows beside its weights. Its methods take the module's model, and give the next one.

    A model is built as soon as its vocabulary is known. Until the labels are known too, it is the bare encoder, so that
    DDP finds no unused head in a module that only gives features.
    """

    def __init__(
        self,
        new_model: Any,
        options: Options,
        vocab_size: int | None = None,
        labels: Any = None,
        num_labels: int | None = None,
    ) -> None:
        self._new_model = new_model
        self.is_paired, self.task = options.pair_features is not None, chosen_task(options.task)
        self.tokenizer = resolve_tokenizer(options.tokenizer)
        if self.tokenizer and self.is_paired:
            self.tokenizer = self.tokenizer.without_template()
        if self.tokenizer and vocab_size is not None and vocab_size < self.tokenizer.vocab_size:
            raise InputError(f"vocab_size is {vocab_size:,}, but the tokenizer has {self.tokenizer.vocab_size:,} ids.")
        self.labels, self._num_labels = (self.task or CLASSIFICATION).checked_outputs(labels, num_labels)
        self.positive_label = None if options.positive_label is None else str(options.positive_label)
        self.codebook = None if options.codebook is None else SavedCodebook.load(options.codebook)
        self.vectors = options.vectors  # until they are in the model
        self.vectors_name = vectors_name(self.vectors) if isinstance(self.vectors, str | os.PathLike) else None
        self.vector_coverage: dict[str, float] | None = None
        self.base_name: str | None = None  # that of the saved model which it goes on from
        options = replace(options, tokenizer=None, vectors=None, codebook=None, has_own_trainer=True)
        self.options = self.codebook.imposed_on(options) if self.codebook else options
        self._vocab_size, self._statistics = vocab_size, Statistics()
        self._met: tuple[UUID, int] | None = None  # the last corpus that was met, and by which model

    def follow(self, run: Options) -> None:
        """Take a run's schedule. It is no argument of a module, because the Trainer keeps to it."""
        schedule = {name: getattr(run.with_preset(), name) for name in _OF_THE_SCHEDULE}
        self.options = replace(self.options, **schedule, has_preset_applied=True)

    def plan(self, model: Model | None) -> Plan:
        """For this model or, with None, for the one that would be built now."""
        data = replace(self._statistics, task=self.task or CLASSIFICATION, is_paired=self.is_paired)
        return make_plan(self.options, data, None if model is None else Shape.of(model.config))

    @property
    def reads_unlabeled(self) -> bool:
        """Whether it learns from unlabeled texts as they are, rather than once they have been given labels."""
        return self.options.encoder == "vlae" or self.vectors_name == "word2vec"

    def is_embedder(self, model: Model | None) -> bool:
        """Whether it learns without labels, and has no head."""
        if self.options.encoder != "vlae" or self.is_paired or self.labels or self._num_labels or has_head(model):
            return False
        return (self.options if model is None else model.config).code_size != 0

    def expectation(self, model: Model | None) -> Config | None:
        """How data must be read to suit the model, if that is known yet."""
        if self.task is None:
            return None
        saved = model.config if model is not None and self.labels else ModelConfig()
        return Config(problem_type=self.task.problem_type, columns=saved.columns, label_separator=saved.label_separator)

    def start(self, lent: Model | None) -> Model | None:
        self.plan(None)  # which refuses options that do not go together
        can_build = self.tokenizer is not None or self._vocab_size is not None
        return self.build(lent) if can_build and not is_yet_to_train(self.vectors) else lent

    def take_task(self, model: Model | None, corpus: Corpus) -> None:
        if corpus.task is None:
            return
        if self.task not in (None, corpus.task):
            ours, its = self.task.name, corpus.task.name
            advice = f"pass task={ours!r} to the TextDataModule"
            raise InputError(f"The module's task is {ours}, but the data was read for {its}; {advice}.")
        self.task = corpus.task
        if model is not None and has_head(model):
            model.config.update({"problem_type": self.task.problem_type})

    def for_training(self, model: Model | None, corpus: Corpus, trainer: "Trainer | None") -> Model:
        """Take from the data what is lacking. A second call finds nothing lacking, and so changes nothing."""
        if not (self.is_embedder(model) and corpus.is_unlabelled) and not (self.base_name and self.labels):
            classes = corpus.own_classes()  # also refuses data of one class
            if self.labels is None:
                self._take_labels(model, classes)
        if self.tokenizer is None and model is not None:
            self._take_tokenizer(model, corpus.own_tokenizer())
        self._statistics = replace(Statistics.of(corpus), vectors=self._statistics.vectors)
        if model is None or not has_head(model):
            self._ready_vectors(model, corpus, trainer)
            model = self.build(model, corpus)
        corpus.adopt(self.tokenizer, self.labels)
        config, train = model.config, corpus.splits["train"]
        # A position would silently pick whatever another file has there.
        named = {role: names for role, names in train.columns.items() if not any(map(str.isdecimal, names))}
        config.columns, config.label_separator = named or None, train.label_separator
        if has_head(model) and config.target_offsets is None:
            offsets, scale = train.task.starting_point(corpus.targets("train"))
            if offsets is not None:
                config.target_offsets, config.target_scale = offsets, scale
                config.update(vars(config.uncalibrated))
        if has_head(model) and self.tokenizer and self._met != (corpus.key, id(model)):
            if config.doubts and config.tie_breaks is None:
                config.tie_breaks = train.task.tie_breaks(corpus.targets("train"))
            learners.fit_features(model, self.tokenizer, corpus)
            self._met = corpus.key, id(model)
        return model

    def for_scoring(self, model: Model, corpus: Corpus, needs_labels: bool) -> None:
        if self.tokenizer is None and not corpus.has_tokenizer:
            raise InputError("The module has no tokenizer; give the TextDataModule the one that made its ids.")
        self._take_tokenizer(model, self.tokenizer or corpus.tokenizer())
        if self.labels is None and needs_labels and not self.is_embedder(model):
            self._take_labels(model, corpus.classes())

    def _take_tokenizer(self, model: Model, tokenizer: Tokenizer) -> None:
        if tokenizer.vocab_size > model.config.vocab_size:
            raise InputError(f"The data has {tokenizer.vocab_size:,} ids, more than the module; omit vocab_size.")
        self.tokenizer = tokenizer
        model.config.update({"first_byte_id": tokenizer.first_byte_id, "unknown_id": _unknown_id(tokenizer)})

    def _take_labels(self, model: Model | None, classes: list[Label]) -> None:
        config = model.config if model is not None and has_head(model) else None
        if (expected := config.num_labels if config else self._num_labels) not in (None, len(classes)):
            raise InputError(f"num_labels is {expected}, but the data has {listing(classes)}; omit num_labels.")
        self.labels = classes
        if config:
            config.update(labels_to_config(classes))
            positive_index(config.positive_label, classes)

    def _ready_vectors(self, model: Model | None, corpus: Corpus, trainer: "Trainer | None") -> None:
        if corpus.labeller and (model, self.vectors, self.options.embedding_dim) == (None, None, None):
            self.vectors = corpus.labeller.vectors()
            self.vectors_name = self.vectors and corpus.labeller.name
        # A module that is built from its arguments may get its vectors by hand.
        if model is None and self.options.embedding_mode == "frozen" and self.vectors in (None, "none"):
            raise InputError("The frozen embedding mode needs pretrained word vectors; pass --vectors (vectors=).")
        if wants_word2vec(self.vectors):
            corpus.adopt(self.tokenizer, None)
            width, seed = self.options.embedding_dim, int(torch.randint(2**31, ()))
            self.vectors = partial(train_word2vec, corpus, width, seed, self.tokenizer)
        if callable(self.vectors):
            self.vectors, self.vectors_name = from_first_rank(trainer, self.vectors), "word2vec"
            self._statistics = replace(self._statistics, vectors="trained")

    def build(self, encoder: Any, corpus: Corpus | None = None) -> Model:
        """A new model, around the bare `encoder` if there is one already."""
        vectors, self.vectors = resolve_vectors(self.vectors), None
        if corpus is not None and self.tokenizer is None:
            self.tokenizer = corpus.own_tokenizer(vectors)
        if self.tokenizer is None and vectors:
            raise InputError("Word vectors are matched by their words, so they need a tokenizer, not just vocab_size.")
        if encoder is not None:
            self.options = replace(self.options, **encoder_options(encoder.config))
        word_scale = encoder.config.word_scale if encoder else 1.0
        if (vectors or word_scale != 1) and self._statistics.vectors == "none":
            self._statistics = replace(self._statistics, vectors="pretrained")
        outputs = len(self.labels) if self.labels else self._num_labels
        if self.plan(None).shape.reads_letters and encoder is None and self._vocab_size is None and self.tokenizer:
            self.tokenizer = self.tokenizer.spelling_out()
            if corpus is not None:
                corpus.adopt(self.tokenizer, None)
        elif corpus is not None and self.tokenizer and self.tokenizer.words == [PAD, UNKNOWN]:
            advice = "give it --vectors or a --tokenizer, or use the default model"
            corpus.notice_once(f"No two training rows share a word, so this model knows none; {advice}.")
        size = encoder.config.vocab_size if encoder else self._vocab_size or getattr(self.tokenizer, "vocab_size", 0)
        width = vectors.width if vectors else None
        self._statistics = replace(self._statistics, vector_width=width, vocab_size=int(size), outputs=outputs or 1)
        config = self._new_config(outputs)
        config.word_scale = word_scale
        model: Any = self._new_model(config, bool(outputs)) if outputs or encoder is None else encoder
        config = type(encoder.config)(**config.saved_values()) if model is encoder else model.config
        if encoder is not None:
            encoder.config = config
            if outputs:
                model.swem = encoder
        ids = corpus.word_ids("train") if corpus and (vectors or config.standardised) else None
        if vectors and self.tokenizer:
            table = encoder_of(model).embed_tokens.weight
            found, self.vector_coverage = copy_vectors(table, self.tokenizer, vectors, ids)
            if self.plan(None).learning.follows_vectors:
                fit_encoder(encoder_of(model), found, ids)
        if config.standardised and outputs:
            fit_head(model, ids)
        if outputs and config.has_lexicon and self.tokenizer is None:
            raise InputError("char_ngrams reads the letters of words, so it needs a tokenizer, not just vocab_size.")
        if corpus is None and self.tokenizer:
            learners.fit_features(model, self.tokenizer, None)
        return self.prepared(model)

    def _new_config(self, outputs: int | None) -> Any:
        config = ModelConfig(**vars(self.plan(None).shape), positive_label=self.positive_label)
        config.update(
            labels_to_config(self.labels)
            if self.labels
            else labels_to_config([f"LABEL_{index}" for index in range(outputs or 2)])
        )
        config.update({"problem_type": (self.task or CLASSIFICATION).problem_type})
        config.first_byte_id = self.tokenizer.first_byte_id if self.tokenizer else None
        config.unknown_id = _unknown_id(self.tokenizer)
        config.doubts = config.doubts and config.unknown_id is not None
        wanted = [name for name, kind in CHANNELS.items() if kind.is_wanted(config)]
        config.extra_channels = [name for name in wanted if name not in config.channel_names] or None
        if self.labels:
            positive_index(self.positive_label, self.labels)
        return config

    def prepared(self, model: Model) -> Model:
        """With VLAE's autoencoder frozen, unless the Trainer's steps are to train it. DDP then does not wait for it."""
        if (weight := encoder_of(model).autoencoder_weight) is not None:
            weight.requires_grad_(bool(self.options.finetune_encoder) or self.is_embedder(model))
        return model
