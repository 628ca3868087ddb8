"""The forward algorithm and the absorbing HMM, for a user's own PyMC model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score, shaped
from bayesseq.data.turns import Turns
from bayesseq.errors import ModelError, require_memory
from bayesseq.hmm.indexing import BLOCK
from bayesseq.hmm.kernels import chain
from bayesseq.hmm.kernels.lanes import padded
from bayesseq.hmm.model import AbsorbingHMM


class Sequences(NamedTuple):
    starts: np.ndarray
    later: np.ndarray
    row_of: np.ndarray


@kernel
def _forward(log_start: np.ndarray, log_moves: np.ndarray, log_emit: np.ndarray, index: Sequences) -> tuple[Any, ...]:
    found = chain.forward(log_start, log_moves, padded(log_emit, -np.inf), index.starts, index.later, index.row_of)
    return chain.sums(found[0], index.starts[:-1], index.starts), found[1], found[2], found[3]


@kernel
def _backward(
    weights: np.ndarray,
    log_start: np.ndarray,
    log_moves: np.ndarray,
    log_emit: np.ndarray,
    index: Sequences,
    filtered: np.ndarray,
    predicted: np.ndarray,
    moves: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    smoothed, counts = chain.backward(
        weights, filtered, predicted, moves, log_moves, index.starts, index.later, index.row_of
    )
    return chain.at_turns(smoothed, index.starts[:-1], len(log_start)), counts, smoothed[:, : len(log_start)].copy()


FORWARD = Score(_forward, _backward, Sequences, arguments=(2, 3, 2), work=(2, 2, 3))


def forward(
    log_initial: Any, log_transition: Any, log_emission: Any, lengths: Any, *, log_ending: Any = None, rows: Any = None
) -> Any:
    """The log-likelihood of each sequence under any hidden Markov model, as a differentiable PyTensor vector.

    Parameters
    ----------
    log_initial
        For each state, or sequences by states.
    log_transition
        Origins by destinations, or a stack of such matrices. Rows need not sum to one.
    log_emission
        The turns of all sequences, one after another, by states.
    lengths
        Each sequence's number of turns, as constants.
    log_ending
        Sequences by states: the log probability of what follows the last turn.
    rows
        For each turn, which matrix of the stack leads out of it. By default there is one for each turn.
    """
    sizes = np.asarray(lengths)
    if sizes.ndim != 1 or not len(sizes) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise ModelError("lengths must list each sequence's number of turns, as whole numbers from 1.")
    require_memory(64 * sizes.sum(dtype=float), "So many turns", "Check lengths.")
    starts, n_sequences, n_turns = np.append(0, np.cumsum(sizes)).astype(np.int64), len(sizes), int(sizes.sum())
    start, moves, emit = (pt.as_tensor(each).astype("float64") for each in (log_initial, log_transition, log_emission))
    if 0 in (start.ndim, emit.ndim) or emit.type.shape[-1] == 0:
        raise ModelError("log_initial and log_emission need a last dimension for the states. Add one.")
    n = emit.type.shape[-1] or emit.shape[-1]
    emit = shaped("log_emission", emit, (n_turns, n), f"Give a row for each of the {n_turns} turns.")
    start = shaped("log_initial", start, (n_sequences, n)[-start.ndim :], "Give a value for each state.")
    row_of = np.asarray(np.arange(n_turns) * (moves.ndim == 3) if rows is None else rows)
    if row_of.shape != (n_turns,) or row_of.dtype.kind not in "iu" or not 0 <= row_of.min() <= row_of.max() < 2**31:
        raise ModelError(f"rows must give each of the {n_turns} turns the number of its matrix, counting from 0.")
    moves, needed = moves[None] if moves.ndim == 2 else moves, int(row_of.max()) + 1
    moves = moves[:needed] if rows is not None and moves.ndim == 3 else moves
    moves = shaped(
        "log_transition", moves, (needed, n, n), "Give a square matrix, one for each turn, or those in rows=."
    )
    if log_ending is not None:
        ending = shaped("log_ending", pt.as_tensor(log_ending), (n_sequences, n), "Give sequences by states.")
        emit = emit[starts[1:] - 1].inc(ending)
    start = pt.broadcast_to(start, (n_sequences, n)).T
    later = chain.later_turns(starts, starts[:-1] // BLOCK)
    return FORWARD(start, moves.transpose(1, 2, 0), emit, starts, later, row_of.astype(np.uint32))[0]


def _in_range(value: Any, support: str) -> Any:
    """NaN, which the kernels score as -inf, unless all of it lies in the support."""
    if support == "real":
        return value
    inside = pt.all(value > 0) if support == "positive" else pt.all((value >= 0) & (value <= 1))
    if support == "simplex":
        inside &= pt.all(abs(value.sum(axis=-1) - 1) < 1e-6)
    return value * pt.switch(inside, 1.0, np.nan)


def absorbing_hmm(name: str, turns: Turns, formula: str = "1", *, params: dict[str, Any], **options: Any) -> Any:
    """Add the conversations of `turns` to the enclosing `pm.Model` as an observed variable.

    Parameters
    ----------
    params
        A tensor for each parameter of `bs.AbsorbingHMM(turns, formula, **options)`, whose printout lists them:
        `beta`, `initial`, `emission` and so on. `beta` may also have a row for each session.
    **options
        Those of `bs.AbsorbingHMM`, and `dims` for PyMC.
    """
    dims = options.pop("dims", None)
    model = AbsorbingHMM(turns, formula, **options)
    if model.design.pooled or options.get("priors") or options.get("ridge"):
        raise ModelError("Priors and pooling are your own here. Drop them, and give beta a row for each session.")
    shapes, supports = {p.name: p.shape for p in model.parameters}, {p.name: p.support for p in model.parameters}
    if set(params) != set(shapes):
        raise ModelError(f"params needs exactly these tensors, with these shapes: {shapes}.")
    tensors = {key: pt.as_tensor(value).astype("float64") for key, value in params.items()}
    if by_session := tensors["beta"].ndim == 2:
        shapes["beta"] = (turns.n_sessions, *shapes["beta"])
    flat = {
        key: pt.concatenate([_in_range(shaped(key, value, shapes[key]), supports[key]).ravel(), pt.zeros(1)])
        for key, value in tensors.items()
    }
    picks = [argument.picks for argument in model.arguments]
    if by_session:
        offsets = shapes["beta"][1] * np.arange(turns.n_sessions)[:, None, None, None]
        picks[2] = {"beta": np.where(model.moves.slots >= 0, model.moves.slots + offsets, -1)}
        model = model.restore(turns, model.options, model.learned | {"by_session": True})
    arguments = [sum(flat[key][each] if key else pt.zeros(each.shape) for key, each in p.items()) for p in picks]
    likelihood = replace(model.likelihood, shapes=tuple(next(iter(p.values())).shape for p in picks))
    return likelihood.observe(name, *arguments, dims=dims)
