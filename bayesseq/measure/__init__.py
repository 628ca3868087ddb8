"""Measuring turns with a model: embeddings, codes and scores as new columns, and an audit of the coder."""

from bayesseq.measure.audits import agreement, audit
from bayesseq.measure.columns import code, embed, provenance, score
from bayesseq.measure.endpoint import EndpointCoder
from bayesseq.measure.local import LocalCoder, LocalEncoder
from bayesseq.measure.markers import MARKERS, swap_markers

__all__ = [
    "MARKERS",
    "EndpointCoder",
    "LocalCoder",
    "LocalEncoder",
    "agreement",
    "audit",
    "code",
    "embed",
    "provenance",
    "score",
    "swap_markers",
]
