"""Working with flat lists of any length, such as all the runs of letters in a batch."""

import numpy as np
from onnx import numpy_helper

from lightning_swem.onnx.graph import Graph, Value


def flat(graph: Graph, values: Value) -> Value:
    return graph("Reshape", values, graph.column(graph("Size", values)), allowzero=1)


def texts_of(graph: Graph, values: Value) -> Value:
    """For `values` (texts, any) that are made flat, each one's text."""
    return graph("Div", graph("Range", 0, graph("Size", values), 1), graph("Shape", values, start=1))


def added(graph: Graph, size: Value, places: Value, values: Value, kind: type = np.float32) -> Value:
    zeros = graph("ConstantOfShape", size, value=numpy_helper.from_array(np.zeros(1, kind)))
    return graph("ScatterElements", zeros, places, values, reduction="add")


def spread(graph: Graph, firsts: Value, lengths: Value) -> tuple[Value, Value]:
    """Every number of these ranges, after the index of the range that it is in."""
    ends = graph("CumSum", lengths, 0)
    total = graph("Gather", graph("Concat", [0], ends, axis=0), -1)
    steps = added(graph, graph("Add", total, [1]), ends, graph("Add", graph("Mul", ends, 0), 1), np.int64)
    owners = graph("Slice", graph("CumSum", steps, 0), [0], [-1], [0])
    shifts = graph("Sub", graph("Add", firsts, lengths), ends)
    return owners, graph("Add", graph("Range", 0, total, 1), graph("Gather", shifts, owners))
