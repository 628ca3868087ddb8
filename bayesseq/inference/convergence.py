"""R-hat, effective sample size and divergences. nutpie itself warns of none of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesseq.core.parameters import Labelled, Values

MOST_R_HAT = 1.01
MOST_R_HAT_OF_MANY = 1.02  # the greatest among hundreds of effects passes 1.01 by chance alone
LEAST_ESS_A_CHAIN = 100
N_SUSPECTS = 12


@dataclass(frozen=True)
class Convergence:
    r_hat: float
    r_hat_of: str
    r_hat_limit: float
    ess: float
    ess_of: str
    divergences: int
    chains: int

    @property
    def problems(self) -> list[str]:
        least = LEAST_ESS_A_CHAIN * self.chains
        found = {
            f"R-hat is {self.r_hat:.3f} for {self.r_hat_of}": not self.r_hat <= self.r_hat_limit,
            f"the effective sample size is {self.ess:.0f} for {self.ess_of}": not self.ess >= least,
            f"{self.divergences} transitions diverged": self.divergences > 0,
        }
        return [problem for problem, holds in found.items() if holds]

    def __str__(self) -> str:
        return f"greatest R-hat {self.r_hat:.3f}, least bulk ESS {self.ess:,.0f}, {self.divergences} divergences"


def check_convergence(quantities: Sequence[Labelled], draws: Values, divergences: int) -> Convergence:
    """ArviZ's rank-based diagnostics for every headline quantity, and for the worst of the rest by a quick screen."""
    from bayesseq.inference.diagnostics import array_stats

    series, labels, limits = [], [], []
    for quantity in quantities:
        flat = draws[quantity.name].reshape(*draws[quantity.name].shape[:2], -1)
        chosen = np.flatnonzero(np.ptp(flat, axis=(0, 1)) > 1e-12 * np.abs(flat[0, 0]))
        many = not quantity.headline and len(chosen) > 2 * N_SUSPECTS
        if many:
            chosen = np.unique([chosen[np.argsort(-score[chosen])[:N_SUSPECTS]] for score in screens(flat)])
        series.append(np.moveaxis(flat[:, :, chosen], -1, 0))
        labels += [quantity.labels[each] for each in chosen]
        limits += [MOST_R_HAT_OF_MANY if many else MOST_R_HAT] * len(chosen)
    stacked, chains = np.concatenate(series), series[0].shape[1]
    if not labels or stacked.shape[2] < 8:
        return Convergence(np.nan, "all parameters", MOST_R_HAT, 0.0, "all parameters", divergences, chains)
    halves = np.concatenate(np.split(stacked[:, :, : stacked.shape[2] // 2 * 2], 2, axis=2), axis=1)
    r_hat = array_stats.rhat(stacked if chains > 1 else halves, chain_axis=1, draw_axis=2)
    ess = array_stats.ess(stacked, chain_axis=1, draw_axis=2, method="bulk")
    worst, least = int(np.argmax(r_hat + (r_hat > limits))), int(np.argmin(ess))
    return Convergence(
        float(r_hat[worst]), labels[worst], limits[worst], float(ess[least]), labels[least], divergences, chains
    )


def screens(flat: np.ndarray) -> list[np.ndarray]:
    """The share of each element's variance that lies between half-chains, and between shorter stretches."""
    variance, scores = flat.var(axis=(0, 1)) + 1e-300, []
    for pieces in (2, min(20, flat.shape[1])):
        length = max(flat.shape[1] // pieces, 1)
        means = flat[:, : length * pieces].reshape(-1, length, flat.shape[2]).mean(axis=1)
        scores.append(means.var(axis=0) / variance)
    return scores
