"""What Numba lacks: vectors that stay in registers across a loop, prefetching, and a bit count. They fit any CPU."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 32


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


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of the lanes from `array[row, column]` on, where those are the first three arguments."""
    kind, (array, *place) = signature.args[0], arguments[:3]
    place = [context.cast(builder, *index, types.intp) for index in zip(place, signature.args[1:3], strict=True)]
    array = context.make_array(kind)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, kind, array, place, boundscheck=context.enable_boundscheck)
    if context.enable_boundscheck:
        last = [place[0], builder.add(place[1], place[1].type(LANES - 1))]
        cgutils.get_item_pointer(context, builder, kind, array, last, boundscheck=True)
    return builder.bitcast(first, context.get_value_type(_Lanes(kind.dtype)).as_pointer())


@_operation
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column:][:LANES]`, of a C-contiguous array."""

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
    """This float32 or int32 in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blank = ir.Constant(context.get_value_type(signature.return_type), None)
        first = builder.insert_element(blank, arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))

    return _Lanes(value)(value), generate


@_operation
def plus(typing: Any, one: Any, other: Any) -> Any:
    return one(one, other), lambda context, builder, _, arguments: builder.fadd(*arguments, flags=["contract"])


@_operation
def times(typing: Any, one: Any, other: Any) -> Any:
    return one(one, other), lambda context, builder, _, arguments: builder.fmul(*arguments, flags=["contract"])


@_operation
def if_greater(typing: Any, one: Any, other: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if one > other else otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return then(one, other, then, otherwise), generate


@_operation
def prefetch(typing: Any, array: Any, place: Any) -> Any:
    """Start `array.flat[place]` on its way to the cache. It reads nothing, so any place is safe."""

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
