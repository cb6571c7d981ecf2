"""What a codebook's clusters are about."""

from collections.abc import Sequence

import numpy as np

from lightning_swem.core.options import check_options

_CANDIDATES = 20  # for each word that is asked for: the very nearest to a centre are often too rare to mean anything


def typical_words(
    words: Sequence[str], table: np.ndarray, word_clusters: np.ndarray, codebook: np.ndarray, count: int
) -> list[list[str]]:
    """For each cluster, those of its first words whose vectors point most nearly at its centre.

    A learned vocabulary has its commonest words first.
    """
    check_options({"count": count})
    typical = []
    for cluster, centre in enumerate(codebook):
        members = np.flatnonzero(word_clusters[: len(words)] == cluster)[: _CANDIDATES * count]
        closeness = table[members] @ centre / np.linalg.norm(table[members], axis=1)
        typical.append([words[index] for index in members[np.argsort(-closeness, kind="stable")[:count]].tolist()])
    return typical
