"""The likelihoods of turns, for a user's own PyMC model."""

from typing import Any

import pytensor.tensor as pt

from bayesseq.core.ops import shaped
from bayesseq.core.pooling import own_coefficients
from bayesseq.data.turns import Turns
from bayesseq.recurrence.chains import MarkovChain, MixtureTransition
from bayesseq.recurrence.history import History
from bayesseq.recurrence.model import RecurrentMultinomial


def recurrent_multinomial(
    name: str,
    turns: Turns,
    formula: str,
    *,
    beta: Any = None,
    baseline: Any = None,
    repeats: bool = True,
    condition_on: int = 0,
    exogenous: Any = (),
    **kwargs: Any,
) -> Any:
    """Add the speakers of `turns` to the enclosing `pm.Model` as an observed variable.

    Parameters
    ----------
    formula
        The terms, without pooling. `RecurrentMultinomial(turns, formula, baseline=None).design.labels` lists them.
    beta
        A coefficient for each term, or a matrix with a row for each of `turns.session_names`.
    baseline
        A value for each of `turns.speakers`, or a matrix with a row for each session. Absent speakers are ignored.
    **kwargs
        For PyMC, such as `dims`. `observed` defaults to each scored turn's position in `turns.speakers`; with
        `observed=None` the variable is free.
    """
    model = RecurrentMultinomial(
        turns, formula, baseline=None, repeats=repeats, condition_on=condition_on, exogenous=exogenous
    )
    beta, history = own_coefficients(beta, model.design, turns), model.history
    if beta.type.shape[0] > 1:
        history = History(turns, model.design, range(beta.type.shape[1]), history.scored, repeats)
    n, n_sessions = len(turns.speakers), turns.n_sessions
    baseline = pt.as_tensor(pt.zeros(n) if baseline is None else baseline)
    advice = f"Give ({n},) for the speakers, or ({n_sessions}, {n}) by session."
    baseline = shaped("baseline", baseline, (n,) if baseline.ndim < 2 else (n_sessions, n), advice)
    by_seat = baseline[turns.seat_speaker] if baseline.ndim == 1 else baseline[turns.seat_session, turns.seat_speaker]
    return history.likelihood.observe(name, beta, by_seat, **kwargs)


def markov_chain(
    name: str, turns: Turns, *, matrix: Any, order: int = 1, condition_on: int | None = None, **kwargs: Any
) -> Any:
    """Add the speakers of `turns` to the enclosing `pm.Model`, as a Markov chain.

    `matrix` has a column for each of `turns.speakers`, and a row for each sequence of `order` of them, in which the
    latest speaker changes fastest. Other keywords are as for `RecurrentMultinomial`.
    """
    likelihood = MarkovChain(turns, order=order, condition_on=condition_on).likelihood
    return likelihood.observe(name, pt.zeros(1), matrix, **kwargs)


def mixture_transition(
    name: str, turns: Turns, *, weights: Any, matrix: Any, order: int, condition_on: int | None = None, **kwargs: Any
) -> Any:
    """Add the speakers of `turns` to the enclosing `pm.Model`, as a mixture transition distribution.

    `weights` has a share for each lag from 1 to `order`, and `matrix` a row and a column for each of
    `turns.speakers`. Other keywords are as for `RecurrentMultinomial`.
    """
    likelihood = MixtureTransition(turns, order=order, condition_on=condition_on).likelihood
    return likelihood.observe(name, weights, matrix, **kwargs)
