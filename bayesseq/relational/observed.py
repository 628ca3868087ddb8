"""The observed value and its likelihood.

The value has a row for each unit: any wait, and then each event's sender and receiver, padded with -1.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesseq.core.ops import Likelihood
from bayesseq.errors import DataError, ModelError, require_memory
from bayesseq.relational import exposures, kernels
from bayesseq.relational.index import NESTED, EventIndex
from bayesseq.relational.ledgers import with_ledgers
from bayesseq.relational.process import Process
from bayesseq.relational.taping import with_tapes


def likelihood(process: Process) -> Likelihood:
    """Its argument has one row. `dataclasses.replace` gives it one for each session."""

    def draw(arguments: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        return _value_of(process, *process.simulate(arguments, rng, to_end=False)[1:3])

    value, index = _value_of(process, process.pairs, process.events.times), _compiled(process.recording[0])
    total, shapes = exposures.total(index) or (kernels.total_score, index), ((1, len(index.coefficient_term)),)
    return Likelihood(kernels.score, shapes, value, index, partial(_index_of, process), draw, total)


def null(process: Process, index: EventIndex) -> tuple[float, float]:
    """With all candidates alike: the greatest log-likelihood, and for waiting times the log rate that gives it."""
    index, zeros = index._replace(offset=0 * index.offset), np.zeros((1, len(index.coefficient_term)))
    whole, n = kernels.forward(zeros, index)[0].sum(), len(process.rows)
    if not process.interval:
        return float(whole), 0.0
    choices = kernels.forward(zeros, index._replace(waits=0 * index.waits))[0].sum() if index.settings[NESTED] else 0.0
    if not choices > whole:
        raise ModelError('No time passes while the scored events are observed. Use timing="ordinal".')
    log_rate = np.log(n / (choices - whole))
    return float(choices + n * (log_rate - 1)), float(log_rate)


def _compiled(index: EventIndex) -> EventIndex:
    return with_tapes(with_ledgers(index))


def _slots(process: Process) -> tuple[np.ndarray, np.ndarray]:
    """Where each scored event's sender and receiver lie in the value."""
    unit = np.repeat(np.arange(len(process.unit_rows)), process.unit_sizes)
    return unit[:, None], process.interval + 2 * (process.rows - process.unit_rows[unit])[:, None] + np.arange(2)


def _value_of(process: Process, pairs: np.ndarray, times: np.ndarray) -> np.ndarray:
    rows, shape = process.unit_rows, (len(process.unit_rows), process.interval + 2 * process.unit_sizes.max())
    require_memory(8 * shape[0] * shape[1], "The largest simultaneous set", 'Use broadcast=, or ties="order".')
    value = np.full(shape, -1.0 if process.interval else -1)
    value[_slots(process)] = pairs[process.rows]
    if process.interval:
        session = process.events.session_of[rows]
        opens = rows == process.first_rows[session]
        value[:, 0] = times[rows] - np.where(opens, process.starts[session], times[rows - 1])
    return value


def _index_of(process: Process, value: np.ndarray) -> EventIndex:
    events, given = process.events, value[_slots(process)]
    limits = events.sizes[events.session_of[process.rows], None] + [0, events.has_group]
    if not ((given >= 0) & (given < limits) & (given == np.round(given))).all():
        raise DataError("The value names an actor who is not on the roster. Give places on it, counting from 0.")
    if process.interval and not ((value[:, 0] >= 0) & (value[:, 0] < 1e300 / len(value))).all():
        raise DataError("The value has a wait that is negative or not finite. Correct it.")
    pairs, times = process.pairs.copy(), events.times.copy()
    pairs[process.rows] = given
    for s in range(events.n_sessions if process.interval else 0):
        units = slice(*process.unit_starts[s : s + 2])
        steps = process.starts[s] + np.cumsum(value[units, 0])
        times[process.first_rows[s] : events.starts[s + 1]] = np.repeat(steps, process.unit_sizes[units])
    return _compiled(process.record(pairs, times, np.maximum(events.end, times[events.starts[1:] - 1]))[0])
