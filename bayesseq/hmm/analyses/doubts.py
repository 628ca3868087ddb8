"""Doubting the states: whether some are one, whether findings survive other numbers of them, and whether they mean
the same in every group."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse, stats
from scipy.special import logit

from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError, generator, muted, require_count, require_share
from bayesseq.hmm.analyses.courses import Course
from bayesseq.hmm.analyses.decomposition import DESCRIPTIVE, decompose, swaps
from bayesseq.hmm.analyses.selection import best_mode, halves, lumped, with_states
from bayesseq.hmm.analyses.uncertainty import model_of, plausible, typical
from bayesseq.hmm.emissions.counted import Counted
from bayesseq.hmm.fitting.em import Climber
from bayesseq.hmm.fitting.search import FINE
from bayesseq.hmm.model import MOST_STATES, AbsorbingHMM
from bayesseq.hmm.process import parts_at
from bayesseq.hmm.terms import levels_by_turn
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.many import Failure, failure_notes, run_many

LEVEL = 0.01
LEAST_CORRELATION, N_RESTARTS, N_FLIPS, MOST_CELLS = 0.9, 4, 999, 2e7


def _wald(differences: np.ndarray) -> float:
    """The p-value that draws of these differences centre on zero. The F allows for the covariance being estimated."""
    if not differences.size:
        return np.nan
    sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov(differences.T)))
    kept, n = sizes > 1e-9 * sizes[-1], len(differences) // 2
    if (rank := kept.sum()) >= n:
        raise ModelError(f"A test of {rank} differences needs more than {len(differences)} draws. Fit with more.")
    distance = ((differences.mean(axis=0) @ axes[:, kept]) ** 2 / sizes[kept]).sum()
    return float(stats.f.sf(distance * (n - rank) / (rank * (n - 1)), rank, n - rank))


def merge_tests(fit: Fit, *, level: float = LEVEL) -> pd.DataFrame:
    """For each pair of states, p-values that they share their `continuation`, `hazard` and `split`, and all three.

    The pair counts as one destination, and the tests cover every term of the formula. A pair is `mergeable` if `p`
    is above `level`: the data cannot tell their parts in the process apart, which is not proof that they are alike.
    """
    model, level = model_of(fit).unpooled, require_share("level", level)
    if fit.method == "at" or len(model.states) < 2:
        raise ModelError("Merge tests need an estimated fit with two states or more. Use model.fit().")
    x = model.index.x / np.array([[each.magnitude] for each in model.covariates.design.coefficients])
    spanning = linalg.qr(x / np.linalg.norm(x, axis=0) ** 1.5, mode="r", pivoting=True)[1][: len(x)]
    x = np.ascontiguousarray(model.index.x[:, spanning])
    draws = [parts_at(model, model.arguments[2].evaluate(v), x, np.zeros(0, np.int64)) for v in plausible(fit, 1000)]
    continuation, hazard, split = (np.clip(each, 1e-12, 1 - 1e-12) for each in zip(*draws, strict=True))
    rows = {}
    for j, k in combinations(range(len(model.states)), 2):
        ratios = np.diff(np.log(lumped(continuation, j, k)), axis=-1)
        parts = {"continuation": ratios[:, :, 0] - ratios[:, :, 1]}
        parts |= {"hazard": logit(hazard[..., j]) - logit(hazard[..., k])} if model.tree.absorbing else {}
        parts["split"] = logit(split[..., j]) - logit(split[..., k])
        parts = {name: each.reshape(len(draws), -1) for name, each in parts.items()}
        parts["p"] = np.hstack(list(parts.values()))
        rows[model.states[j], model.states[k]] = {name: _wald(each) for name, each in parts.items()}
    table = pd.DataFrame(rows).T.rename_axis(["state", "other"])
    return table.assign(mergeable=table["p"] > level)


def process_states(fit: Fit, *, level: float = LEVEL) -> list[list[str]]:
    """The coarser states that the process needs, for `decompose(merge=)`. Within each, every pair is mergeable."""
    tests = merge_tests(fit, level=level).sort_values("p", ascending=False)
    alike = {frozenset(pair) for pair in tests.index[tests["mergeable"]]}
    groups = [[state] for state in model_of(fit).states]
    for pair in tests.index[tests["mergeable"]]:
        joined = [state for group in groups if set(group) & set(pair) for state in group]
        if all(frozenset(each) in alike for each in combinations(joined, 2)):
            groups = [joined if group[0] == joined[0] else group for group in groups if group[0] not in joined[1:]]
    return groups


def _variants(model: AbsorbingHMM, n: int, asked: dict[str, Any], rng: np.random.Generator) -> list[dict[str, Any]]:
    other = with_states(model, n)
    found, rows = best_mode(other, rng)[1], []
    for number, mode in enumerate(found.modes[: N_RESTARTS if n == len(model.states) else 1], 1):
        fit = Fit.at_values(other, values := found.values(mode))
        row: dict[str, Any] = {"states": n, "mode": number}
        row |= {"below_best": found.modes[0].value - mode.value, "hits": mode.hits}
        row["p"] = Course(other, None, asked["horizon"], asked["cycle"]).p_outcome(other.process(values))
        if asked["by"] is not None:
            parts = swaps(fit, **asked)
            row |= dict(zip([*parts.names, "gap"], parts.orderings(values).mean(axis=0), strict=True))
        rows.append(row)
    return rows


def stability(
    fit: Fit,
    by: str | None = None,
    levels: Sequence[Any] | None = None,
    *,
    horizon: int | None = None,
    within: int = 2,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """The findings again with up to `within` states fewer or more, and in the best modes of fresh restarts.

    Each row has the `correlation` of its trajectories with the fit's and their mean absolute `distance`, and with
    `by` the decomposition (for which `at` and `cycle` may be given). It is `stable` if the correlation is at least
    0.9 and every part lies in the fit's 95% interval.
    """
    model, rng = model_of(fit), generator(random_seed)
    if unknown := options.keys() - {"at", "cycle"}:
        raise ModelError(f"'{min(unknown)}' is not an option of stability(). It passes on at= and cycle=.")
    asked, n = {"by": by, "levels": levels, "horizon": horizon, "at": None, "cycle": None} | options, len(model.states)
    reach = require_count("within", within, 0) * (not model.named_states)
    p = Course(model.unpooled, None, horizon, asked["cycle"]).p_outcome(model.unpooled.process(typical(fit)))
    with muted():
        original = pd.DataFrame() if by is None else decompose(fit, ci_prob=0.95, **asked)  # type: ignore[arg-type]
    tasks = [(model, size, asked) for size in range(max(n - reach, min(n, 2)), min(n + reach, MOST_STATES) + 1)]
    results = run_many(_variants, tasks, rng, what="Refits", n_jobs=n_jobs, progressbar=progressbar)
    failure_notes(results, "searches")
    table = pd.DataFrame([row for rows in results if not isinstance(rows, Failure) for row in rows])
    others = table.pop("p")
    with np.errstate(invalid="ignore", divide="ignore"):
        table.insert(4, "correlation", [np.corrcoef(p, each)[0, 1] for each in others])
    table.insert(5, "distance", [np.abs(p - each).mean() for each in others])
    outside = [(table[part] < row["lower"]) | (table[part] > row["upper"]) for part, row in original.iterrows()]
    table["stable"] = (table["correlation"] >= LEAST_CORRELATION) & ~np.any(outside, axis=0)
    return table.set_index(["states", "mode"]).rename_axis(columns=DESCRIPTIVE if by else None)


def _residuals(model: AbsorbingHMM, values: Values, group: np.ndarray, belonging: np.ndarray) -> np.ndarray:
    """Sessions by cells: the scores, which have mean zero, for letting each group's emissions differ in each state."""
    turns, cells = model.data, []
    room = int(max(MOST_CELLS / turns.n_sessions / belonging.shape[1] / group.max(), 2))
    channels: list[Any] = [each for each in model.channels if each.parameters]
    for channel in channels:
        is_counted, means = isinstance(channel, Counted), values[channel.name]
        sizes, kept = channel.sizes if is_counted else np.ones(len(group)), np.argsort(-means.sum(axis=0))[:room]
        seen = (channel.counts if is_counted else channel.points)[:, kept]
        for k, weight in enumerate(belonging.T):
            variance = means[k] if is_counted else values[f"{channel.name}_sd"][k] ** 2
            for level in range(1, group.max() + 1):
                share = (weight * sizes) @ (group == level) / (total := weight @ sizes + 1e-300)
                sums = sparse.csr_array(
                    (weight * ((group == level) - share), (turns.session_of, np.arange(len(group))))
                )
                residual = sums @ seen - np.outer(sums @ sizes, means[k, kept])
                cells.append(residual / np.sqrt(total * variance[kept] + is_counted))
    return np.hstack(cells)


