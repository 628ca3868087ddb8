"""Four doubles in one SIMD register. Arrays with a column for each state are padded to a multiple of four.

numba vectorises only long loops, and a loop over states is short.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from bayesseq.core.kernel import kernel, overload

WIDTH = 4
_VECTOR, _POSITIONS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(Lanes)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    for offset in (0, WIDTH - 1) if config.BOUNDSCHECK else ():
        cgutils.do_boundscheck(context, builder, builder.add(args[1], args[1].type(offset)), array.nitems)
    return builder.bitcast(builder.gep(array.data, [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """From a flat offset into a C-contiguous array of doubles."""
    return Lanes()(array, types.intp), lambda *how: how[1].load(_address(*how), align=8)


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, types.intp, value), generate


@intrinsic
def repeat(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _POSITIONS(None))

    return Lanes()(types.float64), generate


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


def _folded(builder: Any, lanes: Any, combine: Any) -> Any:
    for order in ([2, 3, 0, 1], [1, 0, 3, 2]):
        lanes = combine(builder, lanes, builder.shuffle_vector(lanes, lanes, _POSITIONS(order)))
    return builder.extract_element(lanes, ir.IntType(32)(0))


@intrinsic
def total(_: Any, value: Any) -> Any:
    return types.float64(value), lambda context, builder, _, args: _folded(builder, args[0], ir.IRBuilder.fadd)


@intrinsic
def greatest(_: Any, value: Any) -> Any:
    return types.float64(value), lambda context, builder, _, args: _folded(builder, args[0], _larger)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, _, args: _larger(builder, *args)


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda context, builder, _, args: getattr(builder, instruction)(*args, flags=["contract"])

    @overload(operation)
    def _(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if isinstance(a, Lanes) and isinstance(b, Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@kernel
def padded(matrix: np.ndarray, fill: float) -> np.ndarray:
    result = np.full((len(matrix), -(-matrix.shape[1] // WIDTH) * WIDTH), fill)
    for i in range(len(matrix)):
        for k in range(matrix.shape[1]):
            result[i, k] = matrix[i, k]
    return result
