"""Example data: real sets, which are fetched on first use and print their credit, and simulated ones."""

from bayesseq.datasets.conversations import persuasion, persuasion_acts
from bayesseq.datasets.meetings import fomc
from bayesseq.datasets.movies import films, frozen
from bayesseq.datasets.series import campylobacter, earthquakes, mid_onsets, polio, van_killed
from bayesseq.datasets.simulations import simulated

__all__ = [
    "campylobacter",
    "earthquakes",
    "films",
    "fomc",
    "frozen",
    "mid_onsets",
    "persuasion",
    "persuasion_acts",
    "polio",
    "simulated",
    "van_killed",
]
