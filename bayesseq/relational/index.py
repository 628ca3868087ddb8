"""What the likelihood reads: the log of the board's changes, and the ledger and the tape that are compiled from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesseq.core.kernel import inlined, kernel
from bayesseq.relational.board import Board, new_board, replay

INTERVAL, NESTED, GROUP, FLIPPED, STREAMED = range(5)  # the settings
CELLS, SIDES, READS = range(3)  # the columns of a ledger's marks
ANY = 0xFFFF  # in a read, all senders or all receivers


class Ledger(NamedTuple):
    """One session's changes as steps, so that following them needs no matrix of any feature.

    *Transient* terms (the intercept, contexts and shifts) make no changes. The total rate is instead a sum of *reads*
    of the lasting rates (of all, of a line or of a cell), each times a *lift*: a signed sum of four rows' weights.
    """

    marks: np.ndarray  # by moment, where its cells, sides and reads start; then the cells that undo all, and their end
    cells: np.ndarray  # the inner actor times 2**16 plus the outer, and the atom
    sides: np.ndarray  # the positions in the log of changes of actors and heads
    reads: np.ndarray  # inner actor, outer actor and lift
    atom_term: np.ndarray  # one past the last term for a change of risk
    atom_step: np.ndarray
    lifts: np.ndarray
    rows: np.ndarray  # distinct values of the transient terms. Row 0 has no weight
    chosen: np.ndarray  # each event's row


class Tape(NamedTuple):
    """One session's reads as positions among *sums*, which begin with the weights of its *patterns*.

    A pattern is a distinct row of lasting statistics, and a *state* a distinct set of reads. Pattern 0 has no weight.
    """

    term_starts: np.ndarray
    entries: np.ndarray  # by term, the patterns in which it is not zero
    values: np.ndarray
    line_starts: np.ndarray  # among the sums: each sender's, each receiver's and the total's
    steps: np.ndarray  # each further sum is the one before it in its line, plus one sum and less another
    lift_starts: np.ndarray
    reads: np.ndarray  # by lift, the sum and the state
    states: np.ndarray  # by moment
    chosen: np.ndarray  # each event's pattern
    exposure: np.ndarray  # by state, its time or else its events
    observed: np.ndarray  # by term, its sum over the events


class EventIndex(NamedTuple):
    """A *moment* is a stretch of time with one set of rates, closed by any events that happen together."""

    settings: np.ndarray
    features: np.ndarray
    terms: np.ndarray
    coefficient_term: np.ndarray
    multiplier: np.ndarray  # sessions by coefficients: the product of their session-level factors
    offset: np.ndarray  # sessions by terms
    sessions: np.ndarray  # the number of actors, the first moment and the first unit, with a closing row
    moments: np.ndarray  # the first change, the first event and the unit (-1 for history), with a closing row
    waits: np.ndarray  # by moment
    events: np.ndarray  # sender and receiver
    changes: np.ndarray  # 4 * feature + part, and the place in that part
    new_values: np.ndarray
    # All sessions' ledgers and tapes, end to end, as an Op takes only arrays. Without any, there are no bounds.
    ledger_bounds: np.ndarray = np.zeros((0, 9), np.int64)
    ledger_marks: np.ndarray = np.zeros((0, 3), np.uint32)
    ledger_cells: np.ndarray = np.zeros((0, 2), np.uint32)
    ledger_sides: np.ndarray = np.zeros(0, np.uint64)
    ledger_reads: np.ndarray = np.zeros((0, 3), np.uint32)
    ledger_atom_term: np.ndarray = np.zeros(0, np.uint32)
    ledger_atom_step: np.ndarray = np.zeros(0)
    ledger_lifts: np.ndarray = np.zeros((0, 4), np.uint32)
    ledger_rows: np.ndarray = np.zeros((0, 0))
    ledger_chosen: np.ndarray = np.zeros(0, np.uint32)
    tape_bounds: np.ndarray = np.zeros((0, 11), np.int64)
    tape_term_starts: np.ndarray = np.zeros(0, np.uint32)
    tape_entries: np.ndarray = np.zeros(0, np.uint32)
    tape_values: np.ndarray = np.zeros(0)
    tape_line_starts: np.ndarray = np.zeros(0, np.uint32)
    tape_steps: np.ndarray = np.zeros((0, 2), np.uint32)
    tape_lift_starts: np.ndarray = np.zeros(0, np.uint32)
    tape_reads: np.ndarray = np.zeros((0, 2), np.uint32)
    tape_states: np.ndarray = np.zeros(0, np.uint32)
    tape_chosen: np.ndarray = np.zeros(0, np.uint32)
    tape_exposure: np.ndarray = np.zeros(0)
    tape_observed: np.ndarray = np.zeros(0)


def joined(arrays: Sequence[np.ndarray], dtype: Any = None) -> np.ndarray:
    """One long session's arrays are too large to copy."""
    return np.asarray(arrays[0], dtype) if len(arrays) == 1 else np.concatenate(arrays, dtype=dtype, casting="unsafe")


