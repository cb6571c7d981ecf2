"""Building the model that a plan describes, from a module's arguments, the data or a checkpoint."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from operator import call
from typing import Any
from uuid import UUID

import torch

from lightning_swem.artifact.config import Config, labels_to_config
from lightning_swem.artifact.seen_rows import SeenRows
from lightning_swem.config.options import Options
from lightning_swem.config.plan import Plan
from lightning_swem.config.resolve import Statistics, VectorKind, resolve, sized_shape
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label, positive_index
from lightning_swem.core.options import ENCODER_OPTIONS
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.model_config import FORMAT_VERSION, Calibration, ModelConfig, Shape
from lightning_swem.modeling.networks import CHANNELS, Classifier, Encoder, Model, encoder_of
from lightning_swem.modeling.records import Template
from lightning_swem.pretrained.models import resolve_tokenizer
from lightning_swem.pretrained.vectors import (
    needs_training,
    resolve_vectors,
    train_word2vec,
    vectors_name,
    wants_word2vec,
)
from lightning_swem.tasks import CLASSIFICATION, chosen_task
from lightning_swem.tasks.taxonomy import ancestors_of
from lightning_swem.text.rules import PAD, UNKNOWN
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors
from lightning_swem.training import learners
from lightning_swem.training.codebook import SavedCodebook
from lightning_swem.training.pretrained import copy_vectors, rescale_encoder, rescale_head
from lightning_swem.training.rehearsal import Rehearsal

ModelFactory = Callable[[ModelConfig, bool], Model]  # `new_model`, or `new_pretrained_model`
VectorMaker = Callable[[], WordVectors]
_FEATURES_WEIGHT = 0.4  # at the weight of a text, the rare values of a category would be memorised
_OTHER_FIELDS = "The data was read for another model's fields; give this one a TextDataModule of its own."
DROPOUTS = ("embedding_dropout", "head_dropout")  # the options override those of the weights that are loaded


def encoder_options(config: ModelConfig) -> dict[str, Any]:
    """Return the options that an encoder's weights have fixed."""
    names = {spec.name for spec in fields(Shape)}.intersection(ENCODER_OPTIONS[config.encoder])
    names = names - {"head_layers", "char_ngrams"} | {"embedding_dim", "pooling"}
    if not config.uses_codebook:
        names.add("embedding_mode")
    return {name: getattr(config, name) for name in sorted(names)}


