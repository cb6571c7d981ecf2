"""The channel of `modeling/alignment.py`."""

import numpy as np

from lightning_swem.inference.channels.alignment import Scorer
from lightning_swem.modeling.model_config import ALIGNED_WORDS
from lightning_swem.onnx.channels.head import match
from lightning_swem.onnx.graph import Graph, Padded, Value


def logits(texts: Padded, vectors: Value, scorer: Scorer) -> Value:
    graph, (table, _) = texts.graph, scorer.projected(np.arange(len(scorer.encoder.table)))
    ids, places = (graph("Slice", its, [0], [ALIGNED_WORDS], [-1]) for its in (texts.ids, texts.places))
    texts = Padded(graph, ids, graph("Min", texts.lengths, ALIGNED_WORDS), places)
    inside = graph.floats(texts.before(texts.lengths))  # (texts, length, 1)
    own = graph("Mul", graph("Gather", table, ids), inside)
    directions = graph("Div", own, graph("Max", graph("ReduceL2", own, axes=[2]), 1e-6))

    cosines = graph("MatMul", directions, graph("Transpose", _partners(graph, directions), perm=[0, 2, 1]))
    is_word = graph("Unsqueeze", graph("Less", places, _partners(graph, texts.lengths)), [1])
    shares = graph("Softmax", graph("Where", is_word, graph("Mul", cosines, scorer.sharpness), -1e4))
    matches = graph("MatMul", shares, _partners(graph, own))
    best = graph("Sub", graph("Mul", graph("ReduceMax", graph("Where", is_word, cosines, -1.0), axes=[2]), 4.0), 2.0)

    features = graph("Concat", own, graph("Sub", own, matches), graph("Mul", own, matches), best, axis=2)
    compared = graph("Mul", graph("Relu", graph.linear(features, scorer.comparison)), inside)
    sums = graph("Mul", texts.mean(compared), graph("Div", graph("Sqrt", graph.floats(texts.lengths)), 2.0))
    pooled = graph("Concat", sums, texts.peak(compared, texts.lengths), axis=1)
    hidden = graph("Relu", graph.linear(match(graph, pooled, scorer.side_features), scorer.hidden))
    return graph.linear(hidden, scorer.output)


def _partners(graph: Graph, texts: Value) -> Value:
    """In each text's place, its partner's values."""
    return graph("Concat", *reversed(graph.outputs(2, "Split", texts, axis=0)), axis=0)
