"""The choice kernel: a softmax whose normaliser is a baseline total plus sparse corrections.

Each *choice* picks one *option* from a *set* (a speaker from a session's roster). An option's logit is its baseline,
plus a fixed pattern of statistics, plus, if the choice has an *entry* for it, that entry's pattern. A pattern is a
*node* of a prefix tree: its parent's pattern plus one *atom*, a sparse vector of statistics. So each distinct
pattern costs one addition and one `exp`. With an entry for every option, this is the dense softmax.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import helper, kernel
from bayesseq.core.ops import Score
from bayesseq.core.vectormath import exp, exp_of, log, log_of

# Outside these bounds, the subtraction or the range would cost digits, and a set is summed densely in logs.
LEAST_SHARE_OF_TOTAL = 1e-4
MOST_PATTERN = 300.0
TIE = 1e-9  # probabilities this close, in proportion, are equal but for rounding


class ChoiceIndex(NamedTuple):
    """Positions are uint32. Each `_starts` array has one more element than what it is by."""

    atom_starts: np.ndarray
    atom_coefficient: np.ndarray  # position in the flattened coefficients
    atom_value: np.ndarray
    atom_offset: np.ndarray  # -inf takes an option out of the choice
    node_parent: np.ndarray  # node 0 is the empty pattern, and parents come first
    node_atom: np.ndarray
    option_starts: np.ndarray  # by set
    option_node: np.ndarray
    choice_starts: np.ndarray  # by set
    chosen_option: np.ndarray
    chosen_node: np.ndarray
    option_count: np.ndarray  # how often each was chosen
    node_count: np.ndarray
    run_starts: np.ndarray  # by set. A run is one option's entries in consecutive choices
    run_option: np.ndarray
    run_choice: np.ndarray  # the first
    entry_starts: np.ndarray  # by run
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
def _pattern_gradient(d_pattern: np.ndarray, index: ChoiceIndex, size: int) -> np.ndarray:
    """`_patterns` in reverse. Neighbours mostly share their atom, and adding each to memory would wait for the last."""
    d_atom, d_flat = np.zeros(len(index.atom_offset)), np.zeros(size)
    parent, atom, total = index.node_parent, index.node_atom, 0.0
    for step in range(1, len(d_pattern)):
        n = np.uint64(len(d_pattern) - step)
        through = d_pattern[n]
        d_pattern[parent[n]] += through
        total += through
        if n == 1 or atom[n - np.uint64(1)] != atom[n]:
            d_atom[atom[n]] += total
            total = 0.0
    for a in range(len(d_atom)):
        for k in range(index.atom_starts[a], index.atom_starts[a + 1]):
            d_flat[index.atom_coefficient[k]] += index.atom_value[k] * d_atom[a]
    return d_flat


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
def _dense_log_probabilities(s: int, level: np.ndarray, pattern: np.ndarray, index: ChoiceIndex) -> np.ndarray:
    """One set's choices by its options."""
    first_choice, first = np.int64(index.choice_starts[s]), np.int64(index.option_starts[s])
    logit = np.empty((index.choice_starts[s + 1] - first_choice, index.option_starts[s + 1] - first))
    for c in range(len(logit)):
        for o in range(logit.shape[1]):
            logit[c, o] = level[first + o]
    for r in range(index.run_starts[s], index.run_starts[s + 1]):
        for k, node in enumerate(index.entry_node[index.entry_starts[r] : index.entry_starts[r + 1]]):
            logit[index.run_choice[r] + k - first_choice, index.run_option[r] - first] += pattern[node]
    for row in logit:
        top, total = -np.inf, 0.0
        for value in row:
            top = max(top, value)
        for value in row:
            total += exp(value - top)
        for o in range(len(row)):
            row[o] = (row[o] - top) - np.log(total)
    return logit


