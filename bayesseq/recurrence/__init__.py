"""Who speaks next: the recurrent multinomial model, its baselines, and their analyses."""

from bayesseq.recurrence.chains import MarkovChain, MixtureTransition
from bayesseq.recurrence.corruption import corrupt, plot_robustness, robustness
from bayesseq.recurrence.curves import lag_curves
from bayesseq.recurrence.example import example
from bayesseq.recurrence.imputation import impute
from bayesseq.recurrence.model import RecurrentMultinomial
from bayesseq.recurrence.terms import register_term

__all__ = [
    "MarkovChain",
    "MixtureTransition",
    "RecurrentMultinomial",
    "corrupt",
    "example",
    "impute",
    "lag_curves",
    "plot_robustness",
    "register_term",
    "robustness",
]
