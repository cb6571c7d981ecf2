"""Writes the channels of `modeling/` as ONNX nodes. `CHANNEL_GRAPHS` lists them by name.

Each function takes the batch, the encoder's vectors and the channel's `Scorer`, which has checked its weights. It
returns the logits (rows, labels), and each word's coverage (texts, length) for OOV shrinkage.
"""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from lightning_swem.artifact.weights import Layer
from lightning_swem.inference import channels
from lightning_swem.kernels.ngrams import EDGE, MODULUS, PRIME
from lightning_swem.kernels.overlap import STEM_TRIGRAMS
from lightning_swem.kernels.sparse_ngrams import CHANCE_COVERAGE
from lightning_swem.kernels.words import BY_HASH
from lightning_swem.modeling.model_config import ALIGNED_WORDS, PAIR_FEATURES
from lightning_swem.onnx.graph import Value, concat, expand_ranges, node, nodes, zeros
from lightning_swem.onnx.texts import Batch, Ngrams, Padded, hash_step, previous, word_ngrams

Scores = tuple[Value, Value]


def _mlp(vectors: Value, features: list[str], layers: list[Layer]) -> Value:
    """Combine the vectors of each pair by any `features`, and apply the layers with a ReLU between them."""
    if features:
        u, v = vectors.halves()
        vectors = concat([PAIR_FEATURES[name](u, v) for name in features], 1)
    for layer in layers[:-1]:
        vectors = vectors.linear(layer).relu()
    return vectors.linear(layers[-1])


def _add_sides(sums: Value, scorer: channels.Scorer) -> Value:
    if not scorer.config.pair_features:
        return sums
    first, second = sums.halves()
    return first[:, : scorer.labels] + second[:, -scorer.labels :]


