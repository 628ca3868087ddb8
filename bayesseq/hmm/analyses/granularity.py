"""Whether a turn is the right size of step: enough evidence in it, and seldom a change of state."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesseq.data.turns import Turns
from bayesseq.errors import ModelError, generator, muted, require_count, require_kind, require_share
from bayesseq.hmm.analyses.courses import Course
from bayesseq.hmm.analyses.doubts import LEVEL
from bayesseq.hmm.analyses.selection import best_mode, evidence
from bayesseq.hmm.analyses.uncertainty import model_of, typical
from bayesseq.hmm.emissions.counted import Categories, Counted, Words
from bayesseq.hmm.emissions.kinds import Scores, TokenCounts
from bayesseq.hmm.emissions.numeric import Points, Supplied
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.hmm.process import Process
from bayesseq.workflow.fit import Fit

N_LAGS, MOST_REFITS = 4, 5


def in_blocks(model: AbsorbingHMM, size: int, **options: Any) -> AbsorbingHMM:
    """The model with every `size` turns pooled into one step, and with any other `options` changed.

    Text is joined, counts and codes are added up, Gaussian columns are averaged, and scores are multiplied. Other
    columns are those of a block's last turn, whose row drives the move out of it.
    """
    require_kind("in_blocks", model, AbsorbingHMM, "a bs.AbsorbingHMM, such as fit.model")
    turns = model.data
    first = np.flatnonzero(turns.position % require_count("size", size) == 0)
    last, columns, emissions = np.append(first[1:], len(turns.main)) - 1, {}, []  # type: (Any, dict[str, Any], list[Any])
    for channel in model.channels:
        spec, names = channel.spec, channel.columns
        if isinstance(channel, Words):
            text = turns.main[names[0]].astype("string").fillna("").tolist()
            pooled: Any = [[" ".join(text[a : b + 1]) for a, b in zip(first, last, strict=True)]]
        elif isinstance(channel, Counted):
            pooled = np.add.reduceat(channel.counts.toarray(), first).T
        elif isinstance(channel, Points):
            pooled = np.add.reduceat(channel.numbers(), first).T / (last - first + 1)
        else:
            assert isinstance(channel, Supplied)
            pooled, spec = np.add.reduceat(np.maximum(channel.scores, -700), first).T, Scores(spec.columns, log=True)
        if isinstance(channel, Categories):
            names = [f"{names[0]}={code}" for code in channel.symbols]
            spec = TokenCounts(names, by=spec.by)
        columns |= dict(zip(names, pooled, strict=True))
        emissions.append(spec)
    tables = turns.tables | {"main": turns.main.take(last).assign(columns)}
    return model.refitted_to(Turns.restore(tables, turns.options, {}), **{"emissions": emissions} | options)


def _bounds(process: Process, size: int, needed: float, tolerance: float) -> dict[str, float]:
    """In turns, from a fit to blocks of `size`: for the worst state, and for the states weighted by occupancy."""
    share, counts = process.smoothed.mean(axis=0), process.moves_made
    nats, staying = evidence(process) / size, (np.diag(counts) / (counts.sum(axis=1) + 1e-300)) ** (1 / size)
    found = {}
    for suffix, gained, stays in (("", nats.min(), staying.min()), ("_weighted", share @ nats, share @ staying)):
        found[f"evidence{suffix}"], found[f"evidence_floor{suffix}"] = gained, needed / max(gained, 1e-12)
        found[f"persistence{suffix}"] = stays
        found[f"contamination_ceiling{suffix}"] = 1 + math.log1p(-tolerance) / math.log(
            np.clip(stays, 1e-300, 1 - 1e-12)
        )
    return found


def _fixed_point(
    model: AbsorbingHMM, found: dict[str, float], rng: np.random.Generator, **limits: float
) -> tuple[float, str]:
    """Refit at the smallest block that the bounds allow, until that lies within the bounds that it gives."""
    size, tried = 1, [1]
    for _ in range(MOST_REFITS + 1):
        floor, ceiling = math.ceil(found["evidence_floor_weighted"]), found["contamination_ceiling_weighted"]
        if floor <= size <= ceiling:
            return size, "a turn is a fit step" if size == 1 else f"pool turns: bs.hmm.in_blocks(model, {size})"
        if floor > min(ceiling, np.diff(model.data.starts).max() / 2):
            return np.nan, "none: a step with enough evidence straddles changes of state, so enrich the emissions"
        if (size := floor) in tried:
            break
        tried.append(size)
        with muted():
            coarse = in_blocks(model, size, formula="1", initial="1", priors=None, ridge=None, pooling="normal")
        found = _bounds(coarse.process(best_mode(coarse, rng)[0]), size, **limits)
    return np.nan, f"none: the bounds did not settle at blocks of {tried}"


def autocorrelation(model: AbsorbingHMM, process: Process, horizon: int | None) -> tuple[float, float]:
    """That of standardised innovations at lag 1, and the p-value that there is none at the first few lags.

    Each lag's sum of products is scaled by its own sum of squares, which needs no constant variance.
    """
    steps, position = Course(model, None, horizon).increments(process), model.data.position
    doubt = np.nan_to_num(steps["doubt"])
    z = np.where(doubt > 1e-9, steps["innovation"] / (doubt + 1e-300), 0.0)
    products = np.array([z * np.roll(z, lag) * (position > lag) for lag in range(1, N_LAGS + 1)])
    products = products[(products != 0).any(axis=1)]
    if not len(products):
        return np.nan, np.nan
    size = (products.sum(axis=1) ** 2 / (products**2).sum(axis=1)).sum()
    return products[0][position > 1].mean() / (z[position > 0] ** 2).mean(), float(stats.chi2.sf(size, len(products)))


def diagnose(
    fit: Fit,
    *,
    needed: float = 2.0,
    tolerance: float = 0.25,
    horizon: int | None = None,
    level: float = LEVEL,
    random_seed: Any = None,
) -> pd.DataFrame:
    """Whether a turn is the right size of step. Each row has a `value`, a `flag` if it is a doubt, and a `meaning`.

    Parameters
    ----------
    needed
        The nats by which a step should favour its state over the nearest rival.
    tolerance
        The share of steps that may straddle a change of state.
    horizon
        As for `trajectories`.
    """
    model, level = model_of(fit), require_share("level", level)
    if len(model.states) < 2 or not (isinstance(needed, int | float) and 0 < needed < math.inf):
        raise ModelError("diagnose() needs two states or more, and needed= as a positive number of nats.")
    process, limits = (
        model.process(typical(fit)),
        {"needed": needed, "tolerance": require_share("tolerance", tolerance)},
    )
    found, rows = _bounds(process, 1, **limits), {}
    meanings = {
        "evidence": "nats by which a turn favours its state over the nearest rival",
        "evidence_floor": f"the fewest turns that hold {needed:g} nats",
        "persistence": "the chance of staying in a state",
        "contamination_ceiling": f"the most turns that straddle a change at most {tolerance:.0%} of the time",
    }
    for name, meaning in meanings.items():
        for key, whose in ((name, "for the worst state"), (f"{name}_weighted", "weighted by occupancy")):
            rows[key] = found[key], key == "evidence_floor_weighted" and found[key] > 1, f"{meaning}, {whose}"
    if words := sum(each.sizes.mean() for each in model.channels_of(Counted)):
        rows["separation"] = found["evidence"] / words, False, f"the least evidence a word, at {words:.1f} words a turn"
    size, advice = _fixed_point(model, found, generator(random_seed), **limits)
    correlation, p = autocorrelation(model, process, horizon)
    rows["fixed_point"] = size, size != 1, advice
    rows["autocorrelation"] = correlation, False, "of standardised innovations, at lag 1"
    rows["autocorrelation_p"] = (
        p,
        p < level,
        f"none at lags 1 to {N_LAGS}; a small p suggests that the step is too fine",
    )
    return pd.DataFrame(rows.values(), index=list(rows), columns=["value", "flag", "meaning"])
