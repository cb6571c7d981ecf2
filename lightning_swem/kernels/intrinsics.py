"""The operations of `lanes.py` as LLVM's instructions, which fit any CPU."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from lightning_swem.kernels.widths import LANES


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def _operation(typed: Callable[..., Any]) -> Any:
    """`typed` gives the signature and the code for its arguments' types; callers leave out `typing`."""
    return intrinsic(typed)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, count: int = LANES) -> Any:
    """Of so many numbers from a place on, where the array and its indices are the first arguments."""
    kind, array = signature.args[0], context.make_array(signature.args[0])(context, builder, arguments[0])
    place = [context.cast(builder, arguments[at], signature.args[at], types.intp) for at in range(1, kind.ndim + 1)]
    first = cgutils.get_item_pointer(context, builder, kind, array, place, boundscheck=context.enable_boundscheck)
    if context.enable_boundscheck:
        last = [*place[:-1], builder.add(place[-1], place[-1].type(count - 1))]
        cgutils.get_item_pointer(context, builder, kind, array, last, boundscheck=True)
    return builder.bitcast(first, ir.VectorType(context.get_value_type(kind.dtype), count).as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(blank, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _as_cells(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Each argument but the first, as uint16 in every lane."""
    numbers = zip(arguments[1:], signature.args[1:], strict=True)
    return [_spread(builder, context.cast(builder, *number, types.uint16)) for number in numbers]


@_operation
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_Lanes(array.dtype)(array, row, column), generate) if array.layout == "C" else None


@_operation
def store(typing: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, row, column, lanes), generate) if array.layout == "C" else None


@_operation
def filled(typing: Any, value: Any) -> Any:
    return _Lanes(value)(value), lambda context, builder, _, arguments: _spread(builder, arguments[0])


@_operation
def plus(typing: Any, one: Any, other: Any) -> Any:
    return one(one, other), lambda context, builder, _, arguments: builder.fadd(*arguments)


@_operation
def times(typing: Any, one: Any, other: Any) -> Any:
    return one(one, other), lambda context, builder, _, arguments: builder.fmul(*arguments)


@_operation
def if_greater(typing: Any, one: Any, other: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return then(one, other, then, otherwise), generate


@_operation
def prefetch(typing: Any, array: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, whole = context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(32)
        address = builder.gep(data, [context.cast(builder, arguments[1], place, types.intp)])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, whole, whole, whole])
        for_reading_soon = [builder.bitcast(address, cgutils.voidptr_t), whole(0), whole(3), whole(1)]
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), for_reading_soon)

    return types.void(array, place), generate


@_operation
def count_ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, arguments: builder.ctpop(arguments[0])


@_operation
def load_cells(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = builder.load(_address(context, builder, signature, arguments), align=1)
        return builder.zext(numbers, context.get_value_type(signature.return_type))

    return (_Lanes(types.uint16)(array, at), generate) if array.layout == "C" else None


@_operation
def store_cells(typing: Any, array: Any, at: Any, cells: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=2)

    return (types.void(array, at, cells), generate) if array.layout == "C" else None


@_operation
def raised(typing: Any, cells: Any, first: Any, last: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        own, (low, high, more) = arguments[0], _as_cells(context, builder, signature, arguments)
        is_within = builder.icmp_unsigned("<=", builder.sub(own, low), builder.sub(high, low))
        return builder.select(is_within, builder.add(own, more), own)

    return cells(cells, first, last, amount), generate


@_operation
def at_least(typing: Any, cells: Any, least: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        truths = builder.icmp_unsigned(">=", arguments[0], *_as_cells(context, builder, signature, arguments))
        return builder.zext(builder.bitcast(truths, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(cells, least), generate


@_operation
def eight_bytes(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = builder.load(_address(context, builder, signature, arguments, 8), align=1)
        return builder.bitcast(builder.trunc(numbers, ir.VectorType(ir.IntType(8), 8)), ir.IntType(64))

    return (types.int64(array, at), generate) if array.layout == "C" else None


@_operation
def lowest_bit(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.cttz(*arguments, cgutils.true_bit)


@_operation
def borrowed(typing: Any, value: Any) -> Any:
    def without_owners(context: Any, builder: Any, kind: Any, own: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, own)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        parts: Any = kind if isinstance(kind, types.BaseTuple) else ()
        for at, part in enumerate(parts):
            own = builder.insert_value(own, without_owners(context, builder, part, builder.extract_value(own, at)), at)
        return own

    return value(value), lambda context, builder, _, arguments: without_owners(context, builder, value, arguments[0])
