"""Parallel tempering, from the prior to the posterior, with Hamiltonian moves in the whitened coordinates.

Neighbours swap in alternating even and odd rounds, and the ladder is adapted until all pairs swap equally often
(Syed, Bouchard-Cote, Deligiannidis and Doucet, 2022). The hottest rung takes exact draws from the prior.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.inference.native import evaluate
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport
from bayesseq.progress import progress
from bayesseq.threads import n_cores

MOST_RUNGS, N_ROUNDS = 64, 5
SWEEPS_A_CALL = 10  # so that Ctrl-C is heard


@kernel
def _move(
    handle: np.ndarray, state: np.ndarray, step: np.ndarray, noise: np.ndarray, uniform: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """One Hamiltonian transition in place. Returns its acceptance probability, and the log density and gradient."""
    value, gradient = evaluate(handle, state)
    position, momentum, slope, new_value, change = state.copy(), noise.copy(), gradient, value, 0.0
    for _ in range(3 + int(6 * uniform[0])):
        for i in range(len(state)):
            momentum[i] += step[i] * slope[i] / 2
            position[i] += step[i] * momentum[i]
        new_value, slope = evaluate(handle, position)
        for i in range(len(state)):
            momentum[i] += step[i] * slope[i] / 2
    for i in range(len(state)):
        change += (noise[i] ** 2 - momentum[i] ** 2) / 2
    change += new_value - value
    acceptance = np.exp(min(change, 0.0)) if abs(change) < np.inf else 0.0
    if uniform[1] >= acceptance:
        return acceptance, value, gradient
    for i in range(len(state)):
        state[i] = position[i]
    return acceptance, new_value, slope


@dataclass
class Ladder:
    powers: np.ndarray  # of the likelihood, from 0 to 1
    scales: np.ndarray  # rungs by coordinates
    steps: np.ndarray

    def resized(self, powers: np.ndarray) -> tuple["Ladder", np.ndarray]:
        """The ladder at other powers, and the nearest old rung to each new one."""
        nearest = np.append(0, 1 + np.abs(np.log(powers[1:, None] / self.powers[1:])).argmin(axis=1))
        return Ladder(powers, self.scales[nearest], self.steps[nearest]), nearest


class Chain:
    """A state on every rung."""

    def __init__(self, states: np.ndarray, rng: np.random.Generator) -> None:
        self.states, self.rng = states, rng

    def begin(self, ladder: Ladder, handles: list[np.ndarray], from_prior: np.ndarray, adapt: bool) -> None:
        n = len(ladder.powers)
        self.ladder, self.handles, self.from_prior, self.adapt = ladder, handles, from_prior, adapt
        self.steps, self.squares, self.rejections = ladder.steps.copy(), np.zeros(ladder.scales.shape), np.zeros(n - 1)
        self.heading = np.zeros(n, np.int64)  # 1 since it left the prior, and 2 once it has then reached the posterior
        self.round_trips, self.draws, self.acceptance = 0, [], []  # type: (int, list[np.ndarray], list[float])

    def sweep(self) -> None:
        powers, states, t = self.ladder.powers, self.states, len(self.draws)
        noise, uniform = self.rng.standard_normal(states.shape), self.rng.random((len(states), 4))
        states[0], log_likelihood = self.from_prior[t], np.empty(len(states))
        for k in range(len(states)):
            if k == 0:
                value, power = evaluate(self.handles[-1], states[0])[0], 1.0
            else:
                step = self.steps[k] * (0.6 + 0.8 * uniform[k, 3]) * self.ladder.scales[k]
                (accepted, value, gradient), power = (
                    _move(self.handles[k], states[k], step, noise[k], uniform[k]),
                    powers[k],
                )
                self.squares[k] += gradient**2
                self.steps[k] *= np.exp(self.adapt * (accepted - 0.8) / np.sqrt(1 + t / 4))
            log_likelihood[k] = (value - evaluate(self.handles[0], states[k])[0]) / power
        with np.errstate(invalid="ignore"):
            chance = np.nan_to_num(np.exp(np.minimum(-np.diff(powers) * np.diff(log_likelihood), 0.0)))
        self.rejections += 1 - chance
        lower = np.flatnonzero((uniform[:-1, 2] < chance) & (np.arange(len(chance)) % 2 == t % 2))
        order = np.arange(len(states))
        order[lower], order[lower + 1] = lower + 1, lower
        self.states, self.heading = states[order], self.heading[order]
        self.round_trips += int(self.heading[0] == 2)
        self.heading[0], self.heading[-1] = 1, 2 * (self.heading[-1] > 0)
        self.draws.append(self.states[-1].copy())
        self.acceptance.append(accepted)


def run_tempering(
    posterior: Posterior,
    transport: Transport,
    draw_prior: Callable[[int], np.ndarray],
    rng: np.random.Generator,
    *,
    draws: int,
    tune: int,
    chains: int,
    progressbar: bool,
) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, Any]]:
    """White draws, their statistics, and a report on the ladder. `draw_prior` gives positions from the prior."""

    powers = np.append(0.0, np.geomspace(1e-4, 1.0, 11))
    ladder = Ladder(powers, np.outer((powers + 1e-2) ** -0.5, np.ones(posterior.size)), np.full(len(powers), 0.3))
    runners = [Chain(each.standard_normal(ladder.scales.shape), each) for each in rng.spawn(chains)]
    lengths = [max(4, tune * 2**k // (2**N_ROUNDS - 1)) for k in range(N_ROUNDS)] + [draws]
    bar = progress(None, "Tempering", total=sum(lengths), shown=progressbar)
    with ThreadPoolExecutor(n_cores()) as threads, bar:
        for number, length in enumerate(lengths):
            ones = np.ones(len(posterior.model.units))
            densities = [transport.density(posterior.density(weights=power * ones)) for power in ladder.powers]
            for runner in runners:
                runner.begin(
                    ladder, [each.handle for each in densities], transport.whiten(draw_prior(length)), number < N_ROUNDS
                )
            for done in range(0, length, SWEEPS_A_CALL):
                count = min(SWEEPS_A_CALL, length - done)
                list(threads.map(lambda runner, count=count: [runner.sweep() for _ in range(count)], runners))
                bar.update(count)
            rejection = np.mean([runner.rejections for runner in runners], axis=0) / length
            if number < N_ROUNDS:
                ladder = _adapted(ladder, runners, rejection, length, move=number < N_ROUNDS - 1)
    report = {
        "powers": ladder.powers.tolist(),
        "swap_rates": (1 - rejection).tolist(),
        "round_trips": [runner.round_trips for runner in runners],
    }
    return np.array([r.draws for r in runners]), {"acceptance_rate": np.array([r.acceptance for r in runners])}, report


def _adapted(ladder: Ladder, runners: list[Chain], rejection: np.ndarray, length: int, move: bool) -> Ladder:
    steps = np.exp(np.mean([np.log(runner.steps) for runner in runners], axis=0))
    if not move:
        return Ladder(ladder.powers, ladder.scales, steps)
    # The gradient's size gives a mode's own width, however far apart the modes are.
    scales = (np.median([runner.squares for runner in runners], axis=0) / length + 1e-12) ** -0.5
    barrier = np.append(0.0, np.cumsum(rejection + 1e-3))
    n = int(np.clip(np.ceil(2.5 * barrier[-1]) + 1, 4, MOST_RUNGS))
    logs = np.log(np.append(ladder.powers[1] / 10, ladder.powers[1:]))
    powers = np.append(0.0, np.exp(np.interp(np.linspace(0, barrier[-1], n)[1:], barrier, logs)))
    resized, nearest = Ladder(ladder.powers, scales, np.clip(steps, 0.05, 1.0)).resized(powers)
    for runner in runners:
        runner.states = runner.states[nearest]
    return resized
