"""The tie-oriented and the actor-oriented relational event model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from bayesseq.core.covariates import ColumnValues, Expansion, Feature
from bayesseq.core.design import Design, make_design
from bayesseq.core.formula import Factor, parse
from bayesseq.core.priors import Prior
from bayesseq.data.events import Events
from bayesseq.errors import ModelError, listing
from bayesseq.relational.base import EventModel
from bayesseq.relational.history import STD, STD_OF_SENDERS
from bayesseq.relational.program import Statistic, of_senders_alone
from bayesseq.relational.scope import Scope
from bayesseq.relational.terms import expand


def _same_for_all(features: Sequence[Feature]) -> bool:
    return all(isinstance(f.payload, ColumnValues) or not f.payload.parts for f in features)


def _design(
    model: EventModel,
    formula: str,
    read: Callable[[Factor], Expansion],
    cancels: Callable[[Sequence[Feature]], bool] | None,
) -> Design:
    """Where nothing cancels, there is an intercept."""
    has_intercept = parse(formula).intercept is not False  # it takes up the mean of fixed effects
    design = make_design(
        formula,
        read,
        intercept=cancels is None,
        cancels=cancels or (lambda features: has_intercept and not features),
        offsets=True,
        left_out=model.learned.get("left_out", []),
    )
    offsets = [read(each).features for each in design.offsets]
    if any(len(each) != 1 or (cancels and cancels(each)) for each in offsets):
        raise ModelError("An offset must be one number that does not cancel, as in offset(tie(log(w))). Rewrite it.")
    return replace(design, offsets=[each[0] for each in offsets])


class RelationalEvents(EventModel):
    """Which pair has the next event: each has a rate, whose log is linear in the terms (Butts's tie-oriented model).

    Parameters
    ----------
    events
        The data.
    formula
        Terms such as `RRecSnd + pshift("AB-BA") + send(teacher) + (inertia() | session)`.
    timing
        "ordinal" models the order of events. "interval" models the waits too, and has an intercept.
    pooling
        The distribution of the effects in `(terms | group)`.
    priors, ridge
        Priors by label, term or variable, and a ridge penalty as a number or a dict.
    condition_on
        So many leading events of each session build history and are not scored.
    read_at
        For windows and recencies in an interval model. With "start", a window's edge splits the wait and recency is
        counted back from the latest event. "end" reads both at the end of the wait, as remstats does, which is biased.
    """

    nested = False

    def __init__(
        self,
        events: Events,
        formula: str,
        *,
        timing: Literal["ordinal", "interval"] = "ordinal",
        pooling: Literal["normal", "student_t", "correlated"] = "normal",
        priors: Mapping[str, Prior] | None = None,
        ridge: float | Mapping[str, float] | None = None,
        condition_on: int = 0,
        read_at: Literal["start", "end"] = "start",
    ) -> None:
        super().__init__(
            events,
            formula=formula,
            timing=timing,
            pooling=pooling,
            priors=priors,
            ridge=ridge,
            condition_on=condition_on,
            read_at=read_at,
        )

    def read_design(self, scope: Scope) -> Design:
        return _design(self, self.options["formula"], partial(expand, scope), None if self.interval else _same_for_all)


class ActorOriented(EventModel):
    """Who sends next, and then whom that sender chooses (Stadtfeld and Block's actor-oriented model).

    Parameters
    ----------
    sender
        Terms of the sender alone, such as `send(x) + outdegree_sender() + pshift("AB-B")`. With `timing="interval"`
        they give each actor's rate, and there is an intercept.
    receiver
        Terms that vary with the receiver, such as `inertia() + reciprocity() + same(x)`.

    The other parameters are those of `RelationalEvents`. No term can be in both parts, so labels need no prefix.
    """

    nested = True

    def __init__(
        self,
        events: Events,
        sender: str = "1",
        receiver: str = "1",
        *,
        timing: Literal["ordinal", "interval"] = "ordinal",
        pooling: Literal["normal", "student_t", "correlated"] = "normal",
        priors: Mapping[str, Prior] | None = None,
        ridge: float | Mapping[str, float] | None = None,
        condition_on: int = 0,
        read_at: Literal["start", "end"] = "start",
    ) -> None:
        shared: dict[str, Any] = {"pooling": pooling, "priors": priors, "ridge": ridge, "read_at": read_at}
        super().__init__(events, sender=sender, receiver=receiver, timing=timing, condition_on=condition_on, **shared)

    def read_design(self, scope: Scope) -> Design:
        if not self.data.options["directed"]:
            raise ModelError("Undirected events have no sender who chooses. Use bs.RelationalEvents.")

        def read(factor: Factor) -> Expansion:
            expansion = expand(scope, factor)
            return replace(expansion, features=list(map(_within_its_part, expansion.features)))

        sending = _design(self, self.options["sender"], read, None if self.interval else _same_for_all)
        choosing = _design(self, self.options["receiver"], read, of_senders_alone)
        products = [*(c.features for c in sending.coefficients), *([f] for f in sending.offsets)]
        if wrong := [":".join(f.label for f in each) for each in products if not of_senders_alone(each)]:
            raise ModelError(
                f"{listing(wrong)} varies with the receiver, so sender= cannot use it. Move it to receiver=."
            )
        if wrong := [c.label for c in choosing.coefficients if of_senders_alone(c.features) and not c.implied]:
            raise ModelError(
                f"{listing(wrong)}: not identified, because it cancels from the choice of receiver. "
                "Move it to sender=, or multiply it by a term that varies."
            )
        every = sending.coefficients + [c for c in choosing.coefficients if not of_senders_alone(c.features)]
        pooled = {group: list(positions) for group, positions in sending.pooled.items()}
        for group, positions in choosing.pooled.items():
            own = [
                every.index(choosing.coefficients[each]) for each in positions if choosing.coefficients[each] in every
            ]
            pooled[group] = pooled.get(group, []) + own
        return Design(every, pooled, sending.offsets + choosing.offsets)

    def assumptions(self) -> list[str]:
        parts = [f"{part} part: {self.options[part]}" for part in ("sender", "receiver")]
        note = ["in the receiver part, main effects of the sender alone cancel, and are left out"]
        return parts + note * ("*" in self.options["receiver"]) + super().assumptions()


def _within_its_part(feature: Feature) -> Feature:
    """`scaling="std"` runs over the senders, or over one sender's candidates."""
    if not isinstance(own := feature.payload, Statistic) or own.scaling != STD:
        return feature
    within = replace(own, scaling=STD_OF_SENDERS) if of_senders_alone([feature]) else replace(own, by_row=True)
    return replace(feature, payload=within)
