"""VLAE's codebook: the cluster centres of word vectors, either fitted anew or taken from a saved model."""

import os
import warnings
from dataclasses import dataclass, replace

import numpy as np

from lightning_swem.artifact.model import Artifact
from lightning_swem.config.options import Options
from lightning_swem.core.errors import InputError
from lightning_swem.text.tokenizer import DEFINITION_FILE

_MAX_HIERARCHICAL_WORDS = 10_000  # it holds the distance of every pair: 800 MB here
_SAMPLED_WORDS = 200


def most_frequent_rows(table: np.ndarray, counts: np.ndarray, limit: int, clusters: int) -> np.ndarray:
    """Choose the rows of `table` (vocabulary, width) to cluster: at most `limit`, but no fewer than the `clusters`.

    Over a whole vocabulary, rare words would take all clusters but one, and that one would get most tokens.
    """
    rows = np.flatnonzero(table.any(1))
    if clusters > len(rows):
        raise InputError(
            f"clusters is {clusters:,}, but only {len(rows):,} words of the vocabulary have a vector; "
            "lower --clusters (clusters=)."
        )
    limit = min(limit, int(np.count_nonzero(counts[rows])))  # words that the texts lack only make up the numbers
    return rows[np.argsort(-counts[rows], kind="stable")[: max(limit, clusters)]]


def fit_centres(vectors: np.ndarray, clusters: int, clustering: str, distance: str, seed: int) -> np.ndarray:
    """Cluster the `vectors` (words, width), and return each cluster's mean (clusters, width)."""
    from sklearn.cluster import AgglomerativeClustering, MiniBatchKMeans
    from sklearn.exceptions import ConvergenceWarning

    if clustering == "hierarchical":
        vectors = vectors[:_MAX_HIERARCHICAL_WORDS]
        estimator = AgglomerativeClustering(clusters, linkage="ward")
    else:
        estimator = MiniBatchKMeans(clusters, n_init=3, batch_size=2048, random_state=seed)
    assignments = np.zeros(len(vectors), int)
    if clusters > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # words may share a vector
            assignments = estimator.fit_predict(_for_distance(vectors, distance))
    centres = vectors[:clusters].astype(np.float32)  # an empty cluster keeps a word as its centre
    for cluster in set(assignments):
        centres[cluster] = vectors[assignments == cluster].mean(0)
    return centres


def nearest_centres(table: np.ndarray, centres: np.ndarray, distance: str) -> np.ndarray:
    """Return each row's cluster (rows,) int32, or -1 for a row of zeros, which stands for a word without a vector."""
    centres = _for_distance(centres, distance)
    closeness = table @ centres.T - np.square(centres).sum(1) / 2
    return np.where(table.any(1), closeness.argmax(1), -1).astype(np.int32)


def _for_distance(vectors: np.ndarray, distance: str) -> np.ndarray:
    """Normalise the vectors for cosine distance. Among unit vectors, it agrees with Euclidean distance."""
    if distance != "cosine":
        return vectors
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


@dataclass(frozen=True, eq=False)
class SavedCodebook:
    name: str
    centres: np.ndarray  # (clusters, width)
    distance: str
    sample: dict[str, np.ndarray]  # some words' vectors, by which to recognise the table that it was fitted on

    @classmethod
    def load(cls, source: object) -> "SavedCodebook":
        """Read the codebook of a VLAE model, from its folder or Hub id."""
        if isinstance(source, SavedCodebook):
            return source
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"codebook must be a VLAE model's folder or Hub id, not a {type(source).__name__}.")
        saved = Artifact.open(source, needs_tokenizer=False)
        config = saved.config
        if config.encoder != "vlae":
            raise InputError(f"{source} has no codebook, because its encoder is not vlae.")
        with saved.errors_naming():
            arrays = saved.arrays()
            centres = arrays[f"{config.encoder_prefix}codebook"].astype(np.float32)
            vectors = arrays[f"{config.encoder_prefix}embed_tokens.weight"][:_SAMPLED_WORDS].copy()
            if centres.shape != (config.clusters, config.embedding_dim) or not np.isfinite(centres).all():
                raise ValueError("its codebook is damaged")
        words = saved.tokenizer.words if DEFINITION_FILE in saved.files else []
        sample = {word: vector for word, vector in zip(words, vectors, strict=False) if vector.any()}
        return cls(str(source), centres, config.cluster_distance, sample)

    def apply_to(self, options: Options) -> Options:
        """Return the options with this codebook's number of clusters and distance, or raise if they ask for others."""
        values: dict = {"clusters": len(self.centres), "cluster_distance": self.distance}
        for name, value in values.items():
            if getattr(options, name) not in (None, value):
                raise InputError(f"{name} is {getattr(options, name)}, but the codebook of {self.name} has {value}.")
        return replace(options, **values)

    def check_fits(self, table: np.ndarray, words: list[str]) -> None:
        """Raise unless `table` has the word vectors that were clustered. Among others, the centres mean nothing."""
        if self.centres.shape[1] == table.shape[1]:
            matches = [
                np.allclose(self.sample[word], table[row], rtol=0.02, atol=1e-4)
                for row, word in enumerate(words)
                if word in self.sample
            ]
            if 2 * sum(matches) >= len(matches):  # not all: a word may have taken the vector of another spelling
                return
        raise InputError(f"The codebook of {self.name} was fitted on other word vectors; pass the same ones.")
