"""Builds an ONNX graph from expressions that read like NumPy's: each operation on a `Value` adds a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from lightning_swem.artifact.weights import Layer

_END = np.iinfo(np.int64).max  # of a slice
_SMALL = 64  # numbers; shapes and axes have fewer, and must be int64 as they stand


@dataclass
class Graph:
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    # Each holds on to what it was made of, so that no other array takes its `id`.
    _values: dict[object, tuple[object, "Value"]] = field(default_factory=dict)

    def value(self, given: object) -> "Value":
        """Return a `Value` as it is, and make a float32 or int64 constant of a number, a list or an array, once."""
        if isinstance(given, Value):
            return given
        if _key(given) not in self._values:
            self.define(given, self._constant(np.asarray(given)))
        return self._values[_key(given)][1]

    def define(self, given: object, value: "Value") -> None:
        """Let a `value` stand for an array from now on."""
        self._values[_key(given)] = given, value

    def _constant(self, array: np.ndarray) -> "Value":
        """Store an array in the smallest type that loses nothing. A runtime casts it back once, when it loads."""
        is_float = array.dtype.kind == "f"
        stored = array.astype(np.float32 if is_float else np.int64, copy=False)
        if array.size > _SMALL:
            with np.errstate(over="ignore"):
                copies = map(array.astype, [np.float16] if is_float else [np.uint8, np.int16, np.int32])
                stored = next((copy for copy in copies if np.array_equal(copy, array)), stored)
        value = Value(self, f"c{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(stored, value.name))
        if array.size <= _SMALL:
            return value
        return value.floats() if is_float else value.integers()


def _key(given: object) -> object:
    return id(given) if isinstance(given, np.ndarray) else repr(given)


def nodes(count: int, operator: str, *inputs: object, **attributes: Any) -> list["Value"]:
    """Add a node with `count` outputs to the graph of its inputs, of which at least one must be a `Value`."""
    graph = next(given.graph for given in inputs if isinstance(given, Value))
    sources = [graph.value(given).name for given in inputs]  # first, since a constant may add a node
    names = [f"n{len(graph.nodes)}_{index}" for index in range(count)]
    graph.nodes.append(helper.make_node(operator, sources, names, **attributes))
    return [Value(graph, name) for name in names]


def node(operator: str, *inputs: object, **attributes: object) -> "Value":
    """Add a node with one output."""
    return nodes(1, operator, *inputs, **attributes)[0]


def _method(operator: str, **defaults: object) -> Callable[..., "Value"]:
    return lambda *inputs, **attributes: node(operator, *inputs, **defaults | attributes)


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. ONNX does not promote types, so an integer tensor takes `1`, and a float one `1.0`."""

    graph: Graph
    name: str

    __add__ = _method("Add")
    __sub__ = _method("Sub")
    __mul__ = _method("Mul")
    __truediv__ = __floordiv__ = _method("Div")
    __pow__ = _method("Pow")
    __mod__ = _method("Mod")
    __matmul__ = _method("MatMul")
    __abs__ = _method("Abs")
    __lt__ = _method("Less")
    __gt__ = _method("Greater")
    __and__ = _method("And")
    __or__ = _method("Or")
    __invert__ = _method("Not")
    equals = _method("Equal")
    at_least = _method("Max")
    at_most = _method("Min")
    sqrt = _method("Sqrt")
    relu = _method("Relu")
    where = _method("Where")  # condition.where(then, otherwise)
    select = _method("Compress", axis=0)  # values.select(mask), of flat tensors
    floats = _method("Cast", to=TensorProto.FLOAT)
    integers = _method("Cast", to=TensorProto.INT64)
    shape = _method("Shape")  # as a tensor, with the axes from `start` to `end`
    reshape = _method("Reshape", allowzero=1)
    transpose = _method("Transpose", perm=[0, 2, 1])
    pad = _method("Pad")  # by [before on each axis..., after on each axis...], with zeros or a given value
    cumsum = _method("CumSum")
    sum = _method("ReduceSum", keepdims=0)  # over a list of axes
    scatter_add = _method("ScatterElements", reduction="add")  # target.scatter_add(indices, values)

    def __rsub__(self, other: object) -> "Value":
        return node("Sub", other, self)

    def __getitem__(self, index: "Value | slice | tuple[slice, ...]") -> "Value":
        """Gather from a flat tensor at flat indices, or slice the first axes."""
        if isinstance(index, Value):
            return node("GatherElements", self, index)  # which is several times as fast as `Gather`
        slices = index if isinstance(index, tuple) else (index,)
        starts = [part.start or 0 for part in slices]
        return node("Slice", self, starts, [part.stop or _END for part in slices], range(len(slices)))

    def column(self) -> "Value":
        """Add a last axis of size one."""
        return node("Unsqueeze", self, [-1])

    def flat(self) -> "Value":
        return self.reshape(node("Size", self).column())

    def indices(self) -> "Value":
        """Number the items of the flattened tensor."""
        return node("Range", 0, node("Size", self), 1)

    def halves(self) -> list["Value"]:
        """Split a batch of pairs, in which all first texts come before all second ones."""
        return nodes(2, "Split", self, axis=0)

    def linear(self, layer: Layer) -> "Value":
        weight, bias = layer
        return self @ self.graph.value(weight).transpose(perm=[1, 0]) + bias


def concat(values: Sequence[object], axis: int = 0) -> Value:
    return node("Concat", *values, axis=axis)


def zeros(shape: Value, dtype: type = np.int64) -> Value:
    return node("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1, dtype)))


def expand_ranges(starts: Value, lengths: Value) -> tuple[Value, Value]:
    """Return, for every number in these ranges, its range's index and the number."""
    ends = lengths.cumsum(0)
    owners = zeros(concat([[0], ends])[-1:] + 1).scatter_add(ends, ends * 0 + 1).cumsum(0)[:-1]
    return owners, owners.indices() + (starts + lengths - ends)[owners]
