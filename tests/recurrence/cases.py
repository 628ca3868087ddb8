"""The family's entries in the contract test."""

import bayesseq as bs
from tests.support import REFERENCE


def reference_turns():
    return bs.Turns(REFERENCE / "rmm/turns.csv", session="meeting", actors=REFERENCE / "rmm/roster.csv")


def reference_states():
    return bs.Turns(REFERENCE / "rmm/mtd.csv", session="sequence", speaker="state", order="t")


CASES = {
    "RecurrentMultinomial": lambda: bs.RecurrentMultinomial(reference_turns(), "lag(1:2) * z + (lag(2) | session)"),
    "MarkovChain": lambda: bs.MarkovChain(reference_states(), order=2),
    "MixtureTransition": lambda: bs.MixtureTransition(reference_states(), order=3),
}
