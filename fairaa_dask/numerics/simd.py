"""Eight doubles in a vector register, as a type for `@kernel` functions.

K is known only at run time, and LLVM will not vectorise so short a loop. These few operations say
it outright; LLVM maps them to whatever the processor has (AVX-512, AVX2, NEON).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

WIDTH = 8
"""The doubles in the widest vector register, AVX-512's. Narrower processors use several."""

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_ZERO = ir.Constant(_VECTOR, [0.0] * WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_BITS = ir.IntType(WIDTH)


def padded(size: int) -> int:
    """The next whole number of registers."""
    return -(-size // WIDTH) * WIDTH


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


LANES = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    ]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _emit(build: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: build(builder, *args)


def _call(builder: Any, name: str, returns: Any, *args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The eight values from `array[index]` on. Nothing checks the bounds."""
    return LANES(array, index), lambda *call: call[1].load(_address(*call), align=8)


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, index, LANES), build


@intrinsic
def gather(typing: Any, steps: Any, index: Any, array: Any, starts: Any) -> Any:
    """`array.flat[starts + step]` for each of the eight integers from `steps[index]` on.

    `starts` was loaded from an array of 64-bit integers. Nothing checks the bounds.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integer = _INTEGERS.element
        steps = builder.bitcast(_address(context, builder, signature, args), integer.as_pointer())
        data = context.make_array(signature.args[2])(context, builder, args[2]).data
        starts, values = builder.bitcast(args[3], _INTEGERS), _ZERO
        for lane in map(ir.IntType(32), range(WIDTH)):
            start = builder.gep(data, [builder.extract_element(starts, lane)])
            place = builder.gep(start, [builder.load(builder.gep(steps, [lane]))])
            values = builder.insert_element(values, builder.load(place), lane)
        return values

    return LANES(steps, index, array, LANES), build


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""

    def build(builder: Any, scalar: Any) -> Any:
        first = builder.insert_element(_ZERO, scalar, ir.IntType(32)(0))
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), [0] * WIDTH)
        return builder.shuffle_vector(first, first, everywhere)

    return LANES(types.float64), _emit(build)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c."""
    name = f"llvm.fmuladd.v{WIDTH}f64"
    return LANES(a, b, c), _emit(lambda builder, *args: _call(builder, name, _VECTOR, *args))


@intrinsic
def mul(typing: Any, a: Any, b: Any) -> Any:
    """a · b."""
    return LANES(a, b), _emit(lambda builder, left, right: builder.fmul(left, right))


@intrinsic
def reciprocal(typing: Any, value: Any) -> Any:
    """1 / value, and zero in the lanes where it is zero."""

    def build(builder: Any, lanes: Any) -> Any:
        quotient = builder.fdiv(ir.Constant(_VECTOR, [1.0] * WIDTH), lanes)
        return builder.select(builder.fcmp_ordered("==", lanes, _ZERO), _ZERO, quotient)

    return LANES(value), _emit(build)


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def build(builder: Any, lanes: Any) -> Any:
        name, double = f"llvm.vector.reduce.fadd.v{WIDTH}f64", ir.DoubleType()
        return _call(builder, name, double, double(-0.0), lanes, fastmath=("reassoc",))

    return types.float64(value), _emit(build)


@intrinsic
def below(typing: Any, a: Any, b: Any) -> Any:
    """An integer whose bit k is set where a[k] < b[k]."""

    def build(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", left, right), _BITS)
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), _emit(build)


@intrinsic
def keep(typing: Any, value: Any, bits: Any) -> Any:
    """`value` in the lanes whose bit is set, and zero in the others."""

    def build(builder: Any, lanes: Any, mask: Any) -> Any:
        flags = builder.bitcast(builder.trunc(mask, _BITS), ir.VectorType(ir.IntType(1), WIDTH))
        return builder.select(flags, lanes, _ZERO)

    return LANES(LANES, types.int64), _emit(build)


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """The number of bits that are set in an integer."""
    return types.int64(types.int64), _emit(lambda builder, word: builder.ctpop(word))


def pad(matrix: np.ndarray) -> np.ndarray:
    """Copy `matrix`, (rows, K), with columns of zeros that fill it to whole registers."""
    result = np.zeros((len(matrix), padded(matrix.shape[1])))
    result[:, : matrix.shape[1]] = matrix
    return result


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that begin at a cache line, so that no load of a whole register needs two lines."""
    room = np.zeros(math.prod(shape) + WIDTH)
    first = -(room.ctypes.data // room.itemsize) % WIDTH
    return room[first : first - WIDTH].reshape(shape)
