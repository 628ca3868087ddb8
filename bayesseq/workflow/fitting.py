"""`Model.fit`: runs a method, checks the result, and wraps it as a `Fit`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesseq import threads
from bayesseq.core import graph
from bayesseq.core.parameters import Values
from bayesseq.errors import (
    ModelError,
    ModelWarning,
    SamplingWarning,
    generator,
    listing,
    require_choice,
    require_count,
    require_memory,
    require_share,
    warn,
)
from bayesseq.inference.conditional import sharpened
from bayesseq.inference.convergence import check_convergence
from bayesseq.inference.nuts import run_nuts
from bayesseq.inference.point import standard_errors
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.tempering import run_tempering
from bayesseq.inference.transport import Transport
from bayesseq.workflow import prior_draws
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.reporting import reported

if TYPE_CHECKING:
    from bayesseq.workflow.model import Model

METHODS = ("nuts", "mle", "map", "laplace", "tempering")
WHITENED_TUNE, PLAIN_TUNE = 100, 600
LEAST_ROUND_TRIPS = 20
Sampled = tuple[np.ndarray, Values, dict[str, Any]]  # positions, their statistics, and more for the record


@dataclass(frozen=True)
class Settings:
    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    target_accept: float | None = None
    progressbar: bool = False

    def __post_init__(self) -> None:
        for name in ("draws", "tune", "chains", "cores"):
            if getattr(self, name) is not None or name in ("draws", "chains"):
                object.__setattr__(self, name, require_count(name, getattr(self, name)))
        if self.target_accept is not None:
            require_share("target_accept", self.target_accept)

    def options(self, without: str = "") -> dict[str, Any]:
        """For a sampler, which learns its cores from `threads`."""
        return {name: value for name, value in vars(self).items() if name not in ("cores", without)}


def fit(model: "Model", method: str, settings: Settings, random_seed: Any, warm: Values | None = None) -> Fit:
    """`warm` holds values from a fit to similar data, for the model's `starts`."""
    require_choice("method", method, METHODS)
    rng = generator(random_seed)
    with threads.using(settings.cores):
        starts, found = model.search(method, rng, warm)
        result = (
            _point(model, method, starts) if method in ("mle", "map") else _draws(model, method, starts, settings, rng)
        )
    notes, separated = _separation(model, method, model.separation.direction | found.pop("direction", {}))
    doubts = found.pop("doubts", [])
    result.record["notes"] |= notes
    result.record["warnings"] = [*separated, *result.warnings, *found.pop("warnings", []), *doubts]
    result.record |= found | {"method": method}
    if error := result.record.get("log_likelihood_error"):
        remark = f"the effects are too many to integrate exactly: the log-likelihood has an error of about {error:.1f}"
        result.record.setdefault("remarks", []).append(remark)
    for message in result.warnings:
        # With a prior, a separated term has a proper posterior: the doubt is about the data, not the fit.
        is_doubt = message in doubts or (message in separated and method != "mle")
        warn(message, ModelWarning if is_doubt else SamplingWarning)
    return result


def _positions(model: "Model", posterior: Posterior, starts: list[Values], far: bool = False) -> list[np.ndarray]:
    found = model.separation
    near = {name: np.where(found.direction[name] != 0, np.nan, value) for name, value in found.estimates.items()}
    return [posterior.start((found.estimates if far else near) | start) for start in starts]


def _separation(model: "Model", method: str, directions: Values) -> tuple[dict[str, str], list[str]]:
    """Notes on the rows whose likelihood has no maximum, and a warning if any of them is a headline row."""
    notes, headline = {}, []
    for p in model.parameters:
        direction = np.ravel(directions.get(p.name, []))
        for position in np.flatnonzero(direction):
            end = "+inf" if direction[position] > 0 else "-inf"
            notes[p.labels[position]] = (
                f"separated: tends to {end}" if method == "mle" else "separated: bounded by the prior"
            )
            headline += [p.labels[position]] * (p.headline or method == "mle")
    outcome = "there is no finite estimate; fit('map') gives one" if method == "mle" else "only the prior bounds it"
    warning = f"Separation in {listing(headline)}: the outcome never, or always, happens when it applies, so {outcome}."
    return notes, [warning] if headline else []


def _point(model: "Model", method: str, starts: list[Values]) -> Fit:
    is_mle = method == "mle"
    unpenalised = model.restore(model.data, model.options | {"priors": None, "ridge": None}, model.learned)
    posterior = Posterior(unpenalised if is_mle and model.options.get("priors") else model)
    fixed, pinned = np.zeros((2, posterior.size), bool)
    for p in posterior.model.parameters if is_mle else ():
        fixed[posterior.coordinates[p.name][p.fixed_by_mle]] = True
        pinned[posterior.coordinates[p.name][np.flatnonzero(model.separation.pinned.get(p.name, []))]] = True
    positions = _positions(model, posterior, starts, far=is_mle)
    point = max(
        (model.find_point(posterior, s, prior=not is_mle, fixed=fixed | pinned) for s in positions),
        key=lambda p: p.objective,
    )

    values = posterior.constrain(point.position)
    errors = standard_errors(posterior, point, lambda each: reported(posterior.model, each, centred=not is_mle))
    record: dict[str, Any] = {"notes": {}, "warnings": []}
    for p in posterior.model.parameters:
        coordinates = posterior.coordinates[p.name]
        for mask, note in ((pinned, "no information"), (fixed, "reference"), (point.on_boundary, "on the boundary")):
            for position in np.flatnonzero(mask[coordinates]) if len(coordinates) == p.size else ():
                record["notes"].setdefault(p.labels[position], note)
    record["notes"] |= point.notes
    if not is_mle:
        record["notes"] |= _at_kinks(model, values)
    elif model.options.get("priors") or model.options.get("ridge"):
        record["remarks"] = ["mle leaves out priors= and ridge=; fit('map') applies them"]
    if not point.converged:
        remedy = f"Try fit('nuts'), or fewer terms. {model.alternative()}".strip()
        record["warnings"].append(f"The search for the mode did not converge. {remedy}")
    if point.root is None:
        record["warnings"].append(
            "The curvature at the mode is indefinite, so there are no standard errors. Try fit('nuts')."
        )
    if point.error:
        record["log_likelihood_error"] = point.error
    record |= {
        "converged": point.converged,
        "log_likelihood": float(point.log_likelihood),
        "n_parameters": sum(p.n_free for p in posterior.model.parameters if not p.integrated),
    }
    shown = unpenalised if len(posterior.model.parameters) < len(model.parameters) else model
    return Fit.from_values(shown, {name: value[None, None] for name, value in values.items()}, record, errors=errors)


