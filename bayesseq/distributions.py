"""Each likelihood as a PyMC distribution, for your own `pm.Model` and your own priors."""

from bayesseq.counts.distribution import integrated_counts as IntegratedCounts
from bayesseq.counts.distribution import par as PAR
from bayesseq.counts.distribution import pewma as PEWMA
from bayesseq.counts.distribution import poisson_gamma as PoissonGamma
from bayesseq.hmm.distribution import absorbing_hmm as AbsorbingHMM
from bayesseq.recurrence.distribution import markov_chain as MarkovChain
from bayesseq.recurrence.distribution import mixture_transition as MixtureTransition
from bayesseq.recurrence.distribution import recurrent_multinomial as RecurrentMultinomial
from bayesseq.relational.distribution import actor_oriented as ActorOriented
from bayesseq.relational.distribution import relational_events as RelationalEvents

__all__ = [
    "PAR",
    "PEWMA",
    "AbsorbingHMM",
    "ActorOriented",
    "IntegratedCounts",
    "MarkovChain",
    "MixtureTransition",
    "PoissonGamma",
    "RecurrentMultinomial",
    "RelationalEvents",
]
