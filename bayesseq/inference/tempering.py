"""Parallel tempering, from the prior to the posterior, with Hamiltonian moves in the whitened coordinates.

Neighbours swap in alternating even and odd rounds, and the ladder is adapted until all pairs swap equally often
(Syed, Bouchard-Cote, Deligiannidis and Doucet, 2022). The hottest rung takes exact draws from the prior.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import copy_into
from bayesseq.inference.native import evaluate
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport
from bayesseq.progress import progress
from bayesseq.threads import n_cores

MOST_RUNGS, N_ROUNDS = 64, 5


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


class Rungs(NamedTuple):
    """One chain's state on every rung, and what its sweeps have tallied."""

    states: np.ndarray
    steps: np.ndarray
    squares: np.ndarray  # of the gradient
    rejections: np.ndarray  # of swaps with the next rung
    heading: np.ndarray  # 1 since the state left the prior, and 2 once it has then reached the posterior
    round_trips: np.ndarray
    draws: np.ndarray
    acceptance: np.ndarray


class Ladder(NamedTuple):
    powers: np.ndarray  # of the likelihood, from 0 to 1
    scales: np.ndarray  # rungs by coordinates
    steps: np.ndarray

    def rungs(self, states: np.ndarray, length: int) -> Rungs:
        n, size = states.shape
        tallies = np.zeros((n, size)), np.zeros(n - 1), np.zeros(n, np.int64), np.zeros(1, np.int64)
        return Rungs(states, self.steps.copy(), *tallies, np.zeros((length, size)), np.zeros(length))


@kernel
def _sweep(
    t: int, r: Rungs, ladder: Ladder, handles: np.ndarray, noise: np.ndarray, uniform: np.ndarray, adapt: bool
) -> None:
    """Move on every rung but the first, which holds a new draw from the prior. Then let neighbours swap."""
    (n, size), powers = r.states.shape, ladder.powers
    log_likelihood, step = np.empty(n), np.empty(size)
    log_likelihood[0] = evaluate(handles[-1], r.states[0])[0] - evaluate(handles[0], r.states[0])[0]
    for k in range(1, n):
        for i in range(size):
            step[i] = r.steps[k] * (0.6 + 0.8 * uniform[k, 3]) * ladder.scales[k, i]
        r.acceptance[t], value, gradient = _move(handles[k], r.states[k], step, noise[k], uniform[k])
        for i in range(size):
            r.squares[k, i] += gradient[i] ** 2
        r.steps[k] *= np.exp(adapt * (r.acceptance[t] - 0.8) / np.sqrt(1 + t / 4))
        log_likelihood[k] = (value - evaluate(handles[0], r.states[k])[0]) / powers[k]
    for k in range(n - 1):
        change = (powers[k] - powers[k + 1]) * (log_likelihood[k + 1] - log_likelihood[k])
        chance = 1.0 if change >= 0 else np.exp(change) if change < 0 else 0.0
        r.rejections[k] += 1 - chance
        if k % 2 == t % 2 and uniform[k, 2] < chance:
            r.heading[k], r.heading[k + 1] = r.heading[k + 1], r.heading[k]
            for i in range(size):
                r.states[k, i], r.states[k + 1, i] = r.states[k + 1, i], r.states[k, i]
    r.round_trips[0] += r.heading[0] == 2
    r.heading[0], r.heading[-1] = 1, 2 * (r.heading[-1] > 0)
    copy_into(r.draws[t], r.states[-1])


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
    streams = rng.spawn(chains)
    states = [each.standard_normal(ladder.scales.shape) for each in streams]
    lengths = [max(4, tune * 2**k // (2**N_ROUNDS - 1)) for k in range(N_ROUNDS)] + [draws]
    ones = np.ones(len(posterior.model.units))
    with progress(None, "Tempering", total=chains * sum(lengths), shown=progressbar) as bar:
        for number, length in enumerate(lengths):
            densities = [transport.density(posterior.density(weights=power * ones)) for power in ladder.powers]
            from_prior = transport.whiten(draw_prior(chains * length)).reshape(chains, length, -1)
            runners = [ladder.rungs(each, length) for each in states]
            _run(runners, streams, from_prior, ladder, np.array([d.handle for d in densities]), number < N_ROUNDS, bar)
            rejection = np.mean([runner.rejections for runner in runners], axis=0) / length
            if number < N_ROUNDS:
                ladder, nearest = _adapted(ladder, runners, rejection, length, move=number < N_ROUNDS - 1)
                states = [runner.states[nearest] for runner in runners]
    report = {
        "powers": ladder.powers.tolist(),
        "swap_rates": (1 - rejection).tolist(),
        "round_trips": [int(runner.round_trips[0]) for runner in runners],
    }
    return np.array([r.draws for r in runners]), {"acceptance_rate": np.array([r.acceptance for r in runners])}, report


def _run(
    runners: list[Rungs],
    streams: list[np.random.Generator],
    from_prior: np.ndarray,
    ladder: Ladder,
    handles: np.ndarray,
    adapt: bool,
    bar: Any,
) -> None:
    """One round, with the chains in threads."""
    stop = Event()

    def run(runner: Rungs, rng: np.random.Generator, fresh: np.ndarray) -> None:
        for t in takewhile(lambda _: not stop.is_set(), range(len(fresh))):
            runner.states[0] = fresh[t]
            noise, uniform = rng.standard_normal(runner.states.shape), rng.random((len(handles), 4))
            _sweep(t, runner, ladder, handles, noise, uniform, adapt)
            bar.update()

    with ThreadPoolExecutor(n_cores()) as pool:
        try:
            list(pool.map(run, runners, streams, from_prior))
        finally:
            stop.set()  # for Ctrl-C


def _adapted(
    ladder: Ladder, runners: list[Rungs], rejection: np.ndarray, length: int, move: bool
) -> tuple[Ladder, np.ndarray]:
    """The next round's ladder, and the nearest old rung to each of its own."""
    steps = np.exp(np.mean([np.log(runner.steps) for runner in runners], axis=0))
    if not move:
        return ladder._replace(steps=steps), np.arange(len(steps))
    # The gradient's size gives a mode's own width, however far apart the modes are.
    scales = (np.median([runner.squares for runner in runners], axis=0) / length + 1e-12) ** -0.5
    barrier = np.append(0.0, np.cumsum(rejection + 1e-3))
    n = int(np.clip(np.ceil(2.5 * barrier[-1]) + 1, 4, MOST_RUNGS))
    logs = np.log(np.append(ladder.powers[1] / 10, ladder.powers[1:]))
    powers = np.append(0.0, np.exp(np.interp(np.linspace(0, barrier[-1], n)[1:], barrier, logs)))
    nearest = np.append(0, 1 + np.abs(np.log(powers[1:, None] / ladder.powers[1:])).argmin(axis=1))
    return Ladder(powers, scales[nearest], np.clip(steps, 0.05, 1.0)[nearest]), nearest
