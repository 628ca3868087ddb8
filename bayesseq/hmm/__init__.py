"""Where a conversation is heading: the hidden Markov model with absorbing outcomes."""

from bayesseq.hmm.analyses.courses import conversations, surprises, trajectories
from bayesseq.hmm.analyses.decomposition import compare_groups, decompose
from bayesseq.hmm.analyses.doubts import invariance, merge_tests, process_states, stability
from bayesseq.hmm.analyses.granularity import diagnose, in_blocks
from bayesseq.hmm.analyses.selection import select_states
from bayesseq.hmm.analyses.tables import log_scores, modes, states, transitions
from bayesseq.hmm.distribution import forward
from bayesseq.hmm.emissions.kinds import Codes, Gaussian, Scores, TokenCounts, Tokens
from bayesseq.hmm.example import example
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.hmm.plots import plot_decomposition, plot_selection, plot_states, plot_trajectories, plot_transitions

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
