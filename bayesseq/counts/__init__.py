"""How many events occur: overdispersed count series."""

from bayesseq.counts.analyses import effects, forecast, levels
from bayesseq.counts.discounted import PEWMA, PoissonGamma
from bayesseq.counts.example import example
from bayesseq.counts.integrated import IntegratedCounts
from bayesseq.counts.par import PAR

__all__ = ["PAR", "PEWMA", "IntegratedCounts", "PoissonGamma", "effects", "example", "forecast", "levels"]
