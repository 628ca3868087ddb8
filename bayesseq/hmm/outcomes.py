"""How each session ended, and which endings count as success."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesseq.core.covariates import Learn
from bayesseq.data.base import Column
from bayesseq.data.table import as_label, encode
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, listing, suggestion

MOST_OUTCOMES = 50
_TRUTH = {"true": "1", "false": "0"}


@dataclass(frozen=True, eq=False)
class Outcomes:
    column: Column
    levels: list[str]
    nests: dict[str, list[str]]
    ordered: bool
    success: np.ndarray  # whether each level counts as one
    of: np.ndarray  # each session's level, or -1 if it is unfinished

    def label(self, level: str) -> str:
        return f"{self.column.name}[{level}]"

    @property
    def kind(self) -> str:
        return "ordered" if self.ordered else "nested" if self.nests else "unordered"

    @property
    def successes(self) -> str:
        return listing(np.array(self.levels)[self.success])


def read_outcomes(turns: Turns, options: Mapping[str, Any], learn: Learn) -> Outcomes:
    name, given = options["outcome"], options["outcomes"]
    if (column := turns.session_column(name)) is None:
        if turns.main.find(name) is None:
            raise DataError(f"There is no outcome column '{name}'. {suggestion(name, turns.column_names())}")
        codes = encode(turns.main[str(turns.main.find(name))])[0]
        highest = np.maximum.reduceat(codes, turns.starts[:-1])[turns.session_of]
        problem = "the outcome {value} differs from another in its session. Give each session one, or none."
        turns.main.refuse((codes >= 0) & (codes != highest), str(turns.main.find(name)), problem)
        raise DataError(f"'{name}' is spelt in several ways within a session. Give each session one outcome.")
    nests = {str(k): list(map(as_label, np.ravel(v))) for k, v in given.items()} if isinstance(given, Mapping) else {}
    listed = [level for nest in nests.values() for level in nest] or [as_label(level) for level in given or ()]
    levels = learn("outcomes", lambda: listed or encode(column.values)[1])
    if not 2 <= len(levels) <= MOST_OUTCOMES or len(set(levels)) < len(levels) or not all(nests.values()):
        raise DataError(
            f"The outcomes of '{name}' are {listing(levels) or 'all missing'}, and the model needs from 2 to "
            f"{MOST_OUTCOMES} different ones. Group them, or list them with outcomes=."
        )
    if options["ordered"] and nests:
        raise ModelError("Outcomes cannot be both ordered and nested. Give outcomes= as a list, from low to high.")
    if options["ordered"] and not listed and not all(level.lstrip("-").replace(".", "").isdigit() for level in levels):
        raise ModelError(f"The order of {listing(levels)} is unknown. List them from low to high with outcomes=.")
    of = encode(column.values, levels)[0]
    if (of == -2).any():
        raise DataError(f"{column.place(int(np.argmin(of)))}: the outcome is none of {listing(levels)}. Recode it.")
    of = np.where(turns.full_lengths > np.diff(turns.starts), -1, of)  # a split has cut off the ending
    return Outcomes(column, levels, nests, options["ordered"], _success(options, levels, nests), of)


def _success(options: Mapping[str, Any], levels: list[str], nests: dict[str, list[str]]) -> np.ndarray:
    given, plain = options["success"], [_TRUTH.get(level.lower(), level) for level in levels]
    if given is None and sorted(plain) != ["0", "1"] and not options["ordered"]:
        raise ModelError(f"Say which outcome's probability to track, with success=. They are {listing(levels)}.")
    if given is None:
        given = levels[-1] if options["ordered"] else "1"
    chosen = []
    for name in map(as_label, given if isinstance(given, list) else [given]):
        for level in [name] if name in levels else nests.get(name, [name]):
            if _TRUTH.get(level.lower(), level) not in plain:
                raise ModelError(f"success='{level}' is not an outcome. {suggestion(level, [*levels, *nests])}")
            chosen.append(levels.index(level) if level in levels else plain.index(_TRUTH.get(level.lower(), level)))
    if len(set(chosen)) in (0, len(levels)):
        raise ModelError("success= must name some of the outcomes, and not all. Change it.")
    return np.isin(np.arange(len(levels)), chosen)
