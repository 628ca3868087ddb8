"""What a zero leaves of a gamma walk's level.

In a run of zeros the level becomes a mixture of dead and alive, which the level filter's one mode cannot hold: its
errors would add up. The Tweedie distribution with the same three cumulants can, and a Poisson zero keeps it one.
"""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp
from bayesseq.counts.special import excess, log1p_ratio


@kernel
def after_zero(
    log_mean: float, variance: float, power: float, alpha: float, nodes: np.ndarray, log_weights: np.ndarray
) -> tuple[float, float, float]:
    """The change in the log of the level's mean, and its new `variance` (as a log) and `power`.

    `log_mean` is the count's. The level has `variance` over its mean^2, and `power` is its third cumulant times its
    mean over its variance^2. The quadrature runs over the log of the negative binomial's gamma factor.
    """
    power, sd, load = max(power, 1.0), np.sqrt(max(alpha, 1e-14)), exp(min(log_mean + np.log(variance), 300.0))
    centre, scale = -np.log1p(alpha * load / (1 + load) / variance), min(sd, 1 + sd / 5)

    def zero(log_factor: float) -> tuple[float, float]:
        """By how much the log of the mean falls at this factor, and the log of its joint density with the zero."""
        tilt = load * exp(min(log_factor, 100.0))
        fall = tilt * log1p_ratio((power - 1) * tilt)
        bend = (power - 2) * fall
        return fall, -fall / variance * (1 + bend * excess(bend)) - (log_factor / sd) ** 2 * excess(log_factor)

    usual, top = zero(centre)
    total, first, second, third, within, cross, skew = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for k in range(len(nodes)):
        fall, log_density = zero(centre + scale * nodes[k])
        weight, rise = exp(log_density - top + log_weights[k]), min(usual - fall, 100.0)
        gap, spread = rise + rise * rise * excess(rise), exp(power * rise)
        total, first, second, third = (
            total + weight,
            first + weight * gap,
            second + weight * gap**2,
            third + weight * gap**3,
        )
        within, cross = within + weight * spread, cross + weight * spread * gap
        skew += weight * exp((2 * power - 1) * rise)
    first, second, third, within = first / total, second / total, third / total, within / total
    own = variance * exp((2 - power) * usual)
    variance = own * within + second - first * first
    share = own / variance
    third = (third - 3 * first * second + 2 * first**3) / variance + 3 * share * (cross / total - within * first)
    third = third / variance + power * share * share * skew / total
    return np.log1p(first) - usual, np.log(variance) - 2 * np.log1p(first), third * (1 + first)
