"""The search for modes: k-means and random starts, then split and merge moves from the best modes."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bayesseq import threads
from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError
from bayesseq.hmm.fitting import labels
from bayesseq.hmm.fitting.em import Climber
from bayesseq.hmm.process import Process

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

ROUGH, FINE = 0.02, 1e-4  # gains at which a climb stops
NEAR = 10.0  # nats; chains start in every mode this close to the best
N_FRESH = 4  # starts beside a warm one
MOST_DIMENSIONS, MOST_CLUSTERED, MOST_COMPARED = 24, 3000, 20_000


@dataclass(eq=False)
class Mode:
    value: float
    point: np.ndarray
    smoothed: np.ndarray  # of evenly spaced turns
    hits: int = 1
    expanded: bool = False


class Search:
    def __init__(self, model: "AbsorbingHMM", goal: str, rng: np.random.Generator) -> None:
        self.compared = slice(None, None, -(-len(model.data.main) // MOST_COMPARED))
        self.model, self.goal, self.rng = model.unpooled, goal, rng
        self.climber, self.n = Climber(self.model, goal), len(model.states)
        # Without pseudo-counts, EM never revives a word that a state has once lost.
        self.scout = Climber(self.model, "map") if goal == "mle" else self.climber
        self.modes: list[Mode] = []
        self.n_climbs, self.scouted = 0, -np.inf  # the latter is the scout's best value

    def run(self, warm: Values | None = None) -> "Search":
        """With `warm` values, they and a few fresh starts."""
        starts = self.model.options["starts"] if self.n > 1 else 1
        if warm is not None:
            self._record(self._mode(*self.climber.climb(self.climber.point(warm), ROUGH)))
        for number in range(min(N_FRESH, starts)):  # one by one, so that each knows the best before it
            self._climb([self._guess(number)])
        self._climb(map(self._guess, range(N_FRESH, starts if warm is None else 0)))
        if not self.modes:
            raise ModelError("No start gave the data any probability. Check the emissions for extreme values.")
        while warm is None and self.n > 1 and self.n_climbs < 5 * starts and (source := self._to_expand(starts)):
            source.expanded, belonging = True, self._smoothed(source.point)
            self._climb((self._split_and_merge(belonging, number) for number in range(max(starts // 4, 1))), source)
        near, self.modes = self.near, self.modes[len(self.near) :]
        for mode in near:
            self._record(self._mode(*self._polished(mode.point), mode.hits))
        return self

    def _polished(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Rare words make ripples on a mode, and a climb with larger pseudo-counts passes over them."""
        starts = [point]
        if self.goal != "draws" and self.climber.added.size:
            starts.append(self.scout.climb(Climber(self.model, "draws").climb(point, ROUGH)[1], ROUGH)[1])
        return max((self.climber.climb(each, FINE) for each in starts), key=lambda each: each[0])

    @property
    def near(self) -> list[Mode]:
        return [mode for mode in self.modes if mode.value > self.modes[0].value - NEAR]

    def _to_expand(self, starts: int) -> Mode | None:
        """The best mode, and the runners-up until the best has been found often enough."""
        settled = self.modes[0].hits >= max(starts // 4, 2)
        return next((mode for mode in self.modes[: 1 if settled else None] if not mode.expanded), None)

    def _smoothed(self, point: np.ndarray) -> np.ndarray:
        return Process(self.model, self.climber.arguments(point)).smoothed

    def _mode(self, value: float, point: np.ndarray, hits: int = 1) -> Mode:
        return Mode(value, point, self._smoothed(point)[self.compared].astype(np.float32), hits)

    def _climb(self, guesses: Iterable[np.ndarray], source: Mode | None = None) -> None:
        """The climbs of one call know nothing of each other, so that threads change no result."""
        scouted, best = self.scouted, self.modes[0].value if self.modes else -np.inf

        def climb(belonging: np.ndarray) -> tuple[float, Mode]:
            found = self.scout.climb(self.scout.from_guess(belonging), ROUGH, scouted)
            return found[0], self._mode(
                *found if self.scout is self.climber else self.climber.climb(found[1], ROUGH, best)
            )

        for value, mode in threads.spread(climb, guesses):
            self.n_climbs, self.scouted = self.n_climbs + 1, max(self.scouted, value)
            self._record(mode, source)

    def _record(self, new: Mode, source: Mode | None = None) -> None:
        """A move that leads back to its own `source` is no further evidence for it."""
        if not np.isfinite(new.value):
            return
        # Climbs that end far below the best stop sooner, so their values are rougher.
        level = (m for m in self.modes if abs(m.value - new.value) < NEAR + (self.modes[0].value - m.value) / 50)
        same = next((m for m in level if labels.disagreement(m.smoothed, new.smoothed) < labels.SAME_MODE), None)
        if same is None:
            self.modes.append(new)
        else:
            same.hits += new.hits * (same is not source)
            if new.value > same.value:
                same.value, same.point, same.smoothed = new.value, new.point, new.smoothed
        self.modes.sort(key=lambda mode: -mode.value)

    @cached_property
    def _features(self) -> np.ndarray:
        """Each emission's leading components, side by side."""
        pieces = []
        for channel in self.model.channels:
            features = channel.features
            if min(features.shape) > MOST_DIMENSIONS:
                from sklearn.utils.extmath import randomized_svd

                features = features @ randomized_svd(features, MOST_DIMENSIONS, n_iter=3, random_state=0)[2].T
            features = features.toarray() if sparse.issparse(features) else features
            pieces.append((features - features.mean(axis=0)) / (np.sqrt(features.var(axis=0).sum()) + 1e-12))
        return np.hstack(pieces)

    def _view(self, with_context: bool) -> np.ndarray:
        """The turns as points. Context, weighted at random, tells states apart by where they stand."""
        features, turns = self._features, self.model.data
        if not with_context:
            return features
        position, (before, after, place) = turns.position[:, None], self.rng.random(3)
        lengths = np.diff(turns.starts)[turns.session_of, None]
        blend = features + before * np.roll(features, 1, 0) * (position > 0) * self.rng.choice([-1, 1])
        blend += after * np.roll(features, -1, 0) * (position + 1 < lengths) * self.rng.choice([-1, 1])
        return np.hstack([blend, 3 * place * position / lengths])

    def _clusters(self, points: np.ndarray, weights: np.ndarray, n: int, iterations: int) -> np.ndarray:
        """Each point's nearest centre, as indicators."""
        from scipy.cluster.vq import kmeans2, vq

        sample = points[self.rng.choice(len(points), min(4 * len(points), MOST_CLUSTERED), p=weights / weights.sum())]
        with warnings.catch_warnings(action="ignore"):  # an empty cluster is a poor start, and no more
            sample = sample + 1e-3 * self.rng.standard_normal(sample.shape)
            centres = kmeans2(sample, n, iterations, minit="++", rng=self.rng)[0]
        return np.eye(n)[vq(points, centres)[0]]

    def _guess(self, number: int) -> np.ndarray:
        n_turns = len(self.model.data.main)
        if number % 4 == 3 or n_turns < self.n:
            return self.rng.dirichlet(np.full(self.n, 0.3), n_turns)
        return self._clusters(self._view(number % 4 == 1), np.ones(n_turns), self.n, 1 if number % 4 == 2 else 8)

    def _split_and_merge(self, belonging: np.ndarray, number: int) -> np.ndarray:
        """Small states tend to go, into those that share their turns, and large ones to be split."""

        def choose(weights: np.ndarray) -> int:
            return int(self.rng.choice(self.n, p=weights / weights.sum()))

        time, guess = belonging.sum(axis=0) + 1e-9, belonging + 1e-9
        gone = choose(time**-0.5)
        guess[:, choose((belonging[:, gone] @ belonging + 1e-9) * (np.arange(self.n) != gone))] += guess[:, gone]
        guess[:, gone] = 0.0
        divided = choose(guess.sum(axis=0))
        halves = self._clusters(self._view(number % 2 == 1), guess[:, divided], 2, 1 + 7 * (number % 4 < 2))
        guess[:, [divided, gone]] = guess[:, divided, None] * halves
        return guess

    def values(self, mode: Mode) -> Values:
        """With the best mode's states in order of when they occur, and every other mode's matched to them."""
        values = self.climber.values(mode.point)
        if not self.model.named_states:
            best, position = self.modes[0].smoothed, self.model.data.position
            when = position[self.compared] @ best / (best.sum(axis=0) + 1e-9)
            order = labels.matching(best.T @ mode.smoothed) if mode is not self.modes[0] else np.arange(self.n)
            values = labels.relabel(self.model, values, order[np.argsort(when, kind="stable")])
        if self.goal == "mle" and "beta_initial" in values:  # it fixes the first state's at zero
            opening = values["beta_initial"].reshape(-1, self.n)
            values["beta_initial"] = (opening - opening[:, :1]).ravel()
        return values

    def separation(self, values: Values) -> tuple[np.ndarray, Values]:
        """The direction in which each coefficient runs off without its prior, and the values there."""
        climber = Climber(self.model, self.goal, free_moves=True)
        point = climber.climb(climber.point(values), 1e-5)[1]
        return climber.separated(point), values | {"beta": climber.split(point)[1]}
