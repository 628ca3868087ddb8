"""The terms of relational formulas: those of remstats, and relevent's as presets of them."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesseq.core.covariates import FUNCTIONS, Expansion, Feature
from bayesseq.core.design import TermTable
from bayesseq.core.formula import Factor
from bayesseq.errors import ModelError, listing, require_choice, suggestion
from bayesseq.relational import history as h
from bayesseq.relational import shifts
from bayesseq.relational.board import CELL, RECEIVER, SENDER
from bayesseq.relational.program import Schedule, Statistic, by_seat
from bayesseq.relational.scope import Scope

TERMS = TermTable("relational")
SCALINGS = {"none": h.UNSCALED, "std": h.STD, "prop": h.PROP}
MEMORY_OPTIONS = ("half_life", "window", "weight", "equals")
FOR_PAIRS = "a term of the pair, such as totaldegree_dyad(), average(x), inertia() or sp()"


def _scaling(scope: Scope, scaling: Any, *, prop: bool = False) -> int:
    if scaling not in list(SCALINGS)[: 2 + prop]:
        choices = listing(f'"{name}"' for name in list(SCALINGS)[: 2 + prop])
        raise ModelError(f"{scope.label} has a scaling that is not an option. Use one of {choices}, in quotes.")
    return SCALINGS[scaling]


def _single(scope: Scope, statistic: Statistic) -> Expansion:
    return Expansion([Feature(scope.label, statistic)])


def _counting(make: Callable[..., Statistic], *, prop: bool = True) -> Callable[..., Expansion]:
    """A term that takes the options of memory."""

    def term(
        scope: Scope,
        *,
        scaling: Any = "none",
        half_life: Any = None,
        window: Any = None,
        weight: Any = None,
        equals: Any = None,
    ) -> Expansion:
        memory = scope.memory(half_life, window, weight, equals)
        return _single(scope, make(scope, memory, _scaling(scope, scaling, prop=prop)))

    return term


def _dyad(variant: int, scope: Scope, memory: Any, scaling: int) -> Statistic:
    if variant != h.OUT or scaling == h.PROP:
        scope.require_directed("inertia()")
    if variant == h.BOTH or scaling == h.PROP:
        return Statistic(h.SHARE, (CELL,), variant, h.STD if scaling == h.STD else h.UNSCALED, memory)
    return Statistic(h.COUNT, (CELL,), variant, scaling, memory)


def _degree(variant: int, part: int, scope: Scope, memory: Any, scaling: int) -> Statistic:
    scope.require_directed(FOR_PAIRS)
    return Statistic(h.DEGREE, (part,), variant, scaling, memory)


def _degrees(function: int, scope: Scope, memory: Any, scaling: int) -> Statistic:
    if function == h.SUM and not scope.events.has_group:  # a sum needs no cells, unless the group must be left at 0
        return Statistic(h.DEGREE, (SENDER, RECEIVER), h.BOTH, scaling, memory)
    return Statistic(h.PAIR, (CELL,), function, scaling, memory, (Statistic(h.DEGREE, (SENDER,), h.BOTH, 0, memory),))


def _triad(variant: int | None) -> Callable[..., Expansion]:
    def term(
        scope: Scope,
        *,
        unique: Any = False,
        scaling: Any = "none",
        half_life: Any = None,
        window: Any = None,
        weight: Any = None,
        equals: Any = None,
    ) -> Expansion:
        require_choice("unique", unique, [False, True])
        if variant is not None:
            scope.require_directed("sp()")
        elif scope.events.options["directed"]:
            raise ModelError("sp() is for events with directed=False. Use otp(), itp(), osp() or isp().")
        if unique and half_life is not None:
            raise ModelError(f"{scope.label} counts partners, which do not fade. Use window= instead of half_life=.")
        memory, bits = scope.memory(half_life, window, weight, equals), (variant or 0) + h.UNIQUE * unique
        return _single(scope, Statistic(h.TRIAD, (CELL,), bits, _scaling(scope, scaling), memory))

    return term


def _timing(kind: int, variant: int, part: int) -> Callable[..., Expansion]:
    def term(scope: Scope, *, scaling: Any = "none") -> Expansion:
        if variant != h.BOTH:
            scope.require_directed("recency_continue()")
        return _single(scope, Statistic(kind, (part,), variant, _scaling(scope, scaling)))

    return term


def _rescaled(scope: Scope, expansion: Expansion, scaling: Any) -> Expansion:
    if _scaling(scope, scaling) == h.UNSCALED:
        return expansion
    features = [Feature(f.label, replace(f.payload, scaling=h.STD)) for f in expansion.features]
    return replace(expansion, features=features, symmetric=False)


def _covariate(*parts: int) -> Callable[..., Expansion]:
    def term(scope: Scope, column: Any, *, scaling: Any = "none") -> Expansion:
        if parts in ((SENDER,), (RECEIVER,)):
            scope.require_directed(FOR_PAIRS)
        return _rescaled(scope, scope.side(column, parts), scaling)

    return term


def _of_pair(function: int) -> Callable[..., Expansion]:
    def term(scope: Scope, column: Any, *, scaling: Any = "none") -> Expansion:
        features = []
        for f in scope.side(column, (SENDER,), "actor", numbers=function != h.TIMES).features:
            size = f.spread if function in (h.DISTANCE, h.DIFFERENCE) else f.magnitude
            sizes = (f.spread * size, size**2) if function == h.TIMES else (f.spread, size)
            features.append(Feature(f.label, Statistic(h.PAIR, (CELL,), function, sources=(f.payload,)), *sizes))
        return _rescaled(scope, Expansion(features), scaling)

    return term


@TERMS.add
def difference(scope: Scope, column: Any, *, absolute: Any = True, scaling: Any = "none") -> Expansion:
    require_choice("absolute", absolute, [True, False])
    if not absolute:
        scope.require_directed("the absolute difference")
    return _of_pair(h.DISTANCE if absolute else h.DIFFERENCE)(scope, column, scaling=scaling)


@TERMS.add
def same(scope: Scope, column: Any) -> Expansion:
    return _single(scope, Statistic(h.PAIR, (CELL,), h.SAME, sources=(scope.codes(column),)))


@TERMS.add
def event(scope: Scope, column: Any) -> Expansion:
    return scope.context(Factor(column) if isinstance(column, str) else column)


@TERMS.add
def pshift(scope: Scope, *names: Any) -> Expansion:
    directed = scope.events.options["directed"]
    known = shifts.DIRECTED | shifts.OF_SENDERS if directed else shifts.UNDIRECTED
    features = []
    for name in names or [""]:
        if name not in known:
            raise ModelError(
                f'{scope.label} is not a shift. Write it like pshift("AB-BA"). Choose from: {listing(known, 20)}.'
            )
        parts = (SENDER,) if name in shifts.OF_SENDERS else (SENDER, RECEIVER, CELL)
        label = f'pshift("{name}")' if len(names) > 1 else scope.label
        features.append(Feature(label, Statistic(h.PSHIFT, parts, known[name])))
    return Expansion(features)


@TERMS.add
def to_everyone(scope: Scope) -> Expansion:
    events = scope.events
    if not events.has_group:
        raise ModelError("to_everyone() needs events to the whole group. Pass everyone= or broadcast= to bs.Events.")
    ones = np.ones(events.n_sessions)
    group = Schedule(np.arange(events.n_sessions), -np.inf * ones, events.sizes, ones)
    return _single(scope, Statistic(h.GIVEN, (RECEIVER,), name="everyone", data=group))


@TERMS.add
def self_loop(scope: Scope) -> Expansion:
    if scope.events.options["self_loops"] != "keep":
        raise ModelError('self_loop() needs events to oneself. Pass self_loops="keep" to bs.Events.')
    loops = by_seat(scope.events, scope.events.seat_session >= 0, diagonal=True)
    return _single(scope, Statistic(h.GIVEN, (CELL,), name="loop", data=loops))


def _preset(name: str, *args: Any, **options: Any) -> Callable[..., Expansion]:
    return lambda scope: TERMS.built_in[name](scope, *args, **options)


def _relevent_degree(variant: int, part: int) -> Callable[..., Expansion]:
    return lambda scope: _single(scope, _degree(variant, part, scope, scope.memory(), h.RELEVENT_PROP))


def _built_in() -> dict[str, Callable[..., Any]]:
    actors, functions = {"sender": SENDER, "receiver": RECEIVER}, {"min": h.MINIMUM, "max": h.MAXIMUM}
    table = {
        "inertia": _counting(partial(_dyad, h.OUT)),
        "reciprocity": _counting(partial(_dyad, h.IN)),
        "past_interaction": _counting(partial(_dyad, h.BOTH), prop=False),
        "totaldegree_dyad": _counting(partial(_degrees, h.SUM)),
        "degree_diff": _counting(partial(_degrees, h.DISTANCE)),
        **{f"degree_{name}": _counting(partial(_degrees, function)) for name, function in functions.items()},
        "otp": _triad(h.FIRST_OUT),
        "itp": _triad(h.SECOND_OUT),
        "osp": _triad(h.FIRST_OUT | h.SECOND_OUT),
        "isp": _triad(0),
        "sp": _triad(None),
        "rrank_send": _timing(h.RANK, h.OUT, CELL),
        "rrank_receive": _timing(h.RANK, h.IN, CELL),
        "recency_continue": _timing(h.LAST, h.BOTH, CELL),
        "send": _covariate(SENDER),
        "receive": _covariate(RECEIVER),
        "tie": _covariate(CELL),
        "average": _of_pair(h.AVERAGE),
        "minimum": _of_pair(h.MINIMUM),
        "maximum": _of_pair(h.MAXIMUM),
        "both": _of_pair(h.TIMES),
    }
    for role, part in actors.items():
        for name, variant in {"out": h.OUT, "in": h.IN, "total": h.BOTH}.items():
            table[f"{name}degree_{role}"] = _counting(partial(_degree, variant, part))
        for name, variant in {"send": h.OUT, "receive": h.IN}.items():
            table[f"recency_{name}_{role}"] = _timing(h.LAST, variant, part)
    table |= {re.sub("_(.)", lambda letter: letter[1].upper(), name): term for name, term in table.items()}
    table |= {f"ps{name.replace('-', '')}": _preset("pshift", name) for name in shifts.DIRECTED | shifts.OF_SENDERS}
    table |= {f"PS{name}": _preset("pshift", name) for name in shifts.DIRECTED}
    for role, part in {"Snd": SENDER, "Rec": RECEIVER}.items():
        for name, variant in {"NOD": h.OUT, "NID": h.IN, "NTDeg": h.BOTH}.items():
            table[name + role] = _relevent_degree(variant, part)
    return table | {
        "FrPSndSnd": _preset("inertia", scaling="prop"),
        "FrRecSnd": _preset("reciprocity", scaling="prop"),
        "RRecSnd": _preset("rrank_receive"),
        "RSndSnd": _preset("rrank_send"),
        **{f"{name.upper()}Snd": _preset(name) for name in ("otp", "itp", "osp", "isp")},
        "CovSnd": table["send"],
        "CovRec": table["receive"],
        "CovInt": _covariate(SENDER, RECEIVER),
        "CovEvent": table["tie"],
        "FESnd": _preset("CovSnd", "actor"),
        "FERec": _preset("CovRec", "actor"),
        "FEInt": _preset("CovInt", "actor"),
    }


TERMS.built_in.update(_built_in())


def register_term(name: str, statistic: Callable[..., Any]) -> None:
    """Add a term to relational formulas.

    `statistic` takes the matrix of past events (senders by receivers, in the order of the session's roster) and the
    term's own arguments, and returns a matrix of the same shape. The term also takes the options of `inertia()`.

    >>> register_term("mutual", lambda counts: np.minimum(counts, counts.T))

    Then `mutual(half_life=20)` is a term. A saved fit holds only its name, so register it again before `bs.load`.
    """

    def term(scope: Scope, *args: Any, scaling: Any = "none", **options: Any) -> Expansion:
        memory = scope.memory(**{key: options.pop(key) for key in MEMORY_OPTIONS if key in options})
        function = partial(_called, statistic, args, options)
        return _single(
            scope, Statistic(h.CUSTOM, (CELL,), 0, _scaling(scope, scaling), memory, name=scope.label, data=function)
        )

    TERMS.register(name, term)


def _called(statistic: Callable[..., Any], args: Any, options: Any, counts: np.ndarray) -> Any:
    return statistic(counts, *args, **options)


def expand(scope: Scope, factor: Any) -> Expansion:
    """A term, or else a column of the events or sessions."""
    if not isinstance(factor, Factor):
        raise ModelError(f"Expected a term or a column in the formula, and found {factor!r}. Write it without quotes.")
    scope, events = replace(scope, label=str(factor)), scope.events
    is_column = not factor.is_call and any(table.find(factor.name) for table in events.tables.values())
    if factor.name == "FEtype":
        raise ModelError(
            'Types are marks, not choices, so FEtype has no meaning. Use weight=type, equals="..." in a term.'
        )
    if factor.is_call and factor.name in FUNCTIONS:
        return scope.context(factor)
    if factor.is_call or (factor.name in TERMS and not is_column):
        return TERMS.call(factor, scope)
    if not is_column and factor.name != "session":
        known = [*TERMS.built_in, *TERMS.registered, *events.column_names()]
        raise ModelError(
            f"'{factor}' is neither a term nor a column. {suggestion(factor.name, known)} "
            "A term of your own must first be registered with bayesseq.relational.register_term()."
        )
    return scope.context(factor)
