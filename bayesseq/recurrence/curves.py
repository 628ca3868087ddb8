"""The effect of having spoken, lag by lag."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesseq.core.design import Coefficient
from bayesseq.errors import interval_ends
from bayesseq.recurrence.base import turn_model
from bayesseq.recurrence.history import split_features
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.summary import NO_ESTIMATE


def lag_curves(fit: Fit, *, ci_prob: float = 0.89, contrasts: bool = False) -> pd.DataFrame:
    """A row for each single lag of each curve, with `estimate`, `lower` and `upper`.

    If the lags are multiplied by a category such as role, each level gets its whole effect (`kind` is "effect"), or
    with `contrasts` its difference from the reference. Any other covariate gets its slope (`kind` is "change").
    """
    model = turn_model(fit, "lag_curves")
    coefficients: list[Coefficient] = model.design.coefficients
    curves: dict[str, dict[int, int]] = {}
    category: dict[str, str] = {}
    for position, coefficient in enumerate(coefficients):
        lags, rest = split_features(coefficient)
        if len(lags) == 1 and 0 not in lags and any(f.label.startswith("lag(") for f in coefficient.features):
            curves.setdefault(name := ":".join(f.label for f in rest), {})[next(iter(lags))] = position
            if len(rest) == 1 and getattr(rest[0].payload, "indicates", None) is not None and not contrasts:
                category[name] = name[: name.index("[")]
    main, title = curves.get("", {}), "all speakers" if len(curves) == 1 else "at the reference"
    if len(set(category.values())) == 1:
        variable = next(iter(category.values()))
        unnamed = [
            name for level in model.learned[f"levels:{variable}"] if (name := f"{variable}[{level}]") not in curves
        ]
        title = unnamed[0] if unnamed else title
    rows = []
    for name, own in curves.items():
        base = main if name in category else {}
        for lag in sorted(own | base):
            positions = [each[lag] for each in (own, base) if lag in each]
            notes = [fit.record["notes"].get(coefficients[each].label, "") for each in positions]
            numbers = (np.nan,) * 3 if any(n.startswith(NO_ESTIMATE) for n in notes) else _sum(fit, positions, ci_prob)
            rows.append(
                (name or title, "effect" if name in category or not name else "change", lag, *numbers, any(notes))
            )
    return pd.DataFrame(rows, columns=["curve", "kind", "lag", "estimate", "lower", "upper", "separated"])


def _sum(fit: Fit, positions: list[int], ci_prob: float) -> tuple[float, float, float]:
    total = fit.shown["beta"][..., positions].sum(axis=-1)
    if not fit.is_point:
        lower, upper = np.quantile(total, interval_ends(ci_prob))
        return total.mean(), lower, upper
    variance = fit.covariance().to_numpy()[np.ix_(positions, positions)].sum() if fit.errors else np.nan
    half = ndtri(interval_ends(ci_prob)[1]) * np.sqrt(variance)
    return total.item(), total.item() - half, total.item() + half
