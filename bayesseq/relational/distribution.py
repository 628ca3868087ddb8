"""The relational likelihoods, for a user's own PyMC model."""

from dataclasses import replace
from typing import Any

from bayesseq.core.pooling import own_coefficients
from bayesseq.data.events import Events
from bayesseq.relational.base import EventModel
from bayesseq.relational.models import ActorOriented, RelationalEvents


def relational_events(
    name: str,
    events: Events,
    formula: str,
    *,
    beta: Any,
    timing: Any = "ordinal",
    condition_on: int = 0,
    read_at: Any = "start",
    **kwargs: Any,
) -> Any:
    """Add `events` to the enclosing `pm.Model` as an observed variable.

    Parameters
    ----------
    formula
        The terms, without pooling. `RelationalEvents(events, formula, timing=).design.labels` lists them.
    beta
        A coefficient for each term, or a matrix with a row for each of `events.session_names`.
    **kwargs
        For PyMC, such as `dims`. `observed` defaults to a row for each event or simultaneous set: any wait, and then
        each sender's and receiver's place on the roster, padded with -1. With `observed=None` the variable is free.
    """
    model = RelationalEvents(events, formula, timing=timing, condition_on=condition_on, read_at=read_at)
    return _observe(name, model, beta, kwargs)


def actor_oriented(
    name: str,
    events: Events,
    sender: str = "1",
    receiver: str = "1",
    *,
    beta: Any,
    timing: Any = "ordinal",
    condition_on: int = 0,
    read_at: Any = "start",
    **kwargs: Any,
) -> Any:
    """As `RelationalEvents`. `beta` holds the sender part's coefficients, and then the receiver part's."""
    model = ActorOriented(events, sender, receiver, timing=timing, condition_on=condition_on, read_at=read_at)
    return _observe(name, model, beta, kwargs)


def _observe(name: str, model: EventModel, beta: Any, options: dict[str, Any]) -> Any:
    matrix = own_coefficients(beta, model.design, model.data)
    return replace(model.likelihood, shapes=(matrix.type.shape,)).observe(name, matrix, **options)
