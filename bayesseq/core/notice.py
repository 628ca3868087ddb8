"""One line that explains the wait, when a process first has to compile."""

import sys
from functools import cache
from typing import Any

from numba.core import event


@cache
def say_compiling() -> None:
    print("bayesseq: compiling this kind of model, which happens once and can take a minute.", file=sys.stderr)


class _Listener(event.Listener):
    """numba calls it only for what is not in the cache."""

    def on_start(self, started: Any) -> None:
        if str(started.data["dispatcher"].py_func.__module__).startswith("bayesseq."):
            say_compiling()

    def on_end(self, ended: Any) -> None: ...


event.register("numba:compile", _Listener())
