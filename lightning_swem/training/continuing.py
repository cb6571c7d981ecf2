"""A module that goes on from a saved model."""

import inspect
import os
from typing import Any, Self

import numpy as np
import torch

from lightning_swem.artifact.folder import Label, is_embedder, labels_from_config, task_of
from lightning_swem.base.errors import InputError, listing
from lightning_swem.base.options import ENCODER_OPTIONS
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.sources import name_of
from lightning_swem.learning.codebook import nearest_centres
from lightning_swem.learning.pretrained import copy_vectors
from lightning_swem.learning.rehearsal import Rehearsal
from lightning_swem.pretrained.vectors import resolve_vectors
from lightning_swem.pretrained.word2vec import is_yet_to_train
from lightning_swem.serving.saved import SavedModel
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vocabulary import Vocabulary
from lightning_swem.training.growing import grown, open_model, saved_arguments
from lightning_swem.training.tuned import TunedModule


class ContinuingModule(TunedModule):
    """What every encoder's module derives from."""

    def bind_data(self, corpus: Corpus, stage: str) -> None:
        if stage == "fit" and self._base_name is not None and corpus.is_paired == self.is_paired:
            self._take_task(corpus.task)
            self._grow(corpus)
        super().bind_data(corpus, stage)

    @classmethod
    def from_pretrained(
        cls, model: str | os.PathLike[str], *, revision: str | None = None, token: str | None = None, **options: Any
    ) -> Self:
        """A module with a saved model's weights, to train on. `fit` adds a `TextDataModule`'s new words and labels.

        Args:
            model: A model folder, or its Hub id with any `revision` and `token`.
            **options: Arguments of the module that leave its shape as it is, such as the rates. `vectors` serve the
                new words.
        """
        saved = SavedModel.open(model, revision, token)
        opened = open_model(saved)
        config = opened.config.to_dict()
        if bool(config["pair_features"]) != cls.is_paired:
            raise InputError(f"{model} holds a model for {'single texts' if cls.is_paired else 'pairs'}.")
        module = cls._like(config, options | ({} if is_embedder(config) else {"task": task_of(config)}))
        if options.get("task") not in (None, module._task):
            raise InputError(f"The model's task is {module._task}, not {options['task']}.")
        opened.config.update(module._dropouts | {"positive_label": module._positive_label})
        module.model, module.tokenizer = opened, Tokenizer.from_files(saved.files)
        module.labels = None if is_embedder(config) else labels_from_config(config)
        module._base_name = name_of(model)
        module._freeze_autoencoder()
        return module

    @classmethod
    def _like(cls, config: dict[str, Any], options: dict[str, Any]) -> Any:
        """A module of this shape, without weights."""
        names = inspect.signature(cls).parameters
        if foreign := [name for name in ENCODER_OPTIONS[config["encoder"]][:1] if name not in names]:
            raise InputError(f"The saved model is a {config['encoder']} model, and {cls.__name__} has no {foreign[0]}.")
        return cls(**saved_arguments(config, names, options))

    def _grow(self, corpus: Corpus) -> None:
        """Take in the data's new words and labels."""
        if is_yet_to_train(self._vectors):
            raise InputError("New word2vec vectors would not match the saved model's; leave out --vectors.")
        tokenizer, vectors, known = self.tokenizer, resolve_vectors(self._vectors), self.model.config.vocab_size
        if vectors and vectors.width != self.model.config.embedding_dim:
            raise InputError(
                f"The model has {self.model.config.embedding_dim} dimensions, the vectors {vectors.width}."
            )
        is_frozen, has_ngrams = self.model.config.embedding_mode == "frozen", bool(self.model.config.ngram_order)
        can_learn_words = vectors or not is_frozen or (has_ngrams and not self._plan)
        if tokenizer and tokenizer.is_compiled and can_learn_words:  # a subword tokenizer spells them with its pieces
            self.tokenizer = tokenizer = corpus.learn(Vocabulary(base=tokenizer))
        if self.labels:
            self.labels = corpus.labelled("train").classes_after(self.labels)
            self._rehearse(corpus, self.labels)
        self.model = grown(self.model, tokenizer.vocab_size if tokenizer else 0, self.labels)
        encoder, self._vectors = self._encoder(), None
        if vectors and tokenizer:
            copy_vectors(encoder.embed_tokens.weight, tokenizer, vectors, None, known)
            if self._plan:
                table, centres = encoder.embed_tokens.weight.numpy(), encoder.codebook.numpy()
                clusters = nearest_centres(table, centres, encoder.config.cluster_distance)
                encoder.word_clusters[known:] = torch.from_numpy(clusters[known:])
        self._freeze_autoencoder()

    def _rehearse(self, corpus: Corpus, labels: list[Label]) -> None:
        """Arrange for the model's classes that these rows lack."""
        train = corpus.splits["train"]
        counts = np.ones(1) if train.task == "regression" else train.targets(labels).counts()
        self._rehearsal, absent = None, np.flatnonzero(counts == 0).tolist()
        if not absent:
            return
        lacking = f"{train.name} has no row of {listing(labels[index] for index in absent)}"
        if self.is_paired:
            corpus.notice_once(f"{lacking}, which the model will therefore forget; add some of the earlier rows.")
            return
        corpus.notice_once(
            f"{lacking}, so the model rehearses words of its own for that; real rows keep a class better."
        )
        self._rehearsal = Rehearsal(self.model.cpu(), absent, len(counts) - len(absent))
