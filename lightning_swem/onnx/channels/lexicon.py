"""The channel of `modeling/lexicon.py`."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from lightning_swem.inference.channels.lexicon import Scorer
from lightning_swem.kernels.lexicon import Index
from lightning_swem.kernels.ngrams import PRIME, STATE_BITS
from lightning_swem.kernels.words import BY_CHANCE, BY_HASH
from lightning_swem.onnx.channels.ngrams import by_row, hashed, token_runs
from lightning_swem.onnx.flat import added, flat, spread, texts_of
from lightning_swem.onnx.graph import Padded, Value
from lightning_swem.onnx.letters import Runs, Spelled, letter_runs
from lightning_swem.onnx.words import count_known, word_starts


def spell(words: Padded, scorer: Scorer) -> tuple[Value, Value]:
    """The logits (rows, labels), and the summed familiarity of each text's words (texts, 1)."""
    graph, index, sums = words.graph, scorer.index, []
    table, familiar = _Table(words, scorer), count_known(words, index.unknown)
    if index.order:
        tokens = _hashed_words(words, index)
        keys, inside = token_runs(tokens, index.order, index.edges)
        runs = Runs(flat(graph, keys), flat(graph, graph.integers(inside)), texts_of(graph, keys))
        sums.append(table.sums(runs, *table.find(runs)))
    if index.longest:
        runs, spelled = letter_runs(words.spelled or words, index, index.shortest, index.longest)
        rows, found = table.find(runs)
        sums.append(table.sums(runs, rows, found))
        familiar = graph("Add", familiar, _familiarity(words, runs, found, spelled))
    elif index.unknown_in_ngrams == BY_HASH:  # an unknown word is familiar if it has a row
        keys, is_unknown = hashed(graph, 0, tokens.ids), graph.integers(graph("Equal", words.ids, index.unknown))
        runs = Runs(flat(graph, keys), flat(graph, is_unknown), texts_of(graph, keys))
        found = added(graph, graph("Shape", keys, end=1), runs.texts, graph.floats(table.find(runs)[1]))
        familiar = graph("Add", familiar, graph.column(found))
    return graph("Add", by_row(graph, graph("Sum", *sums), scorer.labels, scorer.is_paired), scorer.bias), familiar


def _hashed_words(words: Padded, index: Index) -> Padded:
    """As in `hashed_words` of `modeling/ngrams.py`."""
    graph, tokens = words.graph, words.spelled
    if tokens is None or index.unknown_in_ngrams != BY_HASH:
        return words
    starts, zeros = word_starts(tokens, index.first_byte), graph("Mul", words.ids, 0)
    owners = graph("Max", graph("Sub", graph("CumSum", starts, 1), 1), 0)  # (texts, length): each id's word
    firsts = graph("ScatterElements", zeros, owners, graph("Mul", starts, tokens.places), axis=1, reduction="add")
    places = graph("Sub", tokens.places, graph("GatherElements", firsts, owners, axis=1))
    byte = graph("Sub", tokens.ids, index.first_byte)
    is_byte = graph("And", graph("GreaterOrEqual", byte, 0), graph("Less", byte, 256))
    roots = hashed(graph, hashed(graph, places, 0), graph("Where", is_byte, byte, graph("Add", tokens.ids, 256)))
    inside = graph.integers(graph("Less", tokens.places, tokens.lengths))
    parts = graph("Mul", graph("Mod", graph("Mul", roots, roots), PRIME), inside)
    keys = graph("Mod", graph("ScatterElements", zeros, owners, parts, axis=1, reduction="add"), 1 << STATE_BITS)
    return replace(words, ids=graph("Where", graph("Equal", words.ids, index.unknown), keys, words.ids))


def _familiarity(words: Padded, runs: Runs, found: Value, spelled: Spelled) -> Value:
    """(texts, 1): the sum over each text's unknown words."""
    graph, room = words.graph, words.graph("Shape", spelled.texts)
    hits, counts = (added(graph, room, spelled.words, graph.floats(marks)) for marks in (found, runs.counted))
    shares = graph(
        "Div", graph("Relu", graph("Sub", graph("Div", hits, graph("Max", counts, 1.0)), BY_CHANCE)), 1 - BY_CHANCE
    )
    unknown = graph("Mul", shares, graph.floats(spelled.is_unknown))
    return graph.column(added(graph, graph("Shape", words.ids, end=1), spelled.texts, unknown))


class _Table:
    def __init__(self, words: Padded, scorer: Scorer) -> None:
        self._graph, self._width, self._rows = (graph := words.graph), scorer.width, len(scorer.index.keys)
        tensors = (*scorer.index[:3], scorer.weight)
        self._keys, self._starts, self._columns, self._weight = (graph("Identity", tensor) for tensor in tensors)
        self._texts = graph("Shape", words.ids, end=1)

    def find(self, runs: Runs) -> tuple[Value, Value]:
        """Each run's row, by bisection, and 1 if it counts and that row is its own."""
        graph, last = self._graph, self._rows - 1
        rows = graph("Mul", runs.keys, 0)
        for bit in reversed(range(last.bit_length())):
            probe = graph("Gather", self._keys, graph("Min", graph("Add", rows, (1 << bit) - 1), last))
            rows = graph("Add", rows, graph("Mul", graph.integers(graph("Less", probe, runs.keys)), 1 << bit))
        is_found = graph("And", graph("Equal", graph("Gather", self._keys, rows), runs.keys), graph("Less", rows, last))
        return rows, graph("Mul", graph.integers(is_found), runs.counted)

    def sums(self, runs: Runs, rows: Value, found: Value) -> Value:
        """(texts, width)."""
        graph, firsts = self._graph, self._graph("Gather", self._starts, rows)
        lengths = graph("Mul", graph("Sub", graph("Gather", self._starts, graph("Add", rows, 1)), firsts), found)
        owners, places = spread(graph, firsts, lengths)
        cells = graph("Mul", graph("Gather", runs.texts, owners), self._width)
        cells = graph("Add", cells, graph("Gather", self._columns, places))
        values = graph("Cast", graph("Gather", self._weight, places), to=TensorProto.DOUBLE)  # a long text has many
        flat = graph.floats(added(graph, graph("Mul", self._texts, self._width), cells, values, np.float64))
        sums = graph("Reshape", flat, graph("Concat", self._texts, [self._width], axis=0), allowzero=1)
        counts = graph.column(added(graph, self._texts, runs.texts, graph.floats(runs.counted)))
        return graph("Div", sums, graph("Sqrt", graph("Max", counts, 1.0)))
