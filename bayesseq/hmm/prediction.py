"""Each turn's surprise, state and probability of success, given the turns before it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesseq.core.contract import Arguments
from bayesseq.hmm.process import Process

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

N_DESCRIBED = 200  # draws behind the predicted state and outcome


def predict(model: "AbsorbingHMM", draws: Iterable[tuple[Arguments, np.ndarray]]) -> pd.DataFrame:
    """Earlier turns reweight the draws, so that a session's surprises sum to its marginal."""
    from bayesseq.hmm.analyses.courses import Course  # which imports the model

    turns, course = model.data, Course(model)
    session, scored = turns.session_of, turns.scored()
    log_joint, mass = np.full(len(session), -np.inf), np.zeros(len(session))
    p_outcome, states = np.zeros(len(session)), np.zeros((len(session), len(model.states)))
    for number, (arguments, weights) in enumerate(draws):
        process, weight = Process(model, arguments), weights[session]
        running = np.cumsum(steps := np.maximum(process.steps, -1e6) * scored)
        with np.errstate(divide="ignore"):
            log_joint = np.logaddexp(log_joint, running - (running - steps)[turns.starts[session]] + np.log(weight))
        if number % max(1, round(1 / (N_DESCRIBED * max(weights.max(), 1e-6)))) == 0:
            mass += weight
            p_outcome += weight * course.p_outcome(process)
            states += weight[:, None] * process.filtered
    earlier = np.where(turns.position > turns.history[session], np.roll(log_joint, 1), 0.0)
    columns = {"row": np.arange(len(session)), "surprise": earlier - log_joint, "p_outcome": p_outcome / mass}
    return pd.DataFrame(columns | {"state": np.array(model.states)[states.argmax(axis=1)]})[scored]
