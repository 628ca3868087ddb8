"""Who addresses whom: relational event models."""

from bayesseq.relational.checks import shift_counts
from bayesseq.relational.choice_sets import statistics
from bayesseq.relational.example import example, lessons
from bayesseq.relational.models import ActorOriented, RelationalEvents
from bayesseq.relational.prediction import precision_recall
from bayesseq.relational.terms import register_term

__all__ = [
    "ActorOriented",
    "RelationalEvents",
    "example",
    "lessons",
    "precision_recall",
    "register_term",
    "shift_counts",
    "statistics",
]
