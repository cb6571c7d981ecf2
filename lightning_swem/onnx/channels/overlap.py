"""The channel of `modeling/overlap.py`. Words keep their padded places; runs of letters are flat."""

import numpy as np

from lightning_swem.inference.channels.overlap import Scorer
from lightning_swem.kernels.ngrams import EDGE, PRIME, STATE_BITS
from lightning_swem.kernels.overlap import RUN, STEM_RUNS
from lightning_swem.onnx.channels.head import match
from lightning_swem.onnx.channels.ngrams import by_row, hashed
from lightning_swem.onnx.flat import added, flat, texts_of
from lightning_swem.onnx.graph import Padded, Value
from lightning_swem.onnx.letters import letter_runs


def spell(words: Padded, scorer: Scorer) -> tuple[Value, Value]:
    """The logits (pairs, labels), and each text's number of words (texts, 1)."""
    graph, inside = words.graph, words.graph.floats(words.before(words.lengths))  # (texts, length, 1)
    whole, stem, runs, hits = _spelling(words, scorer)

    def before(keys: Value) -> Value:
        return graph("Slice", graph("Pad", keys, [0, 1, 0, 0], EDGE), [0], [-1], [1])

    two = hashed(graph, hashed(graph, before(whole), 0), whole)
    found = [_words_in_partner(words, keys) for keys in (whole, stem, two, hashed(graph, before(two), whole))]
    by_letters = graph("Div", graph.floats(graph("Add", hits, found[0])), graph.floats(graph("Add", runs, 1)))
    likeness = graph("Concat", *map(graph.column, [*map(graph.floats, found), by_letters]), axis=2)
    missed = graph("Mul", graph("Sub", 1.0, graph("Pad", likeness, [0, 0, 1, 0, 0, 0])), inside)  # (texts, length, 6)
    rarity = graph.column(graph("Gather", 1 - scorer.tables.commonness, words.ids))
    sums = [graph("ReduceSum", its, [1], keepdims=0) for its in (missed, graph("Mul", missed, rarity))]
    shares = [graph("Div", its, graph("Max", graph("Slice", its, [0], [1], [1]), 1e-3)) for its in sums]
    centred = [graph("Mul", its, 2.0) for its in shares] + [graph("Log", graph("Add", its, 1.0)) for its in sums]
    features = match(graph, graph("Sub", graph("Concat", *centred, axis=1), 1.0), scorer.side_features)
    judged = graph.linear(graph("Relu", graph.linear(features, scorer.hidden)), scorer.output)

    alone, table = graph("Mul", whole, graph("Sub", 1, found[0])), graph("Identity", scorer.table)
    keys = (whole, found[0]), (two, found[2]), (hashed(graph, before(alone), 1), alone)
    buckets = (graph("Div", graph("Mul", hashed(graph, *its), len(scorer.table)), 1 << STATE_BITS) for its in keys)
    rows = graph("Mul", graph("Sum", *(graph("Gather", table, its) for its in buckets)), inside)
    counts = graph.floats(words.lengths)
    roots = graph("Sqrt", graph("Max", graph("Mul", counts, 3.0), 1.0))
    totals = graph("Div", graph("ReduceSum", rows, [1], keepdims=0), roots)
    return graph("Add", by_row(graph, totals, scorer.labels, True), judged), counts


def _spelling(words: Padded, scorer: Scorer) -> list[Value]:
    """Each (texts, length): a word's key, its stem's, its number of runs, and how many of those its partner has."""
    graph, by_id = words.graph, hashed(words.graph, words.ids, 0)
    if len(scorer.tables.letters) == 1:
        return [by_id, by_id, *[graph("Mul", by_id, 0)] * 2]
    runs, spelled = letter_runs(words.spelled or words, scorer.tables, RUN, RUN)
    is_word = flat(graph, graph("Less", words.places, words.lengths))
    cells = graph("Compress", graph("Range", 0, graph("Size", words.ids), 1), is_word, axis=0)  # (words,)
    owners = graph("Gather", cells, spelled.words)  # (runs,)

    def by_word(values: Value) -> Value:
        sums = added(graph, graph("Shape", is_word), owners, graph("Mul", values, runs.counted), np.int64)
        return graph("Reshape", sums, graph("Shape", words.ids), allowzero=1)

    # Those of a word's runs that do not count come after the others.
    sizes = added(graph, graph("Shape", is_word), owners, graph("Add", graph("Mul", owners, 0), 1), np.int64)
    firsts = graph("Gather", graph("CumSum", sizes, 0, exclusive=1), owners)
    places = graph("Sub", graph("Range", 0, graph("Size", owners), 1), firsts)
    parts = graph("Mod", graph("Mul", *[graph("Add", runs.keys, places)] * 2), PRIME)
    counts, stem_parts = by_word(runs.counted), graph("Mul", parts, graph.integers(graph("Less", places, STEM_RUNS)))
    by_id = graph("Mul", by_id, graph.integers(graph("Equal", counts, 0)))
    keys = [graph("Mod", graph("Add", by_word(its), by_id), 1 << STATE_BITS) for its in (parts, stem_parts)]
    return [*keys, counts, by_word(_is_in_partner(words, *runs))]


def _words_in_partner(words: Padded, keys: Value) -> Value:
    graph = words.graph
    counted = flat(graph, graph.integers(graph("Less", words.places, words.lengths)))
    found = _is_in_partner(words, flat(graph, keys), counted, texts_of(graph, keys))
    return graph("Reshape", found, graph("Shape", keys), allowzero=1)


def _is_in_partner(words: Padded, keys: Value, counted: Value, texts: Value) -> Value:
    """All are flat. 1 for each key that the other text of its pair has too, among those that count."""
    graph = words.graph
    pairs = graph("Max", graph("Div", graph("Shape", words.ids, end=1), 2), 1)
    tagged = graph("Add", graph("Mul", graph("Mod", texts, pairs), 1 << STATE_BITS), keys)
    distinct, _, slots = graph.outputs(3, "Unique", graph("Concat", tagged, [0], axis=0))  # which must not be empty
    slots, side = graph("Mul", graph("Slice", slots, [0], [-1]), 2), graph("Div", texts, pairs)
    counts = added(graph, graph("Mul", graph("Shape", distinct), 2), graph("Add", slots, side), counted, np.int64)
    return graph.integers(graph("Greater", graph("Gather", counts, graph("Add", slots, graph("Sub", 1, side))), 0))
