"""Why two groups end differently: the swaps that add up to the gap, and the descriptions beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.core.parameters import Values
from bayesseq.data.table import as_label
from bayesseq.errors import ModelError, listing, require_share, warn
from bayesseq.hmm import statistics
from bayesseq.hmm.analyses.courses import Course, shapes
from bayesseq.hmm.analyses.scenarios import Scenario, column_name, scenario, script, stated_table, two_groups
from bayesseq.hmm.analyses.uncertainty import model_of, typical, with_intervals
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.hmm.process import Parts, checked_horizon, value_in_cycle
from bayesseq.workflow.fit import Fit

DESCRIPTIVE = "descriptive, not causal"
LEAST_SEEN, MATERIAL = 5.0, 0.05  # overlap needs so many cases wherever the other group has this share of its own


def _membership(model: AbsorbingHMM, merge: Sequence[Sequence[Any]]) -> np.ndarray:
    """Merged states by states. Those that `merge` leaves out stay apart."""
    merged = [[as_label(state) for state in np.atleast_1d(each)] for each in merge]
    named = [state for each in merged for state in each]
    if not all(merged) or len(set(named)) < len(named) or set(named) - set(model.states):
        raise ModelError(
            f'merge= takes lists of different states, like [["1", "3"]]. They are {listing(model.states)}.'
        )
    merged += [[state] for state in model.states if state not in named]
    return np.array([np.isin(model.states, each) for each in merged], float)


@dataclass(frozen=True)
class Swaps:
    """The outcome's probability with each part taken from either group."""

    model: AbsorbingHMM
    groups: list[list[Scenario]]  # for each group, at each step of the cycle
    cycling: list[str]
    names: list[str]
    horizon: int | None
    members: np.ndarray | None
    time: np.ndarray  # in each state, which weighs those that are merged

    def _parts(self, where: Scenario, values: Values) -> Parts:
        parts = where.parts(values)
        if self.members is None:
            return parts
        weights = self.members * self.time / (self.members @ self.time)[:, None]
        ending = parts.hazard + 1e-300 if self.model.tree.absorbing else np.ones(parts.hazard.shape)
        going = weights @ (parts.continuation * (1 - parts.hazard[..., None] + 1e-300)) @ self.members.T
        split = (ending * parts.split) @ weights.T / (ending @ weights.T)
        return Parts(going / going.sum(axis=-1, keepdims=True), parts.hazard @ weights.T, split)

    def orderings(self, values: Values) -> np.ndarray:
        """For each ordering, each part's change and then the gap."""
        parts = [[self._parts(step, values) for step in cycle] for cycle in self.groups]
        starts = [cycle[0].start(values) for cycle in self.groups]
        starts = starts if self.members is None else [each @ self.members.T for each in starts]
        chances = np.empty((2,) * len(self.names))
        for sources in product((0, 1), repeat=len(self.names)):
            source = dict(zip(self.names, sources, strict=True))
            cycle = [
                Parts(*(getattr(both[source.get(name, 0)], name) for name in Parts._fields))
                for both in zip(*parts, strict=True)
            ]
            chances[sources] = self.groups[0][0].weight @ np.vecdot(
                starts[source.get("initial", 0)], value_in_cycle(cycle, self.horizon)
            )
        result = []
        for order in permutations(range(len(self.names))):
            path = [chances[tuple(np.isin(range(len(order)), order[:n]).astype(int))] for n in range(len(order) + 1)]
            result.append([*np.diff(path)[np.argsort(order)], path[-1] - path[0]])
        return np.array(result)


