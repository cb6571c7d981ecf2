"""Step sizes for the n-gram table, so that an n-gram moves a class's logit as fast as it tells of that class.

Wang and Manning (2012) scale a linear model's features by these ratios. Scaling the steps has a like effect, and leaves
the model as it is.
"""

from typing import Any

import numpy as np
import torch

from lightning_swem.kernels.ngrams import count_ngrams, hash_ngrams
from lightning_swem.text.ragged import Ragged
from lightning_swem.training.threads import lent_threads

_TOKENS_AT_ONCE, _WEIGHTS_AT_ONCE = 1 << 18, 1 << 17


def step_sizes(config: Any, texts: Ragged, classes: np.ndarray, weights: np.ndarray | None) -> torch.Tensor:
    """(buckets, labels): how far each bucket moves the log-odds of each class against the rest, either way."""
    counts = np.zeros((config.ngram_buckets, config.num_labels), np.float32)
    weights = np.ones(len(texts), np.float32) if weights is None else weights
    shape = (config.ngram_order, len(counts), config.ngram_edges)
    firsts = np.unique(np.searchsorted(texts.offsets[:-1], np.arange(0, len(texts.ids), _TOKENS_AT_ONCE))).tolist()
    for first, last in zip(firsts, [*firsts[1:], len(texts)], strict=False):
        offsets = texts.offsets[first : last + 1]
        ids = np.array(texts.ids[offsets[0] : offsets[-1]])
        count_ngrams(*hash_ngrams(ids, offsets - offsets[0], *shape), classes[first:last], weights[first:last], counts)

    table = torch.from_numpy(counts)
    totals = torch.from_numpy(np.einsum("bc->c", counts, dtype=np.float64) + 1)
    shares = (totals / totals.sum()).float()
    imagined = config.num_labels * shares  # as many rows as there are classes, in which the bucket says nothing
    with lent_threads():  # beside a busy process, torch's team would wait at each of these small operations
        for block in table.split(max(1, _WEIGHTS_AT_ONCE // config.num_labels)):
            smoothed = block + imagined
            rest = (smoothed @ torch.ones_like(shares))[:, None].sub(smoothed).clamp(min=1e-6)
            block.copy_((smoothed / rest).log_().sub_(shares.logit(1e-7)).abs_())
    return table
