"""The forward and backward passes over ragged sequences, for any emission log densities.

`log_start` is states by sequences. `log_moves` is origins by destinations by distinct rows, with the states first
among the destinations, and `row_of[t]` is the row of the move out of turn t. `log_emit` is turns by padded states.
"""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp, exp_of, log
from bayesseq.hmm.kernels.lanes import WIDTH, greatest, load, maximum, repeat, store, total

# Rescaling loses states below 1e-308. While every move is above exp(-300), they can never matter again.
LEAST_RESCALED = -300.0
IMPOSSIBLE = -1e300


def later_turns(starts: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The turns that follow another, by their sequence's `block` and then by position.

    Each turn must wait for the one before it. In this order, the processor has other sequences to work on meanwhile.
    """
    lengths = np.diff(starts)
    position = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
    order = np.lexsort((position, np.repeat(block, lengths)))
    return order[position[order] > 0].astype(np.uint32)


@kernel
def needs_logs(log_start: np.ndarray, log_moves: np.ndarray) -> bool:
    tiny = 0
    for j in range(len(log_start)):
        for value in log_start[j]:
            tiny += value < LEAST_RESCALED
        for k in range(len(log_start)):
            for r in range(log_moves.shape[2]):
                tiny += log_moves[j, k, r] < LEAST_RESCALED
    return tiny > 0


@kernel
def forward(
    log_start: np.ndarray,
    log_moves: np.ndarray,
    log_emit: np.ndarray,
    starts: np.ndarray,
    later: np.ndarray,
    row_of: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each turn's log density given the earlier ones; the filtered and predicted states; and the moves by row.

    Where `needs_logs`, the states' probabilities are logs and there are no moves.
    """
    if needs_logs(log_start, log_moves):
        return _forward_in_logs(log_start, log_moves, log_emit, starts, row_of)
    n, (turns, width) = len(log_start), log_emit.shape
    moves = np.zeros((log_moves.shape[2], max(n, WIDTH), width))
    for j in range(n):
        chances = exp_of(log_moves[j, :n].ravel()).reshape(n, len(moves))
        for r in range(len(moves)):
            for k in range(n):
                moves[r, j, k] = chances[k, r]
    top, filtered = _rescaled(log_emit, WIDTH) if width == WIDTH else _rescaled(log_emit, width)
    predicted, scale, start = np.empty((turns, width)), np.empty(turns), exp_of(log_start.ravel())
    for s in range(len(starts) - 1):
        t, mass = starts[s], 0.0
        for k in range(width):
            predicted[t, k] = start[k * (len(starts) - 1) + s] if k < n else 0.0
            mass += predicted[t, k] * filtered[t, k]
        scale[t] = mass
        for k in range(n):
            filtered[t, k] *= predicted[t, k] / max(mass, 1e-300)
    if width == WIDTH:  # constant sizes let the compiler unroll the loops over states
        _filter(filtered, predicted, scale, moves, later, row_of, WIDTH, WIDTH)
    else:
        _filter(filtered, predicted, scale, moves, later, row_of, n, width)
    for t in range(turns):
        top[t] += log(scale[t])
    return top, filtered, predicted, moves


@kernel(forceinline=True)
def _rescaled(log_emit: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each turn's highest log density, and its densities over that."""
    top, result = np.empty(len(log_emit)), np.empty(log_emit.size)
    for t in range(len(top)):
        highest = repeat(IMPOSSIBLE)
        for lane in range(0, width, WIDTH):
            highest = maximum(highest, load(log_emit, t * width + lane))
        top[t] = level = greatest(highest)
        for lane in range(0, width, WIDTH):
            store(result, t * width + lane, load(log_emit, t * width + lane) - repeat(level))
    for i in range(len(result)):
        result[i] = exp(result[i])
    return top, result.reshape(log_emit.shape)


@kernel(forceinline=True)
def _filter(
    filtered: np.ndarray,
    predicted: np.ndarray,
    scale: np.ndarray,
    moves: np.ndarray,
    later: np.ndarray,
    row_of: np.ndarray,
    n: int,
    width: int,
) -> None:
    """The later turns of `filtered` come in as their densities."""
    for t in later:
        mass, before = repeat(0.0), np.uint64(t - 1)
        for lane in range(0, width, WIDTH):
            here, row, ahead = t * width + lane, row_of[before] * n * width + lane, repeat(0.0)
            for j in range(n):
                ahead = ahead + repeat(filtered[before, j]) * load(moves, row + j * width)
            store(predicted, here, ahead)
            mass = mass + ahead * load(filtered, here)
        scale[t] = summed = total(mass)
        inverse = repeat(1 / max(summed, 1e-300))
        for lane in range(0, width, WIDTH):
            here = t * width + lane
            store(filtered, here, load(predicted, here) * load(filtered, here) * inverse)


@kernel
def backward(
    weights: np.ndarray,
    filtered: np.ndarray,
    predicted: np.ndarray,
    moves: np.ndarray,
    log_moves: np.ndarray,
    starts: np.ndarray,
    later: np.ndarray,
    row_of: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The smoothed states and the expected number of each move, with each sequence weighted.

    They are also the gradients by `log_emit` and `log_moves`.
    """
    if moves.shape[1] == 0:
        return _backward_in_logs(weights, filtered, predicted, log_moves, starts, row_of)
    n, width = len(log_moves), filtered.shape[1]
    smoothed, flows = np.zeros(filtered.shape), np.zeros(moves.shape)
    for s in range(len(starts) - 1):
        last = starts[s + 1] - 1
        for k in range(n):
            smoothed[last, k] = weights[s] * filtered[last, k]
    if width == WIDTH:
        _smooth(smoothed, flows, filtered, predicted, moves, later, row_of, WIDTH, WIDTH)
    else:
        _smooth(smoothed, flows, filtered, predicted, moves, later, row_of, n, width)
    counts = np.zeros(log_moves.shape)
    for j in range(n):
        for r in range(len(flows)):
            for k in range(n):
                counts[j, k, r] = flows[r, j, k]
    return smoothed, counts


@kernel(forceinline=True)
def _smooth(
    smoothed: np.ndarray,
    flows: np.ndarray,
    filtered: np.ndarray,
    predicted: np.ndarray,
    moves: np.ndarray,
    later: np.ndarray,
    row_of: np.ndarray,
    n: int,
    width: int,
) -> None:
    gain = np.empty(width)
    for t in later[::-1]:
        before = np.uint64(t - 1)
        for lane in range(0, width, WIDTH):
            store(gain, lane, load(smoothed, t * width + lane) / (load(predicted, t * width + lane) + repeat(1e-300)))
        for j in range(n):
            row, share, out = (row_of[before] * n + j) * width, repeat(filtered[before, j]), repeat(0.0)
            for lane in range(0, width, WIDTH):
                flow = share * load(moves, row + lane) * load(gain, lane)
                store(flows, row + lane, load(flows, row + lane) + flow)
                out = out + flow
            smoothed[before, j] = total(out)


@kernel
def _forward_in_logs(
    log_start: np.ndarray, log_moves: np.ndarray, log_emit: np.ndarray, starts: np.ndarray, row_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    n, steps = len(log_start), np.full(len(log_emit), -np.inf)
    filtered, predicted = np.full(log_emit.shape, -np.inf), np.full(log_emit.shape, -np.inf)
    for s in range(len(starts) - 1):
        for t in range(starts[s], starts[s + 1]):
            for k in range(n):
                if t == starts[s]:
                    predicted[t, k] = log_start[k, s]
                for j in range(n if t > starts[s] else 0):
                    predicted[t, k] = np.logaddexp(predicted[t, k], filtered[t - 1, j] + log_moves[j, k, row_of[t - 1]])
                steps[t] = np.logaddexp(steps[t], predicted[t, k] + log_emit[t, k])
            for k in range(n):
                filtered[t, k] = predicted[t, k] + log_emit[t, k] - max(steps[t], IMPOSSIBLE)
    return steps, filtered, predicted, np.zeros((0, 0, 0))


@kernel
def _backward_in_logs(
    weights: np.ndarray,
    filtered: np.ndarray,
    predicted: np.ndarray,
    log_moves: np.ndarray,
    starts: np.ndarray,
    row_of: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    n, smoothed, counts = len(log_moves), np.zeros(filtered.shape), np.zeros(log_moves.shape)
    for s in range(len(starts) - 1):
        last = starts[s + 1] - 1
        for k in range(n):
            smoothed[last, k] = weights[s] * np.exp(filtered[last, k])
        for t in range(last - 1, starts[s] - 1, -1):
            for j in range(n):
                for k in range(n):
                    share = filtered[t, j] + log_moves[j, k, row_of[t]] - max(predicted[t + 1, k], IMPOSSIBLE)
                    flow = np.exp(share) * smoothed[t + 1, k]
                    counts[j, k, row_of[t]] += flow
                    smoothed[t, j] += flow
    return smoothed, counts


@kernel
def sums(steps: np.ndarray, first: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Over each sequence, from its turn `first`. What parameters outside their range made NaN becomes -inf."""
    result = np.zeros(len(first))
    for s in range(len(first)):
        # Summed into an array, the order of additions would depend on where the arrays lie in memory.
        running = 0.0
        for t in range(first[s], starts[s + 1]):
            running += steps[t]
        result[s] = running if running < np.inf else -np.inf
    return result


@kernel
def at_turns(smoothed: np.ndarray, turns: np.ndarray, n: int) -> np.ndarray:
    """States by the chosen turns."""
    result = np.empty((n, len(turns)))
    for s in range(len(turns)):
        for k in range(n):
            result[k, s] = smoothed[turns[s], k]
    return result


@kernel
def likeliest_path(
    log_start: np.ndarray, log_moves: np.ndarray, log_emit: np.ndarray, starts: np.ndarray, row_of: np.ndarray
) -> np.ndarray:
    """Viterbi's algorithm."""
    n, path = len(log_start), np.zeros(len(log_emit), np.int64)
    best, source = np.full((len(path), n), -np.inf), np.zeros((len(path), n), np.int64)
    for s in range(len(starts) - 1):
        for t in range(starts[s], starts[s + 1]):
            for k in range(n):
                if t == starts[s]:
                    best[t, k] = log_start[k, s]
                for j in range(n if t > starts[s] else 0):
                    value = best[t - 1, j] + log_moves[j, k, row_of[t - 1]]
                    if value > best[t, k]:
                        best[t, k], source[t, k] = value, j
                best[t, k] += log_emit[t, k]
        path[starts[s + 1] - 1] = np.argmax(best[starts[s + 1] - 1])
        for t in range(starts[s + 1] - 1, starts[s], -1):
            path[t - 1] = source[t, path[t]]
    return path
