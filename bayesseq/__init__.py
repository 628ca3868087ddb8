"""Bayesian models for social sequences."""

from importlib.metadata import version

from bayesseq import distributions, recurrence
from bayesseq.core.priors import Prior
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, ModelWarning, SamplingWarning
from bayesseq.recurrence import RecurrentMultinomial
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.model import Model
from bayesseq.workflow.saving import load

__version__ = version("bayesseq")
__all__ = [
    "DataError",
    "Fit",
    "Model",
    "ModelError",
    "ModelWarning",
    "Prior",
    "RecurrentMultinomial",
    "SamplingWarning",
    "Turns",
    "distributions",
    "load",
    "recurrence",
]
