"""Sums of rates that are an outer actor's factor, times an inner actor's, times a cell's weight.

Each actor's running sum holds their cells' weights times the other side's factors. While the factors rest, a moment
costs only its changes and reads. Where they keep moving, inner actors' sums are dropped, and it costs by the actors.

For the gradient, a cell's *mass* (its expected events so far, less the observed) is what is `settled`, plus its weight
times what is pending for its two actors and for all. A statistic then needs the mass only when it changes.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import helper, inlined
from bayesseq.core.vectormath import add_times, dot, fill
from bayesseq.relational.index import ANY
from bayesseq.relational.lifts import D_LIFT, LIFT, SIZE

LEAST_WEIGHT, MOST_WEIGHT = 1e-280, 1e100
MOST_PENDING = 1e5  # beyond this, a mass would lose digits, and all are settled
# The rows by actor. LEVEL is the steady terms' part of LOGIT, SHARE this moment's part of MASS, and NEXT a new FACTOR.
SUM, PEAK, PENDING, FACTOR, NEXT, LEVEL, LOGIT, MASS, SHARE = range(9)


class Sums(NamedTuple):
    weight: np.ndarray  # inner by outer actors. Negative while the pair is not at risk
    settled: np.ndarray
    inner: np.ndarray
    outer: np.ndarray
    whole: np.ndarray  # the first three rows, for all pairs
    resting: bool


@inlined
def _at_risk(weight: float) -> float:
    return weight if weight > 0.0 else 0.0


@helper
def settle(sums: Sums) -> None:
    """Move all that is pending to the cells. It is added to the inner actors' shares, and the masses are summed."""
    inner, pending, factor, mass = sums.inner, sums.outer[PENDING], sums.outer[FACTOR], sums.outer[MASS]
    add_times(pending, sums.whole[PENDING], factor)
    fill(mass, 0.0)
    for k in range(len(sums.weight)):
        weight, settled, own, own_pending, total = (
            sums.weight[k],
            sums.settled[k],
            inner[FACTOR, k],
            inner[PENDING, k],
            0.0,
        )
        for o in range(len(pending)):
            step = _at_risk(weight[o]) * (own * pending[o] + own_pending * factor[o])
            settled[o] += step
            mass[o] += settled[o]
            total += step
        inner[SHARE, k] += total
    fill(pending, 0.0)
    fill(inner[PENDING], 0.0)
    sums.whole[PENDING] = 0.0


@helper
def renew(sums: Sums) -> None:
    inner, lines, factor = sums.inner, sums.outer[SUM], sums.outer[FACTOR]
    fill(lines, 0.0)
    for k in range(len(sums.weight)):
        weight, own, total = sums.weight[k], inner[FACTOR, k], 0.0
        for o in range(len(lines)):
            lines[o] += _at_risk(weight[o]) * own
            total += _at_risk(weight[o]) * factor[o]
        inner[SUM, k] = inner[PEAK, k] = total
    for o in range(len(lines)):
        sums.outer[PEAK, o] = lines[o]
    sums.whole[SUM] = sums.whole[PEAK] = dot(lines, factor)


@inlined
def _line(weight: np.ndarray, along: np.ndarray) -> float:
    total = 0.0
    for o in range(len(weight)):
        total += _at_risk(weight[o]) * along[o]
    return total


@inlined
def inner_mass(sums: Sums, k: int) -> float:
    """While only the outer actors have anything pending."""
    total, settled = 0.0, sums.settled[k]
    for o in range(len(settled)):
        total += settled[o]
    return total + sums.inner[FACTOR, k] * _line(sums.weight[k], sums.outer[PENDING])


@inlined
def set_inner_factor(sums: Sums, k: int, factor: float) -> None:
    step, weight, settled = factor - sums.inner[FACTOR, k], sums.weight[k], sums.settled[k]
    lines, peak, pending = sums.outer[SUM], sums.outer[PEAK], sums.outer[PENDING]
    if abs(step * _line(weight, pending)) > MOST_PENDING:
        settle(sums)
    sums.inner[FACTOR, k] = factor
    for o in range(len(weight)):
        settled[o] -= _at_risk(weight[o]) * step * pending[o]
        lines[o] += _at_risk(weight[o]) * step
        peak[o] = lines[o] if lines[o] > peak[o] else peak[o]


@inlined
def _add(table: np.ndarray, place: int, step: float) -> None:
    table[SUM, place] = total = table[SUM, place] + step
    table[PEAK, place] = total if total > table[PEAK, place] else table[PEAK, place]


