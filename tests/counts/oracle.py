"""Each likelihood for one series, straight from its definition. Missing counts are NaN, and so are unscored terms."""

import numpy as np
from scipy import stats
from scipy.special import digamma, gammainc


def _negative_binomial(y, shape, rate):
    return stats.nbinom.logpmf(y, shape, rate / (1 + rate))


def discounted(y, eta, omega, corrected):
    """P-EWMA if corrected, and else the Poisson-gamma model."""
    terms, a, b = np.full(len(y), np.nan), 0.0, 0.0
    for t in range(np.argmax(y > 0) if corrected else 0, len(y)):
        e = eta[t] + (digamma(a) - digamma(omega * a) if corrected and a else 0.0)
        a, b = omega * a, omega * b
        if not np.isnan(y[t]):
            terms[t] = _negative_binomial(y[t], a, b * np.exp(-e)) if a else np.nan
            a, b = a + y[t], b + np.exp(e)
    return terms


def par(y, eta, rho, pests=False):
    terms, g, p = np.full(len(y), np.nan), np.exp(eta), len(rho)
    filled = np.where(np.isnan(y), g, y)
    for t in range(p, len(y)):
        m = rho @ filled[t - p : t][::-1] + (1 - rho.sum()) * g[t]
        if np.isnan(y[t]):
            filled[t] = m
        elif not pests:
            terms[t] = stats.poisson.logpmf(y[t], m)
        elif t >= p + 2:
            s = rho @ rho * np.nanvar(y[:t], ddof=1) + (1 - rho @ rho) * np.var(g[:t], ddof=1)
            terms[t] = _negative_binomial(y[t], s * m, s)
    return terms


def observation(y, log_mean, phi):
    mean = np.exp(log_mean)
    return stats.poisson.logpmf(y, mean) if phi is None else _negative_binomial(y, phi, phi / mean)


def transition(now, before, kappa=None, sd_walk=None):
    """The density of a log level, given the one before with any lasting effect added."""
    if kappa is None:
        return stats.norm.logpdf(now, before, sd_walk)
    return stats.gamma.logpdf(np.exp(now), kappa * np.exp(before), scale=1 / kappa) + now


def grid_filter(y, eta, grid, *, phi=None, level_0=None, drift=None, **step):
    """Each count's log density given its past, and each level's mean given the counts so far."""
    width, drift = grid[1] - grid[0], np.zeros(len(y)) if drift is None else drift
    moves = {c: np.exp(transition(grid[:, None], grid + c, **step)) * width for c in set(drift)}
    terms, means = np.full(len(y), np.nan), np.empty(len(y))
    first = stats.norm.logpdf(grid, 0, 5) if level_0 is None else transition(grid, np.log(level_0) + drift[0], **step)
    mass = np.exp(first) * width
    for t in range(len(y)):
        mass = moves[drift[t]] @ mass if t else mass
        if not np.isnan(y[t]):
            mass = mass * np.exp(observation(y[t], grid + eta[t], phi))
            terms[t] = np.log(mass.sum())
        mass /= mass.sum()
        means[t] = mass @ np.exp(grid)
    return terms, means


def dying_filter(y, kappa, level_0, phi=None, n=400):
    """Each count's log density under a gamma walk that may die. A first cell holds all levels below 1e-9."""
    steps = np.linspace(0, 1, n)
    edges = np.append(0, 1e-9 * 1e11 ** (1 - (1 - steps) ** 3 / 1.1 - (1 - steps) / 11))  # up to 100, finer at the top
    levels = np.sqrt(edges[1:] * edges[:-1])

    def moves(before):
        return np.diff(gammainc(kappa * before + 1e-300, kappa * edges[:, None]), axis=0)

    mass, move, terms = moves(level_0)[:, 0], moves(levels), []
    for count in y:
        mass = mass * np.exp(observation(count, np.log(levels + 1e-15), phi))
        terms.append(np.log(mass.sum()))
        mass = move @ mass / mass.sum()
    return np.array(terms)