def including(index: EventIndex, pieces: Sequence[Ledger] | Sequence[Tape]) -> EventIndex:
    """The index with these sessions' ledgers, or their tapes."""
    prefix, fields = type(pieces[0]).__name__.lower(), pieces[0]._fields
    tables = {f"{prefix}_bounds": np.cumsum([[0] * len(fields), *([*map(len, each)] for each in pieces)], axis=0)}
    for name, arrays in zip(fields, zip(*pieces, strict=True), strict=True):
        tables[f"{prefix}_{name}"] = joined(arrays, getattr(index, f"{prefix}_{name}").dtype)
    return index._replace(**tables)


def piece(index: EventIndex, kind: Any, s: int) -> Any:
    """Outside a kernel, one session's `Ledger` or `Tape`."""
    prefix = kind.__name__.lower()
    bounds = getattr(index, f"{prefix}_bounds")[s : s + 2].T
    return kind(*(getattr(index, f"{prefix}_{name}")[a:b] for name, (a, b) in zip(kind._fields, bounds, strict=True)))


@kernel
def ledger_of(index: EventIndex, s: int) -> Ledger:
    a, b = index.ledger_bounds[s], index.ledger_bounds[s + 1]
    return Ledger(
        index.ledger_marks[a[0] : b[0]],
        index.ledger_cells[a[1] : b[1]],
        index.ledger_sides[a[2] : b[2]],
        index.ledger_reads[a[3] : b[3]],
        index.ledger_atom_term[a[4] : b[4]],
        index.ledger_atom_step[a[5] : b[5]],
        index.ledger_lifts[a[6] : b[6]],
        index.ledger_rows[a[7] : b[7]],
        index.ledger_chosen[a[8] : b[8]],
    )


@kernel
def tape_of(index: EventIndex, s: int) -> Tape:
    a, b = index.tape_bounds[s], index.tape_bounds[s + 1]
    return Tape(
        index.tape_term_starts[a[0] : b[0]],
        index.tape_entries[a[1] : b[1]],
        index.tape_values[a[2] : b[2]],
        index.tape_line_starts[a[3] : b[3]],
        index.tape_steps[a[4] : b[4]],
        index.tape_lift_starts[a[5] : b[5]],
        index.tape_reads[a[6] : b[6]],
        index.tape_states[a[7] : b[7]],
        index.tape_chosen[a[8] : b[8]],
        index.tape_exposure[a[9] : b[9]],
        index.tape_observed[a[10] : b[10]],
    )


@kernel
def board_for(index: EventIndex, s: int) -> Board:
    return new_board(index.features, index.sessions[s, 0], index.sessions[s, 0] + index.settings[GROUP])


@inlined
def advance(index: EventIndex, moment: int, board: Board, stale: np.ndarray) -> slice:
    """Bring the board to a moment, and return where its events are."""
    replay(board, index.changes, index.new_values, index.moments[moment, 0], index.moments[moment + 1, 0], stale)
    return slice(index.moments[moment, 1], index.moments[moment + 1, 1])


@inlined
def exposure_at(index: EventIndex, moment: int) -> float:
    """What multiplies a moment's total rate, or in an ordinal model its log."""
    return index.waits[moment] if index.settings[INTERVAL] else index.moments[moment + 1, 1] - index.moments[moment, 1]


@inlined
def cost(index: EventIndex, moment: int, log_total: float) -> tuple[float, float]:
    """What a moment's total rate takes from the log-likelihood, and the derivative of that by its log."""
    exposure = exposure_at(index, moment)
    if not index.settings[INTERVAL]:
        return exposure * log_total, exposure
    expected = exposure * np.exp(log_total) if exposure else 0.0
    return expected, expected
