"""How many states: a dashboard over a range of them."""

from collections.abc import Iterable
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd

from bayesseq import threads
from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError, generator, require_count
from bayesseq.hmm import statistics
from bayesseq.hmm.analyses.tables import dwell, session_scores, shared_table, top_symbols
from bayesseq.hmm.emissions.counted import Counted
from bayesseq.hmm.fitting import labels
from bayesseq.hmm.fitting.search import Search
from bayesseq.hmm.model import MOST_STATES, AbsorbingHMM
from bayesseq.hmm.process import Process
from bayesseq.workflow.many import Failure, failure_notes, run_many

NEARLY_EMPTY, ONE_TURN, SAME_MOVES = 0.02, 1.1, 0.05  # a share of turns; a mean visit; a total variation distance
N_TOP = 10


def with_states(model: AbsorbingHMM, n: int) -> AbsorbingHMM:
    """Without pooled effects, and with the vocabulary as it was learned."""
    plain = model.unpooled
    return plain.restore(plain.data, plain.options | {"states": n}, plain.learned)


def best_mode(model: AbsorbingHMM, rng: np.random.Generator) -> tuple[Values, Search]:
    with threads.using(None):
        found = Search(model, "map", rng).run()
    return found.values(found.modes[0]), found


def halves(model: AbsorbingHMM, seed: int) -> list[AbsorbingHMM]:
    if model.data.n_sessions < 4 or model.data.history.any():
        raise ModelError("This holds out half of the sessions, so it needs four or more whole ones.")
    return [model.with_data(part) for part in model.data.split(test=0.5, random_seed=seed)]


def evidence(process: Process) -> np.ndarray:
    """For each state, the nats by which one of its turns favours it over its nearest rival, on average."""
    emit, belonging = process.log_emit[:, : process.n], process.smoothed
    means = (
        belonging.T @ np.maximum(emit - emit.max(axis=1, keepdims=True), -700) / (belonging.sum(0)[:, None] + 1e-300)
    )
    return np.maximum(np.diag(means)[:, None] - means + np.diag(np.full(process.n, np.inf)), 0.0).min(axis=1)


def lumped(rows: np.ndarray, first: int, second: int) -> np.ndarray:
    """Two states' rows, with the two of them as one destination."""
    pair = rows[..., [first, second], :].copy()
    pair[..., first] += pair[..., second]
    return np.delete(pair, second, axis=-1)


def _degeneracy(process: Process) -> dict[str, int]:
    weight, parts = np.bincount(process.index.row_of) / len(process.index.row_of), process.parts
    going = np.tensordot(weight, parts.continuation, 1)
    ends = np.stack([weight @ parts.hazard, weight @ parts.split])
    distances = [
        max(np.abs(np.diff(lumped(going, j, k), axis=0)).sum() / 2, *np.abs(ends[:, j] - ends[:, k]))
        for j, k in combinations(range(process.n), 2)
    ]
    return {
        "nearly_empty": int((process.smoothed.mean(axis=0) < NEARLY_EMPTY).sum()),
        "one_turn": int((dwell(process) < ONE_TURN).sum()),
        "duplicate": sum(distance < SAME_MOVES for distance in distances),
    }


def _readability(process: Process, values: Values) -> dict[str, float]:
    """Mimno's coherence for each pair of top words, and the share of a top word's probability that is its state's."""
    channel = next((c for c in process.model.channels_of(Counted) if c.noun == "word"), None)
    if channel is None:
        return {}
    table, coherence, exclusivity = shared_table(channel, values), [], []
    for k, top in enumerate(top_symbols(table, process.smoothed.mean(axis=0), min(N_TOP, table.shape[1] // 2 + 1))):
        present = (channel.counts[:, top] > 0).astype(float)
        together, (later, earlier) = (present.T @ present).toarray(), np.tril_indices(len(top), -1)
        coherence.append(np.log((together[later, earlier] + 1) / (np.diag(together)[earlier] + 1)).mean())
        exclusivity.append((table[k, top] / table[:, top].sum(axis=0)).mean())
    return {"coherence": float(np.mean(coherence)), "exclusivity": float(np.mean(exclusivity))}


def _judge(model: AbsorbingHMM, n: int, seed: int, rng: np.random.Generator) -> tuple[dict[str, Any], np.ndarray]:
    """One row of the table, and each held-out session's text score and outcome gain."""
    whole = with_states(model, n)
    values, found = best_mode(whole, rng)
    parts, process = halves(whole, seed), whole.process(values)
    trained = [best_mode(part, rng)[0] for part in parts]
    scores = []
    for learner, estimates, tested in zip(parts, trained, parts[::-1], strict=True):
        text, outcome = session_scores(tested, estimates)
        scores.append([text, outcome - statistics.base_rate_scores(tested, learner)])
    row = {
        "restarts": found.modes[0].hits / found.n_climbs,
        "halves": 1 - labels.disagreement(*(whole.process(each).smoothed for each in trained)),
        **_degeneracy(process),
        "separation": evidence(process).min() if n > 1 else np.nan,
        **_readability(process, values),
    }
    return row, np.hstack(scores)


def select_states(
    model: AbsorbingHMM,
    states: Iterable[int] = range(3, 9),
    *,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Any = None,
) -> pd.DataFrame:
    """A row for each number of states, from posterior modes of all sessions and of two random halves.

    - `text`, `outcome`: log scores of each half under the other's fit, in all; the outcome's is a gain over the base
      rate. `text_se` and `outcome_se` are those of the difference from the best row.
    - `best_for_text`, `best_for_outcome`: the fewest states within one such error of the best.
    - `restarts`: the share of climbs that reached the best mode. `halves`: of turns on which the halves' fits agree.
    - `nearly_empty`, `one_turn`, `duplicate`: how many states hold under 2% of turns, or last under 1.1 turns a visit,
      and how many pairs move and end alike, to within 0.05.
    - `separation`: the fewest nats by which a state's turns favour it. `coherence`, `exclusivity`: of its top words.

    `plot_selection` draws the table.
    """
    if not isinstance(model, AbsorbingHMM) or model.named_states:
        raise ModelError("select_states() takes a bs.AbsorbingHMM, such as fit.model, whose states Scores do not fix.")
    given = list(islice(states, MOST_STATES + 1)) if isinstance(states, Iterable) else [states]
    sizes = sorted({require_count("states", n) for n in given})
    if not sizes or max(sizes[-1], len(given)) > MOST_STATES:
        raise ModelError(f"Give states= as numbers up to {MOST_STATES}, such as range(3, 9).")
    rng = generator(random_seed)
    seed = int(rng.integers(2**32))
    results = run_many(
        _judge, [(model, n, seed) for n in sizes], rng, what="States", n_jobs=n_jobs, progressbar=progressbar
    )
    failure_notes(results, "searches")
    done = {n: each for n, each in zip(sizes, results, strict=True) if not isinstance(each, Failure)}
    table = pd.DataFrame(index=pd.Index(done, name="states"))
    for name, scores in zip(("text", "outcome"), np.stack([each[1] for each in done.values()], axis=1), strict=True):
        gaps = scores - scores[scores.sum(axis=1).argmax()]
        table[name], table[f"{name}_se"] = scores.sum(axis=1), gaps.std(axis=1) * np.sqrt(gaps.shape[1])
        table[f"best_for_{name}"] = np.arange(len(table)) == np.argmax(gaps.sum(axis=1) >= -table[f"{name}_se"])
    return table.join(pd.DataFrame([each[0] for each in done.values()], index=table.index))