@kernel
def _normalisers(weight: np.ndarray, lift: np.ndarray, index: ChoiceIndex) -> tuple[np.ndarray, np.ndarray]:
    """Each choice's, and for each set 1 if it must be summed densely instead."""
    starts, node = index.entry_starts, index.entry_node
    normaliser, dense = np.empty(len(index.chosen_option)), np.zeros(len(index.choice_starts) - 1)
    for s in range(len(dense)):
        total, out_of_range = 0.0, 0
        for o in range(index.option_starts[s], index.option_starts[s + 1]):
            total += weight[o]
        for c in range(index.choice_starts[s], index.choice_starts[s + 1]):
            normaliser[c] = total
        for r in range(index.run_starts[s], index.run_starts[s + 1]):
            own, at = weight[index.run_option[r]], np.uint64(index.run_choice[r])
            for e in range(starts[r], starts[r + 1]):
                normaliser[at] += own * lift[node[e]]
                at += np.uint64(1)
        for c in range(index.choice_starts[s], index.choice_starts[s + 1]):
            out_of_range += not (normaliser[c] > LEAST_SHARE_OF_TOTAL * total) & (normaliser[c] < np.inf)
        dense[s] = out_of_range > 0
    return normaliser, dense


@kernel
def _work(coefficients: np.ndarray, baseline: np.ndarray, index: ChoiceIndex) -> tuple[np.ndarray, ...]:
    pattern = _patterns(coefficients, index)
    lift = np.empty(len(pattern))
    for n in range(len(pattern)):
        lift[n] = np.inf if pattern[n] > MOST_PATTERN else exp(pattern[n]) - 1.0
    level = _levels(baseline, pattern, index)
    weight = exp_of(level)
    normaliser, dense = _normalisers(weight, lift, index)
    return pattern, lift, level, weight, normaliser, dense


@kernel
def forward(coefficients: np.ndarray, baseline: np.ndarray, index: ChoiceIndex) -> tuple[np.ndarray, ...]:
    """Each choice's log probability, and the work arrays."""
    pattern, lift, level, weight, normaliser, dense = _work(coefficients, baseline, index)
    pointwise, chosen, node = log_of(normaliser), index.chosen_option, index.chosen_node
    for c in range(len(pointwise)):
        pointwise[c] = level[chosen[c]] + pattern[node[c]] - pointwise[c]
    for s in range(len(dense)):
        if dense[s]:
            for k, row in enumerate(_dense_log_probabilities(s, level, pattern, index)):
                pointwise[index.choice_starts[s] + k] = row[chosen[index.choice_starts[s] + k] - index.option_starts[s]]
    return pointwise, pattern, lift, level, weight, normaliser, dense


@kernel
def _counted(counts: np.ndarray, values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(counts)):
        total += counts[i] * values[i] if counts[i] else 0.0  # what is never chosen may be impossible
    return total


@kernel
def forward_total(coefficients: np.ndarray, baseline: np.ndarray, index: ChoiceIndex) -> tuple[np.ndarray, ...]:
    """The sum alone, in which what was chosen is a fixed dot product."""
    pattern, lift, level, weight, normaliser, dense = _work(coefficients, baseline, index)
    total = _counted(index.option_count, level) + _counted(index.node_count, pattern)
    for c in range(len(normaliser)):
        total -= log(normaliser[c])
    if dense.any():
        total = forward(coefficients, baseline, index)[0].sum()
    return np.full(1, total), pattern, lift, level, weight, normaliser, dense


