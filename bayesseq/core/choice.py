"""The choice kernel: a softmax whose normaliser is a baseline total plus sparse corrections.

Each *choice* picks one *option* from a *set* (a speaker from a session's roster). An option's logit is its baseline,
plus a fixed pattern of statistics, plus, if the choice has an *entry* for it, that entry's pattern. A pattern is a
*node* of a prefix tree: its parent's pattern plus one *atom*, a sparse vector of statistics. So each distinct
pattern costs one addition and one `exp`. With an entry for every option, this is the dense softmax.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.core.vectormath import exp, exp_of, log_of

# Outside these bounds, the subtraction or the range would cost digits, and a choice is summed densely in logs.
LEAST_SHARE_OF_TOTAL = 1e-4
MOST_PATTERN = 300.0
TIE = 1e-9  # probabilities this close, in proportion, are equal but for rounding


class ChoiceIndex(NamedTuple):
    """Positions are uint32. Each `_starts` array has one more element than there are runs."""

    atom_starts: np.ndarray
    atom_coefficient: np.ndarray  # position in the flattened coefficients
    atom_value: np.ndarray
    atom_offset: np.ndarray  # -inf takes an option out of the choice
    node_parent: np.ndarray  # node 0 is the empty pattern, and parents come first
    node_atom: np.ndarray
    option_starts: np.ndarray  # by set
    option_node: np.ndarray
    choice_starts: np.ndarray  # by set
    choice_unit: np.ndarray  # where the choice stands in the output
    chosen_option: np.ndarray
    chosen_node: np.ndarray
    entry_starts: np.ndarray  # by choice
    entry_option: np.ndarray
    entry_node: np.ndarray


@kernel
def _patterns(coefficients: np.ndarray, index: ChoiceIndex) -> np.ndarray:
    flat, atom = coefficients.ravel(), index.atom_offset.copy()
    for a in range(len(atom)):
        for k in range(index.atom_starts[a], index.atom_starts[a + 1]):
            atom[a] += index.atom_value[k] * flat[index.atom_coefficient[k]]
    pattern = np.zeros(len(index.node_parent))
    for n in range(1, len(pattern)):
        pattern[n] = pattern[index.node_parent[n]] + atom[index.node_atom[n]]
    return pattern


@kernel
def _levels(baseline: np.ndarray, pattern: np.ndarray, index: ChoiceIndex) -> np.ndarray:
    """Each option's logit without an entry, less the greatest in its set."""
    level = np.empty(len(baseline))
    for s in range(len(index.option_starts) - 1):
        top = -np.inf
        for o in range(index.option_starts[s], index.option_starts[s + 1]):
            level[o] = baseline[o] + pattern[index.option_node[o]]
            top = max(top, level[o])
        for o in range(index.option_starts[s], index.option_starts[s + 1]):
            level[o] -= top
    return level


@kernel
def _dense_log_probabilities(s: int, c: int, level: np.ndarray, pattern: np.ndarray, index: ChoiceIndex) -> np.ndarray:
    first = index.option_starts[s]
    logit = level[first : index.option_starts[s + 1]].copy()
    for e in range(index.entry_starts[c], index.entry_starts[c + 1]):
        logit[index.entry_option[e] - first] += pattern[index.entry_node[e]]
    top, total = -np.inf, 0.0
    for value in logit:
        top = max(top, value)
    for value in logit:
        total += np.exp(value - top)
    for o in range(len(logit)):
        logit[o] = logit[o] - top - np.log(total)
    return logit


@kernel
def forward(coefficients: np.ndarray, baseline: np.ndarray, index: ChoiceIndex) -> tuple[np.ndarray, ...]:
    """Each choice's log probability. In the work arrays, a normaliser of zero marks a choice summed densely."""
    pattern = _patterns(coefficients, index)
    lift = np.empty(len(pattern))
    for n in range(len(pattern)):
        lift[n] = np.inf if pattern[n] > MOST_PATTERN else exp(pattern[n]) - 1.0
    level = _levels(baseline, pattern, index)
    weight = exp_of(level)
    normaliser = np.empty(len(index.choice_unit))
    for s in range(len(index.choice_starts) - 1):
        total = 0.0
        for o in range(index.option_starts[s], index.option_starts[s + 1]):
            total += weight[o]
        for c in range(index.choice_starts[s], index.choice_starts[s + 1]):
            value = total + _correction(c, weight, lift, index.entry_starts, index.entry_option, index.entry_node)
            normaliser[c] = value if LEAST_SHARE_OF_TOTAL * total < value < np.inf else 0.0
    log_normaliser, pointwise = log_of(normaliser), np.empty(len(normaliser))
    for s in range(len(index.choice_starts) - 1):
        for c in range(index.choice_starts[s], index.choice_starts[s + 1]):
            chosen = index.chosen_option[c]
            if normaliser[c] > 0.0:
                pointwise[index.choice_unit[c]] = level[chosen] + pattern[index.chosen_node[c]] - log_normaliser[c]
            else:
                dense = _dense_log_probabilities(s, c, level, pattern, index)
                pointwise[index.choice_unit[c]] = dense[chosen - index.option_starts[s]]
    return pointwise, pattern, lift, level, weight, normaliser


