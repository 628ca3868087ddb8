"""Log densities as C functions. Samplers call them without the GIL, and Python calls them in a microsecond."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from pytensor.link.numba.cache import compile_numba_function_src

from bayesseq.core.kernel import SelfContained, fingerprint, kernel
from bayesseq.core.vectormath import copy_into
from bayesseq.threads import spread

ROWS_A_CALL = 10
_DOUBLES = types.CPointer(types.float64)
SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)  # nutpie's

_ENTRY = """
def entry(size, position, gradient, value, table_address):
    value[0] = np.nan
    table = carray(table_address, {length}, np.int64)
    slope, outputs = function(carray(position, size), {arrays})
    copy_into(carray(gradient, size), slope)
    value[0] = outputs[0]
    if table[0] != 0:
        copy_into(carray(pointer(table[0]), len(outputs), np.float64), outputs)
    return 0
"""


@numba.extending.intrinsic
def pointer(typing_context: Any, address: Any) -> Any:
    return types.voidptr(address), lambda context, builder, _, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@numba.extending.intrinsic
def _call(typing_context: Any, function: Any, size: Any, position: Any, gradient: Any, value: Any, table: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        from llvmlite import ir

        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64), *[cgutils.voidptr_t] * 4])
        pointers = [builder.inttoptr(each, cgutils.voidptr_t) for each in args[2:]]
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [args[1], *pointers])

    return types.int64(function, size, position, gradient, value, table), generate


@kernel
def evaluate(handle: np.ndarray, position: np.ndarray) -> tuple[float, np.ndarray]:
    """Inside a kernel: the value and gradient of the `Density` with this `handle`."""
    gradient, value = np.empty(len(position)), np.empty(1)
    _call(handle[0], len(position), position.ctypes.data, gradient.ctypes.data, value.ctypes.data, handle[1])
    return value[0], gradient


@kernel
def _fill(function: int, table: np.ndarray, positions: np.ndarray, outputs: np.ndarray) -> None:
    handle = np.array([function, np.int64(table.ctypes.data)])
    for row in range(len(positions)):
        table[0] = outputs[row].ctypes.data
        evaluate(handle, positions[row])


def c_function(function: Callable[..., Any], arrays: Sequence[np.ndarray], key: str) -> Any:
    """Compile `function(position, *arrays) -> (gradient, outputs)`, whose first output is the log density.

    The arrays give only dtypes and numbers of dimensions. `key` must change whenever they or the function do.
    """
    views, length = [], 1
    for array in arrays:
        shape = "".join(f"table[{length + 1 + axis}], " for axis in range(array.ndim))
        views.append(f"carray(pointer(table[{length}]), ({shape}), np.{array.dtype.type.__name__})")
        length += 1 + array.ndim
    names = {"np": np, "carray": numba.carray, "pointer": pointer, "copy_into": copy_into, "function": function}
    source = _ENTRY.format(length=length, arrays=", ".join(views))
    full_key = f"{key}-{fingerprint(__name__)}"
    entry = compile_numba_function_src(source, "entry", names | {"__name__": __name__}, cache_key=full_key)
    return numba.cfunc(SIGNATURE, cache=True, error_model="numpy", pipeline_class=SelfContained)(entry)


class Density:
    """A C function bound to its arrays. The arrays are not copied, so a change in them takes effect."""

    def __init__(self, function: Any, arrays: Sequence[np.ndarray], size: int, keep_alive: Any = None) -> None:
        self.function, self.size, self.keep_alive = function, size, keep_alive
        self.arrays = [np.require(array, requirements="C") for array in arrays]
        self.table = np.array([0, *(n for a in self.arrays for n in (a.ctypes.data, *a.shape))], dtype=np.int64)
        self.handle = np.array([function.address, self.table.ctypes.data], dtype=np.int64)

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density and its gradient."""
        return evaluate(self.handle, np.array(position, dtype=float).reshape(self.size))

    def outputs(self, positions: np.ndarray, n_outputs: int) -> np.ndarray:
        """All the function's outputs at each row of `positions`."""
        rows = np.require(positions, float, ["C", "W"]).reshape(-1, self.size)
        result = np.full((len(rows), n_outputs), np.nan)
        parts = (slice(first, first + ROWS_A_CALL) for first in range(0, len(rows), ROWS_A_CALL))
        list(spread(lambda part: _fill(self.handle[0], self.table.copy(), rows[part], result[part]), parts))
        return result
