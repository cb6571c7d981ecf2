"""The channel of `modeling/ngrams.py`."""

from lightning_swem.inference.channels.ngrams import Scorer
from lightning_swem.kernels.ngrams import EDGE, MULTIPLIER, STATE_BITS
from lightning_swem.onnx.graph import END, Graph, Padded, Value


def logits(texts: Padded, vectors: Value, scorer: Scorer) -> Value:
    """The state has 31 bits and so has an id, so that no product here reaches 2**63."""
    graph, (keys, inside) = texts.graph, token_runs(texts, scorer.order, scorer.edges)
    runs, buckets = graph.column(inside), graph("Div", graph("Mul", keys, len(scorer.table)), 1 << STATE_BITS)
    rows = graph("Mul", graph("Gather", scorer.table, buckets), runs)
    sums, counts = (graph("ReduceSum", value, [1], keepdims=0) for value in (rows, runs))
    return by_row(graph, graph("Div", sums, graph("Sqrt", graph("Max", counts, 1.0))), scorer.labels, scorer.is_paired)


def by_row(graph: Graph, sums: Value, labels: int, is_paired: bool) -> Value:
    if not is_paired:
        return sums
    first, second = graph.outputs(2, "Split", sums, axis=0)
    return graph("Add", graph("Slice", first, [0], [labels], [1]), graph("Slice", second, [-labels], [END], [1]))


def hashed(graph: Graph, state: Value | int, ids: Value | int) -> Value:
    return graph("Mod", graph("Mul", graph("Add", graph("Add", state, ids), 1), MULTIPLIER), 1 << STATE_BITS)


def token_runs(texts: Padded, order: int, edges: bool) -> tuple[Value, Value]:
    """The runs' hashes (texts, runs), and a float 1 for each that lies inside its text."""
    graph, ids, states, inside = texts.graph, texts.ids, list[Value](), []
    for step in range(order):
        if step:
            ids = graph("Pad", graph("Slice", ids, [1], [END], [1]), [0, 0, 0, 1])
        states.append(hashed(graph, states[-1] if step else 0, ids))
        inside.append(graph.floats(graph("Less", texts.places, graph("Sub", texts.lengths, step))))
    if edges:
        first = graph("Slice", texts.ids, [0], [1], [1])
        last = graph("GatherElements", texts.ids, graph("Max", graph("Sub", texts.lengths, 1), 0), axis=1)
        states += [hashed(graph, hashed(graph, 0, EDGE), first), hashed(graph, hashed(graph, 0, last), EDGE)]
        inside += 2 * [graph.floats(graph("Greater", texts.lengths, 0))]
    return graph("Concat", *states, axis=1), graph("Concat", *inside, axis=1)