@inlined
def change_cells(sums: Sums, cells: np.ndarray, atoms: np.ndarray) -> bool:
    """`atoms` holds their multipliers, and gathers the masses that they meet. False if out of range."""
    inner, outer, total, peak, astray = sums.inner, sums.outer, sums.whole[SUM], sums.whole[PEAK], 0
    for c in range(len(cells)):
        k, o, atom = np.uint64(cells[c, 0] >> 16), np.uint64(cells[c, 0] & 0xFFFF), cells[c, 1]
        old, a, b = sums.weight[k, o], outer[FACTOR, o], inner[FACTOR, k]
        new, pending = old * atoms[atom, 0], b * outer[PENDING, o]
        if sums.resting:
            pending += a * (b * sums.whole[PENDING] + inner[PENDING, k])
        step = _at_risk(new) - _at_risk(old)
        astray += not LEAST_WEIGHT < abs(new) < MOST_WEIGHT
        if abs(step * pending) > MOST_PENDING and not astray:
            settle(sums)
            pending = 0.0
        atoms[atom, 1] += sums.settled[k, o] + _at_risk(old) * pending
        sums.weight[k, o] = new
        sums.settled[k, o] -= step * pending
        _add(outer, o, step * b)
        if sums.resting:
            _add(inner, k, step * a)
            total += step * a * b
            peak = total if total > peak else peak
    sums.whole[SUM], sums.whole[PEAK] = total, peak
    return not astray


@inlined
def total_rate(sums: Sums, reads: np.ndarray, work: np.ndarray, seen: np.ndarray) -> tuple[float, float, float]:
    """The total rate, and the sizes of its parts: as they are, and at their peaks. The reads are left in `seen`."""
    inner, outer, total, size, peak_size = sums.inner, sums.outer, 0.0, 0.0, 0.0
    for r in range(len(reads)):
        k, o, lift = reads[r, 0], reads[r, 1], reads[r, 2]
        if k != ANY and o != ANY:
            value = peak = sums.weight[k, o] * inner[FACTOR, k] * outer[FACTOR, o]
        elif o != ANY:
            value, peak = outer[FACTOR, o] * outer[SUM, o], outer[FACTOR, o] * outer[PEAK, o]
        elif sums.resting and k != ANY:
            value, peak = inner[FACTOR, k] * inner[SUM, k], inner[FACTOR, k] * inner[PEAK, k]
        elif sums.resting:
            value, peak = sums.whole[SUM], sums.whole[PEAK]
        elif k != ANY:
            value = peak = inner[FACTOR, k] * _line(sums.weight[k], outer[FACTOR])
        else:
            value, peak = dot(outer[FACTOR], outer[SUM]), dot(outer[FACTOR], outer[PEAK])
        seen[r] = value
        total += work[LIFT, lift] * value
        size += work[SIZE, lift] * value
        peak_size += work[SIZE, lift] * peak
    return total, size, peak_size


@inlined
def expect(sums: Sums, reads: np.ndarray, work: np.ndarray, seen: np.ndarray, scale: float) -> None:
    """Add `scale` times each cell's rate to its mass. The first read is of all pairs."""
    inner, outer = sums.inner, sums.outer
    factor, share, pending, lines = outer[FACTOR], outer[SHARE], outer[PENDING], outer[SUM]
    for r in range(len(reads)):
        k, o, seed = reads[r, 0], reads[r, 1], scale * work[LIFT, reads[r, 2]]
        work[D_LIFT, reads[r, 2]] -= scale * seen[r]
        if k != ANY:
            inner[SHARE, k] += seed * seen[r]
        if o != ANY:
            share[o] += seed * seen[r]
        if k != ANY and o != ANY:
            sums.settled[k, o] += seed * seen[r]
        elif o != ANY:
            pending[o] += seed * factor[o]
        elif sums.resting and k != ANY:
            inner[PENDING, k] += seed * inner[FACTOR, k]
        elif sums.resting:
            sums.whole[PENDING] += seed
        elif k != ANY:
            weight, settled, own = sums.weight[k], sums.settled[k], seed * inner[FACTOR, k]
            for place in range(len(factor)):
                settled[place] += own * _at_risk(weight[place]) * factor[place]
                share[place] += own * _at_risk(weight[place]) * factor[place]
        else:
            for place in range(len(factor)):
                pending[place] += seed * factor[place]
                share[place] = seed * factor[place] * lines[place]