class Builder:
    """Holds a model with its tokenizer, labels and plan, and completes them as the data becomes known.

    A model is built as soon as its vocabulary is known. Until the labels are known too, it is only the encoder, so that
    DDP finds no unused head in a module that gives features.

    Args:
        vectors: What `--vectors` takes, the vectors themselves, or a function that trains them.
        plan: A run's, which it has resolved for the corpus to come.
    """

    rehearsal: Rehearsal | None = None  # only after a warm start

    def __init__(
        self,
        options: Options,
        new_model: ModelFactory,
        *,
        vectors: object = None,
        tokenizer: object = None,
        vocab_size: int | None = None,
        labels: Sequence[object] | None = None,
        num_labels: int | None = None,
        plan: Plan | None = None,
    ) -> None:
        self.codebook = None if options.codebook is None else SavedCodebook.load(options.codebook)
        self.options = self.codebook.apply_to(options) if self.codebook else options
        self.is_paired = bool(plan.shape.pair_features if plan else options.pair_features)
        self.task = chosen_task(options.task)
        self.labels, self._num_labels = (self.task or CLASSIFICATION).checked_outputs(labels, num_labels)
        self.tokenizer = resolve_tokenizer(tokenizer)
        if self.tokenizer and self.is_paired:
            self.tokenizer = self.tokenizer.without_template()
        if self.tokenizer and vocab_size is not None and vocab_size < self.tokenizer.vocab_size:
            raise InputError(f"vocab_size is {vocab_size:,}, but the tokenizer has {self.tokenizer.vocab_size:,} ids.")
        self.vectors: Any = vectors  # until they are in the model
        self.vectors_name = vectors_name(vectors) if isinstance(vectors, str | os.PathLike) else None
        self.vector_coverage: dict[str, float] | None = None
        self.model: Model | None = None
        self.seen_rows: SeenRows | None = SeenRows()  # those that it has trained on; None if that is not known
        self._new_model = new_model
        self._vocab_size = vocab_size
        self._vector_kind: VectorKind = "none"
        self.corpus_key: UUID | None = None  # of the corpus that it is ready to train on
        self._given_plan = plan
        self._plan = plan

    @property
    def plan(self) -> Plan:
        """The plan for the last corpus, or for no data, with the shape that the model has."""
        self._plan = self._plan or self._resolve(None)
        return self._plan if self.model is None else replace(self._plan, shape=Shape.of(self.model.config))

    @property
    def has_head(self) -> bool:
        return isinstance(self.model, Classifier)

    @property
    def has_codebook(self) -> bool:
        return self.options.encoder == "vlae"

    @property
    def reads_unlabeled(self) -> bool:
        """Whether it learns from unlabeled texts as they are, rather than from their pseudo-labels."""
        return self.has_codebook or self.vectors_name == "word2vec"

    @property
    def is_embedder(self) -> bool:
        """Whether it trains an autoencoder without labels, and has no head."""
        if not self.has_codebook or self.is_paired or self.labels or self._num_labels or self.has_head:
            return False
        return (self.model.config if self.model else self.options).code_size != 0

    def data_config(self) -> Config | None:
        """Return how data must be read to suit the model, if that is known yet."""
        if self.task is None:
            return None
        saved = self.model.config if self.model and self.labels else ModelConfig()
        config = Config(problem_type=self.task.problem_type, label_separator=saved.label_separator)
        if self.seen_rows == SeenRows():  # it has not been trained, so the data may still choose the rest
            return config
        return replace(
            config, columns=saved.columns, id2label=saved.id2label, template=saved.template, hierarchy=saved.hierarchy
        )

    def build_without_data(self, encoder: Encoder | None) -> None:
        """Build the model now if the arguments give its vocabulary, around `encoder` if there is one."""
        self.model = encoder
        if (self.tokenizer or self._vocab_size) and not needs_training(self.vectors):
            self._build(None)

    def adopt_task(self, corpus: Corpus) -> None:
        if corpus.task is None:
            return
        if self.task not in (None, corpus.task):
            raise InputError(
                f"The module's task is {self.task.name}, but the data was read for {corpus.task.name}; "
                f"pass task={self.task.name!r} to the TextDataModule."
            )
        self.task = corpus.task
        if isinstance(self.model, Classifier):
            self.model.config.problem_type = self.task.problem_type

    def prepare_training(self, corpus: Corpus, on_first_rank: Callable[[VectorMaker], WordVectors] = call) -> None:
        """Take what is lacking from the corpus, resolve the plan, and build or extend the model, once a corpus."""
        self.adopt_task(corpus)
        if self.corpus_key == corpus.key:
            return
        if self.seen_rows or self.options.from_model:
            corpus.leave_out_seen(self.seen_rows)
        self._adopt_corpus(corpus)
        if self.has_head:
            self._plan = self._resolve(corpus)
        else:
            self._choose_vectors(corpus, on_first_rank)
            self._build(corpus)
        corpus.adopt(self.tokenizer, self.labels)
        self._fit_to_corpus(corpus)
        corpus.lists_labels = bool(self.plan.shape.shortlist)
        self.corpus_key = corpus.key

    def prepare_scoring(self, corpus: Corpus, needs_labels: bool) -> None:
        if needs_labels:
            self.adopt_task(corpus)
        if self.model is None:
            return
        corpus.lists_labels = bool(self.model.config.shortlist)
        if self.tokenizer is None and not corpus.has_tokenizer:
            raise InputError("The module has no tokenizer; give the TextDataModule the one that made its ids.")
        self._adopt_tokenizer(self.model.config, self.tokenizer or corpus.tokenizer())
        if any(split.template not in (None, self.model.config.template) for split in corpus.splits.values()):
            raise InputError(_OTHER_FIELDS)
        if self.labels is None and needs_labels and not self.is_embedder:
            self._adopt_labels(corpus.classes())

    def to_json(self) -> str:
        """Return what a checkpoint needs beside the weights to rebuild the model."""
        state = {
            "config": self.model and self.model.config.saved_values(),
            "has_head": self.has_head,
            "has_labels": self.labels is not None,
            "tokenizer": self.tokenizer and self.tokenizer.to_dict(),
            "seen_rows": self.seen_rows and str(self.seen_rows),
        }
        return json.dumps(state)

    def load_json(self, text: str | bytes) -> None:
        """Become the builder that wrote this. The model is replaced only if it has another config."""
        state = json.loads(text)
        if state["config"] is None:
            return
        saved = Config.from_dict(state["config"] | {"architectures": None})
        if saved.format_version > FORMAT_VERSION:
            raise InputError(f"The checkpoint has the newer format {saved.format_version}; upgrade lightning-swem.")
        if (saved.encoder, bool(saved.pair_features)) != (self.options.encoder, self.is_paired):
            rows = "pairs" if saved.pair_features else "single texts"
            raise InputError(f"The checkpoint holds a {saved.encoder} model for {rows}, which this module is not.")
        if state["tokenizer"]:
            self.tokenizer = Tokenizer.from_dict(state["tokenizer"])
        if state["has_head"]:
            self.task = saved.task
        self.labels = saved.labels if state["has_labels"] else None
        self.seen_rows = SeenRows.from_text(state.get("seen_rows"))
        self.vectors = None

        values = state["config"] | self._overrides()
        old = self.model
        if old is not None:
            old.config.update(vars(Calibration.of(saved)))  # it changes with every validation, and needs no new model
            if self.has_head == state["has_head"] and json.loads(json.dumps(old.config.saved_values())) == values:
                return
        new = self._model_from(values, state["has_head"])
        # An optimizer may already hold the parameters, so those that still fit stay the same objects.
        shapes = {name: parameter.shape for name, parameter in new.named_parameters()}
        for name, parameter in old.named_parameters() if old else ():
            if shapes.get(name) == parameter.shape:
                owner, _, attribute = name.rpartition(".")
                setattr(new.get_submodule(owner), attribute, parameter)
        self._set_model(new)
        if not self.plan.schedule.epochs:  # it was made for no data, so its learning rates should follow the new shape
            self._plan = None
        self.corpus_key = None

    def _overrides(self) -> dict[str, object]:
        """Return the options that hold even over a saved config."""
        values = {name: getattr(self.options, name) for name in DROPOUTS}
        values = {name: float(value) for name, value in values.items() if value is not None}
        if self.options.positive_label is not None:
            values["positive_label"] = str(self.options.positive_label)
        return values

    def _model_from(self, values: dict[str, object], has_head: bool) -> Model:
        config = ModelConfig()
        config.update(values)  # with any keys that are not ours
        return self._new_model(config, has_head)

    def _set_model(self, model: Model) -> None:
        """An autoencoder is frozen unless the Trainer's steps train it, so that DDP does not wait for its gradient."""
        self.model = model
        weight = encoder_of(model).autoencoder_weight
        if weight is not None:
            weight.requires_grad_(bool(self.options.finetune_encoder) or self.is_embedder)

    def _resolve(self, corpus: Corpus | None, vector_width: int | None = None) -> Plan:
        if self._given_plan:
            return self._given_plan
        data = replace(
            Statistics.of(corpus) if corpus else Statistics(),
            task=self.task or CLASSIFICATION,
            outputs=len(self.labels or ()) or self._num_labels or 1,
            is_paired=self.is_paired,
            vectors=self._vector_kind,
            vector_width=vector_width,
        )
        return resolve(self.options, data, Shape.of(self.model.config) if self.model and self.has_head else None)

    def _adopt_corpus(self, corpus: Corpus) -> None:
        if not (self.is_embedder and corpus.is_unlabelled):
            classes = corpus.own_classes()  # also refuses data of one class
            if self.labels is None:
                self._adopt_labels(classes)
        if self.tokenizer is None and self.model is not None:
            self._adopt_tokenizer(self.model.config, corpus.own_tokenizer())

    def _adopt_tokenizer(self, config: ModelConfig, tokenizer: Tokenizer) -> None:
        if tokenizer.vocab_size > config.vocab_size:
            raise InputError(f"The data has {tokenizer.vocab_size:,} ids, more than the module; omit vocab_size.")
        self.tokenizer = tokenizer
        config.first_byte_id = tokenizer.first_byte_id
        config.unknown_id = tokenizer.unknown_id if tokenizer.unknown_id >= 0 else None

    def _adopt_labels(self, classes: list[Label]) -> None:
        config = self.model.config if isinstance(self.model, Classifier) else None
        expected = config.num_labels if config else self._num_labels
        if expected not in (None, len(classes)):
            raise InputError(f"num_labels is {expected}, but the data has {listing(classes)}; omit num_labels.")
        positive_index(self.options.positive_label, classes)
        self.labels = classes
        if config:
            config.update(labels_to_config(classes))

    def _choose_vectors(self, corpus: Corpus, on_first_rank: Callable[[VectorMaker], WordVectors]) -> None:
        """Take a teacher's word vectors if none are given, or train word2vec."""
        options = self.options
        if self.model is None:  # one that was built from its arguments may have got its vectors by hand
            if corpus.labeller and self.vectors is None and options.embedding_dim is None:
                self.vectors = corpus.labeller.word_vectors()
                self.vectors_name = corpus.labeller.name if self.vectors else None
            if options.embedding_mode == "frozen" and self.vectors in (None, "none"):
                raise InputError("The frozen embedding mode needs pretrained word vectors; pass --vectors (vectors=).")
        if wants_word2vec(self.vectors):
            corpus.adopt(self.tokenizer, None)
            seed = int(torch.randint(2**31, ()))
            self.vectors = partial(train_word2vec, corpus, options.embedding_dim, seed, self.tokenizer)
        if callable(self.vectors):
            self.vectors = on_first_rank(self.vectors)
            self.vectors_name = "word2vec"
            self._vector_kind = "trained"

    def _build(self, corpus: Corpus | None) -> None:
        """Resolve the plan, and build its model around any encoder that is there already."""
        encoder = self.model and encoder_of(self.model)
        vectors = resolve_vectors(self.vectors)
        self.vectors = None
        if corpus and self.tokenizer is None:
            self.tokenizer = corpus.own_tokenizer(vectors)
        template = corpus.splits["train"].template if corpus else None
        if template and self.tokenizer and not encoder:
            self.tokenizer = self.tokenizer.with_tokens(Template(template).tokens)
        if vectors and self.tokenizer is None:
            raise InputError("Word vectors are matched by their words, so they need a tokenizer, not just vocab_size.")
        if encoder:
            self.options = replace(self.options, **encoder_options(encoder.config))
            self._vocab_size = encoder.config.vocab_size
        word_scale = encoder.config.word_scale if encoder else 1.0
        if self._vector_kind == "none" and (vectors or word_scale != 1):
            self._vector_kind = "pretrained"
        self._plan = plan = self._resolve(corpus, vectors.width if vectors else None)

        if self.tokenizer and plan.shape.needs_byte_fallback and self._vocab_size is None:
            self.tokenizer = self.tokenizer.with_byte_fallback()
        elif corpus and self.tokenizer and self.tokenizer.words == [PAD, UNKNOWN]:
            corpus.notice_once(
                "No two training rows share a word, so this model knows none; "
                "give it --vectors or a --tokenizer, or use the default model."
            )
        if corpus:
            corpus.adopt(self.tokenizer, None)

        config = self._new_config(plan.shape)
        config.word_scale = word_scale
        has_head = bool(self.labels or self._num_labels)
        if has_head and config.has_sparse_ngrams and self.tokenizer is None:
            raise InputError("char_ngrams reads the characters of words, so it needs a tokenizer, not just vocab_size.")
        model = self._new_model(config, has_head) if has_head or not encoder else encoder
        if encoder and isinstance(model, Classifier):
            encoder.config = model.config
            model.swem = encoder
        elif encoder:
            encoder.config = type(encoder.config)(**config.saved_values())

        ids = corpus.word_ids("train") if corpus and (vectors or config.standardised) else None
        if vectors and self.tokenizer:
            encoder = encoder_of(model)
            found, self.vector_coverage = copy_vectors(encoder.embed_tokens.weight, self.tokenizer, vectors, ids)
            if plan.learning.follows_vectors:
                rescale_encoder(encoder, found, ids)
        if config.standardised and isinstance(model, Classifier):
            rescale_head(model, ids)
        if corpus is None and self.tokenizer:
            learners.fit_features(model, self.tokenizer, None)
        self._set_model(model)

    def _new_config(self, shape: Shape) -> ModelConfig:
        tokenizer = self.tokenizer
        vocab_size = self._vocab_size or (tokenizer.vocab_size if tokenizer else 0)
        config = ModelConfig(**vars(sized_shape(shape, self.options, vocab_size)))
        config.update(self._overrides())
        config.update(labels_to_config(self.labels or [f"LABEL_{index}" for index in range(self._num_labels or 2)]))
        config.problem_type = (self.task or CLASSIFICATION).problem_type
        if tokenizer:
            self._adopt_tokenizer(config, tokenizer)
        config.doubts = config.doubts and config.unknown_id is not None
        wanted = [name for name, channel in CHANNELS.items() if channel.is_wanted(config)]
        config.extra_channels = [name for name in wanted if name not in config.channel_names] or None
        if self.labels:
            positive_index(config.positive_label, self.labels)
        return config

    def _adopt_template(self, config: ModelConfig, definition: dict) -> None:
        if config.template not in (None, definition):
            raise InputError(_OTHER_FIELDS)
        assert self.tokenizer is not None
        template = Template(definition)
        markers = [self.tokenizer.id_of(marker) for marker in template.markers]
        if None in markers and template.features and self.tokenizer.first_byte_id is None:
            raise InputError("This module's tokenizer has no tokens for the features; give it to the TextDataModule.")
        if config.template is None:
            config.template = definition
            if None not in markers:
                config.field_ids = [marker or 0 for marker in markers]
                text_weight = round(len(template.texts) ** -0.5, 4)  # so that together they weigh as one text does
                config.field_weights = [text_weight for _ in template.texts] + [_FEATURES_WEIGHT]

    def _fit_to_corpus(self, corpus: Corpus) -> None:
        """Note the corpus's columns and priors in the config, and give the sparse channels its n-grams."""
        assert self.model is not None
        config = self.model.config
        train = corpus.splits["train"]
        # A position would silently pick whatever another file has there.
        named = {role: names for role, names in train.columns.items() if not any(map(str.isdecimal, names))}
        config.columns = named or None
        config.label_separator = train.label_separator
        config.hierarchy = train.hierarchy or config.hierarchy
        if train.template:
            self._adopt_template(config, train.template)
        if not self.has_head:
            return
        targets = corpus.targets("train")
        if config.target_offsets is None and not config.shortlist:
            config.target_offsets, config.target_scale = train.task.starting_point(targets)
            if config.target_offsets is not None:
                config.update(vars(config.uncalibrated))
        if self.tokenizer:
            if config.doubts and config.tie_breaks is None:
                config.tie_breaks = train.task.tie_breaks(targets)
            config.ancestors = ancestors_of(config)
            learners.fit_features(self.model, self.tokenizer, corpus)
