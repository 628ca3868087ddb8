"""Bayesian models for social sequences."""

from importlib.metadata import version

from bayesseq import counts, datasets, distributions, hmm, measure, recurrence, relational
from bayesseq.core.priors import Prior
from bayesseq.counts import PAR, PEWMA, IntegratedCounts, PoissonGamma
from bayesseq.data.counts import Counts
from bayesseq.data.events import Events
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, ModelWarning, SamplingWarning
from bayesseq.hmm import AbsorbingHMM
from bayesseq.recurrence import MarkovChain, MixtureTransition, RecurrentMultinomial
from bayesseq.relational import ActorOriented, RelationalEvents
from bayesseq.workflow.accuracy import calibration_curve, precision_at_k, surprise_by_session
from bayesseq.workflow.calibration import calibrate
from bayesseq.workflow.comparison import compare
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.model import Model
from bayesseq.workflow.plots import plot_calibration_curve, plot_compare, plot_surprise
from bayesseq.workflow.resampling import bootstrap, permutation_test
from bayesseq.workflow.saving import load
from bayesseq.workflow.two_stage import fit_sessions, pool, shrinkage
from bayesseq.workflow.validation import cross_validate

__version__ = version("bayesseq")
__all__ = [
    "PAR",
    "PEWMA",
    "AbsorbingHMM",
    "ActorOriented",
    "Counts",
    "DataError",
    "Events",
    "Fit",
    "IntegratedCounts",
    "MarkovChain",
    "MixtureTransition",
    "Model",
    "ModelError",
    "ModelWarning",
    "PoissonGamma",
    "Prior",
    "RecurrentMultinomial",
    "RelationalEvents",
    "SamplingWarning",
    "Turns",
    "bootstrap",
    "calibrate",
    "calibration_curve",
    "compare",
    "counts",
    "cross_validate",
    "datasets",
    "distributions",
    "fit_sessions",
    "hmm",
    "load",
    "measure",
    "permutation_test",
    "plot_calibration_curve",
    "plot_compare",
    "plot_surprise",
    "pool",
    "precision_at_k",
    "recurrence",
    "relational",
    "shrinkage",
    "surprise_by_session",
]
