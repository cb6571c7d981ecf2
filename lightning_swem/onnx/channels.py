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
from lightning_swem.modeling.model_config import ALIGNED_WORDS, MAX_CHAR_NGRAMS, PAIR_FEATURES, UNLISTED_ODDS
from lightning_swem.onnx.encoders import encode
from lightning_swem.onnx.graph import Value, concat, expand_ranges, node, nodes, zeros
from lightning_swem.onnx.texts import Batch, Ngrams, Padded, hash_step, previous, word_ngrams

Scores = tuple[Value, Value]

_DIRECTORY_STEP = 16  # the kernels' whole directory of keys would add much to the file


def _mlp(vectors: Value, features: list[str], layers: list[Layer]) -> Value:
    """Combine the vectors of each pair by any `features`, and apply the layers with a ReLU between them."""
    if features:
        u, v = vectors.halves()
        vectors = concat([PAIR_FEATURES[name](u, v) for name in features], 1)
    for layer in layers[:-1]:
        vectors = vectors.linear(layer).relu()
    return vectors.linear(layers[-1])


def _sum_hashed_rows(ngrams: Ngrams, words: Padded, scorer: channels.NgramScorer | channels.OverlapScorer) -> Value:
    """Return the logits: the sum of the rows of each text's n-grams, divided by the root of their number."""
    ngrams = ngrams._replace(keys=ngrams.keys * len(scorer.table) // MODULUS)
    if scorer.config.distinct_ngrams:
        ngrams = ngrams.distinct()
    rows = node("Gather", scorer.table, ngrams.keys) * (ngrams.mask.floats() / ngrams.bag_sizes(words).sqrt()).column()
    cells = (ngrams.bags * scorer.width).column() + range(scorer.width)
    return _sum_cells(cells.flat(), rows.flat(), words, scorer)


def _sum_cells(cells: Value, values: Value, words: Padded, scorer: channels.Scorer) -> Value:
    """Add up `values` at these flat indices of (texts, width), and then a pair's texts, into (rows, labels)."""
    texts = words.ids.shape(end=1)
    values = node("Cast", values, to=TensorProto.DOUBLE)  # a long text has many
    sums = zeros(texts * scorer.width, np.float64).scatter_add(cells, values).floats()
    sums = sums.reshape(concat([texts, [scorer.width]]))
    if not scorer.config.pair_features:
        return sums
    first, second = sums.halves()
    return first[:, : scorer.labels] + second[:, -scorer.labels :]


def _head(batch: Batch, vectors: Value, scorer: channels.HeadScorer) -> Scores:
    if scorer.config.pools_distinct_words:
        words = batch.words
        vectors = encode(scorer.encoder, Padded.compact(words.ids, words.is_first(words.texts)))
    return _mlp(vectors, scorer.pair_features, scorer.layers), batch.known


def _ngrams(batch: Batch, vectors: Value, scorer: channels.NgramScorer) -> Scores:
    words = batch.words
    return _sum_hashed_rows(word_ngrams(words, words.texts, scorer.order, scorer.edges), words, scorer), batch.known


def _sparse_ngrams(batch: Batch, vectors: Value, scorer: channels.SparseNgramScorer) -> Scores:
    config = scorer.config
    index = scorer.index
    keys, starts, columns, weight = map(vectors.graph.value, (index.keys, index.starts, index.columns, scorer.weight))
    last = len(index.keys) - 1
    directory = index.directory[::_DIRECTORY_STEP]
    steps = int(np.diff(directory, append=last).max()).bit_length()
    words = batch.hash_oov_words() if config.hashes_words else batch.words
    length = words.ids.shape(start=1)
    # A bag is a text, or one of its fields. Its number is its text's first cell, plus the markers so far.
    bags = words.texts * length
    if config.field_ids:
        markers = batch.field_numbers(config.field_ids)
        bags += markers.at_most(1).cumsum(1)
        bag_fields = words.sum_into_cells(bags.flat(), markers.flat()).flat()
    logits = []

    def find_rows(queries: Value) -> tuple[Value, Value]:
        """Return each key's row, by bisection from the directory's, and 1 if that row is its own."""
        rows = node("Gather", directory, queries // (_DIRECTORY_STEP << index.shift))
        for bit in reversed(range(steps)):
            step = 1 << bit
            rows += (keys[(rows + (step - 1)).at_most(last)] < queries).integers() * step
        return rows, (keys[rows].equals(queries) & (rows < last)).integers()

    def add_rows(ngrams: Ngrams, scales: Value) -> Value:
        """Add the scaled rows of the n-grams that count to `logits`. Return 1 for each n-gram that has a row."""
        rows, found = find_rows(ngrams.keys)
        if config.field_ids:
            scales *= node("Gather", scorer.field_weights, bag_fields[ngrams.bags])
        owners, places = expand_ranges(starts[rows], (starts[rows + 1] - starts[rows]) * found * ngrams.mask)
        cells = (ngrams.bags // length * scorer.width)[owners] + columns[places]
        logits.append(_sum_cells(cells, weight[places] * scales[owners], words, scorer))
        return found

    if index.order:
        ngrams = word_ngrams(words, bags, index.order, index.edges)
        if config.distinct_ngrams:
            ngrams = ngrams.distinct()
        if config.field_ids:
            fields = bag_fields[ngrams.bags]
            by_field = Ngrams(hash_step(ngrams.keys, fields + EDGE), ngrams.mask * fields.at_most(1), ngrams.bags)
            ngrams = Ngrams(*map(concat, zip(ngrams, by_field, strict=True)))
        add_rows(ngrams, ngrams.bag_sizes(words) ** -0.5)
    coverage = batch.known
    if index.spellings.longest:
        spelled, cells = batch.char_ngrams(index.spellings)
        ngrams = spelled._replace(bags=bags.flat()[cells])
        if config.distinct_ngrams:
            ngrams = ngrams._replace(mask=ngrams.mask * words.is_first(bags).flat()[cells])
        sizes = ngrams.bag_sizes(words)
        if config.distinct_ngrams:
            sizes *= sizes / float(MAX_CHAR_NGRAMS) + 1.0
        hits = words.sum_into_cells(cells, add_rows(ngrams, sizes**-0.5 * index.char_weight) * spelled.mask).floats()
        shares = hits / words.sum_into_cells(cells, spelled.mask).at_least(1).floats()
        coverage = batch.is_oov.where((shares - CHANCE_COVERAGE).relu() / (1 - CHANCE_COVERAGE), coverage)
    elif config.hashes_words:  # an OOV word is covered if its unigram has a row
        _, found = find_rows(hash_step(0, words.ids.flat()))
        coverage = batch.is_oov.where(found.reshape(words.ids.shape()).floats(), coverage)
    sums = node("Sum", *logits)
    if config.ancestors:
        means = node("ReduceMean", node("Gather", sums, scorer.ancestors, axis=1), axes=[2], keepdims=0)
        sums = sums[:, : scorer.labels] + means * scorer.ancestor_weight
    if not config.shortlist:
        return sums + scorer.bias, coverage
    highest, _ = nodes(2, "TopK", sums, [config.shortlist + 1])
    leads = (sums - highest[:, -1:].relu()).relu()
    return leads + node("Log", leads + UNLISTED_ODDS), coverage


def _overlap(batch: Batch, vectors: Value, scorer: channels.OverlapScorer) -> Scores:
    words = batch.words
    texts = words.texts
    pairs = (words.ids.shape(end=1) // 2).at_least(1)

    def is_in_partner(ngrams: Ngrams) -> Value:
        """Return 1 for each key that the other text of its pair has too."""
        tagged = ngrams.bags % pairs * MODULUS + ngrams.keys
        distinct, _, slots = nodes(3, "Unique", concat([tagged, [0]]))  # whose input must not be empty
        slots = slots[:-1] * 2
        sides = ngrams.bags // pairs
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
    found = [is_in_partner(Ngrams.from_padded(kind, words.mask, texts)).reshape(kind.shape()) for kind in kinds]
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
    rows = concat([hash_step(keys, is_shared), hash_step(bigrams, found[2]), unshared_bigrams])
    logits = _sum_hashed_rows(Ngrams.from_padded(rows, concat([words.mask] * 3), concat([texts] * 3)), words, scorer)
    return logits + _mlp(measures, scorer.config.side_features, scorer.layers), words.mask.floats()


def _alignment(batch: Batch, vectors: Value, scorer: channels.AlignmentScorer) -> Scores:
    def partners(values: Value) -> Value:
        return concat(values.halves()[::-1])

    def normalise(values: Value) -> Value:
        return values / node("ReduceL2", values, axes=[2]).at_least(1e-6)

    texts = Padded(batch.words.ids[:, :ALIGNED_WORDS], batch.words.lengths.at_most(ALIGNED_WORDS))
    words = normalise(node("Gather", scorer.encoder.table, texts.ids)) * (scorer.config.embedding_dim**0.5 / 2)
    words = texts.zero_padding(words.linear(scorer.projection))
    directions = normalise(words)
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