def _sum_hashed_rows(table: np.ndarray, keys: Value, mask: Value) -> Value:
    """Sum the rows of the `keys` (texts, n-grams) that the `mask` allows, divided by the root of their number."""
    weights = mask.floats().column()
    rows = node("Gather", table, keys * len(table) // MODULUS) * weights
    return rows.sum([1]) / weights.sum([1]).at_least(1.0).sqrt()


def _head(batch: Batch, vectors: Value, scorer: channels.HeadScorer) -> Scores:
    return _mlp(vectors, scorer.pair_features, scorer.layers), batch.known


def _ngrams(batch: Batch, vectors: Value, scorer: channels.NgramScorer) -> Scores:
    sums = _sum_hashed_rows(scorer.table, *word_ngrams(batch.words, scorer.order, scorer.edges))
    return _add_sides(sums, scorer), batch.known


def _sparse_ngrams(batch: Batch, vectors: Value, scorer: channels.SparseNgramScorer) -> Scores:
    index = scorer.index
    keys, starts, columns, weight = map(vectors.graph.value, (index.keys, index.starts, index.columns, scorer.weight))
    last = len(index.keys) - 1
    texts = batch.words.ids.shape(end=1)
    sums = []

    def find_rows(queries: Value) -> tuple[Value, Value]:
        """Return each key's row, by bisection, and 1 if that row is its own."""
        rows = queries * 0
        for bit in reversed(range(last.bit_length())):
            step = 1 << bit
            rows += (keys[(rows + (step - 1)).at_most(last)] < queries).integers() * step
        return rows, (keys[rows].equals(queries) & (rows < last)).integers()

    def add_bags(ngrams: Ngrams) -> Value:
        """Add these n-grams' scaled sums (texts, width) to `sums`, and return 1 for each that has a row."""
        rows, found = find_rows(ngrams.keys)
        found *= ngrams.mask
        owners, places = expand_ranges(starts[rows], (starts[rows + 1] - starts[rows]) * found)
        cells = ngrams.texts[owners] * scorer.width + columns[places]
        values = node("Cast", weight[places], to=TensorProto.DOUBLE)  # a long text has many
        totals = zeros(texts * scorer.width, np.float64).scatter_add(cells, values).floats()
        counts = zeros(texts).scatter_add(ngrams.texts, ngrams.mask).at_least(1).floats()
        sums.append(totals.reshape(concat([texts, [scorer.width]])) / counts.sqrt().column())
        return found

    hashes_words = index.unknown_in_ngrams == BY_HASH
    words = batch.hash_oov_words() if hashes_words else batch.words
    if index.order:
        add_bags(Ngrams.from_padded(*word_ngrams(words, index.order, index.edges)))
    coverage = batch.known
    if index.spellings.longest:
        ngrams, cells = batch.char_ngrams(index.spellings)
        hits = words.sum_into_cells(cells, add_bags(ngrams)).floats()
        shares = hits / words.sum_into_cells(cells, ngrams.mask).at_least(1).floats()
        coverage = batch.is_oov.where((shares - CHANCE_COVERAGE).relu() / (1 - CHANCE_COVERAGE), coverage)
    elif hashes_words:  # an OOV word is covered if its unigram has a row
        coverage = batch.is_oov.where(find_rows(hash_step(0, words.ids))[1].floats(), coverage)
    return _add_sides(node("Sum", *sums), scorer) + scorer.bias, coverage


def _overlap(batch: Batch, vectors: Value, scorer: channels.OverlapScorer) -> Scores:
    words = batch.words
    pairs = (words.ids.shape(end=1) // 2).at_least(1)

    def is_in_partner(ngrams: Ngrams) -> Value:
        """Return 1 for each key that the other text of its pair has too."""
        tagged = ngrams.texts % pairs * MODULUS + ngrams.keys
        distinct, _, slots = nodes(3, "Unique", concat([tagged, [0]]))  # whose input must not be empty
        slots = slots[:-1] * 2
        sides = ngrams.texts // pairs
        counts = zeros(distinct.shape() * 2).scatter_add(slots + sides, ngrams.mask)
        return counts[slots + 1 - sides].at_most(1)

    # Each is (texts, length).
    keys = stems = hash_step(0, words.ids)
    counts = hits = keys * 0  # a word's character trigrams, and those of them that the other text has
    if len(scorer.tables.spellings.letters) > 1:
        trigrams, cells = batch.char_ngrams(scorer.tables.spellings)

        def sum_by_word(values: Value) -> Value:
            return words.sum_into_cells(cells, values * trigrams.mask)

        # A word's trigrams that are masked out come after its others.
        word_starts = words.sum_into_cells(cells, cells * 0 + 1).flat().cumsum(0, exclusive=1)
        places = cells.indices() - word_starts[cells]
        roots = trigrams.keys + places
        parts = roots * roots % PRIME
        counts = sum_by_word(trigrams.mask)
        hits = sum_by_word(is_in_partner(trigrams))
        by_id = keys * counts.equals(0).integers()
        keys = (sum_by_word(parts) + by_id) % MODULUS
        stems = (sum_by_word(parts * (places < STEM_TRIGRAMS).integers()) + by_id) % MODULUS
    bigrams = hash_step(hash_step(0, previous(keys, EDGE)), keys)
    kinds = (keys, stems, bigrams, hash_step(previous(bigrams, EDGE), keys))
    found = [is_in_partner(Ngrams.from_padded(kind, words.mask)).reshape(kind.shape()) for kind in kinds]
    is_shared = found[0]

    by_trigrams = (hits + is_shared).floats() / (counts + 1).floats()
    matches = concat([match.floats().column() for match in (*found, by_trigrams)], 2)
    misses = words.zero_padding(1.0 - matches.pad([0, 0, 1, 0, 0, 0]))  # (texts, length, 6)
    rarity = node("Gather", 1 - scorer.tables.commonness, words.ids).column()
    sums = [misses.sum([1]), (misses * rarity).sum([1])]
    shares = [total / total[:, :1].at_least(1e-3) * 2.0 for total in sums]
    measures = concat(shares + [node("Log", total + 1.0) for total in sums], 1) - 1.0

    unshared = keys * (1 - is_shared)
    unshared_bigrams = hash_step(hash_step(1, previous(unshared, EDGE)), unshared)
    rows = concat([hash_step(keys, is_shared), hash_step(bigrams, found[2]), unshared_bigrams], 1)
    logits = _add_sides(_sum_hashed_rows(scorer.table, rows, concat([words.mask] * 3, 1)), scorer)
    return logits + _mlp(measures, scorer.config.side_features, scorer.layers), words.mask.floats()


def _alignment(batch: Batch, vectors: Value, scorer: channels.AlignmentScorer) -> Scores:
    def partners(values: Value) -> Value:
        return concat(values.halves()[::-1])

    texts = Padded(batch.words.ids[:, :ALIGNED_WORDS], batch.words.lengths.at_most(ALIGNED_WORDS))
    words = texts.zero_padding(node("Gather", scorer.project(np.arange(scorer.config.vocab_size)), texts.ids))
    directions = words / node("ReduceL2", words, axes=[2]).at_least(1e-6)
    cosines = directions @ partners(directions).transpose()  # (texts, length, length)
    is_word = node("Unsqueeze", texts.positions < partners(texts.lengths), [1])
    matches = node("Softmax", is_word.where(cosines * scorer.sharpness, -1e4)) @ partners(words)
    best = node("ReduceMax", is_word.where(cosines, -1.0), axes=[2])

    features = concat([words, words - matches, words * matches, best * 4.0 - 2.0], 2)
    comparisons = texts.zero_padding(features.linear(scorer.comparison).relu())
    sums = texts.mean(comparisons) * texts.lengths.floats().sqrt() / 2.0
    return _mlp(concat([sums, texts.max(comparisons)], 1), scorer.config.side_features, scorer.layers), batch.known


CHANNEL_GRAPHS: dict[str, Callable[..., Scores]] = {
    "head": _head,
    "ngrams": _ngrams,
    "lexicon": _sparse_ngrams,
    "overlap": _overlap,
    "alignment": _alignment,
}
