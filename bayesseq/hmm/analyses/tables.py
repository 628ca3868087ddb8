"""The states, the moves between them, the modes, and the scores of text and outcome."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, rel_entr

from bayesseq.core.parameters import Values
from bayesseq.data.turns import Turns
from bayesseq.errors import ModelError, require_count
from bayesseq.hmm import statistics
from bayesseq.hmm.analyses.scenarios import scenario, stated_table
from bayesseq.hmm.analyses.uncertainty import model_of, typical, with_intervals
from bayesseq.hmm.emissions.counted import Counted, Words
from bayesseq.hmm.kernels import branches
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.hmm.process import Process
from bayesseq.workflow.fit import Fit


def shared_table(channel: Counted, values: Values) -> np.ndarray:
    """States by symbols, averaged over any groups."""
    return values[channel.name].reshape(-1, len(channel.states), len(channel.symbols)).mean(axis=0)


def top_symbols(table: np.ndarray, occupancy: np.ndarray, n: int) -> np.ndarray:
    """For each state, the symbols that add most to its divergence from the whole corpus."""
    weight = rel_entr(table, occupancy @ table + 1e-300) if len(table) > 1 else table
    return np.argsort(-weight, axis=1, kind="stable")[:, :n]


def dwell(process: Process) -> np.ndarray:
    """The mean number of turns in a visit to each state."""
    time, stays = process.smoothed.sum(axis=0), np.diag(process.moves_made)
    return time / np.maximum(time - stays, 1e-300)


def states(fit: Fit, *, words: int = 10, exemplars: int = 3, text: str | None = None) -> pd.DataFrame:
    """A row for each state.

    `occupancy` is its share of the turns in hindsight, and `filtered_occupancy` in real time. `dwell` is the mean
    length of a visit, and `position` its turns' mean number. `top_words` are those that set it apart most, and
    `exemplars` the surest turns of ordinary length: their `text` column, or without one their session and turn.
    """
    model, values = model_of(fit), typical(fit)
    turns, process = model.data, model.process(values)
    time, counted = process.smoothed.sum(axis=0) + 1e-300, model.channels_of(Counted)
    table = pd.DataFrame(
        {
            "occupancy": time / time.sum(),
            "filtered_occupancy": process.filtered.mean(axis=0),
            "dwell": dwell(process),
            "position": (turns.position + 1) @ process.smoothed / time,
        },
        index=pd.Index(model.states, name="state"),
    )
    for channel in counted:
        top = top_symbols(shared_table(channel, values), time / time.sum(), require_count("words", words))
        name = f"top_{channel.noun}s" if f"top_{channel.noun}s" not in table else f"top_{channel.columns[0]}"
        table[name] = [", ".join(each) for each in np.array(channel.symbols)[top]]
    if text is not None:
        turns.column(text, "row")
    column = turns.main.find(text, *(each.columns[0] for each in model.channels_of(Words)), "text")
    emit = process.log_emit[:, : process.n]
    with np.errstate(invalid="ignore"):
        evidence = np.nan_to_num(emit - emit.mean(axis=1, keepdims=True))
    sizes = counted[0].sizes if counted else np.ones(len(emit))
    found = []
    for k, belonging in enumerate(process.smoothed.T):
        usual = belonging @ sizes / time[k]
        rank = np.lexsort((-evidence[:, k] / np.maximum(sizes, usual + 1e-9), -belonging.round(2)))
        rows = rank[: 20 * require_count("exemplars", exemplars, 0)]
        places = (
            f"{turns.session_names[s]}, turn {t + 1}"
            for s, t in zip(turns.session_of[rows], turns.position[rows], strict=True)
        )
        found.append(list(dict.fromkeys(turns.main[column].iloc[rows] if column else places))[:exemplars])
    return table.assign(exemplars=found)


def transitions(fit: Fit, at: Any = None, *, ci_prob: float = 0.89) -> pd.DataFrame:
    """The probability of each move, by `origin` and `destination`, with its interval.

    It is averaged over all turns' covariates, but for those that `at` states (a dict or a table). Under
    `ending="label"`, the moves to states sum to one, and so do those to outcomes.
    """
    model = model_of(fit)
    where, tree = scenario(model, stated_table(model, at)), model.tree
    shown = np.append(np.arange(len(model.states)), tree.leaves)

    def chances(values: Values) -> np.ndarray:
        coefficients = model.arguments[2].evaluate(values)
        log_moves = branches.probabilities(coefficients, where.x, where.session, tree.bounds, tree.parent)[0]
        return np.exp(log_moves[:, shown]) @ where.weight

    moves = pd.MultiIndex.from_product([model.states, np.array(tree.names)[shown]], names=["origin", "destination"])
    return with_intervals(fit, chances, where.n_draws(), ci_prob).set_axis(moves)


def modes(fit: Fit) -> pd.DataFrame:
    """The distinct modes that the fit's search found: how many nats below the best, and how often."""
    model_of(fit)
    if "modes" not in fit.record:
        raise ModelError("These values come from no search. Use a fit from model.fit().")
    return pd.DataFrame(fit.record["modes"], index=pd.RangeIndex(1, len(fit.record["modes"]) + 1, name="mode"))


def session_scores(model: AbsorbingHMM, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """Each session's log probability of its turns and length, and of its outcome given them."""
    outcome = (process := model.process(values)).outcome_scores()
    return np.add.reduceat(process.steps * model.data.scored(), model.data.starts[:-1]) - outcome, outcome


def log_scores(fit: Fit, data: Turns | None = None) -> pd.DataFrame:
    """How well the fit predicts the turns, and apart from that the outcomes, of its own or of held-out sessions.

    The outcome's score stands beside that of the base rate in the fitted data. Their difference is the `gain`.
    """
    fitted = model_of(fit)
    if data is not None and fitted.design.pooled:
        raise ModelError("New sessions' pooled effects are unknown. Use bs.cross_validate, which integrates them out.")
    model = fitted if data is None else fitted.with_data(data)
    each = np.array([session_scores(model, values) for values in fit.draws(fit.spaced(200))])
    text, both = (logsumexp(scores, axis=0) - np.log(len(each)) for scores in (each[:, 0], each.sum(axis=1)))
    finished = model.outcomes.of >= 0
    outcome, base = (both - text)[finished], statistics.base_rate_scores(model, fitted)[finished]
    rows = {"text": text, "outcome": outcome, "base_rate": base, "gain": outcome - base}
    series = {name: pd.Series(scores) for name, scores in rows.items()}
    return pd.DataFrame({name: {"total": s.sum(), "mean": s.mean(), "se": s.sem()} for name, s in series.items()}).T
