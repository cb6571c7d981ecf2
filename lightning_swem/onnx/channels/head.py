"""The channel of `modeling/heads.py`."""

from lightning_swem.inference.channels.head import Scorer
from lightning_swem.onnx.graph import Graph, Padded, Value


def logits(texts: Padded, vectors: Value, scorer: Scorer) -> Value:
    graph = texts.graph
    if scorer.pair_features:
        vectors = match(graph, vectors, scorer.pair_features)
    for layer in scorer.hidden:
        vectors = graph("Relu", graph.linear(vectors, layer))
    return graph.linear(vectors, scorer.output)


def match(graph: Graph, vectors: Value, features: list[str]) -> Value:
    """That of `modeling/pairs.py`."""
    u, v = graph.outputs(2, "Split", vectors, axis=0)
    known = {
        "u": lambda: u,
        "v": lambda: v,
        "difference": lambda: graph("Sub", u, v),
        "sum": lambda: graph("Add", u, v),
        "product": lambda: graph("Mul", u, v),
        "distance": lambda: graph("Abs", graph("Sub", u, v)),
    }
    return graph("Concat", *(known[name]() for name in features), axis=1)
