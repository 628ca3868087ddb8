"""Arrays for each benchmark workload, built from the tidy CSVs. Indices start at 0."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

DATA = Path(__file__).resolve().parents[4] / "shared" / "data"
LAGS, STATES, VOCABULARY = 16, 4, 1000
ROLES = ["president", "alternate", "chair", "economist", "governor", "nonvoting_president", "other"]
STATISTICS = ["RRecSnd", "RSndSnd", "AB-BA", "AB-BY", "AB-XA", "sender_female", "receiver_female"]
Data = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    model: str  # a function in numpyro_models and pymc_models, and a Stan file
    data: Data
    shapes: dict[str, tuple[int, ...]]  # every parameter
    headline: tuple[str, ...]


def _coo(matrix: sparse.sparray) -> Data:
    """A sparse matrix as triplets sorted by row, plus CSR row pointers."""
    m = sparse.csr_array(matrix)
    row = np.repeat(np.arange(m.shape[0]), np.diff(m.indptr))
    return {"row": row, "col": m.indices, "value": m.data.astype(float), "ptr": m.indptr}


def fomc(by_role: bool = False, scatter: bool = False) -> Workload:
    """A cell is a (meeting, speaker) pair. g[0] holds the lags, g[1:] the role contrasts.

    With `scatter`, the models fill a turns x candidates table of logits. Otherwise they use
    normaliser = sum_a exp(b_a) + sum_{a spoke lately} exp(b_a) * expm1(history effect of a)
    and evaluate each distinct history effect once.

    Baselines are sampled as contrasts with each meeting's busiest speaker, which mixes well. The
    "symmetric" term makes their prior that of independent normals on all of them.
    """
    turns = pd.read_csv(DATA / "fomc/turns.csv")
    turns = turns[turns.session.isin(sorted(turns.session.unique())[:20])]
    cell = turns.groupby(["session", "speaker"]).ngroup().to_numpy()
    meeting = turns.groupby("session").ngroup().to_numpy()
    n_turns, n_roles = len(cell), len(ROLES) if by_role else 1
    first_turn = np.unique(cell, return_index=True)[1]
    cell_meeting, cell_turns = meeting[first_turn], np.bincount(cell)
    role = turns.role.map(ROLES.index).to_numpy()[first_turn] * by_role
    free = np.ones(len(cell_turns), bool)
    free[pd.Series(cell_turns).groupby(cell_meeting).idxmax()] = False
    coding = np.eye(n_roles)
    coding[:, 0] = 1
    turn, lag = np.nonzero(turns.turn.to_numpy()[:, None] > np.arange(1, LAGS + 1))
    past = cell[turn - lag - 1]
    hits = np.zeros((n_roles, LAGS))
    np.add.at(hits, (role[past], lag), past == cell[turn])
    data = {
        "slot": np.cumsum(free) * free,  # position in [0, *b]
        "meeting": meeting,
        "cell_meeting": cell_meeting,
        "seated": np.bincount(cell_meeting).astype(float),
        "cell_turns": cell_turns.astype(float),
        "coding": coding,
        "hits": hits,
    }
    shapes = {"b": (int(free.sum()),), "g": (n_roles, LAGS)}
    if scatter:
        size = np.bincount(cell_meeting)
        start, seats = np.cumsum(size) - size, np.arange(size.max())
        data |= {
            "seats": np.where(seats < size[:, None], start[:, None] + seats, len(free)),
            "to": turn * size.max() + past - start[meeting[turn]],
            "effect": role[past] * LAGS + lag,
        }
        return Workload("fomc_scatter", data, shapes, ("g",))
    recent = _coo(sparse.coo_array((2**lag, (turn, past)), shape=(n_turns, len(free))))
    patterns, pattern = np.unique(recent.pop("value").astype(int), return_inverse=True)
    used, history = np.unique(pattern * n_roles + role[recent["col"]], return_inverse=True)
    bits = (patterns[:, None] >> np.arange(LAGS) & 1).astype(float)
    return Workload("fomc", data | recent | {"bits": bits, "used": used, "history": history}, shapes, ("g",))


def _film_statistics(events: np.ndarray, female: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Distinct statistic rows, the row of each event x dyad, and the observed rows' sum."""
    n = len(female)
    dims, dyads = (n, n, 4, 2, 2), ~np.eye(n, dtype=bool)
    received, sent, shift = np.zeros((3, n, n), int)  # ranks (0: never) and shift type
    codes, observed = [], []
    for a, b in events:
        code = np.ravel_multi_index((received, sent, shift, female[:, None], female), dims)
        codes.append(code[dyads])
        observed.append(code[a, b])
        for ranks, other in (received[b], a), (sent[a], b):
            ranks[(ranks > 0) & (ranks < (ranks[other] or n))] += 1
            ranks[other] = 1
        shift[:] = 0
        shift[b], shift[:, a], shift[b, a] = 2, 3, 1
    distinct = np.flatnonzero(np.bincount(np.ravel(codes)))
    r, s, p, sender, receiver = np.unravel_index(distinct, dims)
    inverse = np.append(0, 1 / np.arange(1, n))
    table = np.column_stack([inverse[r], inverse[s], p == 1, p == 2, p == 3, sender, receiver])
    return table, np.searchsorted(distinct, codes), table[np.searchsorted(distinct, observed)].sum(0)


