"""The aggregation of `modeling/aggregation.py`, fused with the table lookup. A frozen table needs no gradient."""

import numpy as np

from lightning_swem.kernels.runtime import F32, I32, I64, Runner, kernel, run_whole


def aggregate(
    table: F32, ids: I32, offsets: I64, word_clusters: I32, codebook: F32, pooling: str, run: Runner = run_whole
) -> tuple[np.ndarray, np.ndarray]:
    """The aggregates (texts, clusters, width) float32, and their numbers of words (texts, clusters) int32."""
    aggregates = np.empty((len(offsets) - 1, *codebook.shape), np.float32)
    counts = np.zeros(aggregates.shape[:2], np.int32)
    centres = codebook if pooling == "residual" else np.zeros_like(codebook)
    arguments = (table, ids, offsets, word_clusters, centres, pooling == "weighted", aggregates, counts)
    run(_aggregate, offsets, table.shape[1], *arguments)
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
    weighted: bool,
    aggregates: F32,
    counts: I32,
) -> None:
    clusters, width = centres.shape
    waiting = np.empty((clusters, 4), np.uint64)  # rows that have not been added yet
    for text in range(first, last):
        sums, count = aggregates[text], counts[text]
        sums[:] = 0
        for at in range(offsets[text], offsets[text + 1]):
            cluster = word_clusters[ids[at]]
            if not 0 <= cluster < clusters:
                continue
            waiting[cluster, count[cluster] & 3] = ids[at]
            count[cluster] += 1
            if count[cluster] & 3 == 0:  # four rows a pass: they load at once, and the sum is written once
                row0, row1, row2, row3 = waiting[cluster]
                for column in range(width):
                    pair = table[row0, column] + table[row1, column]
                    sums[cluster, column] += pair + table[row2, column] + table[row3, column]
        words = count.sum()
        for cluster in range(clusters):
            for row in waiting[cluster, : count[cluster] & 3]:
                for column in range(width):
                    sums[cluster, column] += table[row, column]
            if count[cluster]:
                scale = np.float32(1 / (np.sqrt(count[cluster] * words) if weighted else count[cluster]))
                for column in range(width):
                    sums[cluster, column] = sums[cluster, column] * scale - centres[cluster, column]
