"""Building an ONNX graph by calls, and the padded batch that every encoder reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from lightning_swem.artifact.weights import Layer

Value = str  # the name of a tensor in the graph
END = np.iinfo(np.int64).max  # of a slice


class Graph:
    """`graph("Add", a, 1)` adds that node and gives its output. Numbers, lists and arrays become constants."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.outputs(1, operator, *inputs, **attributes)[0]

    def outputs(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[Value]:
        names = [f"{operator}_{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(operator, list(map(self._value, inputs)), names, **attributes))
        return names

    def name(self, value: Value, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def floats(self, value: Value) -> Value:
        return self("Cast", value, to=TensorProto.FLOAT)

    def integers(self, value: Value) -> Value:
        return self("Cast", value, to=TensorProto.INT64)

    def column(self, value: Value) -> Value:
        """With a last axis of one."""
        return self("Unsqueeze", value, [-1])

    def linear(self, inputs: Value, layer: Layer) -> Value:
        return self("Add", self("MatMul", inputs, layer[0].T), layer[1])

    def _value(self, given: Any) -> Value:
        if isinstance(given, str):
            return given
        array = np.asarray(given)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)


@dataclass(frozen=True)
class Padded:
    """Each text's ids at the start of its row, and zeros after them. There is always one column of zeros at least."""

    graph: Graph
    ids: Value  # (texts, length)
    lengths: Value  # (texts, 1)
    places: Value  # (length,): 0, 1, 2, ...
    spelled: "Padded | None" = None  # if these are words, of which the unknown ones came as letters: those ids

    @classmethod
    def gathered(cls, graph: Graph, ids: Value, keep: Value) -> "Padded":
        """From `ids` (texts, length), and a `keep` of 0 and 1 that may have its zeros anywhere."""
        ids, keep = (graph("Pad", value, [0, 0, 0, 1]) for value in (ids, keep))
        length = graph("Gather", graph("Shape", ids), 1)
        # A kept id goes to its rank. Every other becomes zero, and goes to the spare column.
        targets = graph("Sub", graph("Mul", graph("CumSum", keep, 1), keep), 1)
        moved = graph("ScatterElements", graph("Mul", ids, 0), targets, graph("Mul", ids, keep), axis=1)
        return cls(graph, moved, graph("ReduceSum", keep, [1]), graph("Range", 0, length, 1))

    def before(self, counts: Value) -> Value:
        """(texts, length, 1) bool: whether a place is among the first `counts` (texts, 1) of its row."""
        return self.graph.column(self.graph("Less", self.places, counts))

    def windows(self, width: int) -> Value:
        """(texts, 1): how many runs of this width a text has. A shorter text is one run, unless it is empty."""
        graph = self.graph
        return graph("Max", graph("Sub", self.lengths, width - 1), graph("Min", self.lengths, 1))

    def zero_if_empty(self, vectors: Value) -> Value:
        return self.graph("Where", self.graph("Greater", self.lengths, 0), vectors, 0.0)

    def mean(self, vectors: Value) -> Value:
        """(texts, width) from (texts, length, width) that are zero past each text's end."""
        graph = self.graph
        return graph("Div", graph("ReduceSum", vectors, [1], keepdims=0), graph.floats(graph("Max", self.lengths, 1)))

    def peak(self, vectors: Value, counts: Value) -> Value:
        """(texts, width): the maximum of the first `counts` (texts, 1) of (texts, length, width)."""
        masked = self.graph("Where", self.before(counts), vectors, -np.inf)
        return self.zero_if_empty(self.graph("ReduceMax", masked, axes=[1], keepdims=0))
