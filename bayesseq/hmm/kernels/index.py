"""All that the kernels know of the data. Sessions come in blocks, whose working arrays fit in the processor's cache."""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel


class Index(NamedTuple):
    blocks: np.ndarray  # where each block starts among the sessions
    block_rows: np.ndarray  # and among the rows of `x`
    starts: np.ndarray  # where each session starts among the turns
    first_scored: np.ndarray
    ending: np.ndarray  # each session's last branch, or -1 if it is unfinished
    later: np.ndarray  # see `chain.later_turns`
    row_of: np.ndarray  # each turn's row of `x`
    x: np.ndarray  # terms by rows, which are distinct within a block
    row_session: np.ndarray
    bounds: np.ndarray  # see `branches`
    parent: np.ndarray
    opening_x: np.ndarray  # terms by sessions, the intercept first
    by_size: np.ndarray  # each block's turns by their number of counts, so that loops over those are predictable
    pointers: np.ndarray  # the counts, as compressed rows in that order
    symbols: np.ndarray
    counts: np.ndarray
    mixed_pointers: np.ndarray  # the counts of words that the session has used before, in order of turn
    mixed_symbols: np.ndarray
    mixed_counts: np.ndarray
    background: np.ndarray  # each such word's share of the session's earlier words
    novel: np.ndarray  # each turn's words that the background could have given, had it held them
    points: np.ndarray  # turns by Gaussian columns
    scores: np.ndarray  # turns by states, as logs; or no rows
    constant: np.ndarray  # the part of each turn's log density that no parameter touches


@kernel
def _counted_from(first: int, places: np.ndarray) -> np.ndarray:
    result = np.empty_like(places)
    for i in range(len(places)):
        result[i] = places[i] - first
    return result


@kernel
def _columns(matrix: np.ndarray, first: int, last: int) -> np.ndarray:
    result = np.empty((len(matrix), last - first))
    for i in range(len(matrix)):
        row = matrix[i, first:last]
        for j in range(len(row)):
            result[i, j] = row[j]
    return result


@kernel
def block(index: Index, number: int) -> Index:
    """The index of one block's sessions alone. Its pointers still lead into the whole data's counts."""
    s0, s1 = index.blocks[number], index.blocks[number + 1]
    r0, r1 = index.block_rows[number], index.block_rows[number + 1]
    t0, t1 = index.starts[s0], index.starts[s1]
    return Index(
        _counted_from(s0, index.blocks[number : number + 2]),
        _counted_from(r0, index.block_rows[number : number + 2]),
        _counted_from(t0, index.starts[s0 : s1 + 1]),
        _counted_from(t0, index.first_scored[s0:s1]),
        index.ending[s0:s1],
        _counted_from(t0, index.later[t0 - s0 : t1 - s1]),
        _counted_from(r0, index.row_of[t0:t1]),
        _columns(index.x, r0, r1),
        index.row_session[r0:r1],
        index.bounds,
        index.parent,
        _columns(index.opening_x, s0, s1),
        _counted_from(t0, index.by_size[t0:t1]),
        index.pointers[t0 : t1 + 1],
        index.symbols,
        index.counts,
        index.mixed_pointers[t0 : t1 + 1],
        index.mixed_symbols,
        index.mixed_counts,
        index.background,
        index.novel[t0:t1],
        index.points[t0:t1],
        index.scores[t0:t1],
        index.constant[t0:t1],
    )
