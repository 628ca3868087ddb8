"""What the tie-oriented and actor-oriented models share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesseq.core import contract
from bayesseq.core.contract import Arguments, Units
from bayesseq.core.covariates import Feature
from bayesseq.core.design import Design
from bayesseq.core.ops import Likelihood
from bayesseq.core.parameters import Argument, Parameter
from bayesseq.core.pooling import with_intercept
from bayesseq.core.priors import Prior
from bayesseq.data.events import Events
from bayesseq.data.table import encode
from bayesseq.errors import DataError, ModelError, listing, require_choice, require_count, warn
from bayesseq.relational import checks, observed, prediction, replicates
from bayesseq.relational import history as h
from bayesseq.relational.process import Process
from bayesseq.relational.program import Program, Statistic
from bayesseq.relational.scope import Scope
from bayesseq.workflow.model import Model

INTERCEPT_SD = 5.0  # about the log of the average rate, which strong effects leave far above a quiet pair's
READINGS = {
    False: "a window's edge splits a wait, and recency counts back from the latest event. "
    'This differs from remstats, which read_at="end" reproduces',
    True: "windows and recency are read at the end of each wait, as in remstats, which biases their coefficients",
}
FIXED_ATTRIBUTES = ("name", "full_name", "character", "email", "female", "male", "sex", "gender", "race", "born")


class EventModel(Model):
    data_type = Events
    data: Events
    nested: ClassVar[bool]  # the sender is chosen first, and then the receiver

    def __init__(self, events: Events, *, timing: str, condition_on: int, read_at: str, **options: Any) -> None:
        require_choice("timing", timing, ["ordinal", "interval"])
        require_choice("read_at", read_at, ["start", "end"])
        condition_on = require_count("condition_on", condition_on, 0)
        super().__init__(events, timing=timing, condition_on=condition_on, read_at=read_at, **options)
        self._warn_of_shared_labels()

    @classmethod
    def reopened(cls, data: Any, options: dict[str, Any], learned: dict[str, Any]) -> Self:
        """Fits that were saved without `read_at` were read at the end."""
        return super().reopened(data, {"read_at": "end"} | options, learned)

    def with_data(self, data: Any) -> Self:
        model = super().with_data(data)
        if data.options["directed"] != self.data.options["directed"]:
            raise DataError(f"The model is of events with directed={self.data.options['directed']}. Read these so too.")
        if data.time_scale != self.data.time_scale and self._reads_time:
            raise DataError(
                f"The model counts time in {self.data.time_scale}, and these events in {data.time_scale}. "
                "Read them with the same time= and time_unit=."
            )
        return model

    @property
    def _reads_time(self) -> bool:
        statistics = self.process.program.statistics
        return self.interval or any(s.ages or (s.memory and s.memory.half_life < np.inf) for s in statistics)

    @abstractmethod
    def read_design(self, scope: Scope) -> Design:
        """Its offsets are features, and its counts have no sizes yet."""

    @property
    def interval(self) -> bool:
        return self.options["timing"] == "interval"

    @property
    def _ages_during_waits(self) -> bool:
        return self.interval and any(each.ages for each in self.process.program.statistics)

    @cached_property
    def _plain_design(self) -> Design:
        if self.interval and self.data.options["time"] is None:
            raise ModelError('timing="interval" needs times. Pass time= to bs.Events, or use timing="ordinal".')
        return self.read_design(Scope(self.data, self.learn))

    @cached_property
    def process(self) -> Process:
        design = self._plain_design
        program = Program(self.data, [each.features for each in design.coefficients], design.offsets, self.nested)
        foresees = not self.interval or self.options["read_at"] == "end"
        return Process(program, self.options["condition_on"], self.interval, foresees)

    @cached_property
    def design(self) -> Design:
        """A count has units, so its prior is scaled to its size at the observed events."""

        def sized(feature: Feature) -> Feature:
            own = feature.payload
            if not isinstance(own, Statistic) or not (own.is_count or (own.memory and own.scaling >= h.STD)):
                return feature
            size = self.learn(
                f"count:{feature.label}", lambda: self.process.recording[1][self.process.program.place[own]]
            )
            return replace(feature, spread=size if own.is_count else 1.0, magnitude=size)

        plain = self._plain_design
        return replace(
            plain, coefficients=[replace(c, features=tuple(map(sized, c.features))) for c in plain.coefficients]
        )

    def _warn_of_shared_labels(self) -> None:
        records = self.data.records.get("actor")
        linked = any(each.name.startswith("is ") for each in self.process.program.statistics)
        for name in filter(None, map(records.table.find, FIXED_ATTRIBUTES)) if linked and records else ():
            assert records is not None
            codes, actor = encode(records.column(name).values)[0], self.data.seat_actor[records.member]
            versions = pd.Series(codes[codes >= 0]).groupby(actor[codes >= 0]).nunique()
            if self.data.n_sessions > 1 and versions.max() > 1:
                label = self.data.actors[int(versions.idxmax())]
                warn(
                    f"A fixed effect links each label across sessions, but actor '{label}' "
                    f"has {versions.max()} different values of '{name}'. Give different people different labels."
                )
                return

    def advice(self, labels: list[str]) -> str:
        if len(labels) > 1 and (summed := [label for label in labels if label.startswith("CovInt(")]):
            column = summed[0].removeprefix("CovInt(").partition(")")[0]
            return f"CovInt is the sum of CovSnd and CovRec. For their product, use both({column})."
        shifts = [label for label in labels if label.lower().startswith("ps")]
        if any("0" in label for label in shifts) and not self.data.has_group:
            return "A shift with a 0 involves the group. Pass everyone= or broadcast= to bs.Events, or remove it."
        return "One kind of shift must be the reference, so leave one out." if len(shifts) > 1 else ""

    @cached_property
    def default_parameters(self) -> list[Parameter]:
        if "Intercept" not in (labels := self.design.labels):
            return self.coefficients.parameters
        prior = Prior("Normal", mu=self.learn("log rate:", lambda: self._null[1]), sigma=INTERCEPT_SD)
        sets = {c.contrast: len(c.features[0].payload.parts) for c in self.design.coefficients if c.contrast}
        absorber = (labels.index("Intercept"), np.array(list(sets.values()))) if sets else None
        return with_intercept(self.coefficients, prior, absorber=absorber).parameters

    @cached_property
    def arguments(self) -> list[Argument]:
        return [self.coefficients.argument]

    @cached_property
    def likelihood(self) -> Likelihood:
        return replace(self._unpooled, shapes=(self.arguments[0].shape,))

    @cached_property
    def _unpooled(self) -> Likelihood:
        return observed.likelihood(self.process)

    @cached_property
    def _null(self) -> tuple[float, float]:
        return observed.null(self.process, self._unpooled.index)

    @cached_property
    def units(self) -> Units:
        events, process = self.data, self.process
        scoring = {
            "timing": self.options["timing"],
            **{name: events.options[name] for name in ("directed", "everyone")},
            "ties": "simultaneous" if process.unit_sizes.max() > 1 else "in order",
            "self_loops": "keep" if events.options["self_loops"] == "keep" else "none",
            "events": process.pairs[process.rows],
            "roster": np.array(events.actors)[events.seat_actor],
            "risk set": np.concatenate([[], *(np.r_[s.on, s.records.time] for s in events.risk.switches.values())]),
        }
        if self.interval:
            bounds = np.append(process.starts, np.fmax(events.end, events.times[events.starts[1:] - 1]))
            scoring["times"] = np.append(events.times[process.rows], bounds)
        return Units("event", events.session_of[process.unit_rows], process.unit_rows, scoring)

    @property
    def value_dims(self) -> tuple[str, ...]:
        return ("event", "field")

    @property
    def statistics(self) -> Mapping[str, contract.Statistic]:
        return checks.defaults(self.data.options["directed"], self.interval)

    @cached_property
    def column_rules(self) -> dict[str, replicates.Rule]:
        statistics = self.process.program.statistics
        used = [each.name for each in statistics if each.kind == h.CONTEXT]
        used += [each.memory.weight for each in statistics if each.memory and each.memory.weight]
        return replicates.column_rules(self.data, {name.partition("\n")[0] for name in used})

    def draw(self, arguments: Arguments, rng: np.random.Generator) -> Events:
        simulated = self.process.simulate(arguments, rng, to_end=True)
        return replicates.replicate(self.data, self.column_rules, simulated, self.interval, self.data.end)

    def replicate(self, arguments: Arguments, rng: np.random.Generator) -> Events:
        """As many events as were observed, as a run to a fixed horizon may explode."""
        simulated, end = self.process.simulate(arguments, rng, to_end=False), self.data.end
        return replicates.replicate(
            self.data, self.column_rules, simulated, self.interval, end * np.nan if self.interval else end
        )

    def permuted(self, rng: np.random.Generator) -> Events:
        """Times and context stay in place, and no event crosses a change of the risk set."""
        events = self.data
        changes = np.unique(np.concatenate([[], *(each.records.time for each in events.risk.switches.values())]))
        rows = np.lexsort(
            (rng.random(len(events.times)), changes.searchsorted(events.times, "right"), events.session_of)
        )
        return events.reordered(rows, [name for name, rule in self.column_rules.items() if rule.kind == "place"])

    def predict(self, draws: Iterable[tuple[Arguments, np.ndarray]]) -> pd.DataFrame:
        return prediction.predict(self.process, draws)

    def null_log_likelihood(self) -> float:
        """Every candidate is equally likely, and any rate is constant."""
        return self._null[0]

    def assumptions(self) -> list[str]:
        events, process = self.data, self.process
        lines = [
            f"timing: {'the waits are modelled' if self.interval else 'only the order is modelled'}",
            *events.rules(),
        ]
        if process.unit_sizes.max() > 1:
            lines.append(
                f"the {len(process.rows):,} scored events form {len(self.units):,} sets, which are LOO's units"
            )
        if self.options["condition_on"]:
            lines.append(f"the first {self.options['condition_on']} events of each session are history, and not scored")
        elif self.interval and np.isnan(events.start).any():
            lines.append("without start=, each session's first event is history, and is not scored")
        if idle := np.flatnonzero(np.diff(process.unit_starts) == 0).tolist():
            lines.append(f"nothing is left to score in session {listing(events.session_names[s] for s in idle)}")
        if self.interval:
            closed = "the wait from the last event to end= counts with that event"
            lines.append("observation stops at the last event" if np.isnan(events.end).all() else closed)
        statistics = process.program.statistics
        if self._ages_during_waits:
            lines.append(READINGS[process.foresees])
        if context := {each.name.partition("\n")[0] for each in statistics if each.kind == h.CONTEXT}:
            lines.append(f"taken to be set before their own event: {listing(sorted(context))}")
        return lines + replicates.describe(self.column_rules)
