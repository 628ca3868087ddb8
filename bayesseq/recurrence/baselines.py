"""Each speaker's propensity to speak: one for each seat, one for each speaker, or the two pooled."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesseq.core.parameters import Argument, Parameter
from bayesseq.core.pooling import COEFFICIENT_SD
from bayesseq.core.priors import Learned, Prior
from bayesseq.data.turns import Turns

MEANINGS = {
    "pooled": "a speaker's effect plus a deviation in each session, with learned spreads",
    "apart": "a speaker's effect with a learned spread. Nobody attends twice, so there are no deviations by session",
    "session": "one for each speaker in each session",
    "shared": "one for each speaker",
    None: "none",
}


def suited(turns: Turns, kind: str | None) -> str | None:
    """The kind of baseline that is asked for, without the levels that these data cannot tell apart."""
    if kind and turns.n_sessions == 1:
        return "shared"
    return "apart" if kind == "pooled" and turns.n_seats == len(turns.speakers) else kind


def baselines(turns: Turns, kind: str | None, scored: np.ndarray) -> tuple[list[Parameter], Argument]:
    """The parameters, and the argument with each seat's baseline."""
    if kind is None:
        return [], Argument.zeros(turns.n_seats)
    seats, spoken = np.arange(turns.n_seats), np.bincount(turns.seat_of[scored], minlength=turns.n_seats)
    by_seat, by_speaker = {"session_speaker": turns.seat_names}, {"speaker": turns.speakers}
    if kind == "session":
        return [_unpooled(by_seat, turns.seat_session, spoken)], Argument({"baseline": seats}, turns.seat_session)
    # Speakers who never share a session, even through others, cannot be compared.
    attends = sparse.csr_array((np.ones(turns.n_seats), (turns.seat_speaker, turns.seat_session)))
    circle = connected_components(sparse.block_array([[None, attends], [attends.T, None]]))[1][: len(turns.speakers)]
    if kind == "shared":
        parameter = _unpooled(by_speaker, circle, np.bincount(turns.seat_speaker, spoken))
        return [parameter], Argument({"baseline": turns.seat_speaker}, turns.seat_session)
    parameters = []
    for name, coords, sets, sd in (
        ("baseline", by_speaker, circle, 2.0),
        ("baseline_session", by_seat, turns.seat_session, 1.0),
    ):
        scale = Parameter(
            f"sd_{name}", prior=Prior("HalfNormal", sigma=sd), role="scale", support="positive", start=sd / 4
        )
        prior = Prior("Normal", mu=0, sigma=Learned(scale.name))
        parameters += [scale, Parameter(name, dict(coords), headline=False, prior=prior, role="group", contrasts=sets)]
    if kind == "apart":
        return parameters[:2], Argument({"baseline": turns.seat_speaker}, turns.seat_session)
    return parameters, Argument({"baseline": turns.seat_speaker, "baseline_session": seats}, turns.seat_session)


def _unpooled(coords: dict[str, list[str]], sets: np.ndarray, spoken: np.ndarray) -> Parameter:
    order = np.lexsort((spoken == 0, sets))  # `mle` measures from the first who speaks
    return Parameter(
        "baseline",
        dict(coords),
        headline=False,
        prior=Prior("Normal", mu=0, sigma=COEFFICIENT_SD),
        ridge=True,
        contrasts=sets,
        references=order[np.unique(sets[order], return_index=True)[1]],
    )
