"""The runs of `modeling/letters.py`. They are flat: each has a key, a text, and a 1 if it counts."""

from typing import NamedTuple

from lightning_swem.artifact.overlap import Tables
from lightning_swem.kernels.lexicon import Index
from lightning_swem.kernels.words import LETTERS, SPACE
from lightning_swem.onnx.channels.ngrams import hashed
from lightning_swem.onnx.flat import flat, spread, texts_of
from lightning_swem.onnx.graph import END, Graph, Padded, Value
from lightning_swem.onnx.words import is_trailing, word_ids, word_starts


class Runs(NamedTuple):
    """Each is (runs,) int64."""

    keys: Value
    counted: Value
    texts: Value


class Spelled(NamedTuple):
    words: Value  # (runs,): each run's word
    texts: Value  # (words,): each word's text
    is_unknown: Value  # (words,)


def letter_runs(tokens: Padded, index: Index | Tables, shortest: int, longest: int) -> tuple[Runs, Spelled]:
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
    owners, places = spread(graph, flat(graph, firsts), flat(graph, lengths))
    data = graph("Gather", index.letters, places)
    is_first = graph("Not", is_trailing(graph, data))
    codes, owners = (graph("Compress", value, is_first, axis=0) for value in (_codes(graph, data), owners))

    is_space = graph.integers(graph("Equal", codes, SPACE))
    state: Value | int = LETTERS
    last, is_open, keys, counted = codes, graph("Add", graph("Mul", codes, 0), 1), [], []
    for step in range(longest):
        last = _next(graph, last, SPACE) if step else last
        state = hashed(graph, state, last)
        if step + 1 >= shortest:
            keys.append(state)
            counted.append(is_open if step else graph("Sub", 1, is_space))
        if step:
            is_open = graph("Mul", is_open, graph.integers(graph("Not", graph("Equal", last, SPACE))))

    def tiled(value: Value) -> Value:
        return graph("Concat", *[value] * len(keys), axis=0)

    texts = graph("Gather", texts_of(graph, tokens.ids), owners)
    runs = Runs(graph("Concat", *keys, axis=0), graph("Concat", *counted, axis=0), tiled(texts))
    openers = graph("Compress", owners, graph("Equal", codes, SPACE), axis=0)
    by_word = (graph("Gather", its, openers) for its in (texts_of(graph, tokens.ids), flat(graph, is_unknown)))
    return runs, Spelled(tiled(graph("Sub", graph("CumSum", is_space, 0), 1)), *by_word)


def _codes(graph: Graph, data: Value) -> Value:
    """At each character's first byte, its number."""
    codes, byte, warm_start = data, data, graph("Not", graph("Equal", data, SPACE))
    for _ in range(3):
        warm_start = graph("And", warm_start, is_trailing(graph, byte := _next(graph, byte, 0)))
        codes = graph("Where", warm_start, graph("Add", graph("Mul", codes, 64), graph("Mod", byte, 64)), codes)
    return codes


def _next(graph: Graph, values: Value, filler: int) -> Value:
    return graph("Slice", graph("Concat", values, [filler], axis=0), [1], [END], [0])
