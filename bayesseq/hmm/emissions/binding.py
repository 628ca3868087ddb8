"""From the emissions that a user names to their channels."""

import re
from typing import Any

import pandas as pd

from bayesseq.core.covariates import Learn
from bayesseq.data.turns import Turns
from bayesseq.errors import ModelError
from bayesseq.hmm.emissions import kinds
from bayesseq.hmm.emissions.channel import Channel
from bayesseq.hmm.emissions.counted import Categories, WordCounts, Words
from bayesseq.hmm.emissions.numeric import Points, Supplied

CHANNELS: dict[type, Any] = {
    kinds.Tokens: Words,
    kinds.TokenCounts: WordCounts,
    kinds.Codes: Categories,
    kinds.Gaussian: Points,
    kinds.Scores: Supplied,
}


def bind(specs: list[kinds.Emission], turns: Turns, states: list[str], learn: Learn) -> list[Channel]:
    """The first emission's parameter is `emission`, and each later one's `emission_<its first column>`."""
    channels: list[Channel] = []
    for spec in specs:
        column = re.sub(r"\W", "_", spec.column if hasattr(spec, "column") else spec.columns[0])
        name = f"emission_{column}" if any(each.parameters for each in channels) else "emission"
        channels.append(CHANNELS[type(spec)](spec, name, turns, states, learn))
    emitted = pd.Index([name for channel in channels for name in channel.columns])
    if emitted.has_duplicates:
        raise ModelError(f"'{emitted[emitted.duplicated()][0]}' is emitted twice, which counts it twice. Keep one.")
    return channels
