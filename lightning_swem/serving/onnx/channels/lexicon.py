"""The channel of `modeling/lexicon.py`. Its runs are flat: each has a key, a text, and a 1 if it counts."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from lightning_swem.kernels.lexicon import Index
from lightning_swem.kernels.words import BY_CHANCE, LETTERS, SPACE
from lightning_swem.serving.channels.lexicon import Scorer
from lightning_swem.serving.onnx.channels.ngrams import by_row, hashed, token_runs
from lightning_swem.serving.onnx.graph import END, Graph, Padded, Value
from lightning_swem.serving.onnx.words import count_known, is_trailing, word_ids, word_starts


class _Runs(NamedTuple):
    """Each is (runs,) int64."""

    keys: Value
    counted: Value
    texts: Value


class _Spelled(NamedTuple):
    words: Value  # (runs,): each run's word
    texts: Value  # (words,): each word's text
    is_unknown: Value  # (words,)


def spell(words: Padded, scorer: Scorer) -> tuple[Value, Value]:
    """The logits (rows, labels), and the summed familiarity of each text's words (texts, 1)."""
    graph, index, sums = words.graph, scorer.index, []
    table, familiar = _Table(words, scorer), count_known(words, index.unknown)
    if index.order:
        keys, inside = token_runs(words, index.order, index.edges)
        runs = _Runs(_flat(graph, keys), _flat(graph, graph.integers(inside)), _texts_of(graph, keys))
        sums.append(table.sums(runs, *table.find(runs)))
    if index.longest:
        runs, spelled = _letter_runs(words.spelled or words, index)
        rows, found = table.find(runs)
        sums.append(table.sums(runs, rows, found))
        familiar = graph("Add", familiar, _familiarity(words, runs, found, spelled))
    return graph("Add", by_row(graph, graph("Sum", *sums), scorer.labels, scorer.is_paired), scorer.bias), familiar


def _familiarity(words: Padded, runs: _Runs, found: Value, spelled: _Spelled) -> Value:
    """(texts, 1): the sum over each text's unknown words."""
    graph, room = words.graph, words.graph("Shape", spelled.texts)
    hits, counts = (_added(graph, room, spelled.words, graph.floats(marks)) for marks in (found, runs.counted))
    shares = graph(
        "Div", graph("Relu", graph("Sub", graph("Div", hits, graph("Max", counts, 1.0)), BY_CHANCE)), 1 - BY_CHANCE
    )
    unknown = graph("Mul", shares, graph.floats(spelled.is_unknown))
    return graph.column(_added(graph, graph("Shape", words.ids, end=1), spelled.texts, unknown))


class _Table:
    def __init__(self, words: Padded, scorer: Scorer) -> None:
        self._graph, self._width, self._rows = (graph := words.graph), scorer.width, len(scorer.index.keys)
        tensors = (*scorer.index[:3], scorer.weight)
        self._keys, self._starts, self._columns, self._weight = (graph("Identity", tensor) for tensor in tensors)
        self._texts = graph("Shape", words.ids, end=1)

    def find(self, runs: _Runs) -> tuple[Value, Value]:
        """Each run's row, by bisection, and 1 if it counts and that row is its own."""
        graph, last = self._graph, self._rows - 1
        rows = graph("Mul", runs.keys, 0)
        for bit in reversed(range(last.bit_length())):
            probe = graph("Gather", self._keys, graph("Min", graph("Add", rows, (1 << bit) - 1), last))
            rows = graph("Add", rows, graph("Mul", graph.integers(graph("Less", probe, runs.keys)), 1 << bit))
        is_found = graph("And", graph("Equal", graph("Gather", self._keys, rows), runs.keys), graph("Less", rows, last))
        return rows, graph("Mul", graph.integers(is_found), runs.counted)

    def sums(self, runs: _Runs, rows: Value, found: Value) -> Value:
        """(texts, width)."""
        graph, firsts = self._graph, self._graph("Gather", self._starts, rows)
        lengths = graph("Mul", graph("Sub", graph("Gather", self._starts, graph("Add", rows, 1)), firsts), found)
        owners, places = _spread(graph, firsts, lengths)
        cells = graph("Mul", graph("Gather", runs.texts, owners), self._width)
        cells = graph("Add", cells, graph("Gather", self._columns, places))
        values = graph("Cast", graph("Gather", self._weight, places), to=TensorProto.DOUBLE)  # a long text has many
        flat = graph.floats(_added(graph, graph("Mul", self._texts, self._width), cells, values, np.float64))
        sums = graph("Reshape", flat, graph("Concat", self._texts, [self._width], axis=0), allowzero=1)
        counts = graph.column(_added(graph, self._texts, runs.texts, graph.floats(runs.counted)))
        return graph("Div", sums, graph("Sqrt", graph("Max", counts, 1.0)))


