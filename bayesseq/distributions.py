"""Each likelihood as a PyMC distribution, for your own `pm.Model` and your own priors."""

from bayesseq.recurrence.distribution import markov_chain as MarkovChain
from bayesseq.recurrence.distribution import mixture_transition as MixtureTransition
from bayesseq.recurrence.distribution import recurrent_multinomial as RecurrentMultinomial
from bayesseq.relational.distribution import actor_oriented as ActorOriented
from bayesseq.relational.distribution import relational_events as RelationalEvents

__all__ = ["ActorOriented", "MarkovChain", "MixtureTransition", "RecurrentMultinomial", "RelationalEvents"]
