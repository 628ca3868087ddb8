"""The likelihood, densely and in logs, straight from the frame and the labelled parameters."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import log_softmax, logsumexp


def path_scores(log_start, log_moves, log_emit, log_end):
    """Every path through the states, and its log probability."""
    paths = np.array(list(product(range(len(log_start)), repeat=len(log_emit))))
    steps = np.arange(len(log_emit))
    moves = log_moves[steps[:-1], paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, log_start[paths[:, 0]] + moves + log_emit[steps, paths].sum(axis=1) + log_end[paths[:, -1]]


def by_enumeration(*pieces):
    return logsumexp(path_scores(*pieces)[1])


def by_recursion(log_start, log_moves, log_emit, log_end):
    alpha = log_start + log_emit[0]
    for move, emit in zip(log_moves, log_emit[1:], strict=False):
        alpha = logsumexp(alpha[:, None] + move, axis=0) + emit
    return logsumexp(alpha + log_end)


def moves(beta, x, states, kind, absorbing):
    """For one turn's covariates: log probabilities of the next states, and of the outcomes a, b and c."""

    def logit(origin, destination, slopes=None):
        names = {term: slopes if slopes and term != "Intercept" else destination for term in x}
        return sum(x[term] * beta.get(f"{term}:{origin}->{name}", 0.0) for term, name in names.items())

    going, ending = [], []
    for k in states:
        tops = {"unordered": ["outcome[a]", "outcome[b]", "outcome[c]"], "nested": ["outcome[a]", "outcome[any yes]"]}
        stay, end = [logit(k, d) for d in states], [logit(k, d) for d in tops.get(kind, ["end"])]
        both = log_softmax(stay + end) if absorbing else np.append(log_softmax(stay), log_softmax(end))
        top = both[len(states) :]
        if kind == "nested":
            top = np.append(top[0], top[1] + log_softmax([0, logit(k, "outcome[c]")]))
        if kind == "ordered":
            first, second = (log_softmax([0, logit(k, f"outcome[{d}]", "outcome[higher]")]) for d in ("above a", "c"))
            top = top[0] + np.append(first[0], first[1] + second)
        going.append(both[: len(states)])
        ending.append(top)
    return np.array(going), np.array(ending)


def counted(counts, table, share=None):
    """Turns by states, for one session. With a `share`, the rest of each word comes from the earlier turns."""
    rows = []
    for t, row in enumerate(counts):
        earlier = counts[:t].sum(axis=0)
        mixed = share * table + (1 - share) * earlier / earlier.sum() if share and earlier.any() else table
        rows.append([stats.multinomial.logpmf(row, row.sum(), p) if row.any() else 0.0 for p in mixed])
    return np.array(rows)