def films(merge: str | None = None) -> Workload:
    """Plain arrays, or identical rows merged within each "event" or across each "film"."""
    events, actors = (pd.read_csv(DATA / f"films/{name}.csv") for name in ("events", "actors"))
    tables, indices, observed = zip(*(
        _film_statistics(
            film[["sender", "receiver"]].to_numpy() - 1,
            actors[actors.session == name].sort_values("actor").female.to_numpy(),
        )
        for name, film in events.groupby("session")
    ))
    data = {"observed": np.array(observed)}
    shapes = {"mu": (7,), "sigma": (7,), "theta": (len(tables), 7)}
    if merge is None:
        data["x"] = [table[index] for table, index in zip(tables, indices)]
        return Workload("films", data, shapes, ("mu", "sigma"))
    counts = [
        sparse.coo_array((np.ones(i.size), (np.arange(i.size) // i.shape[1], i.ravel()))).tocsr()
        for i in indices
    ]
    data |= _coo(sparse.block_diag(counts))  # events x rows: how many dyads share the row
    if merge == "event":
        tables = [table[count.indices] for table, count in zip(tables, counts)]
        data["col"] = np.arange(len(data["col"]))
    data |= {"x": np.vstack(tables), "film": np.repeat(np.arange(len(tables)), [len(t) for t in tables])}
    return Workload("films_merged", data, shapes, ("mu", "sigma"))


def persuasion() -> Workload:
    """Word counts have one row per (turn, conversation), empty after the last turn.

    Conversations are sorted male first. Speakers alternate, the persuader starting. `trans` is
    (intercept, persuadee speaks next, female) x from x other states; `out` (intercept, female) x state.
    """
    folder = DATA / "persuasion_for_good"
    sessions = pd.read_csv(folder / "sessions.csv")
    sessions["female"] = sessions.persuadee_sex.str.lower().map({"male": 0, "female": 1})
    sessions = sessions.dropna(subset="female").sort_values(["female", "session"])
    turns = pd.read_csv(folder / "turns.csv", keep_default_na=False)
    turns = turns[turns.session.isin(sessions.session)]
    assert ((turns.speaker == "persuadee") == (turns.turn % 2 == 0)).all()
    tokens = [re.findall(r"[a-z']+", text.lower()) for text in turns.text]
    frequency = Counter(word for turn in tokens for word in turn)
    vocabulary = sorted(frequency, key=lambda word: (-frequency[word], word))[:VOCABULARY]
    code = {word: i for i, word in enumerate(vocabulary)}
    n, k = len(sessions), STATES
    rows = (turns.turn.to_numpy() - 1) * n + pd.Index(sessions.session).get_indexer(turns.session)
    pairs = np.array([(row, code[w]) for row, turn in zip(rows, tokens) for w in turn if w in code])
    words = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(turns.turn.max() * n, VOCABULARY))
    off_diagonal = ~np.eye(k, dtype=bool)
    data = _coo(words) | {
        "last": (sessions.turns.to_numpy() - 1) * n + np.arange(n),
        "female": sessions.female.to_numpy(int),
        "donated": sessions.donated.to_numpy(int),
        "slot": off_diagonal.cumsum().reshape(k, k) * off_diagonal,  # position in [0, *trans[c].flat]
    }
    shapes = {"pi": (k,), "phi": (k, VOCABULARY), "trans": (3, k, k - 1), "out": (2, k)}
    return Workload("persuasion", data, shapes, ("trans", "out"))


def counts(long: bool = False, centred: bool = False) -> Workload:
    if long:
        rng = np.random.default_rng(2000)
        x = rng.standard_normal(2000)
        mean = np.exp(np.cumsum(rng.normal(0, 0.03, 2000)) + 0.5 * x)
        y = rng.negative_binomial(5, 5 / (5 + 10 * mean / mean.mean()))
    else:
        series = pd.read_csv(DATA / "mid_onsets/series.csv")
        x, y = np.log(series.n_states.to_numpy()), series["count"].to_numpy()
        x = (x - x.mean()) / x.std()
    path = {"e": (len(y),)} if centred else {"e1": (), "z": (len(y) - 1,)}
    shapes = {"beta": (), "s": (), "inv_sqrt_r": ()} | path
    return Workload("counts_centred" if centred else "counts", {"x": x, "y": y}, shapes, ("beta", "s", "r"))


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "fomc": fomc,
    "fomc_role": partial(fomc, by_role=True),
    "fomc_scatter": partial(fomc, scatter=True),
    "fomc_role_scatter": partial(fomc, by_role=True, scatter=True),
    "films": films,
    "films_merged": partial(films, merge="event"),
    "films_pooled": partial(films, merge="film"),
    "persuasion": persuasion,
    "counts": counts,
    "counts_centred": partial(counts, centred=True),
    "counts_long": partial(counts, long=True),
    "counts_long_centred": partial(counts, long=True, centred=True),
}
