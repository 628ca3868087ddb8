"""States' labels are arbitrary: relabelling, and matching states by their emissions."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.errors import ModelError
from bayesseq.hmm.emissions.counted import Counted
from bayesseq.hmm.emissions.numeric import Points

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

SAME_MODE = 0.05  # two modes differ if they disagree about a greater share of the turns


def _places(model: "AbsorbingHMM", p: Parameter, order: np.ndarray) -> tuple[int, np.ndarray] | None:
    """The axis of a parameter that depends on the labels, and the old place of each new element along it."""
    dims = list(p.coords)
    if "state" in dims:
        return dims.index("state") - len(dims), order
    if p.name == "beta_initial":
        return -1, np.arange(p.size).reshape(-1, len(order))[:, order].ravel()
    if not dims or not dims[-1].removeprefix("other_").startswith("term"):
        return None
    labels, own = model.design.labels, {label: place for place, label in enumerate(p.coords[dims[-1]])}
    old = dict(zip(labels, model.moves.relabelled(order), strict=True))
    return -1, np.array([own[labels[old[label]]] for label in own])


def relabel(model: "AbsorbingHMM", values: Values, order: np.ndarray) -> Values:
    """Values with any leading dimensions, in which the new state k is the old state `order[k]`."""
    result = dict(values)
    for p in model.parameters:
        if p.name not in values or (found := _places(model, p, order)) is None:
            continue
        value = values[p.name]
        if p.support == "correlation":
            result[p.name] = np.linalg.cholesky((rows := value[..., found[1], :]) @ rows.mT)
        else:
            result[p.name] = value.take(found[1], axis=found[0])
    return result


def require_symmetric_priors(model: "AbsorbingHMM") -> None:
    """A swap and a rotation generate every relabelling."""
    n = len(model.states)
    for p in model.parameters:
        if isinstance(p.prior, Prior):
            numbers = [np.ravel(value) for value in p.prior.arguments.values() if np.ndim(value)]
            arrays = [np.resize(each, p.shape) for each in numbers]
        else:
            kinds: dict[str, int] = {}
            arrays = [np.reshape([kinds.setdefault(prior.to_json(), len(kinds)) for prior in p.prior], p.shape)]
        for order in (np.r_[1, 0, 2:n], np.roll(np.arange(n), 1)):
            found = _places(model, p, order) if arrays else None
            if found and any((each.take(found[1], axis=found[0]) != each).any() for each in arrays):
                raise ModelError(
                    f"The prior of '{p.name}' treats the states differently, and their labels are arbitrary. "
                    "Give a whole term one prior, or name the states with bs.hmm.Scores."
                )


def signatures(model: "AbsorbingHMM", values: Values) -> np.ndarray:
    """States by numbers, after any leading dimensions, such that alike states lie close together."""
    pieces = []
    for counted in model.channels_of(Counted):
        roots = np.sqrt(values[counted.name] * max(counted.sizes.mean(), 1.0))
        pieces += list(np.moveaxis(roots, -3, 0)) if counted.spec.by else [roots]
    for points in model.channels_of(Points):
        pieces += [(values[points.name] - points.moments[0]) / points.moments[1], np.log(values[f"{points.name}_sd"])]
    return np.concatenate(pieces, axis=-1)


def matching(likeness: np.ndarray) -> np.ndarray:
    """For each row, its own column, so that they are most alike in all."""
    return linear_sum_assignment(np.nan_to_num(likeness), maximize=True)[1]


def align(model: "AbsorbingHMM", draws: Values, reference: Values | None) -> Values:
    own = signatures(model, draws)
    leading, own = own.shape[:-2], own.reshape(-1, *own.shape[-2:])
    guided = reference is not None and all(p.name in reference for c in model.channels for p in c.parameters)
    target = signatures(model, reference).reshape(own.shape[1:]) if reference and guided else own[0]
    for _ in range(1 if guided else 2):
        orders = np.array([matching(each) for each in target @ own.mT])
        target = np.einsum("njk,nkv->jv", np.eye(orders.shape[1])[orders], own, optimize=True) / len(own)
    if (orders == np.arange(orders.shape[1])).all():
        return draws
    result = {name: value.copy() for name, value in draws.items()}
    for order in np.unique(orders, axis=0):
        chosen = (orders == order).all(axis=1).reshape(leading)
        for name, value in relabel(model, {name: each[chosen] for name, each in draws.items()}, order).items():
            result[name][chosen] = value
    return result


def disagreement(smoothed: np.ndarray, other: np.ndarray) -> float:
    """The share of turns that two sets of state probabilities place differently, under the best matching."""
    return float(np.abs(smoothed - other[:, matching(smoothed.T @ other)]).sum() / 2 / len(smoothed))
