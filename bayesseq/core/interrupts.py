"""Ctrl-C is raised in the next Python to run. Round a kernel that is numba's own, which converts arguments and results.

numba goes on with a null in their place, which gives a SystemError or ends the process. These changes to the code that
it generates put the interrupt off until the call has returned.
"""

from collections.abc import Callable
from copy import copy
from types import MethodType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import boxing, cgutils, pythonapi
from numba.core.pythonapi import PythonAPI


def _despite_interrupts(generate: Callable[..., Any]) -> Callable[..., Any]:
    """A step of numba's Python API that runs again if an interrupt stops it, and leaves that pending."""

    def step(api: Any, *arguments: Any) -> Any:
        builder = api.builder
        result = cgutils.alloca_once_value(builder, generate(api, *arguments))
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(result))):
            matches = api._get_function(ir.FunctionType(ir.IntType(32), [api.pyobj]), "PyErr_ExceptionMatches")
            is_interrupt = builder.call(matches, [api.get_c_object("PyExc_KeyboardInterrupt")])
            with builder.if_then(cgutils.is_true(builder, is_interrupt)):
                api.err_clear()
                builder.store(generate(api, *arguments), result)
                builder.call(api._get_function(ir.FunctionType(ir.VoidType(), []), "PyErr_SetInterrupt"), [])
        return builder.load(result)

    return step


def _box_named_tuple(kind: Any, value: Any, c: Any) -> Any:
    """Without the class's own `__new__`, which is Python."""
    parts = c.pyapi.unserialize(c.pyapi.serialize_object(kind.instance_class)), boxing.box_tuple(kind, value, c)
    result = c.pyapi.call_method(parts[1], "__new__", parts)
    for each in parts:
        c.pyapi.decref(each)
    return result


def _unbox_bit_generator(kind: Any, value: Any, c: Any) -> Any:
    api = copy(c.pyapi)
    for name in ("call", "import_module", "object_getattr_string"):  # which here are safe to repeat
        setattr(api, name, MethodType(_despite_interrupts(getattr(PythonAPI, name)), api))
    return boxing.unbox_numpy_random_bitgenerator(kind, value, c._replace(pyapi=api))


PythonAPI.unserialize = _despite_interrupts(PythonAPI.unserialize)
pythonapi._boxers.functions |= dict.fromkeys([types.NamedTuple, types.NamedUniTuple], _box_named_tuple)
pythonapi._unboxers.functions[types.NumPyRandomBitGeneratorType] = _unbox_bit_generator
