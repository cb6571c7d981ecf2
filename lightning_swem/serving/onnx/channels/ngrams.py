"""The channel of `modeling/ngrams.py`."""

import numpy as np

from lightning_swem.kernels.ngrams import EDGE, MULTIPLIER, STATE_BITS
from lightning_swem.serving.channels.ngrams import Scorer
from lightning_swem.serving.onnx.graph import END, Padded, Value


def logits(texts: Padded, vectors: Value, scorer: Scorer) -> Value:
    graph, labels, sums = texts.graph, scorer.labels, _sums(texts, scorer.table, scorer.order, scorer.edges)
    if not scorer.is_paired:
        return sums
    first, second = graph.outputs(2, "Split", sums, axis=0)
    return graph("Add", graph("Slice", first, [0], [labels], [1]), graph("Slice", second, [-labels], [END], [1]))


def _sums(texts: Padded, table: np.ndarray, order: int, edges: bool) -> Value:
    """The state has 31 bits and so has an id, so that no product here reaches 2**63."""
    graph, modulus = texts.graph, 1 << STATE_BITS

    def hashed(state: Value | int, ids: Value | int) -> Value:
        return graph("Mod", graph("Mul", graph("Add", graph("Add", state, ids), 1), MULTIPLIER), modulus)

    ids, states, inside = texts.ids, list[Value](), []
    for step in range(order):
        if step:
            ids = graph("Pad", graph("Slice", ids, [1], [END], [1]), [0, 0, 0, 1])
        states.append(hashed(states[-1] if step else 0, ids))
        inside.append(graph.floats(texts.before(graph("Sub", texts.lengths, step))))
    if edges:
        last = graph("GatherElements", texts.ids, graph("Max", graph("Sub", texts.lengths, 1), 0), axis=1)
        states += [hashed(hashed(0, EDGE), graph("Slice", texts.ids, [0], [1], [1])), hashed(hashed(0, last), EDGE)]
        inside += 2 * [graph.floats(graph.column(graph("Greater", texts.lengths, 0)))]
    buckets = [graph("Div", graph("Mul", state, len(table)), modulus) for state in states]
    runs = graph("Concat", *inside, axis=1)  # (texts, runs, 1)
    rows = graph("Mul", graph("Gather", table, graph("Concat", *buckets, axis=1)), runs)
    sums, counts = (graph("ReduceSum", value, [1], keepdims=0) for value in (rows, runs))
    return graph("Div", sums, graph("Sqrt", graph("Max", counts, 1.0)))