def _held_out_gain(model: AbsorbingHMM, values: Values, by: str, seed: int) -> np.ndarray:
    """For each session, how much better the other half predicts it with counted emissions for each group."""
    specs = [replace(c.spec, by=by) if isinstance(c, Counted) else c.spec for c in model.channels]
    specific = model.restore(model.data, model.options | {"emissions": specs}, model.learned)
    scores = []
    for each in (model, specific):
        warm = {p.name: np.broadcast_to(values[p.name], p.shape) for p in each.default_parameters}
        parts, own = halves(each, seed), []
        for learner, tested in zip(parts, parts[::-1], strict=True):
            climber = Climber(learner, "map")
            own.append(tested.pointwise(climber.arguments(climber.climb(climber.point(warm), 100 * FINE)[1])))
        scores.append(np.concatenate(own))
    return scores[1] - scores[0]


def invariance(fit: Fit, by: str, *, level: float = LEVEL, random_seed: Any = None) -> pd.DataFrame:
    """Whether the states emit the same in every level of `by`, as comparing groups state by state assumes.

    `held_out_gain` is how many nats better word distributions for each group predict the other half of the sessions.
    It pays for their extra parameters, and so misses small differences. `p` is from a score test that flips the signs
    of whole sessions, and misses less. The states are `invariant` unless either finds a difference.
    """
    model, values, rng = model_of(fit).unpooled, typical(fit), generator(random_seed)
    counted, level = model.channels_of(Counted), require_share("level", level)
    if not any(each.parameters for each in model.channels) or any(
        each.spec.by or each.has_background for each in counted
    ):
        raise ModelError("The test needs emissions that are learned, shared by all groups and without a background.")
    group, names = levels_by_turn(model.data, by)
    if not 2 <= len(names) <= 20 or model.covariates.spelling(by) in model.emitted:
        raise ModelError(f"'{by}' cannot be tested. Use a column with 2 to 20 levels that the states do not emit.")
    scores = _residuals(model, values, group, model.process(values).smoothed)
    signs = np.vstack([np.ones(len(scores)), rng.choice([-1.0, 1.0], (N_FLIPS, len(scores)))])
    sizes = ((signs @ scores) ** 2).sum(axis=1)
    p, gain = (sizes >= sizes[0] * (1 - 1e-12)).mean(), np.full(2, np.nan)
    if counted:
        gain = _held_out_gain(model, values, by, int(rng.integers(2**32)))
    total, se = gain.sum(), gain.std() * np.sqrt(len(gain))
    verdict = p > level and not total > stats.norm.isf(level) * se
    return pd.DataFrame({"held_out_gain": total, "se": se, "p": p, "invariant": verdict}, index=[by])
