"""How good the rows of `Fit.predict` are: surprise, precision at k and calibration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.errors import ModelError, require_count, require_kind
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.prediction import sessions_of


def _require(predictions: Any, *columns: str) -> None:
    if missing := [each for each in columns if each not in getattr(predictions, "columns", ())]:
        raise ModelError(
            f"This needs the column '{missing[0]}'. Pass fit.predict() of a model that picks among candidates."
        )


def surprise_by_session(fit: Fit, data: Any = None) -> pd.DataFrame:
    """The mean surprise in each fitted session, and in each session of `data`, which is marked `held_out`."""
    require_kind("surprise_by_session", fit, Fit, "a fit, as from model.fit()")
    tables = []
    for part in [None] if data is None else [None, data]:
        rows = fit.predict(part)
        grouped = rows["surprise"].groupby(sessions_of(rows, fit.model.data if part is None else part), sort=False)
        tables.append(pd.DataFrame({"n": grouped.size(), "surprise": grouped.mean(), "held_out": part is not None}))
    return pd.concat(tables).rename_axis("session")


def precision_at_k(predictions: pd.DataFrame, k: int | Sequence[int] = (1, 3, 5, 10)) -> Any:
    """The share of observations that were among the k most likely: a number, or a Series for several k."""
    _require(predictions, "rank")
    shares = {
        each: float((predictions["rank"] <= require_count("k", each)).mean()) for each in np.atleast_1d(k).tolist()
    }
    return pd.Series(shares, name="precision").rename_axis("k") if np.ndim(k) else next(iter(shares.values()))


def calibration_curve(predictions: pd.DataFrame, bins: int = 10) -> pd.DataFrame:
    """In equal bins, the probability given to the favourite (`predicted`), and how often it came (`observed`)."""
    _require(predictions, "rank", "probability", "predicted_probability")
    rank, top = predictions["rank"], predictions["predicted_probability"]
    is_favourite = (rank == 1) | np.isclose(predictions["probability"], top, rtol=1e-8, atol=0)
    frame = pd.DataFrame({"predicted": top, "observed": is_favourite / (2 * rank - 1)})  # equals share the credit
    grouped = frame.groupby(((top.rank(pct=True) - 1e-12) * require_count("bins", bins)).astype(int).to_numpy())
    table = grouped.mean().assign(n=grouped.size()).reset_index(drop=True)
    return table.assign(se=np.sqrt(table["predicted"] * (1 - table["predicted"]) / table["n"]))
