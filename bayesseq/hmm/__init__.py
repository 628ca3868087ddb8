"""Where a conversation is heading: the hidden Markov model with absorbing outcomes."""

from bayesseq.hmm.courses import conversations, surprises, trajectories
from bayesseq.hmm.decomposition import compare_groups, decompose
from bayesseq.hmm.distribution import forward
from bayesseq.hmm.doubts import invariance, merge_tests, process_states, stability
from bayesseq.hmm.emissions import Codes, Gaussian, Scores, TokenCounts, Tokens
from bayesseq.hmm.example import example
from bayesseq.hmm.granularity import diagnose, in_blocks
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.hmm.plots import plot_decomposition, plot_selection, plot_states, plot_trajectories, plot_transitions
from bayesseq.hmm.selection import select_states
from bayesseq.hmm.tables import log_scores, modes, states, transitions

__all__ = [
    "AbsorbingHMM",
    "Codes",
    "Gaussian",
    "Scores",
    "TokenCounts",
    "Tokens",
    "compare_groups",
    "conversations",
    "decompose",
    "diagnose",
    "example",
    "forward",
    "in_blocks",
    "invariance",
    "log_scores",
    "merge_tests",
    "modes",
    "plot_decomposition",
    "plot_selection",
    "plot_states",
    "plot_trajectories",
    "plot_transitions",
    "process_states",
    "select_states",
    "stability",
    "states",
    "surprises",
    "trajectories",
    "transitions",
]
