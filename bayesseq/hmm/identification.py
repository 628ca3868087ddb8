"""What a model refuses in its formulas, and which terms its data cannot show."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesseq.core.design import Coefficient
from bayesseq.errors import ModelError, listing
from bayesseq.inference.identify import COLLINEAR, unidentified

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM


def _gram(coefficients: list[Coefficient], x: np.ndarray) -> np.ndarray:
    scaled = x / np.array([[each.magnitude] for each in coefficients])
    return scaled @ scaled.T


def _left_out(coefficients: list[Coefficient], x: np.ndarray) -> list[str]:
    gram = _gram(coefficients, x)
    return unidentified(coefficients, gram, gram, 1e-10, lambda labels: "")


def identify(model: "AbsorbingHMM") -> list[str]:
    design, opening = model.covariates.design, model.opening.design
    if not design.coefficients or (model.outcomes.ordered and design.coefficients[0].features):
        raise ModelError("The moves need an intercept. Remove the 0 from the formula.")
    if opening.pooled or opening.labels[:1] != ["Intercept"] or any(s.lagged for s in model.opening.sources):
        raise ModelError("initial= takes plain columns. Remove pooling, lagged() and any 0 from it.")
    if len(model.states) == 1 and len(opening.labels) > 1:
        raise ModelError("With one state, initial= has nothing to choose between. Remove it.")
    outcome = model.outcomes.column.name
    sources = [*model.covariates.sources, *model.opening.sources]
    if outcome in [*model.emitted, *(source.column for source in sources)]:
        raise ModelError(f"'{outcome}' is the outcome, so it can be no covariate or emission. Remove it there.")
    for source in sources:
        name = source.column
        if name in model.emitted and not source.lagged:
            raise ModelError(
                f"'{name}' is emitted by the states, so it cannot drive their moves too. Write lagged({name}), "
                "or use it on one side only."
            )
        if source.level == "actor" and name not in model.emitted and "speaker" in model.emitted:
            raise ModelError(
                f"'{name}' follows from the speaker, whom the states emit. Emit it instead, with "
                f"bs.hmm.Codes('{name}'), and write lagged({name})."
            )
    for channel in model.channels:
        by = getattr(channel.spec, "by", None)
        if by and model.covariates.spelling(by) in [*model.emitted, outcome]:
            raise ModelError(f"by='{by}' names a column that the model generates. Use one that is given.")
    _left_out([replace(c, implied=False) for c in opening.coefficients], model.opening.x[:, model.data.starts[:-1]])
    if model.design.pooled and len(model.data.session_names) == 1:
        raise ModelError(f"There is one session, so nothing to pool. Remove {listing(model.design.pooled)} from it.")
    return _left_out(design.coefficients, model.covariates.x)


def lost_terms(model: "AbsorbingHMM") -> list[list[str]]:
    """Under labels, a term may vary in all and yet not over the last turns, or not over the others."""
    if model.tree.absorbing:
        return []
    coefficients, last = model.covariates.design.coefficients, np.zeros(len(model.data.main), bool)
    last[model.data.starts[1:] - 1] = True
    lost = []
    for part, rows in (("continuation", ~last), ("split", last & (model.outcomes.of >= 0)[model.data.session_of])):
        gram, kept = _gram(coefficients, model.covariates.x[:, rows]), []  # type: (np.ndarray, list[int])
        for j, coefficient in enumerate(coefficients if rows.any() else ()):
            explained = gram[j, kept] @ np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, j])
            if gram[j, j] - explained > COLLINEAR * gram[j, j] + 1e-10:
                kept.append(j)
            else:
                lost.append([coefficient.label, part])
    return lost
