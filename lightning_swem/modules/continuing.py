"""Going on from a saved model: opening it, and taking in the data's new words and labels."""

import json
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any
from uuid import UUID

import numpy as np
import torch

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.folder import CONFIG_FILE
from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.options import char_ngrams, plain
from lightning_swem.data.corpus import Corpus
from lightning_swem.inference.predictor import checked_network
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.model_config import FORMAT_VERSION
from lightning_swem.modeling.modeling_swem import SWEMForSequenceClassification, SWEMModel
from lightning_swem.modules.restoring import DROPOUTS
from lightning_swem.pretrained.vectors import resolve_vectors
from lightning_swem.pretrained.word2vec import is_yet_to_train
from lightning_swem.training.builder import Builder, Model, encoder_of
from lightning_swem.training.codebook import nearest_centres
from lightning_swem.training.learners import grown
from lightning_swem.training.pretrained import copy_vectors
from lightning_swem.training.rehearsal import Rehearsal

_OF_THE_HEAD = ("head_width", "head_layers", "ngram_order", "ngram_buckets")
_REFUSED = ("tokenizer", "vocab_size", "labels", "num_labels", "codebook")


def saved_arguments(config: Config, names: Container[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """A module's arguments, of these names, for a model with this config. Those that are `given` must agree with it."""
    free = (*DROPOUTS, "positive_label", *(_OF_THE_HEAD if config.is_embedder else ()))
    saved = {name: value for name, value in vars(config).items() if name in names and name not in _REFUSED}
    saved["ngram_buckets"] = config.ngram_buckets or None
    if "char_ngrams" in saved:
        saved["char_ngrams"] = config.char_ngrams or "none"
        given = {
            name: char_ngrams(value) or saved[name] if name == "char_ngrams" else value for name, value in given.items()
        }
    for name, value in given.items():
        if name in _REFUSED or (name in saved and name not in free and plain(value) != saved[name]):
            raise InputError(f"The saved model has its {name} already, so that can no longer be chosen.")
    if not config.is_embedder and given.get("task") not in (None, config.task.name):
        raise InputError(f"The model's task is {config.task.name}, not {given['task']}.")
    return saved | dict(given) | ({} if config.is_embedder else {"task": config.task.name})


class Continuation:
    """It grows the model once for each corpus.

    Attributes:
        rehearsal: What stands in for the model's classes that this corpus lacks.
    """

    def __init__(self) -> None:
        self.rehearsal: Rehearsal | None = None
        self._grown_for: UUID | None = None

    @staticmethod
    def open(builder: Builder, saved: Artifact, name: str) -> Model:
        checked_network(saved)
        builder.options = replace(builder.options, warm_start=True)
        shape, fields = builder.plan(None).shape, json.loads(saved.files[CONFIG_FILE])
        fields |= {"compression": None, "positive_label": builder.positive_label}
        try:
            config = SWEMConfig(**fields | {name: getattr(shape, name) for name in DROPOUTS})
            model = (SWEMModel if saved.config.is_embedder else SWEMForSequenceClassification)(config)
            model.load_state_dict({name: torch.tensor(array) for name, array in saved.arrays().items()})
        except Exception as error:  # the config's own checks raise the bare class
            cause = " ".join(str(error).split())
            raise InputError(f"The model in {saved.folder} cannot be trained: {cause}.") from error
        builder.tokenizer, builder.labels, builder.base_name = saved.tokenizer, saved.config.labels or None, name
        return builder.prepared(model.train())

    def grow(self, builder: Builder, model: Model, corpus: Corpus) -> Model:
        if self._grown_for == corpus.key:
            return model
        if is_yet_to_train(builder.vectors):
            raise InputError("New word2vec vectors would not match the saved model's; leave out --vectors.")
        config, tokenizer, vectors = model.config, builder.tokenizer, resolve_vectors(builder.vectors)
        if vectors and vectors.width != config.embedding_dim:
            raise InputError(f"The model has {config.embedding_dim} dimensions, the vectors {vectors.width}.")
        is_vlae, known = config.encoder == "vlae", config.vocab_size
        can_learn_words = (
            vectors or config.embedding_mode != "frozen" or ((config.ngram_order or config.char_ngrams) and not is_vlae)
        )
        if tokenizer and tokenizer.is_compiled and can_learn_words:  # a subword tokenizer spells them with its pieces
            builder.tokenizer = tokenizer = corpus.learn(vectors, base=tokenizer)
        if builder.labels:
            builder.labels = corpus.labelled("train").classes_after(builder.labels)
            self.rehearsal = _rehearsal(model, corpus, builder.labels)
        config.update({"hashed_words": config.sparse_ngrams, "format_version": FORMAT_VERSION})
        model = grown(model, tokenizer.vocab_size if tokenizer else 0, builder.labels)
        encoder, builder.vectors, self._grown_for = encoder_of(model), None, corpus.key
        if vectors and tokenizer:
            copy_vectors(encoder.embed_tokens.weight, tokenizer, vectors, None, known)
            if is_vlae:
                table, centres = encoder.embed_tokens.weight.numpy(), encoder.codebook.numpy()
                clusters = nearest_centres(table, centres, config.cluster_distance)
                encoder.word_clusters[known:] = torch.from_numpy(clusters[known:])
        return builder.prepared(model)


def _rehearsal(model: Any, corpus: Corpus, labels: list[Label]) -> Rehearsal | None:
    train = corpus.splits["train"]
    absent = np.flatnonzero(train.targets(labels).counts() == 0).tolist() if train.task.has_classes else []
    if not absent:
        return None
    lacking = f"{train.name} has no row of {listing(labels[index] for index in absent)}"
    if corpus.is_paired:
        corpus.notice_once(f"{lacking}, which the model will therefore forget; add some of the earlier rows.")
        return None
    corpus.notice_once(f"{lacking}, so the model rehearses words of its own for that; real rows keep a class better.")
    return Rehearsal(model.cpu(), absent, len(labels) - len(absent))
