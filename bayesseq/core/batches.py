"""A likelihood at many values of its arguments, in one compiled loop. From Python, a small one is mostly overhead."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from pytensor.link.numba.cache import compile_numba_function_src

from bayesseq.core.kernel import fingerprint
from bayesseq.core.linking import Slot
from bayesseq.core.ops import Likelihood, Score
from bayesseq.core.vectormath import copy_into

_LOOP = """
def loop(result, stacks, index):
    for row in range(len(result)):
        copy_into(result[row], forward(({rows}) + index)[0])
"""


@cache
def _loop(score: Score, index: tuple[Slot, ...]) -> Any:
    source = _LOOP.format(rows="".join(f"stacks[{place}][row], " for place in range(len(score.argument_ndims))))
    names = {"forward": score.linked_forward(index), "copy_into": copy_into, "__name__": __name__}
    key = f"{score.key}-{fingerprint(__name__)}"
    return numba.njit(compile_numba_function_src(source, "loop", names, cache_key=key), cache=True, nogil=True)


def pointwise_at_each(likelihood: Likelihood, stacks: Sequence[np.ndarray], n_units: int) -> np.ndarray:
    """Rows of log-likelihoods. Each of the `stacks` holds an argument for each row."""
    result, index = np.empty((len(stacks[0]), n_units)), tuple(likelihood.index)
    _loop(likelihood.score, tuple(map(Slot.of, index)))(result, tuple(map(np.ascontiguousarray, stacks)), index)
    return result
