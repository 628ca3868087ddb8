"""Calling a kernel's machine code from other compiled code.

numba copies a callee into each caller and optimises it there again. PyTensor and nutpie wrap an Op in many functions,
so a large kernel would take over a minute to compile into each graph.
"""

import hashlib
import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesseq.core.kernel import fingerprint
from bayesseq.errors import ModelError


class Slot(NamedTuple):
    """Stands for an array, in what compiled code depends on."""

    dtype: str
    ndim: int

    @classmethod
    def of(cls, array: np.ndarray) -> "Slot":
        return cls(array.dtype.name, array.ndim)


def array_type(dtype: str, ndim: int) -> types.Array:
    return types.Array(getattr(types, "boolean" if dtype == "bool" else dtype), ndim, "C")


def tuple_type(members: Sequence[types.Type], kind: type | None = None) -> types.Type:
    return types.BaseTuple.from_types(list(members), kind)


@cache
def linked(function: Any, kinds: tuple[types.Type, ...]) -> Any:
    """For compiled code, a function that calls this kernel. It takes one flat tuple of arrays, to fill these types.

    It finds the kernel by a name, so code that uses it can be cached. But it must be made before that code is loaded.
    """
    starred = inspect.getfullargspec(function.py_func).varargs is not None
    n_named = function.py_func.__code__.co_argcount
    own = (*kinds[:n_named], tuple_type(kinds[n_named:])) if starred else kinds
    function.compile(own)
    result = function.overloads[own]
    identity = function.__module__, function.__name__, fingerprint(function.__module__), str(kinds)
    name = f"bayesseq_{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"
    llvm.add_symbol(name, result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
    returned = result.signature.return_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(signature.args[0], cgutils.unpack_tuple(builder, args[0]), strict=True)
        made, convention = [], context.call_conv

        def take(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [take(member) for member in kind])
            array, value = next(given)
            if (array.dtype, array.ndim) != (kind.dtype, kind.ndim):
                raise ModelError(f"The kernel '{function.__name__}' takes {kind}, and was given {array}. Convert it.")
            if array.layout != "C":  # a read-only array needs no copy, as kernels leave their inputs alone
                value = context.compile_internal(builder, _contiguous, array.copy(layout="C")(array), [value])
                made.append((kind, value))
            return value

        callee = cgutils.get_or_insert_function(builder.module, convention.get_function_type(returned, own), name)
        status, value = convention.call_function(builder, callee, returned, own, [take(kind) for kind in own])
        for each in made:
            context.nrt.decref(builder, *each)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    @intrinsic
    def call(_: Any, arrays: Any) -> Any:
        return returned(arrays), generate

    return call


def _contiguous(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array)
