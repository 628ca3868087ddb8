"""The `kernel` decorator: numba, with a disk cache that follows the source of everything a kernel calls."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from bayesseq.core import interrupts
from bayesseq.errors import ModelError

# Infinities and NaN keep their meaning: samplers rely on them to reject a step.
REORDERING = {"contract", "reassoc", "nsz", "arcp"}
_KERNEL_MODULES: set[str] = set()


@cache
def fingerprint(module: str) -> str:
    """A hash of a module's source, of the kernel modules that it imports, and of whether bounds are checked."""
    imported = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(sys.modules[module]).values()
    }
    files = sys.modules[module].__file__, __file__, interrupts.__file__
    digest = hashlib.sha256(b"".join(Path(str(each)).read_bytes() for each in files))
    digest.update(bytes([bool(numba.config.BOUNDSCHECK)]))
    for other in sorted(_KERNEL_MODULES & imported - {module}):
        digest.update(fingerprint(other).encode())
    return digest.hexdigest()[:24]


def cache_by_source(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep the compiled function in PyTensor's cache folder, under its module's fingerprint.

    numba's own key is one file's date, which misses an edit to a kernel that is called from another file.
    """
    if not hasattr(sys.modules.get(function.__module__), "__file__"):
        raise ModelError(f"'{function.__name__}' is cached under its source, so it needs a file. Import it from one.")
    _KERNEL_MODULES.add(function.__module__)
    CACHED_SRC_FUNCTIONS[function] = fingerprint(function.__module__)
    return function


class _PrivateCallees(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and function.name.startswith("_ZN"):
                function.linkage = "private"  # the loader would hand an "internal" one to others that ask by name
        super()._optimize_final_module()


class SelfContained(Compiler):
    """Compiles a function that calls only its own copies of other functions.

    numba optimises a callee again inside each caller, and all then run whichever copy the process loaded first. Copies
    round differently, so a seed's draws would depend on the state of the cache and on what ran before.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _PrivateCallees(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function of arrays and numbers. Use as `@kernel`, or as `@kernel(**numba_options)`."""
    if function is None:
        return lambda function: kernel(function, **options)
    defaults = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": REORDERING}
    return numba.njit(pipeline_class=SelfContained, **defaults | options)(cache_by_source(function))


# Counting references to arrays can cost more than a short function's work. One that makes and returns none need not.
in_place = kernel(_nrt=False)
_FOR_KERNELS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "cache": False}
helper = kernel(**_FOR_KERNELS)  # in place, and called only by kernels, so it compiles faster
inlined = kernel(**_FOR_KERNELS, forceinline=True)  # for hot loops, as a call copies every array's description


def overload(target: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """numba's `overload`, which would otherwise want the same annotations on the implementation that it returns."""

    def register(choose: Callable[..., Any]) -> Any:
        choose.__annotations__ = {}
        return numba.extending.overload(target)(choose)

    return register