def _at_kinks(model: "Model", values: Values) -> dict[str, str]:
    """A Laplace prior can hold an estimate at its peak, where the curvature says nothing of the uncertainty."""
    notes: dict[str, str] = {}
    for p, variable in zip(model.parameters, model.blueprint.variables, strict=True):
        for part, positions in zip(variable.parts, graph.part_positions(variable), strict=True):
            if part.distribution == "Laplace":
                peak = values[mu] if isinstance(mu := dict(part.arguments)["mu"], str) else mu
                gap = (values[p.name].ravel()[positions] - np.ravel(peak)) / np.resize(p.unit, p.size)[positions]
                notes |= {p.labels[each]: "on the boundary: at the prior's peak" for each in positions[abs(gap) < 1e-4]}
    return notes


def _draws(model: "Model", method: str, starts: list[Values], settings: Settings, rng: np.random.Generator) -> Fit:
    posterior = Posterior(model)
    require_memory(
        8 * 6 * settings.chains * settings.draws * posterior.size,
        f"Keeping {settings.chains * settings.draws:,} draws of {posterior.size:,} parameters",
        "Ask for fewer draws, or use fit('map').",
    )
    transports = [model.find_transport(posterior, s) for s in _positions(model, posterior, starts[: settings.chains])]
    transports = [sharpened(posterior, each) for each in transports]
    record: dict[str, Any] = {"warnings": []}
    if method == "laplace":
        if transports[0].root is None or transports[0].root.layout.loose:
            raise ModelError("Laplace's method finds no proper mode, or too many parameters. Use fit('nuts').")
        white = rng.standard_normal((settings.chains, settings.draws, posterior.size))
        return Fit.from_values(model, model.align(posterior.constrain(transports[0].positions(white))), record)

    whitened = all(transport.root is not None for transport in transports)
    pooled = posterior.having("group", "latent").any()
    tune = settings.tune or (WHITENED_TUNE if whitened and method == "nuts" else PLAIN_TUNE)
    accept, sample = settings.target_accept or 0.8 + 0.05 * pooled, _sample if method == "nuts" else _temper
    attempts = [(tune, accept), (max(4 * tune, 500), max(accept, 0.97))]
    for attempt, (tune, accept) in enumerate(attempts):
        transports = [sharpened(posterior, each, retry=True) if attempt else each for each in transports]
        positions, statistics, report = sample(
            posterior, transports, replace(settings, tune=tune, target_accept=accept), rng
        )
        record |= report
        values = model.align(posterior.constrain(positions))
        quantities = [*model.parameters, *model.derived]
        convergence = check_convergence(
            quantities, reported(model, values), int(np.sum(statistics.get("diverging", 0)))
        )
        record |= {"convergence": vars(convergence), "tune": tune, "target_accept": accept, "retried": bool(attempt)}
        if not convergence.problems:
            break
    else:
        advice = "target_accept=0.99, tighter priors or fewer pooled terms" if convergence.divergences else "more draws"
        problems = "; ".join(convergence.problems)
        record["warnings"].append(
            f"Even after a longer warm-up, {problems}. Try {advice}. {model.alternative()}".strip()
        )
    if method == "tempering" and (trips := sum(record["ladder"]["round_trips"])) < LEAST_ROUND_TRIPS:
        record["warnings"].append(
            f"The ladder made only {trips} round trips, too few to weigh separate modes. Try more draws."
        )
    return Fit.from_values(model, values, record, statistics=statistics)


def _sample(posterior: Posterior, transports: list[Transport], settings: Settings, rng: np.random.Generator) -> Sampled:
    positions, statistics = [], []
    for number, transport in enumerate(transports):
        share = replace(settings, chains=len(range(number, settings.chains, len(transports))))
        white, each = run_nuts(transport.density(posterior.full), rng, **share.options())
        moved, log_jacobian = transport.moved(white)
        positions.append(moved)
        statistics.append(each | {"lp": each["lp"] - log_jacobian})
    joined = {name: np.concatenate([each[name] for each in statistics]) for name in statistics[0]}
    return np.concatenate(positions) if positions[1:] else positions[0], joined, {}  # one core would copy them all


def _temper(posterior: Posterior, transports: list[Transport], settings: Settings, rng: np.random.Generator) -> Sampled:
    def draw_prior(n: int) -> np.ndarray:
        return np.array([posterior.unconstrain(values) for values in prior_draws.draw(posterior.model, n, {}, rng)])

    options = settings.options(without="target_accept")
    white, statistics, ladder = run_tempering(posterior, transports[0], draw_prior, rng, **options)
    positions = transports[0].positions(white)
    statistics["lp"] = np.array([[posterior.full(each)[0] for each in chain] for chain in positions])
    return positions, statistics, {"ladder": ladder}
