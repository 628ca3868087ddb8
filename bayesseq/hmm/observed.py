"""The observed variable, what two fits must share to be compared, and the null model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from bayesseq.core.ops import Likelihood
from bayesseq.errors import ModelError, listing, require_memory
from bayesseq.hmm.emissions.counted import Counted
from bayesseq.hmm.emissions.numeric import Supplied
from bayesseq.hmm.fitting.em import Climber
from bayesseq.hmm.kernels.index import Index
from bayesseq.hmm.kernels.likelihood import SCORE, TOTAL

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM


def likelihood(model: "AbsorbingHMM") -> Likelihood:
    """The value is sessions by steps: each turn's row in the data, padded with -1, and last the outcome (or -1)."""
    turns = model.data
    shape = (turns.n_sessions, int(np.diff(turns.starts).max()) + 1)
    require_memory(8 * shape[0] * shape[1], "Padding the sessions to the longest", "Cut the longest into several.")
    value = np.full(shape, -1, np.int64)
    value[turns.session_of, turns.position], value[:, -1] = np.arange(len(turns.main)), model.outcomes.of

    def index_of(other: np.ndarray) -> Index:
        rows, outcome = other[:, :-1], other[:, -1]
        filled = rows >= 0
        session, position = np.nonzero(filled)
        in_range = other.min() >= -1 and rows.max() < len(turns.main) and outcome.max() < len(model.outcomes.levels)
        if not (in_range and filled[:, 0].all() and (filled[:, 1:] <= filled[:, :-1]).all()):
            raise ModelError("Each row of the value must hold rows of the turns, then -1s, then an outcome's number.")
        if (turns.session_of[rows[filled]] != session).any():
            raise ModelError("The value puts a turn in another session. Give each session rows of its own.")
        clocks = {name: first[session] + position for name, first in model.simulator.clocks.items()}
        return model.with_data(model.simulator.assemble(rows[filled], clocks, outcome[session])).index

    def draw(*_: Any) -> NoReturn:
        raise ModelError(
            "Simulated conversations differ in shape from the observed. Use model.simulate() or fit.simulate()."
        )

    shapes = tuple(each.shape for each in model.arguments)
    return Likelihood(SCORE, shapes, value, model.index, index_of, draw, total=(TOTAL, model.index))


def scoring(model: "AbsorbingHMM") -> dict[str, Any]:
    found: dict[str, Any] = {
        "ending": model.options["ending"],
        "emitted columns": listing(sorted(model.emitted), 20),
        "lengths": np.diff(model.data.starts),
        "outcomes": np.array([*model.outcomes.levels, ""])[model.outcomes.of],
    }
    for channel in model.channels:
        if isinstance(channel, Counted):
            found[f"vocabulary of {min(channel.columns)}"] = np.sort(channel.symbols)
            content = channel.counts @ np.argsort(np.argsort(channel.symbols)) + channel.sizes
        else:
            content = channel.scores if isinstance(channel, Supplied) else channel.points  # type: ignore[attr-defined]
        found[f"values of {min(channel.columns)}"] = np.sort(content.reshape(len(content), -1), axis=1)
    return found


def null_log_likelihood(model: "AbsorbingHMM") -> float:
    """Supplied scores have no one-state version, so there the states are equally likely at every turn."""
    kept = [c.spec for c in model.channels if not isinstance(c, Supplied)]
    plain = [replace(spec, by=None) if getattr(spec, "by", None) else spec for spec in kept]
    options = {"formula": "1", "initial": "1", "states": 1, "emissions": plain, "priors": None, "ridge": None}
    learned = {key: value for key, value in model.learned.items() if key not in ("lost", "left_out")}
    null = model.restore(model.data, model.options | options | {"pooling": "normal"}, learned)
    climber = Climber(null, "mle")
    point = climber.climb(climber.from_guess(np.ones((len(model.data.main), 1))), 1e-9)[1]
    supplied = np.logaddexp.reduce(model.index.scores, axis=1) - np.log(len(model.states))
    return float(null.pointwise(climber.arguments(point)).sum() + supplied.sum())
