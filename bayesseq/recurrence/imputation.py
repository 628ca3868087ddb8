"""Who took the turns whose speaker is missing."""

from typing import Any

import numpy as np
import pandas as pd

from bayesseq.errors import DataError, generator, require_count
from bayesseq.recurrence.base import turn_model
from bayesseq.workflow.fit import Fit

WARM_UP = 10


def impute(fit: Fit, *, all: bool = False, sweeps: int = 100, random_seed: Any = 0) -> pd.DataFrame:
    """The likeliest speaker of each turn without one, given the turns before and after it.

    Returns the turn's columns with `predicted_speaker` and its `probability`, indexed as `turns.to_frame()` is. With
    `all`, there is a row for each `candidate` on the roster instead, likeliest first.

    Gaps within reach of each other are resolved together, by so many `sweeps` of a Gibbs sampler. Each sweep uses
    another posterior draw. For a point fit, the probabilities of a gap that stands alone are exact.
    """
    model, rng = turn_model(fit, "impute"), generator(random_seed)
    turns, sweeps = model.data, require_count("sweeps", sweeps)
    sizes = np.diff(turns.seat_starts)[turns.session_of]
    gaps, wanted = np.flatnonzero(turns.seat_of < 0), turns.scored()
    if not wanted[gaps].any():
        raise DataError('No speaker is missing. Read turns with empty speakers by bs.Turns(..., missing="keep").')
    if (empty := sizes[gaps] == 0).any():
        name = turns.session_names[turns.session_of[gaps[empty.argmax()]]]
        raise DataError(f"Nobody is known to have been in session '{name}'. List its speakers with actors=.")

    seats, totals = turns.seat_of.copy(), np.zeros((len(gaps), sizes.max()))
    for sweep, values in enumerate(fit.draws(np.resize(rng.permutation(fit.n_draws), WARM_UP + sweeps))):
        if sweep == WARM_UP:
            totals[:] = 0.0
        model.redraw(model.arguments_at(values), seats, gaps, rng.random(len(gaps)), totals)

    order = np.argsort(-totals, axis=1, kind="stable")[:, : None if all else 1]
    gap, place = np.nonzero((order < sizes[gaps, None]) & wanted[gaps, None])
    rows, option = gaps[gap], order[gap, place]
    speakers = turns.speaker_values[turns.seat_speaker[turns.seat_starts[turns.session_of[rows]] + option]]
    own = {"candidate" if all else "predicted_speaker": speakers, "probability": totals[gap, option] / sweeps}
    given = turns.main.frame.iloc[rows].rename(columns={name: f"{name}_input" for name in own})
    return given.set_axis(np.cumsum(wanted)[rows] - 1).assign(**own)