def swaps(fit: Fit, by: str, levels: Any, at: Any, horizon: int | None, cycle: Any = None, merge: Any = None) -> Swaps:
    model = model_of(fit)
    by = column_name(model, by, "by=")
    if horizon is None and not model.tree.absorbing:
        usual = int(np.median(np.diff(model.data.starts)))
        raise ModelError(f'Under ending="label" the gap needs a total length. Pass one, such as horizon={usual}.')
    table = stated_table(model, at)
    steps, cycling = script(model, cycle, [*table.columns, by])
    if by in cycling:
        raise ModelError(f"cycle= cannot set '{by}', which by= sets. Remove it there.")
    levels = two_groups(model, by, levels)[0]
    groups = [[scenario(model, table, s.stated | {by: [level]}, s.phase) for s in steps] for level in levels]
    names = ["initial"] * any(source.column == by for source in model.opening.sources)
    names += [name for name in Parts._fields if name != "hazard" or model.tree.absorbing]
    members, time = None if merge is None else _membership(model, merge), model.process(typical(fit)).smoothed.sum(0)
    return Swaps(model, groups, cycling, names, checked_horizon(model, horizon), members, time + 1e-9)


def _overlap(fit: Fit, by: str, member: np.ndarray, members: np.ndarray | None) -> dict[str, bool]:
    """Whether each group was seen in the states, and at the covariates, where the other's parts are put to use."""
    model = model_of(fit)
    turns, filtered = model.data, model.process(typical(fit)).filtered
    filtered = filtered if members is None else filtered @ members.T
    last = np.isin(np.arange(len(member)), turns.starts[1:][model.outcomes.of >= 0] - 1)

    def shared(rows: np.ndarray) -> bool:
        seen = np.array([filtered[rows & (member == group)].sum(axis=0) for group in (0, 1)])
        return not ((seen[::-1] >= MATERIAL * seen[::-1].sum(axis=1, keepdims=True)) & (seen < LEAST_SEEN)).any()

    others, covered = model.covariates.rest([by]), True
    for group in (0, 1):
        own, theirs = others[:, member == group], others[:, member == 1 - group]
        low, high = own.min(axis=1, initial=np.inf)[:, None], own.max(axis=1, initial=-np.inf)[:, None]
        covered &= bool(((theirs < low) | (theirs > high)).any(axis=0).sum() <= 2 * MATERIAL * theirs.shape[1])
    rows = {"initial": turns.position == 0, "continuation": ~last, "hazard": member >= 0, "split": last}
    return {name: covered and shared(each) for name, each in rows.items()}


def decompose(
    fit: Fit,
    by: str,
    levels: Sequence[Any] | None = None,
    *,
    at: Any = None,
    horizon: int | None = None,
    cycle: Mapping[str, Sequence[Any]] | None = None,
    merge: Sequence[Sequence[Any]] | None = None,
    orderings: bool = False,
    ci_prob: float = 0.89,
) -> pd.DataFrame:
    """The gap in the probability of success, the second level's minus the first's. It is descriptive, not causal.

    The rows say how much of the `gap` comes with how conversations move (`continuation`), when they end (`hazard`)
    and how an ending is decided (`split`), averaged over the orders in which the parts can be swapped. `overlap` is
    False where a part rests on states or covariates in which one group was hardly seen.

    Parameters
    ----------
    by, levels
        A column of the formula, and two of its values. By default its only two, in sorted order.
    at
        A table of covariates to average over, each row held fixed. By default, and for other columns, all turns'.
    horizon
        The total length, which `ending="label"` needs. There is then no hazard.
    cycle
        Columns that follow a repeating script instead, such as `{"speaker": ["persuader", "persuadee"]}`. By
        default, those that alternate in the data go on alternating. With `{}` they too are held fixed.
    merge
        Lists of states to treat as one, as from `process_states`.
    orderings
        Give every ordering too.
    """
    found = swaps(fit, by, levels, at, horizon, cycle, merge)
    model, rows = found.model, [*found.names, "gap"]
    by = column_name(model, by, "by=")
    levels, member = two_groups(model, by, levels)

    def components(values: Values) -> np.ndarray:
        each = found.orderings(values)
        return np.vstack([each.mean(axis=0), each[: len(each) * bool(orderings)]])

    table = with_intervals(fit, components, found.groups[0][0].n_draws(), ci_prob)
    orders = ["average", *map(", ".join, permutations(found.names))]
    contrast = f"{by}: {as_label(levels[1])} minus {as_label(levels[0])}"
    table.index = (
        pd.MultiIndex.from_product([orders, rows], names=["ordering", contrast])
        if orderings
        else pd.Index(rows, name=contrast)
    )
    overlap = {name: holds for name, holds in _overlap(fit, by, member, found.members).items() if name in rows}
    table["overlap"] = np.resize([*(overlap[name] for name in found.names), all(overlap.values())], len(table))
    over = "all turns' covariates" if at is None else "the covariates in at="
    table.columns.name = DESCRIPTIVE
    over += f", with {listing(found.cycling)} in a cycle" * bool(found.cycling)
    table.attrs = {"covariates": over, "horizon": horizon}
    if lacking := [name for name, holds in overlap.items() if not holds]:
        warn(
            f"The groups hardly overlap in some states or covariates, so these parts are extrapolated: "
            f"{listing(lacking)}. Try fewer states, or merge=."
        )
    for message in statistics.length_doubts(model, model.arguments_at(typical(fit)), np.random.default_rng(0)):
        warn(message)
    return table


