"""Warm-starting from a saved model: opening it, and taking in the data's new words and labels."""

import json

import numpy as np
import torch

from lightning_swem.artifact.folder import CONFIG_FILE
from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError, listing
from lightning_swem.data.corpus import Corpus
from lightning_swem.inference.engine import load_network
from lightning_swem.modeling.model_config import FORMAT_VERSION
from lightning_swem.modeling.networks import Classifier, encoder_of
from lightning_swem.pretrained.vectors import needs_training, resolve_vectors
from lightning_swem.training.builder import Builder
from lightning_swem.training.codebook import nearest_centres
from lightning_swem.training.learners import grow
from lightning_swem.training.pretrained import copy_vectors
from lightning_swem.training.rehearsal import Rehearsal


class WarmStartBuilder(Builder):
    """Takes its model from `load_artifact`, and grows it for each corpus."""

    def load_artifact(self, saved: Artifact) -> None:
        load_network(saved)
        values = (
            json.loads(saved.files[CONFIG_FILE]) | {"compression": None, "positive_label": None} | self._overrides()
        )
        try:
            model = self._model_from(values, has_head=not saved.config.is_embedder)
            model.load_state_dict({name: torch.tensor(array) for name, array in saved.arrays().items()})
        except Exception as error:  # the config's own checks raise the base class
            cause = " ".join(str(error).split())
            raise InputError(f"The model in {saved.folder} cannot be trained: {cause}.") from error
        self.tokenizer = saved.tokenizer
        self.seen_rows = saved.seen_rows
        self.labels = saved.config.labels or None
        self.task = self.task if saved.config.is_embedder else saved.config.task
        self._set_model(model.train())

    def _adopt_corpus(self, corpus: Corpus) -> None:
        assert self.model is not None
        config = self.model.config
        known_words = config.vocab_size
        if needs_training(self.vectors):
            raise InputError("New word2vec vectors would not match the saved model's; leave out --vectors.")
        vectors = resolve_vectors(self.vectors)
        self.vectors = None
        if vectors and vectors.width != config.embedding_dim:
            raise InputError(f"The model has {config.embedding_dim} dimensions, the vectors {vectors.width}.")
        has_ngrams = (config.ngram_order or config.char_ngrams) and not self.has_codebook
        can_learn_words = vectors or has_ngrams or config.embedding_mode != "frozen"
        if self.tokenizer and self.tokenizer.is_compiled and can_learn_words:  # a subword tokenizer needs no new ones
            self.tokenizer = corpus.learn_tokenizer(vectors, base=self.tokenizer)
        if isinstance(self.model, Classifier) and self.labels:
            self.labels = corpus.require_labelled("train").classes_after(self.labels)
            self.rehearsal = self._rehearsal(self.model, corpus)

        config.hashed_words = config.sparse_ngrams
        config.format_version = FORMAT_VERSION
        self._set_model(grow(self.model, self.tokenizer.vocab_size if self.tokenizer else 0, self.labels))
        if vectors and self.tokenizer:
            encoder = encoder_of(self.model)
            table = encoder.embed_tokens.weight
            copy_vectors(table, self.tokenizer, vectors, None, known_words)
            if self.has_codebook:
                clusters = nearest_centres(table.numpy(), encoder.codebook.numpy(), config.cluster_distance)
                encoder.word_clusters[known_words:] = torch.from_numpy(clusters[known_words:])
        if self.labels is None:
            super()._adopt_corpus(corpus)
        elif self.tokenizer is None:
            self._adopt_tokenizer(self.model.config, corpus.own_tokenizer())

    def _rehearsal(self, model: Classifier, corpus: Corpus) -> Rehearsal | None:
        """Return what stands in for the model's classes that the corpus lacks, if there are any."""
        train = corpus.splits["train"]
        labels = self.labels or []
        absent = np.flatnonzero(train.targets(labels).counts() == 0).tolist() if train.task.has_classes else []
        if not absent or model.config.shortlist:  # which unlearns a label only where it is wrongly listed
            return None
        lacking = f"{train.name} has no row of {listing(labels[index] for index in absent)}"
        if corpus.is_paired:
            corpus.notice_once(f"{lacking}, which the model will therefore forget; add some of the earlier rows.")
            return None
        corpus.notice_once(
            f"{lacking}, so the model rehearses words of its own for that; real rows keep a class better."
        )
        return Rehearsal(model.cpu(), absent, len(labels) - len(absent))
