"""Statistics of conversations, for predictive checks, and the checks that every fit makes."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesseq.core.contract import Statistic
from bayesseq.data.table import encode
from bayesseq.data.turns import Turns
from bayesseq.hmm.process import Process
from bayesseq.hmm.terms import by_turn

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

MOST_GROUPS, LEAST_SIMULATED, LEAST_FINISHED = 8, 2000, 10


def lengths(turns: Turns) -> dict[str, float]:
    found = np.diff(turns.starts)
    return {"mean": found.mean(), "sd": found.std()}


def speaker_changes(turns: Turns) -> float:
    """Their mean number in a session."""
    speaker = turns.speaker_of
    changed = (speaker != np.roll(speaker, 1)) & (np.minimum(speaker, np.roll(speaker, 1)) >= 0)
    return float((changed & (turns.position > 0)).sum() / turns.n_sessions)


def _groups(model: "AbsorbingHMM") -> dict[str, list[str]]:
    """The levels of each column of sessions that the formula names, if they are few."""
    names = (s.column for s in model.covariates.sources if s.level == "session")
    levels = {name: encode(by_turn(model.data, name)[0].values)[1] for name in names}
    return {name: each for name, each in levels.items() if len(each) <= MOST_GROUPS}


def outcome_rates(model: "AbsorbingHMM", groups: dict[str, list[str]], turns: Turns) -> dict[str, float]:
    """The share of successes among finished sessions: of all, and of each group."""
    outcomes = model.with_data(turns).outcomes
    members = {"all": np.True_}
    for name, levels in groups.items():
        column, place = by_turn(turns, name)
        codes = encode(column.values, levels)[0][place[turns.starts[:-1]]]
        members |= {f"{name}={level}": codes == code for code, level in enumerate(levels)}
    ended = {name: outcomes.of[chosen & (outcomes.of >= 0)] for name, chosen in members.items()}
    return {name: outcomes.success[each].mean() if len(each) else np.nan for name, each in ended.items()}


def defaults(model: "AbsorbingHMM") -> dict[str, Statistic]:
    """Under labels the lengths are given, and so are the speakers unless the states emit them."""
    found: dict[str, Statistic] = {"outcome_rate": partial(outcome_rates, model, _groups(model))}
    if model.tree.absorbing:
        found["length"] = lengths
    if model.data.speakers and (model.tree.absorbing or "speaker" in model.emitted):
        found["speaker_changes"] = speaker_changes
    return found


def discrepancies(process: Process) -> dict[str, Any]:
    """The shares of turns and of last turns in each state, and the mean step of the outcome's probability.

    A step holds the covariates still, as the model does not say how they move, and long replicates only repeat them.
    """
    model = process.model
    chances = process.parts.value(None if model.tree.absorbing else 0)[model.index.row_of[:-1]]
    steps = np.abs(np.vecdot(np.diff(process.filtered, axis=0), chances))[model.data.position[1:] > 0]
    return {
        "time_in_state": dict(zip(model.states, process.smoothed.mean(axis=0), strict=True)),
        "last_state": dict(zip(model.states, process.smoothed[model.data.starts[1:] - 1].mean(axis=0), strict=True)),
        "volatility": steps.mean() if len(steps) else np.nan,
    }


def length_doubts(model: "AbsorbingHMM", arguments: Sequence[np.ndarray], rng: np.random.Generator) -> list[str]:
    """A warning if the lengths' mean or sd is off twofold, and beyond chance."""
    finished = np.flatnonzero(model.outcomes.of >= 0)
    if not model.tree.absorbing or len(finished) < LEAST_FINISHED:
        return []
    seen = np.diff(model.data.starts)[finished]
    drawn = np.bincount(model.simulator.paths(arguments, rng.choice(finished, LEAST_SIMULATED), rng).conversation)
    samples = rng.choice(drawn, (200, min(len(seen), LEAST_SIMULATED)))
    for measure in (np.std, np.mean):
        observed, expected, possible = measure(seen), measure(drawn), measure(samples, axis=1)
        if not expected / 2 <= observed <= 2 * expected and not possible.min() <= observed <= possible.max():
            return [
                f"Lengths do not fit: absorption implies a mean of {drawn.mean():.1f} turns and an sd of "
                f"{drawn.std():.1f}, against {seen.mean():.1f} and {seen.std():.1f} observed. "
                'If the outcome is a label on a conversation of given length, use ending="label".'
            ]
    return []


def base_rate_scores(model: "AbsorbingHMM", fitted: "AbsorbingHMM") -> np.ndarray:
    """Each session's log probability of its outcome, from the outcomes' frequencies in the fitted data alone."""
    counts = np.bincount(fitted.outcomes.of + 1, minlength=len(fitted.outcomes.levels) + 1)[1:]
    counts = np.where(counts > 0, counts, 0.5)
    return np.append(np.log(counts / counts.sum()), 0.0)[model.outcomes.of]


def outcome_remarks(process: Process) -> list[str]:
    model = process.model
    if not (n := (model.outcomes.of >= 0).sum()):
        return []
    score, base = process.outcome_scores().sum() / n, base_rate_scores(model, model).sum() / n
    return [f"outcome: log score {score:.3f} a session in sample, against {base:.3f} from the base rate"]