def _letter_runs(tokens: Padded, index: Index) -> tuple[_Runs, _Spelled]:
    graph, starts = tokens.graph, word_starts(tokens, index.first_byte)
    is_unknown = graph.integers(
        graph("Equal", word_ids(tokens, starts, index.first_byte, index.unknown), index.unknown)
    )
    inside, bounds = (
        graph.integers(graph("Less", tokens.places, tokens.lengths)),
        graph("Identity", index.letter_starts),
    )
    firsts = graph("Add", graph("Gather", bounds, tokens.ids), graph("Sub", 1, starts))
    lengths = graph("Mul", graph("Sub", graph("Gather", bounds, graph("Add", tokens.ids, 1)), firsts), inside)
    owners, places = _spread(graph, _flat(graph, firsts), _flat(graph, lengths))
    data = graph("Gather", index.letters, places)
    is_first = graph("Not", is_trailing(graph, data))
    codes, owners = (graph("Compress", value, is_first, axis=0) for value in (_codes(graph, data), owners))

    is_space = graph.integers(graph("Equal", codes, SPACE))
    state: Value | int = LETTERS
    last, is_open, keys, counted = codes, graph("Add", graph("Mul", codes, 0), 1), [], []
    for step in range(index.longest):
        last = _next(graph, last, SPACE) if step else last
        state = hashed(graph, state, last)
        if step + 1 >= index.shortest:
            keys.append(state)
            counted.append(is_open if step else graph("Sub", 1, is_space))
        if step:
            is_open = graph("Mul", is_open, graph.integers(graph("Not", graph("Equal", last, SPACE))))

    def tiled(value: Value) -> Value:
        return graph("Concat", *[value] * len(keys), axis=0)

    texts = graph("Gather", _texts_of(graph, tokens.ids), owners)
    runs = _Runs(graph("Concat", *keys, axis=0), graph("Concat", *counted, axis=0), tiled(texts))
    openers = graph("Compress", owners, graph("Equal", codes, SPACE), axis=0)
    by_word = (graph("Gather", its, openers) for its in (_texts_of(graph, tokens.ids), _flat(graph, is_unknown)))
    return runs, _Spelled(tiled(graph("Sub", graph("CumSum", is_space, 0), 1)), *by_word)


def _codes(graph: Graph, data: Value) -> Value:
    """At each character's first byte, its number."""
    codes, byte, goes_on = data, data, graph("Not", graph("Equal", data, SPACE))
    for _ in range(3):
        goes_on = graph("And", goes_on, is_trailing(graph, byte := _next(graph, byte, 0)))
        codes = graph("Where", goes_on, graph("Add", graph("Mul", codes, 64), graph("Mod", byte, 64)), codes)
    return codes


def _next(graph: Graph, values: Value, filler: int) -> Value:
    return graph("Slice", graph("Concat", values, [filler], axis=0), [1], [END], [0])


def _flat(graph: Graph, values: Value) -> Value:
    return graph("Reshape", values, graph.column(graph("Size", values)), allowzero=1)


def _texts_of(graph: Graph, values: Value) -> Value:
    """For `values` (texts, any) that are made flat, each one's text."""
    return graph("Div", graph("Range", 0, graph("Size", values), 1), graph("Shape", values, start=1))


def _added(graph: Graph, size: Value, places: Value, values: Value, kind: type = np.float32) -> Value:
    zeros = graph("ConstantOfShape", size, value=numpy_helper.from_array(np.zeros(1, kind)))
    return graph("ScatterElements", zeros, places, values, reduction="add")


def _spread(graph: Graph, firsts: Value, lengths: Value) -> tuple[Value, Value]:
    """Every number of these ranges, after the index of the range that it is in."""
    ends = graph("CumSum", lengths, 0)
    total = graph("Gather", graph("Concat", [0], ends, axis=0), -1)
    steps = _added(graph, graph("Add", total, [1]), ends, graph("Add", graph("Mul", ends, 0), 1), np.int64)
    owners = graph("Slice", graph("CumSum", steps, 0), [0], [-1], [0])
    shifts = graph("Sub", graph("Add", firsts, lengths), ends)
    return owners, graph("Add", graph("Range", 0, total, 1), graph("Gather", shifts, owners))
