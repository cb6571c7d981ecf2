"""VLAE's codebook: clustering word vectors, or taking the centres of an earlier model."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from lightning_swem.artifact.folder import WEIGHTS_FILE
from lightning_swem.artifact.model import Artifact
from lightning_swem.config.options import Options
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.text.tokenizer import DEFINITION_FILE, Tokenizer

_MOST_HIERARCHICAL_WORDS = 10_000  # it holds the distance of every pair: 800 MB here
_WITNESSES = 200


def commonest_rows(table: np.ndarray, counts: np.ndarray, most: int, clusters: int) -> np.ndarray:
    """The rows to cluster. Over a whole vocabulary, rare words take all clusters but one, which gets most tokens."""
    rows = np.flatnonzero(table.any(1))
    if clusters > len(rows):
        words = f"only {len(rows):,} words of the vocabulary have a vector"
        raise InputError(f"clusters is {clusters:,}, but {words}; lower --clusters (clusters=).")
    most = min(most, int(np.count_nonzero(counts[rows])))  # words that the texts lack only make up the numbers
    return rows[np.argsort(-counts[rows], kind="stable")[: max(most, clusters)]]


def fit_centres(vectors: np.ndarray, clusters: int, clustering: str, distance: str, seed: int) -> np.ndarray:
    """(clusters, width) for `vectors` (words, width): the means of the groups that scikit-learn finds."""
    from sklearn.cluster import AgglomerativeClustering, MiniBatchKMeans
    from sklearn.exceptions import ConvergenceWarning

    vectors = vectors[:_MOST_HIERARCHICAL_WORDS] if clustering == "hierarchical" else vectors
    points = _unit(vectors) if distance == "cosine" else vectors
    if clusters == 1:
        groups = np.zeros(len(points), int)
    elif clustering == "hierarchical":
        groups = AgglomerativeClustering(clusters, linkage="ward").fit_predict(points)
    else:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # words that share a vector
            groups = MiniBatchKMeans(clusters, n_init=3, batch_size=2048, random_state=seed).fit_predict(points)
    # A group that ends up empty starts again from a word, so that no centre is undefined.
    members = [vectors[groups == group] if (groups == group).any() else vectors[[group]] for group in range(clusters)]
    return np.stack([part.mean(0) for part in members]).astype(np.float32)


def nearest_centres(table: np.ndarray, centres: np.ndarray, distance: str) -> np.ndarray:
    """Each row's cluster (rows,) int32; -1 for a row of zeros, which stands for a word without a vector."""
    centres = _unit(centres) if distance == "cosine" else centres  # among unit vectors, the two distances agree
    closeness = table @ centres.T - np.square(centres).sum(1) / 2
    return np.where(table.any(1), closeness.argmax(1), -1).astype(np.int32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


@dataclass(frozen=True, eq=False)
class SavedCodebook:
    name: str
    centres: np.ndarray  # (clusters, width)
    distance: str
    witnesses: dict[str, np.ndarray]  # some words, with the vectors that they had

    @classmethod
    def load(cls, source: "str | os.PathLike[str] | SavedCodebook") -> "SavedCodebook":
        if isinstance(source, SavedCodebook):
            return source
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"codebook must be a VLAE model's folder or Hub id, not a {type(source).__name__}.")
        saved = Artifact.open(source, needs_tokenizer=False)
        folder, config = saved.folder or Path(), saved.config
        if config.encoder != "vlae":
            raise InputError(f"{source} has no codebook, because its encoder is not vlae.")
        try:
            with safe_open(folder / WEIGHTS_FILE, "numpy") as file:
                centres = file.get_tensor(f"{config.encoder_prefix}codebook").astype(np.float32)
                table = file.get_slice(f"{config.encoder_prefix}embed_tokens.weight")
                rows = table[: min(_WITNESSES, config.vocab_size)]
            words = Tokenizer.load(folder).words if (folder / DEFINITION_FILE).exists() else []
            if centres.shape != (config.clusters, config.embedding_dim) or not np.isfinite(centres).all():
                raise ValueError("its centres are damaged")
            witnesses = {word: row for word, row in zip(words, rows, strict=False) if row.any()}
            return cls(str(source), centres, config.cluster_distance, witnesses)
        except (OSError, ValueError, TypeError, KeyError, SafetensorError) as error:
            raise InputError(f"The codebook of {source} cannot be loaded: {first_line(error)}.") from error

    def imposed_on(self, options: Options) -> Options:
        """The options, with its number of clusters and its distance."""
        for name, its in (("clusters", len(self.centres)), ("cluster_distance", self.distance)):
            if getattr(options, name) not in (None, its):
                raise InputError(f"{name} is {getattr(options, name)}, but the codebook of {self.name} has {its}.")
        return replace(options, clusters=len(self.centres), cluster_distance=self.distance)

    def check_fits(self, table: np.ndarray, words: list[str]) -> None:
        """Centres mean nothing among other vectors, even of the same width."""
        agree = self.centres.shape[1] == table.shape[1]
        shared = [(self.witnesses[word], table[at]) for at, word in enumerate(words) if word in self.witnesses]
        # Most, not all: a word may have taken the vector of another spelling.
        if not agree or 2 * sum(np.allclose(*pair, rtol=0.02, atol=1e-4) for pair in shared) < len(shared):
            raise InputError(f"The codebook of {self.name} was fitted on other word vectors; pass the same ones.")
