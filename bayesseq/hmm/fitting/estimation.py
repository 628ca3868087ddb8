"""The HMM's part in a fit: the search and its verdicts, and the curvature of many emission parameters."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError
from bayesseq.hmm import statistics
from bayesseq.hmm.emissions.counted import Counted
from bayesseq.hmm.emissions.numeric import Points
from bayesseq.hmm.fitting.em import FAINT_COUNT, SEPARATED_SD
from bayesseq.hmm.fitting.search import NEAR, Search
from bayesseq.hmm.kernels import likelihood
from bayesseq.hmm.process import Process
from bayesseq.inference import bulk, geometry, point
from bayesseq.inference.identify import FAINT_RIDGE
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

MOST_DENSE = 300  # emission parameters in a dense Hessian


def require_whole_sessions(model: "AbsorbingHMM") -> None:
    if model.data.history.any():
        raise ModelError("An HMM is fitted to sessions from their first turn. Fit the earlier part, and predict this.")


def search(
    model: "AbsorbingHMM", method: str, rng: np.random.Generator, warm: Values | None
) -> tuple[list[Values], dict[str, Any]]:
    require_whole_sessions(model)
    is_point, needed = method in ("mle", "map"), [p.name for p in model.unpooled.default_parameters]
    warm = warm if warm and all(name in warm for name in needed) else None
    found = Search(model, method if is_point else "draws", rng).run(warm)
    best, near = found.modes[0], found.near
    starts = [found.values(mode) for mode in (near if method in ("nuts", "tempering") else near[:1])]
    direction, far = found.separation(starts[0])
    hits = f"the best found {best.hits} times" if best.hits > 1 else "the best found once"
    others = f", the next {best.value - found.modes[1].value:.1f} nats lower" if len(found.modes) > 1 else ""
    record: dict[str, Any] = {
        "modes": [{"below_best": best.value - mode.value, "hits": mode.hits} for mode in found.modes],
        "remarks": [f"modes: {len(found.modes)} from {found.n_climbs} climbs, {hits}{others}"],
        "direction": {"beta": direction},
        "warnings": [],
    }
    if len(near) > 1:
        how = "chains start in each, and do not weigh them" if method == "nuts" else "this fit starts from the best"
        record["remarks"].append(f"{len(near)} modes lie within {NEAR:.0f} nats: {how}; see bs.hmm.stability(fit)")
    if warm is None:
        if best.hits == 1 and len(model.states) > 1:
            record["warnings"].append(
                f"The best of {len(found.modes)} modes was found only once, so a better one may exist. "
                f"Try starts={4 * model.options['starts']}, or fewer states."
            )
        arguments = found.model.arguments_at(starts[0])
        record["doubts"] = statistics.length_doubts(found.model, arguments, rng)
        record["remarks"] += statistics.outcome_remarks(Process(found.model, arguments))
    return [far] if method == "mle" else starts, record


def _expected(model: "AbsorbingHMM", values: Values) -> Values:
    """Each emission parameter's information if the states were seen: for a probability, its expected count."""
    arguments = model.arguments_at(values)
    found = likelihood.sweep(tuple(arguments), model.index, np.ones(model.data.n_sessions), False)
    totals = {name: np.zeros(values[name].shape) for name in model.arguments[3].picks if name}
    model.arguments[3].add_gradient(arguments[3] * found.gradients[3], totals)
    time = found.time[:, None] + 1
    for channel in model.channels_of(Points):
        sd = values[f"{channel.name}_sd"]
        totals |= {channel.name: time / sd**2, f"{channel.name}_sd": np.broadcast_to(2 * time, sd.shape)}
    return totals


def _information(posterior: Posterior, start: np.ndarray, *, prior: bool, jacobian: float) -> Values | None:
    """None where there are few enough emission parameters for the usual curvature."""
    model: Any = posterior.model
    if sum(p.size for channel in model.channels for p in channel.parameters) <= MOST_DENSE:
        return None
    values = posterior.constrain(start)
    found = _expected(model, values)
    for p in model.parameters:
        if p.name in found and p.support == "simplex":
            added = jacobian + prior * (np.resize(p.prior.arguments["a"], p.shape) - 1)
            found[p.name] = values[p.name] * (found[p.name] + added).sum(axis=-1, keepdims=True)
    smoothed = model.process(values).smoothed
    for channel in model.channels_of(Counted):
        lost = _lost(channel, values[channel.name], smoothed * (1 - smoothed))
        found[channel.name] = np.maximum(found[channel.name] - lost, found[channel.name] / 3)
    return found


def _lost(channel: Counted, table: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """Roughly, the information on each probability that doubt about the states takes away: its score's variance."""
    sizes, counts, lost = channel.sizes[:, None], channel.counts.astype(float), []
    for group, chances in enumerate(table.reshape(-1, *table.shape[-2:])):
        weight = doubt * (channel.groups[0] == group)[:, None]
        cross, squares = (weight * sizes).T @ counts, (weight * sizes**2).sum(axis=0)[:, None]
        lost.append(weight.T @ counts**2 - 2 * chances * cross + chances**2 * squares)
    return np.reshape(lost, table.shape)


def find_transport(posterior: Posterior, start: np.ndarray) -> Transport:
    information = _information(posterior, start, prior=True, jacobian=1.0)
    if information is None:
        return geometry.find_transport(posterior, start)
    return bulk.find_transport(posterior, start, information)


def find_point(posterior: Posterior, start: np.ndarray, *, prior: bool, fixed: np.ndarray) -> point.Point:
    """Faint penalties keep zero probabilities and separated coefficients finite."""
    model: Any = posterior.model
    plain, ridge = posterior.density(prior=prior, jacobian=FAINT_COUNT), np.zeros(len(start))
    for name in posterior.coordinates.keys() & {"beta", "beta_initial"} if not prior else ():
        places = posterior.coordinates[name]
        ridge[places] = FAINT_RIDGE / posterior.unit[places] ** 2

    def density(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = plain(position)
        return value - ridge @ position**2 / 2, gradient - ridge * position

    if (information := _information(posterior, start, prior=prior, jacobian=FAINT_COUNT)) is None:
        found = point.find_point(posterior, start, prior=prior, fixed=fixed, density=density)
    else:
        found = bulk.find_point(posterior, start, information, density, prior=prior, fixed=fixed)
    values, notes = posterior.constrain(found.position), dict(found.notes)
    counts = _expected(model, values) | {"initial": values["initial"] * model.data.n_sessions}
    for p in model.parameters:
        if p.support == "simplex" and not prior:
            notes |= {
                p.labels[place]: "on the boundary" for place in np.flatnonzero(counts[p.name] < 100 * FAINT_COUNT)
            }
        elif p.name.startswith("beta") and not p.integrated and not prior and found.root is not None:
            places = posterior.coordinates[p.name]
            vague = found.root.variances[places] > (SEPARATED_SD * posterior.unit[places]) ** 2
            notes |= {p.labels[place]: "no information" for place in np.flatnonzero(vague)}
    return replace(found, notes=notes)
