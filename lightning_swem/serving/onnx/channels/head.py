"""The channel of `modeling/heads.py`."""

from lightning_swem.serving.channels.head import Scorer
from lightning_swem.serving.onnx.graph import Padded, Value


def logits(texts: Padded, vectors: Value, scorer: Scorer) -> Value:
    graph = texts.graph
    if scorer.pair_features:
        u, v = graph.outputs(2, "Split", vectors, axis=0)
        known = {
            "u": lambda: u,
            "v": lambda: v,
            "difference": lambda: graph("Sub", u, v),
            "sum": lambda: graph("Add", u, v),
            "product": lambda: graph("Mul", u, v),
            "distance": lambda: graph("Abs", graph("Sub", u, v)),
        }
        vectors = graph("Concat", *(known[name]() for name in scorer.pair_features), axis=1)
    for layer in scorer.hidden:
        vectors = graph("Relu", graph.linear(vectors, layer))
    return graph.linear(vectors, scorer.output)
