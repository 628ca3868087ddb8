"""Every statistic and both likelihoods, recomputed densely from the whole past at each moment."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp


@dataclass
class Moment:
    """One session at time `now`. Actors count from 0, and the group is receiver n. Statistics are n by n + 1."""

    past: pd.DataFrame
    now: float
    n: int
    actors: pd.DataFrame
    dyads: pd.DataFrame
    context: pd.Series
    risk: np.ndarray
    directed: bool = True
    nested: bool = False
    from_latest: bool = False  # recency is counted back from the latest event

    def counts(self, half_life=np.inf, window=(0, np.inf), weight=None):
        past, counts = self.past, np.zeros((self.n, self.n + 1))
        age, weights = self.now - past["time"].to_numpy(), past[weight].to_numpy() if weight else 1.0
        weights = weights * 0.5 ** ((past["time"].max() - past["time"].to_numpy()) / half_life)
        weights = weights * ((age > window[0]) | (window[0] == 0)) * (age <= window[1])
        np.add.at(counts, (past["sender"].to_numpy(), past["receiver"].to_numpy()), weights)
        if not self.directed:
            counts[:, :-1] += np.triu(counts[:, :-1], 1).T
        return counts

    def pairs(self, matrix):
        return np.column_stack([np.broadcast_to(matrix, (self.n, self.n)), np.zeros(self.n)])

    def sender(self, values):
        return np.tile(np.asarray(values, dtype=float)[:, None], self.n + 1)

    def receiver(self, values):
        return self.pairs(np.asarray(values, dtype=float))

    def between(self, **memory):
        return self.counts(**memory)[:, :-1]

    def degree(self, kind, **memory):
        counts = self.counts(**memory)
        sent, received = counts.sum(axis=1), counts.sum(axis=0)[:-1]
        return {"out": sent, "in": received, "total": sent + received * self.directed}[kind]

    def prop(self, degree, relevent=False):
        empty = 1 / (self.n - 1) if relevent else self.past.empty / self.n
        return degree / degree.sum() if degree.sum() else np.full(self.n, empty)

    def share(self, counts, degree, empty):
        return self.pairs(np.where(degree[:, None] > 0, counts / np.where(degree > 0, degree, 1)[:, None], empty))

    def triad(self, first, second):
        """Sum over partners h of min(first[i, h], second[h, j])."""
        apart = 1 - np.eye(self.n)
        return self.pairs(np.minimum((first * apart)[:, :, None], (second * apart)[None]).sum(axis=1) * apart)

    def last(self, column="time"):
        last = np.full((self.n, self.n + 1), -np.inf)
        np.maximum.at(last, (self.past["sender"].to_numpy(), self.past["receiver"].to_numpy()), self.past[column])
        return last

    def recency(self, last):
        return 1 / (1 + (self.past["time"].max() if self.from_latest and len(self.past) else self.now) - last)

    def rank(self, received):
        last = self.last("step")[:, :-1].T if received else self.last("step")[:, :-1]
        return self.pairs((last > -np.inf) / (1 + (last[:, None, :] > last[:, :, None]).sum(axis=2)))

    def shift(self, name):
        i, j = np.indices((self.n, self.n + 1))
        holds = np.zeros(i.shape, bool)
        for a, b in self.past.loc[self.past["step"] == self.past["step"].max(), ["sender", "receiver"]].to_numpy():
            if (b == self.n) == (name[1] == "0"):
                other = {k: (each != a) & (each != b) & (each != self.n) for k, each in (("X", i), ("Y", j))}
                sender = {"A": i == a, "B": (i == b) & (a != b), "X": other["X"]}[name[3]]
                to_a, to_b = (j == a) & ((a != b) | (i != a)), (j == b) & ((a != b) | (i == a))
                holds |= sender & {"A": to_a, "B": to_b, "Y": other["Y"], "0": j == self.n, "": True}[name[4:]]
        return holds * 1.0

    def std(self, x, of_senders=False):
        inside = self.risk & (of_senders | (np.arange(self.n + 1) < self.n))

        def scaled(values, among):
            return (values - among.mean()) / among.std(ddof=1) if len(among) and np.ptp(among) > 1e-11 else 0 * values

        if self.nested and of_senders:
            return scaled(x, x[self.risk.any(axis=1), 0])
        if self.nested:
            return self.pairs([scaled(row, row[own])[:-1] for row, own in zip(x, inside, strict=True)])
        return scaled(x, x[inside]) if of_senders else self.pairs(scaled(x, x[inside])[:, :-1])

    def tie(self, column):
        matrix = np.zeros((self.n, self.n + 1))
        matrix[self.dyads["sender"], self.dyads["receiver"]] = self.dyads[column]
        return matrix

    def of_pair(self, function, values):
        return self.pairs(function(np.asarray(values)[:, None], np.asarray(values)[None]))


def moments(study, session, interval, nested, ages):
    """Each scored stretch of a session: the moment, its length, its events and its step.

    With `ages`, a stretch also ends whenever an event reaches one, and is read at its middle.
    """
    events, actors, dyads = (table[table["session"] == session] for table in (study.events, study.actors, study.dyads))
    steps = [step for _, step in events.groupby("step")]
    changes = np.unique([*actors["time"], *dyads["time"], *np.add.outer(events["time"].to_numpy(), ages).ravel()])
    since = 0.0
    for number, step in enumerate([*steps, *[events[:0]] * interval]):
        until = step["time"].iloc[0] if len(step) else study.end
        cuts = changes[(changes > since) & (changes <= until)] if interval else []
        for now, happen in [*((cut, step[:0]) for cut in cuts), *[(until, step[:0])] * bool(ages), (until, step)]:
            holds = since if interval else now
            own = actors[actors["time"] <= holds].groupby("actor").last()
            pairs = dyads[dyads["time"] <= holds].groupby(["sender", "receiver"], as_index=False).last()
            n, present = len(own), own["present"].to_numpy() > 0
            past, context = events[events["step"] < number], steps[min(number, len(steps) - 1)].iloc[0]
            read_at = (since + now) / 2 if ages else now
            moment = Moment(past, read_at, n, own, pairs, context, None, study.directed, nested, bool(ages))
            between = (moment.tie("open")[:, :-1] > 0) & present & (study.loops | ~np.eye(n, dtype=bool))
            moment.risk = np.column_stack([between if study.directed else np.triu(between), [study.group] * n])
            moment.risk &= present[:, None]
            yield moment, now - since, happen, min(number, len(steps) - 1)
            since = now


def design(study, statistics, interval, nested=False, ages=()):
    """For each session, its stretches with their statistics."""
    return [
        [
            (np.array([f(m) + 0 * m.risk for f in statistics]), m.risk, *rest)
            for m, *rest in moments(study, s, interval, nested, ages)
        ]
        for s in study.events["session"].unique()
    ]


def pointwise(sessions, beta, interval, n_sender_terms=None):
    """Each step's log-likelihood. The closing wait counts with the last."""
    result = []
    for stretches, own in zip(sessions, np.broadcast_to(beta, (len(sessions), beta.shape[1])), strict=True):
        total = np.zeros(stretches[-1][-1] + 1)
        for x, risk, wait, happen, step in stretches:
            rate = np.where(risk, np.tensordot(own[n_sender_terms:], x[n_sender_terms:], 1), -np.inf)
            if n_sender_terms is not None:
                rate -= np.maximum(logsumexp(rate, axis=1, keepdims=True), -1e300)
                rate += np.tensordot(own[:n_sender_terms], x[:n_sender_terms], 1)
            total[step] += rate[happen["sender"], happen["receiver"]].sum()
            total[step] -= wait * np.exp(logsumexp(rate)) if interval else len(happen) * logsumexp(rate)
        result.append(total)
    return np.concatenate(result)
