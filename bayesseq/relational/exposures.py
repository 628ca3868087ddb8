"""The sum of an interval likelihood, which needs only how long each distinct row of statistics was at risk.

A row is a lasting pattern plus a transient one (the intercept and any shift), so a session's expected number of events
is a bilinear form in their weights. The tape, run backwards, gives its matrix of exposures.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import in_place, kernel
from bayesseq.core.ops import Score
from bayesseq.core.vectormath import add_times, dot, fill
from bayesseq.relational.board import TRANSIENT
from bayesseq.relational.index import INTERVAL, EventIndex, Ledger, Tape, piece
from bayesseq.relational.kernels import add_by_coefficient, scaled, term_coefficients
from bayesseq.relational.sheet import normalise
from bayesseq.relational.tape import unwind

ROUNDING = 1e-12  # of the running sums, as a share of a session's whole exposure
MOST_SIZE = 8  # numbers for each entry of the tape, beyond which the tape is cheaper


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


score = Score(forward, scaled, Exposures, arguments=(2,), work=(2,))


@in_place
def _unwind(line_starts: np.ndarray, steps: np.ndarray, d_sums: np.ndarray) -> None:
    unwind(line_starts, steps, d_sums)


def total(index: EventIndex) -> tuple[Score, Exposures] | None:
    """For `Likelihood.total`, if the model is timed, has a tape, and gains by it."""
    if not (index.settings[INTERVAL] and len(index.tape_bounds) and len(index.terms)):
        return None
    lasting = np.flatnonzero(index.features[index.terms[:, 1], TRANSIENT] == 0)
    pieces = [(piece(index, Ledger, s), piece(index, Tape, s)) for s in range(len(index.sessions) - 1)]
    size = sum(int(tape.line_starts[0]) * (len(lasting) + len(ledger.rows) - 1) for ledger, tape in pieces)
    if size > min(MOST_SIZE * (len(index.tape_steps) + len(index.tape_reads) + len(index.tape_entries)), 2e7):
        return None
    sizes, numbers = zip(*(_session(*each, lasting) for each in pieces), strict=True)
    starts, observed = np.cumsum([0, *map(len, numbers)])[:-1], index.tape_observed.reshape(len(pieces), -1)
    tables = observed, lasting, np.column_stack([sizes, starts]), np.concatenate(numbers)
    return score, Exposures(index.coefficient_term, index.multiplier, index.offset, *tables)


def _session(ledger: Ledger, tape: Tape, lasting: np.ndarray) -> tuple[tuple[int, int], np.ndarray]:
    n, n_terms = tape.line_starts[0], len(tape.observed)
    x = np.zeros((n_terms, n))
    x[np.repeat(np.arange(n_terms), np.diff(tape.term_starts)), tape.entries] = tape.values
    lift, time = np.repeat(np.arange(len(ledger.lifts)), np.diff(tape.lift_starts)), tape.exposure[tape.reads[:, 1]]
    exposure = np.empty((len(ledger.rows) - 1, n))
    for row, own in enumerate(exposure, 1):
        signs = (ledger.lifts == row) @ np.array([1.0, -1.0, -1.0, 1.0])
        d_sums = np.bincount(tape.reads[:, 0], time * signs[lift], tape.line_starts[-1])
        _unwind(tape.line_starts, tape.steps, d_sums)
        own[:] = d_sums[:n]
    exposure[:, 0] = 0.0
    exposure[exposure < ROUNDING * tape.exposure.sum()] = 0.0
    used = exposure.any(axis=0)
    numbers = [x[np.ix_(lasting, used)], exposure[:, used], ledger.rows[1:]]
    return (int(used.sum()), len(exposure)), np.concatenate([each.ravel() for each in numbers])
