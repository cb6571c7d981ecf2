"""Implements the operations of `lanes.py` as LLVM instructions, which fit any CPU."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from llvmlite.ir import Constant, FunctionType, IntType, IRBuilder, Value, VectorType, VoidType
from numba import types
from numba.core import cgutils
from numba.experimental import structref
from numba.extending import intrinsic, models, register_model

from lightning_swem.kernels.lanes import LANES

_INT32 = IntType(32)
_INT64 = IntType(64)


class _Lanes(types.Type):
    """Numba's type for a SIMD vector of `LANES` numbers."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(name=f"lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


class _Call(NamedTuple):
    """One call of an operation, while Numba generates its code."""

    context: Any  # Numba's target context
    builder: IRBuilder
    kinds: tuple  # the arguments' Numba types
    values: tuple  # and their LLVM values

    def cast(self, argument: int, kind: types.Type) -> Value:
        return self.context.cast(self.builder, self.values[argument], self.kinds[argument], kind)

    def address(self, count: int = LANES) -> Value:
        """Point to `count` numbers of the array that is the first argument, at the indices that follow it."""
        context, builder, (kind, *_), values = self
        assert kind.layout == "C"
        array = context.make_array(kind)(context, builder, values[0])
        indices = [self.cast(axis + 1, types.intp) for axis in range(kind.ndim)]
        first = cgutils.get_item_pointer(context, builder, kind, array, indices, boundscheck=context.enable_boundscheck)
        if context.enable_boundscheck:
            indices[-1] = builder.add(indices[-1], indices[-1].type(count - 1))
            cgutils.get_item_pointer(context, builder, kind, array, indices, boundscheck=True)
        return builder.bitcast(first, VectorType(context.get_value_type(kind.dtype), count).as_pointer())

    def broadcast(self, argument: int, kind: types.Type = types.uint16) -> Value:
        """Cast an argument, and put it in every lane."""
        value = self.cast(argument, kind)
        blank = Constant(VectorType(value.type, LANES), None)
        first = self.builder.insert_element(blank, value, _INT32(0))
        return self.builder.shuffle_vector(first, blank, Constant(VectorType(_INT32, LANES), None))


def _returns(result: types.Type | Callable) -> Callable:
    """Make an intrinsic of a function that emits code from a `_Call` and its arguments' LLVM values.

    `result` is the type that the operation returns, or a function that gives it from the arguments' types.
    """

    def register(emit: Callable) -> Callable:
        @wraps(emit)
        def define(typing_context: object, *kinds: types.Type) -> tuple:
            def generate(context: object, builder: IRBuilder, signature: object, values: tuple) -> Value:
                return emit(_Call(context, builder, kinds, values), *values)

            result_type = result if isinstance(result, types.Type) else result(*kinds)
            return result_type(*kinds), generate

        return intrinsic(define)

    return register


_returns_like_first = _returns(lambda first, *_: first)


@_returns(lambda array, *_: _Lanes(array.dtype))
def load(call: _Call, array: Value, row: Value, column: Value) -> Value:
    return call.builder.load(call.address(), align=4)


@_returns(types.void)
def store(call: _Call, array: Value, row: Value, column: Value, lanes: Value) -> None:
    call.builder.store(lanes, call.address(), align=4)


@_returns(_Lanes)
def broadcast(call: _Call, value: Value) -> Value:
    return call.broadcast(0, call.kinds[0])


@_returns_like_first
def add(call: _Call, left: Value, right: Value) -> Value:
    return call.builder.fadd(left, right)


@_returns_like_first
def multiply(call: _Call, left: Value, right: Value) -> Value:
    return call.builder.fmul(left, right)


@_returns(lambda *kinds: kinds[-1])
def where_greater(call: _Call, left: Value, right: Value, then: Value, otherwise: Value) -> Value:
    return call.builder.select(call.builder.fcmp_ordered(">", left, right), then, otherwise)


@_returns(types.void)
def prefetch(call: _Call, array: Value, index: Value) -> None:
    context, builder, kinds, _ = call
    data = context.make_array(kinds[0])(context, builder, array).data
    address = builder.bitcast(builder.gep(data, [call.cast(1, types.intp)]), cgutils.voidptr_t)
    signature = FunctionType(VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # for reading, into every level, as data


@_returns(types.int64)
def count_ones(call: _Call, bits: Value) -> Value:
    return call.builder.ctpop(call.cast(0, types.uint64))


@_returns(types.int64)
def lowest_bit(call: _Call, bits: Value) -> Value:
    return call.builder.cttz(call.cast(0, types.int64), cgutils.true_bit)


@_returns(_Lanes(types.uint16))
def load_cells(call: _Call, array: Value, at: Value) -> Value:
    return call.builder.zext(call.builder.load(call.address(), align=1), VectorType(IntType(16), LANES))


@_returns(types.void)
def store_cells(call: _Call, array: Value, at: Value, cells: Value) -> None:
    call.builder.store(cells, call.address(), align=2)


@_returns_like_first
def add_in_range(call: _Call, cells: Value, first: Value, last: Value, amount: Value) -> Value:
    builder = call.builder
    first, last, amount = map(call.broadcast, (1, 2, 3))
    is_within = builder.icmp_unsigned("<=", builder.sub(cells, first), builder.sub(last, first))
    return builder.select(is_within, builder.add(cells, amount), cells)


@_returns(types.int64)
def at_least(call: _Call, cells: Value, least: Value) -> Value:
    mask = call.builder.icmp_unsigned(">=", cells, call.broadcast(1))
    return call.builder.zext(call.builder.bitcast(mask, IntType(LANES)), _INT64)


@_returns(types.int64)
def eight_bytes(call: _Call, array: Value, at: Value) -> Value:
    numbers = call.builder.load(call.address(8), align=1)
    return call.builder.bitcast(call.builder.trunc(numbers, VectorType(IntType(8), 8)), _INT64)


@_returns_like_first
def borrow(call: _Call, value: Value) -> Value:
    context, builder, kinds, _ = call

    def drop_owners(kind: types.Type, value: Value) -> Value:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        if isinstance(kind, types.BaseTuple):
            for index, item_kind in enumerate(kind.types):  # type: ignore[attr-defined]
                item = drop_owners(item_kind, builder.extract_value(value, index))
                value = builder.insert_value(value, item, index)
        return value

    return drop_owners(kinds[0], value)


@structref.register
class _BoxType(types.StructRef):
    """Numba's type for a `box`."""


class box(structref.StructRefProxy):
    """What Python holds of one."""


structref.define_proxy(box, _BoxType, ["value"])
