"""Who speaks next: the recurrent multinomial model."""

from bayesseq.recurrence.curves import lag_curves
from bayesseq.recurrence.example import example
from bayesseq.recurrence.model import RecurrentMultinomial
from bayesseq.recurrence.terms import register_term

__all__ = ["RecurrentMultinomial", "example", "lag_curves", "register_term"]
