"""The words of `modeling/words.py`."""

from dataclasses import replace

from lightning_swem.artifact.config import Config
from lightning_swem.kernels.words import NO_BYTES, SPACE
from lightning_swem.onnx.graph import Graph, Padded, Value


def is_trailing(graph: Graph, byte: Value) -> Value:
    return graph("And", graph("GreaterOrEqual", byte, 0x80), graph("Less", byte, 0xC0))


def word_starts(tokens: Padded, first_byte: int) -> Value:
    """(texts, length) of 0 and 1."""
    graph, byte = tokens.graph, tokens.graph("Sub", tokens.ids, first_byte)
    before = graph("Slice", graph("Pad", byte, [0, 1, 0, 0]), [0], [-1], [1])
    glued = graph("Or", graph("Equal", byte, SPACE), graph("Equal", before, SPACE))
    starts = graph("Or", graph("Not", graph("Or", glued, is_trailing(graph, byte))), graph("Equal", tokens.places, 0))
    return graph.integers(graph("And", starts, graph("Less", tokens.places, tokens.lengths)))


def word_ids(tokens: Padded, starts: Value, first_byte: int, unknown: int) -> Value:
    """(texts, length): at each word's start, its id."""
    graph, is_last = tokens.graph, tokens.graph("Equal", tokens.graph("Add", tokens.places, 1), tokens.lengths)
    next_starts = graph("Slice", graph("Pad", starts, [0, 0, 0, 1]), [1], [NO_BYTES], [1])
    is_alone = graph("Or", graph("Equal", next_starts, 1), is_last)
    is_word = graph("Or", graph("Less", tokens.ids, first_byte), graph("Greater", tokens.ids, first_byte + 255))
    return graph("Where", graph("And", is_alone, is_word), tokens.ids, unknown)


def whole_words(tokens: Padded, config: Config) -> Padded:
    if (first_byte := config.first_byte_id) is None:
        return tokens
    ids = word_ids(tokens, starts := word_starts(tokens, first_byte), first_byte, config.unknown_id or 0)
    return replace(Padded.gathered(tokens.graph, ids, starts), spelled=tokens)


def count_known(words: Padded, unknown: int) -> Value:
    """(texts, 1) floats."""
    graph, is_word = words.graph, words.graph("Less", words.places, words.lengths)
    return graph(
        "ReduceSum", graph.floats(graph("And", is_word, graph("Not", graph("Equal", words.ids, unknown)))), [1]
    )


def trust(words: Padded, familiar: Value, is_paired: bool) -> Value:
    """(rows, 1), from the summed familiarity of each text's words (texts, 1)."""
    graph, counts = words.graph, words.graph.floats(words.lengths)
    if is_paired:
        familiar, counts = (graph("Add", *graph.outputs(2, "Split", its, axis=0)) for its in (familiar, counts))
    root = graph("Min", graph("Div", graph("Mul", familiar, 2.0), graph("Max", counts, 1.0)), 1.0)
    return graph("Mul", root, root)
