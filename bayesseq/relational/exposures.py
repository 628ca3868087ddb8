"""The sum of an interval likelihood, which needs only how long each distinct row of statistics was at risk.

A row is a lasting pattern plus a transient one (the intercept and any shift), so a session's expected number of events
is a bilinear form in their weights. The tape, run backwards, gives its matrix of exposures.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.relational import tape
from bayesseq.relational.board import INTERVAL, TRANSIENT, EventIndex, add_times, dot, fill
from bayesseq.relational.dense import normalise
from bayesseq.relational.kernels import add_by_coefficient, term_coefficients

ROUNDING = 1e-12  # of the running sums, as a share of a session's whole exposure
MOST_SIZE = 4  # numbers for each entry of the tape, beyond which the tape is cheaper


class Exposures(NamedTuple):
    coefficient_term: np.ndarray
    multiplier: np.ndarray
    offset: np.ndarray
    observed: np.ndarray  # sessions by terms: the sums over the events
    lasting_terms: np.ndarray
    sizes: np.ndarray  # by session: its lasting and transient patterns, and where its numbers start
    numbers: np.ndarray  # for each session: terms by lasting patterns, exposures, and transient patterns by terms


@kernel
def forward(beta: np.ndarray, index: Exposures) -> tuple[np.ndarray, np.ndarray]:
    """The total, and its gradient."""
    theta = term_coefficients(beta, index.coefficient_term, index.multiplier, index.offset)
    total, d_beta, d_theta, terms = np.zeros(1), np.zeros(beta.shape), np.empty(theta.shape[1]), index.lasting_terms
    scratch = np.empty((5, index.sizes[:, :2].max()))
    for s in range(len(theta)):
        n, k, first = index.sizes[s]
        x, exposure = index.numbers[first:], index.numbers[first + len(terms) * n :]
        rows, logit, weight, mass = exposure[k * n :], scratch[0, :n], scratch[1, :n], scratch[2, :n]
        fill(logit, 0.0)
        for place in range(len(terms)):
            add_times(logit, theta[s, terms[place]], x[place * n :])
        for c in range(k):
            scratch[3, c] = dot(theta[s], rows[c * len(d_theta) :])
        scale = np.exp(normalise(logit, weight) + normalise(scratch[3, :k], scratch[4, :k]))
        total[0] += dot(theta[s], index.observed[s])
        fill(mass, 0.0)
        fill(d_theta, 0.0)
        add_times(d_theta, 1.0, index.observed[s])
        for c in range(k):
            expected = scale * scratch[4, c] * dot(weight, exposure[c * n :])
            total[0] -= expected
            add_times(d_theta, -expected, rows[c * len(d_theta) :])
            add_times(mass, scale * scratch[4, c], exposure[c * n :])
        for p in range(n):
            mass[p] *= weight[p]
        for place in range(len(terms)):
            d_theta[terms[place]] -= dot(mass, x[place * n :])
        add_by_coefficient(d_beta, s, d_theta, index.coefficient_term, index.multiplier)
    return total, d_beta


@kernel
def backward(cotangent: np.ndarray, beta: np.ndarray, index: Exposures, d_beta: np.ndarray) -> tuple[np.ndarray]:
    result = np.zeros(beta.shape)
    if cotangent[0]:
        add_times(result.ravel(), cotangent[0], d_beta.ravel())
    return (result,)


score = Score(forward, backward, Exposures, arguments=(2,), work=(2,))


@kernel(_nrt=False)
def _unwind(changes: np.ndarray, d_sums: np.ndarray) -> None:
    tape.unwind(changes, d_sums)


def total(index: EventIndex) -> tuple[Score, Exposures] | None:
    """For `Likelihood.total`, if the model is timed, has a tape, and gains by it."""
    bounds = index.tape_bounds
    if not (index.settings[INTERVAL] and len(bounds) and len(index.terms)):
        return None
    lasting = np.flatnonzero(index.features[index.terms[:, 1], TRANSIENT] == 0)
    transient = [np.unique(lifts[lifts > 0]) for lifts in np.split(index.tape_lifts, bounds[1:-1, tape.LIFTS])]
    size = np.diff(bounds[:, tape.PATTERNS]) @ [len(lasting) + len(each) for each in transient]
    if size > min(MOST_SIZE * bounds[-1].sum(), 2e7):
        return None
    observed, sizes, numbers = zip(
        *(_session(index, s, lasting, each) for s, each in enumerate(transient)), strict=True
    )
    starts = np.cumsum([0, *map(len, numbers)])[:-1]
    tables = np.array(observed), lasting, np.column_stack([sizes, starts]), np.concatenate(numbers)
    return score, Exposures(index.coefficient_term, index.multiplier, index.offset, *tables)


def _session(
    index: EventIndex, s: int, lasting: np.ndarray, transient: np.ndarray
) -> tuple[np.ndarray, tuple[int, int], np.ndarray]:
    own = [slice(*each) for each in index.tape_bounds[s : s + 2].T]
    n, changes = own[tape.PATTERNS].stop - own[tape.PATTERNS].start, index.tape_changes[own[tape.CHANGES]]
    x = np.zeros((n, len(index.terms)))
    x[tuple(index.tape_entries[own[tape.ENTRIES]].T)] = index.tape_values[own[tape.ENTRIES]]
    states, reads = index.tape_states[own[tape.STATES]], index.tape_reads[own[tape.READS]]
    time = np.bincount(index.tape_waits[own[tape.WAITS], 1], index.tape_weights[own[tape.WAITS]], len(states))
    (slot, lift), time = np.concatenate([states, reads[:, :2]]).T, np.append(time, time[reads[:, 2]])
    exposure = np.empty((len(transient), n))
    for row, pattern in zip(exposure, transient, strict=True):
        signs = (index.tape_lifts[own[tape.LIFTS]] == pattern) @ np.array([1.0, -1.0, -1.0, 1.0])
        d_sums = np.bincount(slot, time * signs[lift], n + 3 * len(changes))
        _unwind(changes, d_sums)
        row[:] = d_sums[:n]
    exposure[:, 0] = 0.0
    exposure[exposure < ROUNDING * time[: len(states)].sum()] = 0.0
    used = exposure.any(axis=0)
    observed = np.bincount(index.tape_events[own[tape.EVENTS], 1:].ravel(), minlength=n) @ x
    numbers = [x[np.ix_(used, lasting)].T, exposure[:, used], x[transient]]
    return observed, (int(used.sum()), len(transient)), np.concatenate([each.ravel() for each in numbers])
