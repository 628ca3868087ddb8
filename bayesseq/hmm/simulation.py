"""Simulated conversations. Each follows an observed one's covariates, and may end sooner or later."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesseq.core.choice import pick
from bayesseq.core.kernel import kernel
from bayesseq.data.table import Table
from bayesseq.data.turns import Turns
from bayesseq.hmm.kernels import branches, likelihood
from bayesseq.hmm.terms import Source, spelt_like

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

RUNAWAY = 10  # times the longest session, and at least 100 turns, at which a simulation is left unfinished
TURNS_AT_ONCE = 2048
FLAG = "a conversation ran ten times the longest observed one, and was left unfinished"


class Paths(NamedTuple):
    """The first five have a row for each turn, by conversation and position."""

    conversation: np.ndarray
    position: np.ndarray
    row: np.ndarray  # the observed turn that it stands in for
    state: np.ndarray
    columns: dict[str, Any]  # those drawn on the way, as later moves depend on them
    outcome: np.ndarray  # each conversation's, or -1


def _choose(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    edges = weights.cumsum(axis=1)
    return (edges[:, :-1] < rng.random((len(edges), 1)) * edges[:, -1:]).sum(axis=1)


@kernel
def _walk(
    log_moves: np.ndarray,
    destinations: np.ndarray,
    absorbing: bool,
    first: np.ndarray,
    left: np.ndarray,
    uniforms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each conversation's states, padded with -1, for at most its turns `left`; and where its last move leads."""
    (n, span), n_states = uniforms.shape, len(log_moves)
    states, chosen, logit = np.full((n, span), -1), first.copy(), np.empty(len(destinations))
    for i in range(n):
        for k in range(min(span, left[i])):
            states[i, k] = chosen[i]
            for d in range(len(logit)):
                allowed = absorbing or (d >= n_states) == (k + 1 == left[i])
                logit[d] = log_moves[chosen[i], destinations[d], i * span + k] if allowed else -np.inf
            chosen[i] = pick(logit, uniforms[i, k])
            if chosen[i] >= n_states:
                break
    return states, chosen


