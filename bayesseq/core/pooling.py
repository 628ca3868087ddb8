"""A design's coefficients as parameters: population values, and their deviations across groups of sessions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesseq.core.design import Design
from bayesseq.core.ops import shaped
from bayesseq.core.parameters import Argument, Derived, Parameter, Values
from bayesseq.core.priors import Learned, Prior
from bayesseq.data.base import SessionData
from bayesseq.data.table import encode
from bayesseq.errors import DataError, ModelError, listing, require_choice, suggestion

POOLINGS = ("normal", "student_t", "correlated")
COEFFICIENT_SD = 2.5


@dataclass(frozen=True)
class Coefficients:
    parameters: list[Parameter]
    argument: Argument  # sessions by coefficients, or a single row if nothing is pooled
    derived: list[Derived]
    groups: dict[str, list[str]]  # for each group, every session's level


def coefficients(design: Design, data: SessionData, pooling: str) -> Coefficients:
    """`beta`, and `sd_<group>` and `beta_<group>` for each group, under their default priors."""
    require_choice("pooling", pooling, POOLINGS)
    if pooling != "normal" and not design.pooled:
        raise ModelError(f'pooling="{pooling}" has nothing to act on. Add a term like (x | session) to the formula.')
    n = len(design.coefficients)
    if n == 0:
        return Coefficients([], Argument.zeros(1, 0), [], {})
    spread = np.array([each.spread for each in design.coefficients])
    terms: dict[str, list[int]] = {}
    for position, coefficient in enumerate(design.coefficients):
        for term in dict.fromkeys(coefficient.terms):
            terms.setdefault(term, []).append(position)
    contrasts = pd.factorize(np.array([each.contrast for each in design.coefficients], dtype=object))[0]
    priors = {each: Prior("Normal", mu=0, sigma=COEFFICIENT_SD / each) for each in set(spread)}
    beta = Parameter(
        "beta",
        {"term": design.labels},
        prior=tuple(priors[each] for each in spread),
        unit=1 / np.array([each.magnitude for each in design.coefficients]),
        terms=terms,
        ridge=np.array([bool(each.features) for each in design.coefficients]),
        contrasts=contrasts if contrasts.max() >= 0 else None,
    )
    parameters, derived, groups = [beta], [], {}
    picks = {"beta": np.tile(np.arange(n), (data.n_sessions if design.pooled else 1, 1))}
    for group, positions in design.pooled.items():
        name = "session" if "session" in group else "_".join(group)
        if f"beta_{name}" in picks:
            raise ModelError(f"The formula pools by '{name}' in two ways. Put those terms in one bracket.")
        level_of, levels = group_levels(data, group)
        labels = [design.labels[position] for position in positions]
        along = {f"term_{name}": labels}
        sd = Parameter(
            f"sd_{name}",
            dict(along),
            prior=tuple(Prior("HalfNormal", sigma=1 / each) for each in spread[positions]),
            role="scale",
            support="positive",
            start=0.3 / np.array([design.coefficients[position].magnitude for position in positions]),
        )
        parameters.append(sd)
        prior, cholesky = Prior("Normal", mu=0, sigma=Learned(sd.name)), None
        if pooling == "student_t":
            tails = Prior("Gamma", alpha=2, beta=0.1)
            nu = Parameter(f"nu_{name}", prior=tails, role="scale", support="positive", start=15.0)
            parameters.append(nu)
            prior = Prior("StudentT", nu=Learned(nu.name), mu=0, sigma=Learned(sd.name))
        elif pooling == "correlated" and len(positions) > 1:
            cholesky = f"cholesky_{name}"
            square: dict = along | {f"other_term_{name}": labels}
            lkj = Prior("LKJCorr", eta=2)
            parameters.append(Parameter(cholesky, square, False, prior=lkj, role="scale", support="correlation"))
            derived.append(_correlations(name, cholesky, labels))
        shape = (len(levels), len(positions))
        parameters.append(
            Parameter(
                f"beta_{name}",
                {name: levels, **along},
                headline=False,
                prior=prior,
                role="group",
                mean=("beta", np.broadcast_to(positions, shape)),
                correlation=cholesky,
            )
        )
        picks[f"beta_{name}"] = np.full((data.n_sessions, n), -1)
        picks[f"beta_{name}"][:, positions] = np.arange(shape[0] * shape[1]).reshape(shape)[level_of]
        groups[name] = [levels[level] for level in level_of]
    session = np.arange(data.n_sessions)[:, None] if design.pooled else -1
    return Coefficients(parameters, Argument(picks, session), derived, groups)


def with_intercept(found: Coefficients, prior: Prior, **changes: Any) -> Coefficients:
    """With this prior for any `Intercept`, which starts at its `mu`. `changes` are further ones to `beta`."""
    if not found.parameters or "Intercept" not in (beta := found.parameters[0]).labels:
        return found
    assert isinstance(beta.prior, tuple)
    is_intercept = np.array(beta.labels) == "Intercept"
    priors = tuple(prior if chosen else each for chosen, each in zip(is_intercept, beta.prior, strict=True))
    beta = replace(beta, prior=priors, start=prior.arguments["mu"] * is_intercept, **changes)
    return replace(found, parameters=[beta, *found.parameters[1:]])


def own_coefficients(beta: Any, design: Design, data: SessionData) -> Any:
    """A tensor from a user's own PyMC model, as a matrix with one row or a row for each session."""
    if design.pooled:
        raise ModelError("Pooling belongs to your own priors here. Drop `|`, and give beta a row for each session.")
    n, tensor = len(design.labels), pt.atleast_1d(pt.as_tensor(pt.zeros(0) if beta is None else beta))
    advice = f"Give ({n},) for {listing(design.labels)}, or ({data.n_sessions}, {n}) by session, as beta=."
    return pt.atleast_2d(shaped("beta", tensor, (data.n_sessions, n) if tensor.ndim > 1 else (n,), advice))


def group_levels(data: SessionData, group: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
    """Each session's level of a group, and the levels."""
    parts = []
    for name in group:
        column = data.session_column(name)
        if column is None and any(table.find(name) for table in data.tables.values()):
            raise ModelError(
                f"'{name}' cannot be a group, because it varies within sessions. Use a column of sessions."
            )
        if column is None:
            raise DataError(f"There is no column '{name}' to pool by. {suggestion(name, data.column_names())}")
        codes, levels = encode(column.values)
        if (codes < 0).any():
            raise DataError(f"{column.place(int(np.argmin(codes)))}: the group is missing. Fill it in.")
        parts.append(np.array(levels, dtype=object)[codes])
        if column.name == "session":
            return np.arange(data.n_sessions), data.session_names
    return encode(pd.Series([":".join(each) for each in zip(*parts, strict=True)]))


def _correlations(group: str, cholesky: str, labels: list[str]) -> Derived:
    first, second = np.triu_indices(len(labels), 1)

    def compute(values: Values) -> np.ndarray:
        return (values[cholesky] @ np.swapaxes(values[cholesky], -1, -2))[..., first, second]

    def invert(correlations: np.ndarray) -> Values:
        matrix = np.eye(len(labels))
        matrix[first, second] = matrix[second, first] = np.nan_to_num(correlations)
        try:
            return {cholesky: np.linalg.cholesky(matrix)}
        except np.linalg.LinAlgError:
            raise ModelError(f"corr_{group} in params is no correlation matrix. Give values closer to zero.") from None

    pairs = [f"{labels[a]}, {labels[b]}" for a, b in zip(first, second, strict=True)]
    return Derived(f"corr_{group}", {f"pair_{group}": pairs}, compute=compute, invert=invert)