@kernel(fastmath={"contract"}, forceinline=True)  # without reordering: vector gathers are slower on so few entries
def _correction(
    c: int, weight: np.ndarray, lift: np.ndarray, starts: np.ndarray, option: np.ndarray, node: np.ndarray
) -> float:
    total = 0.0
    for e in range(starts[c], starts[c + 1]):
        total += weight[option[e]] * lift[node[e]]
    return total


@kernel
def backward(
    cotangent: np.ndarray,
    coefficients: np.ndarray,
    baseline: np.ndarray,
    index: ChoiceIndex,
    pattern: np.ndarray,
    lift: np.ndarray,
    level: np.ndarray,
    weight: np.ndarray,
    normaliser: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    d_pattern, d_lift = np.zeros(len(pattern)), np.zeros(len(pattern))
    d_level, d_weight = np.zeros(len(level)), np.zeros(len(level))
    for s in range(len(index.choice_starts) - 1):
        d_total, first = 0.0, index.option_starts[s]
        for c in range(index.choice_starts[s], index.choice_starts[s + 1]):
            seed = cotangent[index.choice_unit[c]]
            d_level[index.chosen_option[c]] += seed
            d_pattern[index.chosen_node[c]] += seed
            if normaliser[c] > 0.0:
                share = seed / normaliser[c]
                d_total += share
                for e in range(index.entry_starts[c], index.entry_starts[c + 1]):
                    o, n = index.entry_option[e], index.entry_node[e]
                    d_weight[o] += share * lift[n]
                    d_lift[n] += share * weight[o]
            else:
                dense = _dense_log_probabilities(s, c, level, pattern, index)
                for o in range(len(dense)):
                    d_level[first + o] -= seed * np.exp(dense[o])
                for e in range(index.entry_starts[c], index.entry_starts[c + 1]):
                    d_pattern[index.entry_node[e]] -= seed * np.exp(dense[index.entry_option[e] - first])
        for o in range(first, index.option_starts[s + 1]):
            d_level[o] -= weight[o] * (d_total + d_weight[o])
            d_pattern[index.option_node[o]] += d_level[o]
    for n in range(len(pattern)):
        d_pattern[n] -= 0.0 if d_lift[n] == 0.0 else d_lift[n] * (lift[n] + 1.0)
    d_atom, d_flat = np.zeros(len(index.atom_offset)), np.zeros(coefficients.size)
    for n in range(len(pattern) - 1, 0, -1):
        d_pattern[index.node_parent[n]] += d_pattern[n]
        d_atom[index.node_atom[n]] += d_pattern[n]
    for a in range(len(d_atom)):
        for k in range(index.atom_starts[a], index.atom_starts[a + 1]):
            d_flat[index.atom_coefficient[k]] += index.atom_value[k] * d_atom[a]
    return d_flat.reshape(coefficients.shape), d_level


@kernel
def add_probabilities(
    coefficients: np.ndarray, baseline: np.ndarray, index: ChoiceIndex, weights: np.ndarray, totals: np.ndarray
) -> None:
    """Add `weights[unit]` times each option's probability to `totals[unit]`, which has a column for each option."""
    _, pattern, lift, level, weight, normaliser = forward(coefficients, baseline, index)
    for s in range(len(index.choice_starts) - 1):
        first = index.option_starts[s]
        options = weight[first : index.option_starts[s + 1]]
        factor = np.ones(len(options))
        for c in range(index.choice_starts[s], index.choice_starts[s + 1]):
            unit = index.choice_unit[c]
            if weights[unit] == 0.0:
                continue
            if normaliser[c] == 0.0:
                dense = _dense_log_probabilities(s, c, level, pattern, index)
                for o in range(len(options)):
                    totals[unit, o] += weights[unit] * np.exp(dense[o])
                continue
            for e in range(index.entry_starts[c], index.entry_starts[c + 1]):
                factor[index.entry_option[e] - first] = lift[index.entry_node[e]] + 1.0
            share = weights[unit] / normaliser[c]
            for o in range(len(options)):
                totals[unit, o] += share * options[o] * factor[o]
                factor[o] = 1.0


def mid_ranks(probabilities: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the chosen column's rank (the middle one among equals), and the first of the most likely."""
    own = probabilities[np.arange(len(chosen)), chosen, None]
    higher, as_high = (probabilities > own * (1 + TIE)).sum(axis=1), (probabilities >= own * (1 - TIE)).sum(axis=1)
    return (higher + as_high + 1) / 2, (probabilities >= probabilities.max(axis=1, keepdims=True) * (1 - TIE)).argmax(axis=1)


score = Score(forward, backward, ChoiceIndex, arguments=(2, 1), work=(1, 1, 1, 1, 1))
