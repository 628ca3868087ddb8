"""Simulated support chats whose true parameters are known."""

from typing import Any

import numpy as np
import pandas as pd

from bayesseq.data.turns import Turns
from bayesseq.errors import generator
from bayesseq.hmm.emissions.kinds import Tokens
from bayesseq.hmm.model import AbsorbingHMM

WORDS = {
    "1": ["hello", "order", "problem", "account"],
    "2": ["wrong", "unfair", "again", "never"],
    "3": ["refund", "agree", "thanks", "sorry"],
}
VOCABULARY = [*(word for words in WORDS.values() for word in words), "the", "you", "i", "it"]
MOVES = {
    **{"1->2": -1.0, "1->3": -1.2, "1->resolved[0]": -2.8, "1->resolved[1]": -2.8},
    **{"2->1": -2.2, "2->3": -1.2, "2->resolved[0]": -1.2, "2->resolved[1]": -2.8},
    **{"3->1": -2.2, "3->2": -1.6, "3->resolved[0]": -2.4, "3->resolved[1]": -0.8},
}
EFFECTS = {"1->2": 0.6, "3->resolved[0]": 0.7, "3->resolved[1]": -0.4}


def example(random_seed: int = 0) -> tuple[AbsorbingHMM, dict[str, Any]]:
    """A model of 600 simulated chats that open, argue and settle, and the values that they were simulated from.

    New customers argue more, and are less often satisfied when they settle. A fit may number the states otherwise.
    """
    rng, n_sessions, n_turns = generator(random_seed), 600, 10
    weights = np.array([[8 if word in own else 1 for word in VOCABULARY[:-4]] + [4] * 4 for own in WORDS.values()])
    truth: dict[str, Any] = {f"Intercept:{move}": value for move, value in MOVES.items()}
    truth |= {f"customer[new]:{move}": EFFECTS.get(move, 0.0) for move in MOVES}
    truth |= {f"initial[{state}]": share for state, share in zip(WORDS, (0.8, 0.15, 0.05), strict=True)}
    truth["emission"] = weights / weights.sum(axis=1, keepdims=True)
    session = np.repeat(np.arange(n_sessions), n_turns)
    frame = pd.DataFrame(
        {
            "session": [f"chat {number + 1}" for number in session],
            "turn": np.tile(np.arange(1, n_turns + 1), n_sessions),
            "customer": np.array(["loyal", "new"])[session % 2],
            "text": ["the " * size for size in rng.integers(4, 14, len(session))],
            "resolved": session // 2 % 2,
        }
    )
    template = AbsorbingHMM(
        Turns(frame), "customer", states=3, emissions=Tokens("text", VOCABULARY), outcome="resolved"
    )
    return template.refitted_to(template.simulate(params=truth, random_seed=rng)), truth
