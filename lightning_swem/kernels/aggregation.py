"""Computes the aggregation of `modeling/aggregation.py`, fused with the table lookup. The table needs no gradient."""

from collections.abc import Callable

import numpy as np

from lightning_swem.kernels.runtime import F32, I32, I64, kernel, run_serially


def aggregate(
    table: F32, ids: I32, offsets: I64, word_clusters: I32, codebook: F32, pooling: str, run: Callable = run_serially
) -> tuple[F32, I32]:
    """Return the aggregates (texts, clusters, width), and the number of words in each (texts, clusters)."""
    aggregates = np.empty((len(offsets) - 1, *codebook.shape), np.float32)
    counts = np.zeros(aggregates.shape[:2], np.int32)
    centres = codebook if pooling == "residual" else np.zeros_like(codebook)
    is_weighted = pooling == "weighted"
    run(
        _aggregate,
        offsets,
        table.shape[1],
        table,
        ids,
        offsets,
        word_clusters,
        centres,
        is_weighted,
        aggregates,
        counts,
    )
    return aggregates, counts


@kernel
def _aggregate(
    first: int,
    last: int,
    table: F32,
    ids: I32,
    offsets: I64,
    word_clusters: I32,
    centres: F32,
    is_weighted: bool,
    aggregates: F32,
    counts: I32,
) -> None:
    clusters, width = centres.shape
    pending = np.empty((clusters, 4), np.uint64)  # rows that have not been added yet
    for text in range(first, last):
        sums = aggregates[text]
        count = counts[text]
        sums[:] = 0
        for word in ids[offsets[text] : offsets[text + 1]]:
            cluster = word_clusters[word]
            if not 0 <= cluster < clusters:
                continue
            pending[cluster, count[cluster] & 3] = word
            count[cluster] += 1
            if count[cluster] & 3 == 0:  # four rows a pass: they load at once, and the sum is written once
                row0, row1, row2, row3 = pending[cluster]
                for column in range(width):
                    pair = table[row0, column] + table[row1, column]
                    sums[cluster, column] += pair + table[row2, column] + table[row3, column]
        words = count.sum()
        for cluster in range(clusters):
            size = count[cluster]
            for row in pending[cluster, : size & 3]:
                for column in range(width):
                    sums[cluster, column] += table[row, column]
            if size:
                scale = np.float32(1 / (np.sqrt(size * words) if is_weighted else size))
                for column in range(width):
                    sums[cluster, column] = sums[cluster, column] * scale - centres[cluster, column]
