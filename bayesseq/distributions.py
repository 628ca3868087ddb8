"""Each likelihood as a PyMC distribution, for your own `pm.Model` and your own priors."""

from bayesseq.recurrence.distribution import recurrent_multinomial as RecurrentMultinomial

__all__ = ["RecurrentMultinomial"]
