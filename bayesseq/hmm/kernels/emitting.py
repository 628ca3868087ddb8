"""Each turn's log density in each state, and its gradient.

The arguments are `table` (symbols by states, for all counted emissions), `mean` and `sd` (columns by states), and
`share` (one number, or none without a background).
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import log, log_of
from bayesseq.hmm.kernels.index import Index
from bayesseq.hmm.kernels.lanes import WIDTH, load, padded, repeat, store


class Emitter(NamedTuple):
    """The arguments as the loops over turns read them. All but the first two are padded."""

    table: np.ndarray
    share: np.ndarray
    logs: np.ndarray
    centre: np.ndarray
    sharpness: np.ndarray
    level: np.ndarray  # minus the Gaussians' log sds, and -inf in the padding


class Tally(NamedTuple):
    """Sums over turns, weighted by their smoothed states. All but the last two are padded."""

    time: np.ndarray
    counts: np.ndarray
    gaps: np.ndarray  # from the Gaussians' means
    squares: np.ndarray
    d_table: np.ndarray  # the gradients through the words that a background holds too
    d_share: np.ndarray


@kernel
def emitter(table: np.ndarray, mean: np.ndarray, sd: np.ndarray, share: np.ndarray) -> Emitter:
    logs, sharpness = padded(log_of(table.ravel()).reshape(table.shape), 0.0), padded(sd, 0.0)
    level = np.full(logs.shape[1], -np.inf)
    for k in range(table.shape[1]):
        running = 0.0
        for d in range(len(sd)):
            running -= log(sd[d, k])
            sharpness[d, k] = 1 / sd[d, k]
        level[k] = running
    return Emitter(table, share, logs, padded(mean, 0.0), sharpness, level)


@kernel
def emit(e: Emitter, index: Index) -> np.ndarray:
    """Turns by padded states."""
    n, turns, width = e.table.shape[1], len(index.row_of), len(e.level)
    pointers, symbols, counts, points = index.pointers, index.symbols, index.counts, index.points
    result = np.empty((turns, width))
    for place in range(turns):
        t = index.by_size[place]
        for lane in range(0, width, WIDTH):
            value = load(e.level, lane) + repeat(index.constant[t])
            for i in range(pointers[place], pointers[place + 1]):
                value = value + repeat(counts[i]) * load(e.logs, symbols[i] * width + lane)
            store(result, t * width + lane, value)
    for t in range(turns if len(e.centre) else 0):
        for lane in range(0, width, WIDTH):
            squares = repeat(0.0)
            for d in range(len(e.centre)):
                z = (repeat(points[t, d]) - load(e.centre, d * width + lane)) * load(e.sharpness, d * width + lane)
                squares = squares + z * z
            store(result, t * width + lane, load(result, t * width + lane) - repeat(0.5) * squares)
    for t in range(len(index.scores)):
        for k in range(n):
            result[t, k] += index.scores[t, k]
    for k in range(n if len(e.share) else 0):
        mixed, log_share, first = log_of(_mixed(e, k, index)), log(e.share[0]), np.int64(index.mixed_pointers[0])
        for t in range(turns):
            running = index.novel[t] * log_share if index.novel[t] else 0.0
            for i in range(index.mixed_pointers[t], index.mixed_pointers[t + 1]):
                running += index.mixed_counts[i] * mixed[i - first]
            result[t, k] += running
    return result


@kernel
def _mixed(e: Emitter, state: int, index: Index) -> np.ndarray:
    """The probability of each word that the background holds too."""
    own = slice(index.mixed_pointers[0], index.mixed_pointers[-1])
    symbols, result, share = index.mixed_symbols[own], index.background[own].copy(), e.share[0]
    for i in range(len(result)):
        result[i] = share * e.table[symbols[i], state] + (1 - share) * result[i]
    return result


@kernel
def empty_tally(e: Emitter) -> Tally:
    gaps = np.zeros(e.centre.shape)
    return Tally(
        np.zeros(len(e.level)),
        np.zeros(e.logs.shape),
        gaps,
        gaps.copy(),
        np.zeros(e.table.shape),
        np.zeros(len(e.share)),
    )


@kernel
def add_to_tally(tally: Tally, smoothed: np.ndarray, e: Emitter, index: Index) -> None:
    turns, width = smoothed.shape
    pointers, symbols, counts, points = index.pointers, index.symbols, index.counts, index.points
    for place in range(turns):
        for lane in range(0, width, WIDTH):
            weight = load(smoothed, index.by_size[place] * width + lane)
            store(tally.time, lane, load(tally.time, lane) + weight)
            for i in range(pointers[place], pointers[place + 1]):
                cell = symbols[i] * width + lane
                store(tally.counts, cell, load(tally.counts, cell) + repeat(counts[i]) * weight)
    for t in range(turns if len(e.centre) else 0):
        for lane in range(0, width, WIDTH):
            weight = load(smoothed, t * width + lane)
            for d in range(len(e.centre)):
                cell = d * width + lane
                gap = repeat(points[t, d]) - load(e.centre, cell)
                store(tally.gaps, cell, load(tally.gaps, cell) + weight * gap)
                store(tally.squares, cell, load(tally.squares, cell) + weight * gap * gap)
    for k in range(e.table.shape[1] if len(e.share) else 0):
        mixed, share, first, running = _mixed(e, k, index), e.share[0], np.int64(index.mixed_pointers[0]), 0.0
        for t in range(turns):
            running += smoothed[t, k] * index.novel[t] / share
            for i in range(index.mixed_pointers[t], index.mixed_pointers[t + 1]):
                slope, v = smoothed[t, k] * index.mixed_counts[i] / mixed[i - first], index.mixed_symbols[i]
                tally.d_table[v, k] += slope * share
                running += slope * (e.table[v, k] - index.background[i])
        tally.d_share[0] += running


@kernel
def gradients(tally: Tally, e: Emitter) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """By `table`, `mean`, `sd` and `share`. It uses up the tally."""
    (size, n), d_table = e.table.shape, tally.d_table
    d_mean, d_sd = np.empty((len(e.centre), n)), np.empty((len(e.centre), n))
    for v in range(size):
        for k in range(n):
            d_table[v, k] += tally.counts[v, k] / e.table[v, k] if tally.counts[v, k] else 0.0
    for d in range(len(d_mean)):
        for k in range(n):
            sharpness = e.sharpness[d, k]
            d_mean[d, k] = tally.gaps[d, k] * sharpness**2
            d_sd[d, k] = (tally.squares[d, k] * sharpness**2 - tally.time[k]) * sharpness
    return d_table, d_mean, d_sd, tally.d_share
