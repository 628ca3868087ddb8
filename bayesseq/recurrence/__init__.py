"""Who speaks next: the recurrent multinomial model."""

from bayesseq.recurrence.model import RecurrentMultinomial
from bayesseq.recurrence.terms import register_term

__all__ = ["RecurrentMultinomial", "register_term"]
