"""A Numba type for eight numbers that are computed together, in one SIMD register.

The extractor gives each lane a frame. Recursions that no compiler can vectorise along time (Levinson's, root
finding) then run on eight frames at once and still read like scalar code. Lanes never mix, so a frame's result is
the same to the bit whichever lane it takes. LLVM maps the type to AVX or NEON. Everything here but `lane_array`
works only inside kernels.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import DTypeLike, NDArray

from station.kernels import helper

LANES = 8

# Numba's own annotations count the typing context among an intrinsic's arguments.
intrinsic: Callable[[Any], Any] = extending.intrinsic


class Lanes(types.Type):
    """Eight float32, float64 or boolean values."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def lane_array(rows: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Zeros of shape (rows, LANES), aligned so that no row straddles a cache line."""
    size = rows * LANES * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(rows, LANES)


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    """Lanes of another precision are converted, and a number is repeated."""
    vector = context.get_value_type(wanted)
    if given == wanted:
        return value
    if isinstance(given, Lanes):
        return (builder.fpext if wanted.dtype == types.float64 else builder.fptrunc)(value, vector)
    first = builder.insert_element(vector(None), context.cast(builder, value, given, wanted.dtype), cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    start = context.make_array(array)(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    element = builder.gep(start, [builder.mul(index, index.type(LANES if array.ndim == 2 else 1))])
    return builder.bitcast(element, context.get_value_type(Lanes(array.dtype)).as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Row `index` of a lane array, or eight values of a contiguous vector from `index` on. Unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return Lanes(array.dtype)(array, index), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """The reverse of `load`. It converts to the array's precision."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _as_lanes(context, builder, arguments[2], value, Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, signature, arguments), align=4)

    return types.void(array, index, value), generate


def _unary(build: Callable[[Any, Any], Any], takes: Any, gives: Any) -> Any:
    def typed(typing: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return build(builder, _as_lanes(context, builder, arguments[0], value, takes))

        return gives(value), generate

    return intrinsic(typed)


def _overload_binary(operators: list[Any], build: Callable[[Any, Any, Any], Any], gives: Any = None) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        common = left if isinstance(left, Lanes) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pair = zip(arguments, signature.args, strict=True)
            return build(builder, *(_as_lanes(context, builder, value, given, common) for value, given in pair))

        return (gives or common)(left, right), generate

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Lanes) or isinstance(right, Lanes) else None

    for function in operators:
        overload(function)(choose)


def _call(builder: Any, name: str, value: Any) -> Any:
    function = ir.FunctionType(value.type, [value.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, function, f"llvm.{name}.v{LANES}f32"), [value])


def _bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, ir.VectorType(cgutils.int32_t, LANES))


def _exponent(builder: Any, value: Any) -> Any:
    bits = _bits(builder, value)
    return builder.sitofp(builder.sub(builder.lshr(bits, bits.type(23)), bits.type(127)), value.type)


def _mantissa(builder: Any, value: Any) -> Any:
    bits = _bits(builder, value)
    return builder.bitcast(builder.or_(builder.and_(bits, bits.type(0x7FFFFF)), bits.type(0x3F800000)), value.type)


def _any(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))


def _sum(builder: Any, value: Any) -> Any:
    for shift in (4, 2, 1):
        order = ir.VectorType(cgutils.int32_t, LANES)([lane ^ shift for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, order))
    return builder.extract_element(value, cgutils.int32_t(0))


_SINGLE, _DOUBLE, _MASK = Lanes(types.float32), Lanes(types.float64), Lanes(types.boolean)
_FUSE = ("contract",)

_overload_binary([operator.add, operator.iadd], lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_overload_binary([operator.sub, operator.isub], lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_overload_binary([operator.mul, operator.imul], lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_overload_binary([operator.truediv], lambda builder, a, b: builder.fdiv(a, b))
_overload_binary([operator.and_], lambda builder, a, b: builder.and_(a, b))
_overload_binary([operator.lt], lambda builder, a, b: builder.fcmp_ordered("<", a, b), _MASK)
_overload_binary([operator.gt], lambda builder, a, b: builder.fcmp_ordered(">", a, b), _MASK)
_overload_binary([operator.ge], lambda builder, a, b: builder.fcmp_ordered(">=", a, b), _MASK)
# Where the first is NaN, both give the second.
_overload_binary([max], lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_overload_binary([min], lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))

single = _unary(lambda builder, value: value, _SINGLE, _SINGLE)
double = _unary(lambda builder, value: value, _DOUBLE, _DOUBLE)
sqrt = _unary(lambda builder, value: _call(builder, "sqrt", value), _SINGLE, _SINGLE)
magnitude = _unary(lambda builder, value: _call(builder, "fabs", value), _SINGLE, _SINGLE)
exponent = _unary(_exponent, _SINGLE, _SINGLE)
mantissa = _unary(_mantissa, _SINGLE, _SINGLE)
any_lane = _unary(_any, _MASK, types.boolean)
sum_lanes = _unary(_sum, _SINGLE, types.float32)


@intrinsic
def where(typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = (
            _as_lanes(context, builder, arguments[1], yes, _SINGLE),
            _as_lanes(context, builder, arguments[2], no, _SINGLE),
        )
        return builder.select(arguments[0], *choices)

    return _SINGLE(mask, yes, no), generate


@helper
def log(value: Any) -> Any:
    """Natural logarithm of positive float32 lanes, within 2e-6, by the series of 2·atanh."""
    fraction = mantissa(value)
    ratio = (fraction - math.sqrt(2)) / (fraction + math.sqrt(2))
    square = ratio * ratio
    return (exponent(value) + 0.5) * math.log(2) + ratio * (2 + square * (2 / 3 + square * (2 / 5)))
