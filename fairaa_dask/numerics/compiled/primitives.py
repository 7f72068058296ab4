"""The operations that nearly every kernel uses, as a few LLVM instructions each.

Numba's own versions provide for every case that Python and NumPy allow, and some are compiled anew
for each combination of types. They would take longer to compile than the kernels' arithmetic.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import extending, types
from numba.core import cgutils

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_CACHE_LINE = 64


def parts(kind: Any) -> Sequence[Any]:
    """The types within a tuple's type. Any other type is its own only part."""
    return getattr(kind, "types", [kind])


def _integers(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """An index or a shape, as one machine integer for each axis."""
    values = cgutils.unpack_tuple(builder, value) if isinstance(kind, types.BaseTuple) else [value]
    pairs = zip(values, parts(kind), strict=True)
    return [context.cast(builder, each, given, types.intp) for each, given in pairs]


def address(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
    """The address of an entry, from the types and values of a contiguous array and an index.

    A negative index does not count from the end. With NUMBA_BOUNDSCHECK=1 it is an error.
    """
    model, index = (
        context.data_model_manager[kinds[0]],
        _integers(context, builder, kinds[1], values[1]),
    )
    data, shape = map(model.get_field_position, ("data", "shape"))
    axes = range(len(index))[:: {"C": 1, "F": -1}[kinds[0].layout]]
    offset = index[axes[0]]
    for axis in axes[1:]:
        size = builder.extract_value(values[0], [shape, axis])
        offset = builder.add(builder.mul(offset, size, flags=["nsw"]), index[axis], flags=["nsw"])
    for axis in axes if context.enable_boundscheck else ():
        size = builder.extract_value(values[0], [shape, axis])
        cgutils.do_boundscheck(context, builder, index[axis], size, axis)
    return builder.gep(builder.extract_value(values[0], data), [offset], inbounds=True)


def _allocation(*, zeroed: bool) -> Any:
    def allocate(typing: Any, shape: Any, dtype: Any = None) -> Any:
        entry = dtype.dtype if isinstance(dtype, types.DTypeSpec) else types.float64
        kind = types.Array(entry, len(parts(shape)), "C")

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            sizes, stored = (
                _integers(context, builder, shape, args[0]),
                context.get_data_type(entry),
            )
            steps = [context.get_constant(types.intp, context.get_abi_sizeof(stored))]
            for size in reversed(sizes):
                steps.insert(0, builder.mul(steps[0], size))
            memory = context.nrt.meminfo_alloc_aligned(builder, steps[0], _CACHE_LINE)
            data = builder.bitcast(context.nrt.meminfo_data(builder, memory), stored.as_pointer())
            if zeroed:
                cgutils.memset(builder, data, steps[0], 0)
            array = context.make_array(kind)(context, builder)
            context.populate_array(
                array, data=data, shape=sizes, strides=steps[1:], itemsize=steps[-1], meminfo=memory
            )
            return array._getvalue()

        return kind(shape, types.Omitted(None) if dtype is None else dtype), build

    return intrinsic(allocate)


def _extreme(beats: str) -> Any:
    def choose(typing: Any, first: Any, second: Any) -> Any:
        kind = typing.unify_types(types.unliteral(first), types.unliteral(second))

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if isinstance(kind, types.Float):
                compare = builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if kind.signed else builder.icmp_unsigned
            return builder.select(compare(beats, args[1], args[0]), args[1], args[0])

        return kind(kind, kind), build

    return intrinsic(choose)


class _RangeType(types.SimpleIteratorType):
    """The iterator of a `range`: the address of its next value, its stop and its step."""


@extending.register_model(_RangeType)
class _RangeModel(extending.models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        fields = ("next", types.CPointer(types.intp)), ("stop", types.intp), ("step", types.intp)
        super().__init__(manager, kind, fields)


@intrinsic
def _range(typing: Any, first: Any, second: Any = None, third: Any = None) -> Any:
    kinds = [types.Omitted(None) if x is None else types.intp for x in (first, second, third)]

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero, one = (context.get_constant(types.intp, x) for x in (0, 1))
        start, stop = (zero, args[0]) if second is None else args[:2]
        fields = cgutils.alloca_once_value(builder, start), stop, one if third is None else args[2]
        return cgutils.make_anonymous_struct(builder, fields)

    return _RangeType("kernel_range", types.intp)(*kinds), build


@extending.lower_builtin("iternext", _RangeType)
def _count(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The next value, and whether it comes before the stop."""
    place, stop, step = cgutils.unpack_tuple(builder, args[0], 3)
    value, rising = builder.load(place), builder.icmp_signed(">", step, step.type(0))
    builder.store(builder.add(value, step, flags=["nsw"]), place)
    before = builder.select(rising, *(builder.icmp_signed(x, value, stop) for x in "<>"))
    return cgutils.make_anonymous_struct(builder, (value, before))


SUBSTITUTES = {
    range: _range,
    np.empty: _allocation(zeroed=False),
    np.zeros: _allocation(zeroed=True),
    min: _extreme("<"),
    max: _extreme(">"),
}
"""What a kernel calls in place of each of these functions. `min` and `max` take two numbers, and
a `range` serves one loop."""