@dataclass(frozen=True, eq=False)
class Simulator:
    model: "AbsorbingHMM"

    @cached_property
    def clocks(self) -> dict[str, np.ndarray]:
        """Columns that count the turns, and so go on counting: each session's first value."""
        turns, found = self.model.data, {}
        for name, values in turns.main.frame.items() if len(turns.main) > turns.n_sessions else ():
            if values.dtype.kind in "iuf" and name not in self.model.emitted and values.notna().all():
                first = values.to_numpy() - turns.position
                if (first == first[turns.starts[turns.session_of]]).all():
                    found[str(name)] = first[turns.starts[:-1]]
        return found

    def paths(self, arguments: Sequence[np.ndarray], sessions: np.ndarray, rng: np.random.Generator) -> Paths:
        """A conversation for each of these sessions. Past its last turn, covariates repeat an even number of them."""
        model, index, n = self.model, self.model.index, len(self.model.states)
        tree, sources, values = model.tree, model.covariates.sources, model.values_of(arguments)
        lengths, finished = np.diff(index.starts)[sessions], model.outcomes.of[sessions] >= 0
        limit = np.where(finished & tree.absorbing, max(RUNAWAY * np.diff(index.starts).max(), 100), lengths)
        period, feeding = np.maximum(lengths // 2 * 2, 1), {s.column for s in sources} & set(model.emitted)
        channels = [c for c in model.channels if feeding & set(map(model.covariates.spelling, c.columns))]
        state = _choose(likelihood.open_with(*arguments[:2], index.opening_x)[1][0].T[sessions], rng)
        alive, outcome, steps = np.arange(len(sessions)), np.full(len(sessions), -1), []
        before = {source: np.zeros(len(sessions)) for source in sources}
        start, destinations = 0, np.append(np.arange(n), tree.leaves)
        while len(alive):
            # Unless a covariate is drawn on the way, several turns' moves are known ahead, and found in one go.
            span = 1 if channels else min(max(TURNS_AT_ONCE // len(alive), 1), limit[alive].max() - start)
            which = np.repeat(alive, span)
            t = np.minimum(np.tile(start + np.arange(span), len(alive)), limit[which] - 1)
            own, length = sessions[which], lengths[which]
            rows = index.starts[own] + np.where(t < length, t, length - period[which] + (t - length) % period[which])
            drawn = {name: first[own] + t for name, first in self.clocks.items()}
            for channel in channels:
                drawn |= channel.draw(values, state, rows, np.zeros(len(rows), np.int64), rng)
            now = {s: np.column_stack([before[s], self._feature(s, drawn, rows).reshape(-1, span)]) for s in sources}
            read = {s: (now[s][:, :-1] if s.lagged else now[s][:, 1:]).ravel() for s in sources}
            x = model.covariates.matrix(read.__getitem__, len(rows))
            log_moves = branches.probabilities(arguments[2], x, own, tree.bounds, tree.parent)[0]
            left, uniforms = limit[alive] - start, rng.random((len(alive), span))
            states, chosen = _walk(log_moves, destinations, tree.absorbing, state, left, uniforms)
            reached, last = states.ravel() >= 0, (states >= 0).sum(axis=1) == left
            steps.append((which[reached], t[reached], rows[reached], states.ravel()[reached], drawn))
            ended = (chosen >= n) & (finished[alive] | ~last)  # an unfinished one is not watched after its last turn
            outcome[alive[ended]], going = chosen[ended] - n, (chosen < n) & ~last
            alive, state, before = alive[going], chosen[going], {s: now[s][going, -1] for s in sources}
            start += span
        joined = [np.concatenate(each) for each in list(zip(*steps, strict=True))[:4]]
        order = np.argsort(joined[0], kind="stable")
        columns = {
            name: pd.concat([pd.Series(s[4][name]) for s in steps]).array.take(order)
            for name in steps[0][4]
            if name not in self.clocks
        }
        conversation, position, row, state = (each[order] for each in joined)
        columns |= {name: first[sessions][conversation] + position for name, first in self.clocks.items()}
        return Paths(conversation, position, row, state, columns, outcome)

    def _feature(self, source: Source, drawn: dict[str, Any], rows: np.ndarray) -> np.ndarray:
        name = self.model.data.options["speaker"] if source.column == "speaker" else source.column
        if name not in drawn:
            return source.observed[rows]
        return self.model.covariates.evaluate(source, drawn[name], "a simulated turn")

    @cached_property
    def _template(self) -> Turns:
        """The data without whatever would contradict a simulation: outcomes, rosters of emitted speakers, times."""
        model, turns = self.model, self.model.data
        tables, options = dict(turns.tables), dict(turns.options)
        if "sessions" in tables and (name := tables["sessions"].find(model.options["outcome"])):
            tables["sessions"] = Table(tables["sessions"].frame.drop(columns=name), tables["sessions"].source)
        if "speaker" in model.emitted:
            tables = {role: table for role, table in tables.items() if role not in ("actors", "seats")}
        if options["order"] not in self.clocks:
            options["order"] = None
        return Turns.restore(tables, options, {})

    @cached_property
    def _template_columns(self) -> dict[Any, Any]:
        return {name: values.array for name, values in self._template.main.frame.items()}

    @cached_property
    def _outcome_values(self) -> Any:
        return spelt_like(self.model.outcomes.column.values, self.model.outcomes.levels)

    def assemble(self, rows: np.ndarray, columns: dict[str, Any], outcome: np.ndarray, **state: Any) -> Turns:
        """These observed rows, some of every session, with some columns replaced, and with each row's `outcome`."""
        template, outcomes = self._template, self.model.outcomes
        name = template.main.find(self.model.options["outcome"]) or outcomes.column.name
        columns = columns | {name: self._outcome_values.take(outcome, allow_fill=True)}
        kept = {key: None if key in columns else values.take(rows) for key, values in self._template_columns.items()}
        main = Table(pd.DataFrame(kept | columns, pd.RangeIndex(1, len(rows) + 1)), "the simulated turns")
        if session := template.options["session"]:
            main.take_codes(session, template.main, rows)
        return Turns.restore(template.tables | {"main": main}, template.options, state)

    def draw(self, arguments: Sequence[np.ndarray], rng: np.random.Generator) -> Turns:
        model = self.model
        paths, values = self.paths(arguments, np.arange(model.data.n_sessions), rng), model.values_of(arguments)
        columns = dict(paths.columns)
        for channel in model.channels:
            if channel.columns[0] not in columns:
                columns |= channel.draw(values, paths.state, paths.row, paths.position, rng)
        state = {"flag": FLAG} if ((paths.outcome < 0) & (model.outcomes.of >= 0)).any() else {}
        return self.assemble(paths.row, columns, paths.outcome[paths.conversation], **state)
