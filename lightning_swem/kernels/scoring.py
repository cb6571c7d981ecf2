"""The default model from UTF-8 bytes to logits in one call: for a short text, Python between the kernels costs most."""

from typing import Any, NamedTuple

import numpy as np

from lightning_swem.kernels.dense import damp, floored_layer, project_words, rectified_layer
from lightning_swem.kernels.lanes import borrowed
from lightning_swem.kernels.lexicon import lexicon_sums
from lightning_swem.kernels.ngrams import hash_ngrams, ngram_logits
from lightning_swem.kernels.pooling import pool_wide_words
from lightning_swem.kernels.runtime import exact_kernel
from lightning_swem.kernels.scan import SLACK, normalise, scan
from lightning_swem.kernels.words import count_known, trust, whole_words


class Model(NamedTuple):
    """The kernels take it as a plain tuple, which Numba unpacks sooner."""

    characters: np.ndarray  # these seven as in `scan.py`
    slots: np.ndarray
    spelling: np.ndarray
    bounds: np.ndarray
    words: int
    unknown: int
    first_byte: int
    table: np.ndarray  # (vocabulary, width), at least `LANES` wide
    hidden: np.ndarray  # (2 * width + 1, units): see `rectified_layer`
    output: np.ndarray  # (units + 1, labels or more): likewise
    ngrams: np.ndarray  # (buckets, labels)
    order: int
    edges: bool
    ngram_scale: float
    offset: np.ndarray  # (labels,): what is added however little of the text is known
    doubts: bool
    damping: float


OFFSET = Model._fields.index("offset")


class Spelling(NamedTuple):
    """What `lexicon_sums` takes, and what becomes of its result. Likewise a plain tuple."""

    tables: tuple
    weight: np.ndarray
    folded: tuple
    bias: np.ndarray  # (labels,)
    scale: float


@exact_kernel
def score_texts(
    data: np.ndarray, offsets: np.ndarray, model: tuple, lexicon: tuple | None, frozen: tuple | None, logits: np.ndarray
) -> bool:
    """Write the `logits` (texts, labels), unless a character is new to `characters`. Returns whether it did.

    For frozen vectors, `frozen` is what `project_words` takes to fill the model's `table`.
    """
    characters, slots, spelling, bounds, words, unknown, first_byte, table, hidden, output = model[:10]
    ngrams, order, edges, ngram_scale, offset, doubts, damping = model[10:]
    count, width = len(logits), table.shape[1]
    cells, ends, ids = (
        np.empty(2 * len(data) + SLACK, np.uint16),
        np.empty(count, np.int64),
        np.empty(4 * len(data), np.int32),
    )
    if normalise(data, offsets, characters, cells, ends, ids):
        return False
    starts = np.empty(count + 1, np.int64)
    scan(cells, ends, slots, spelling, bounds, words, unknown, first_byte, ids, starts)
    logits[:] = 0
    if lexicon is not None:
        familiar = np.empty(count, np.float32)
        lexicon_sums(0, count, ids, starts, lexicon[0], lexicon[1], lexicon[2], logits, familiar)
        ids, starts = whole_words(ids, starts, first_byte, unknown)
        for text in range(count):
            scale = np.float32(lexicon[4] * (trust(familiar[text], starts[text + 1] - starts[text]) if doubts else 1))
            for label in range(len(offset)):
                logits[text, label] = scale * (logits[text, label] + lexicon[3][label])

    if frozen is not None:
        project_words(ids[: starts[-1]], frozen[0], frozen[1], table, frozen[2])
    pooled = np.empty((2, count, width), np.float32)
    no_noise, no_winners = offset[:0], ids[:0].reshape(0, 0)
    pool_wide_words(0, count, table, ids, starts, no_noise, ids[:0], pooled[0], pooled[1], no_winners)
    features = np.empty((count, 2 * width), np.float32)
    for text in range(count):
        length = np.float32(max(starts[text + 1] - starts[text], 1))
        for column in range(width):
            features[text, column] = pooled[0, text, column] / length
        for column in range(width):
            features[text, width + column] = pooled[1, text, column]

    of_head = floored_layer(rectified_layer(features, hidden), output, np.float32(-np.inf))
    hashed, hashed_starts = hash_ngrams(ids, starts, order, len(ngrams), edges)
    of_ngrams = ngram_logits(ngrams, hashed, hashed_starts)
    known = count_known(ids, starts, unknown)
    for text in range(count):
        scale = trust(known[text], starts[text + 1] - starts[text]) if doubts else np.float32(1)
        for label in range(len(offset)):
            of_words = of_head[text, label] + np.float32(ngram_scale) * of_ngrams[text, label]
            logits[text, label] += scale * of_words + offset[label]
    if damping:
        damp(logits, damping)
    return True


@exact_kernel
def score_text(
    text: bytes, model: tuple, lexicon: tuple | None, frozen: tuple | None, logits: np.ndarray, shifts: Any
) -> int:
    """For one text. Returns the index of its highest logit, or -1 if there are none or one is not finite.

    If it `shifts`, it takes the highest from all, as a softmax begins.
    """
    offsets, best = np.empty(2, np.int64), 0
    offsets[0], offsets[1] = 0, len(text)
    if not score_texts(
        np.frombuffer(text, np.uint8), offsets, borrowed(model), borrowed(lexicon), frozen, borrowed(logits)
    ):
        return -1
    for label in range(logits.shape[1]):
        if not np.isfinite(logits[0, label]):
            return -1
        if logits[0, label] > logits[0, best]:
            best = label
    highest = logits[0, best]
    for label in range(logits.shape[1] if shifts else 0):
        logits[0, label] -= highest
    return best