@kernel
def _subtract_dense_expectations(
    s: int, cotangent: np.ndarray, logit: np.ndarray, index: ChoiceIndex, d_level: np.ndarray, d_pattern: np.ndarray
) -> None:
    first_choice, first = np.int64(index.choice_starts[s]), np.int64(index.option_starts[s])
    for c in range(len(logit)):
        for o in range(logit.shape[1]):
            logit[c, o] = cotangent[first_choice + c] * exp(logit[c, o])
            d_level[first + o] -= logit[c, o]
    for r in range(index.run_starts[s], index.run_starts[s + 1]):
        for k, node in enumerate(index.entry_node[index.entry_starts[r] : index.entry_starts[r + 1]]):
            d_pattern[node] -= logit[index.run_choice[r] + k - first_choice, index.run_option[r] - first]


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
    dense: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`cotangent` has an element for each choice, or a single one for their sum."""
    d_pattern, d_lift, d_level = np.zeros(len(pattern)), np.zeros(len(pattern)), np.zeros(len(level))
    if len(cotangent) == 1:
        d_pattern, d_level = cotangent[0] * index.node_count, cotangent[0] * index.option_count
        cotangent = np.full(len(normaliser), cotangent[0])
    else:
        for c, seed in enumerate(cotangent):
            d_level[index.chosen_option[c]] += seed
            d_pattern[index.chosen_node[c]] += seed
    share, starts, node = np.empty(len(normaliser)), index.entry_starts, index.entry_node
    for s in range(len(dense)):
        d_total, used = 0.0, 0
        for c in range(index.choice_starts[s], index.choice_starts[s + 1]):
            share[c] = cotangent[c] / normaliser[c]
            d_total += share[c]
            used += cotangent[c] != 0.0
        if not used:
            continue
        if dense[s]:
            logit = _dense_log_probabilities(s, level, pattern, index)
            _subtract_dense_expectations(s, cotangent, logit, index, d_level, d_pattern)
            continue
        for o in range(index.option_starts[s], index.option_starts[s + 1]):
            d_level[o] -= weight[o] * d_total
        for r in range(index.run_starts[s], index.run_starts[s + 1]):
            own, d_own, at = weight[index.run_option[r]], 0.0, np.uint64(index.run_choice[r])
            for e in range(starts[r], starts[r + 1]):
                n, seed = node[e], share[at]
                d_own += seed * lift[n]
                d_lift[n] += seed * own
                at += np.uint64(1)
            d_level[index.run_option[r]] -= own * d_own
    for n in range(len(pattern)):
        d_pattern[n] -= 0.0 if d_lift[n] == 0.0 else d_lift[n] * (lift[n] + 1.0)
    for o in range(len(level)):
        if index.option_node[o]:
            d_pattern[index.option_node[o]] += d_level[o]
    return _pattern_gradient(d_pattern, index, coefficients.size).reshape(coefficients.shape), d_level


@kernel
def add_probabilities(
    coefficients: np.ndarray, baseline: np.ndarray, index: ChoiceIndex, weights: np.ndarray, totals: np.ndarray
) -> None:
    """Add `weights[choice]` times each option's probability to `totals[choice]`, which has a column for each option."""
    pattern, lift, level, weight, normaliser, dense = _work(coefficients, baseline, index)
    for s in range(len(dense)):
        first_choice, first = np.int64(index.choice_starts[s]), np.int64(index.option_starts[s])
        options = weight[first : index.option_starts[s + 1]]
        if dense[s]:
            for k, row in enumerate(_dense_log_probabilities(s, level, pattern, index)):
                for o in range(len(row)):
                    totals[first_choice + k, o] += weights[first_choice + k] * exp(row[o])
            continue
        for c in range(first_choice, index.choice_starts[s + 1]):
            normaliser[c] = weights[c] / normaliser[c]
            for o in range(len(options) if weights[c] else 0):
                totals[c, o] += normaliser[c] * options[o]
        for r in range(index.run_starts[s], index.run_starts[s + 1]):
            o = index.run_option[r] - first
            for k, node in enumerate(index.entry_node[index.entry_starts[r] : index.entry_starts[r + 1]]):
                totals[index.run_choice[r] + k, o] += normaliser[index.run_choice[r] + k] * options[o] * lift[node]


@helper
def pick(logit: np.ndarray, uniform: float) -> int:
    """An option, by the softmax. `logit` is left holding the running totals of the weights."""
    top, total = -np.inf, 0.0
    for value in logit:
        top = max(top, value)
    for o in range(len(logit)):
        logit[o] = exp(logit[o] - top)
    for o in range(len(logit)):
        logit[o] = total = total + logit[o]
    passed = 0
    for o in range(len(logit) - 1):
        passed += logit[o] <= uniform * total
    return passed


def mid_ranks(probabilities: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the chosen column's rank (the middle one among equals), and the first of the most likely."""
    own = probabilities[np.arange(len(chosen)), chosen, None]
    higher, as_high = (probabilities > own * (1 + TIE)).sum(axis=1), (probabilities >= own * (1 - TIE)).sum(axis=1)
    is_top = probabilities >= probabilities.max(axis=1, keepdims=True) * (1 - TIE)
    return (higher + as_high + 1) / 2, is_top.argmax(axis=1)


score = Score(forward, backward, ChoiceIndex, arguments=(2, 1), work=(1,) * 6)
total_score = Score(forward_total, backward, ChoiceIndex, arguments=(2, 1), work=(1,) * 6)