def compare_groups(
    fit: Fit,
    by: str,
    levels: Sequence[Any] | None = None,
    *,
    horizon: int | None = None,
    cycle: Mapping[str, Sequence[Any]] | None = None,
    near: float = 0.7,
    ci_prob: float = 0.89,
) -> pd.DataFrame:
    """What differs between two groups, beside the swaps of `decompose`. It is descriptive, not causal.

    - `occupancy`: the share of turns in each state, from filtered probabilities, which do not know the outcome.
    - `split`: the probability of success when a conversation ends in each state.
    - `shape given success`, `shape given failure`: means from `conversations`, under `horizon` and `cycle`.

    The intervals of the difference cover both the parameters and the sampling of sessions. `invariance` tests
    whether the states mean the same in both groups.
    """
    model = model_of(fit)
    by, near = column_name(model, by, "by="), require_share("near", near)
    levels, member = two_groups(model, by, levels)
    turns, course, rng = model.data, Course(model, None, horizon, cycle), np.random.default_rng(0)
    where = [scenario(model, stated_table(model, None), {by: [level]}) for level in levels]
    shown = {"success": ["slope", "volatility", "reversal", "comeback"]}
    shown["failure"] = [*shown["success"][:3], "near_miss"]
    inside = np.array([np.add.reduceat(member == group, turns.starts[:-1]) / np.diff(turns.starts) for group in (0, 1)])

    def describe(values: Values, weights: np.ndarray) -> np.ndarray:
        process = model.process(values)
        shape = shapes(model, course.p_outcome(process), near)
        result = []
        for group, each in enumerate(where):
            time = (weights[turns.session_of] * (member == group)) @ process.filtered
            found = [time / time.sum(), each.weight @ each.parts(values).split]
            for outcome, names in zip((1, 0), shown.values(), strict=True):
                numbers = shape[names].to_numpy(float)
                chosen = weights * inside[group] * (shape["success"].to_numpy() == outcome)
                found.append(chosen @ np.nan_to_num(numbers) / (chosen @ ~np.isnan(numbers)))
            result.append(np.concatenate(found))
        return np.array(result)

    def difference(values: Values) -> np.ndarray:
        return np.diff(describe(values, rng.exponential(size=turns.n_sessions)), axis=0)

    with np.errstate(invalid="ignore"):  # a group may have no success, or no reversal
        means, table = describe(typical(fit), np.ones(turns.n_sessions)), with_intervals(fit, difference, 200, ci_prob)
    rows = [*product(["occupancy", "split"], model.states)]
    rows += [(f"shape given {outcome}", name) for outcome, names in shown.items() for name in names]
    columns = {f"{by}={as_label(level)}": mean for level, mean in zip(levels, means, strict=True)}
    table = pd.DataFrame(columns | {"difference": means[1] - means[0]}).join(table[["lower", "upper"]])
    return table.set_axis(pd.MultiIndex.from_tuples(rows, names=["component", ""])).rename_axis(columns=DESCRIPTIVE)
