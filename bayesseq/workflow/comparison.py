"""`bs.compare`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, softmax

from bayesseq.core.contract import Contract
from bayesseq.errors import ModelError, generator, listing, require_choice, warn
from bayesseq.workflow.evidence import default_priors, marginal_likelihood
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.validation import CrossValidation

CRITERIA = ("loo", "dic", "waic", "aic", "bic", "lrt", "marginal_likelihood")
_METHODS = {"lrt": ("mle",), "marginal_likelihood": ("nuts", "tempering")}
_METHODS |= dict.fromkeys(["aic", "bic"], ("mle", "map", "at"))
_METHODS |= dict.fromkeys(["loo", "dic", "waic"], ("nuts", "laplace", "tempering"))


def compare(
    fits: Mapping[str, Any] | Sequence[Any], criterion: str | None = None, *, random_seed: Any = None
) -> pd.DataFrame:
    """Rank fits that score the same observations in the same way. The best comes first.

    Parameters
    ----------
    fits
        Fits by name, or results of `bs.cross_validate`.
    criterion
        "loo" (the default for draws), "dic", "waic", "aic", "bic" (the default for point fits), "lrt" for nested
        `mle` fits, or "marginal_likelihood".

    Returns
    -------
    The criterion, its `difference` from the best, and the standard error of that difference. `unit` says what is
    scored or left out. Leaving one out holds the history fixed, so LOO is no score of forecasts.
    """
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits if isinstance(fits, Sequence) else ()))
    kinds = {type(each) for each in named.values()}
    if kinds not in ({Fit}, {CrossValidation}):
        raise ModelError('compare() takes fits by name, as in {"plain": fit, "roles": other}, or cross-validations.')
    require_comparable({name: each.model for name, each in named.items()})
    if kinds == {CrossValidation}:
        return _by_validation(named)
    criterion = criterion or ("bic" if all(fit.is_point for fit in named.values()) else "loo")
    require_choice("criterion", criterion, CRITERIA)
    for name, fit in named.items():
        if fit.method not in _METHODS[criterion]:
            raise ModelError(
                f"'{name}' was fitted by {fit.method}, and {criterion} needs {' or '.join(_METHODS[criterion])}. "
                "Fit it again that way, or choose another criterion."
            )
    if criterion == "lrt":
        table = _by_likelihood_ratio(named)
    elif criterion == "marginal_likelihood":
        table = _by_evidence(named, generator(random_seed))
    else:
        table = _by_criterion(named, criterion)
    errors = pd.Series({name: fit.record.get("log_likelihood_error", 0.0) for name, fit in named.items()})
    if errors.any():
        table["log_likelihood_error"] = errors
    return table.assign(unit=next(iter(named.values())).model.units.name)


def _rows(model: Contract) -> pd.MultiIndex:
    units, data = model.units, model.data
    return pd.MultiIndex.from_arrays([np.array(data.session_names)[units.session], data.position[units.row]])


def require_comparable(models: Mapping[Any, Contract]) -> None:
    (first_name, first), *others = models.items()
    for name, other in others:
        pair = f"'{first_name}' and '{name}' cannot be compared"
        if other.data_type is not first.data_type or other.units.name != first.units.name:
            raise ModelError(
                f"{pair}: one scores {first.units.name}s and the other {other.units.name}s. Use like models."
            )
        if other.data.session_names != first.data.session_names or not np.array_equal(
            other.data.starts, first.data.starts
        ):
            raise ModelError(f"{pair}: their data differ in sessions or in rows. Fit both to the same data.")
        ours, theirs = first.units.scoring, other.units.scoring
        differing = [key for key in ours | theirs if not np.array_equal(ours.get(key), theirs.get(key))]  # type: ignore[arg-type]
        rules = [key for key in differing if np.ndim(ours.get(key)) == np.ndim(theirs.get(key)) == 0]  # type: ignore[arg-type]
        if not rules and not _rows(other).equals(_rows(first)):
            starts = (_rows(each).to_frame().groupby(level=0)[1].min().max() for each in models.values())
            raise ModelError(f"{pair}: they score different rows. Fit every model with condition_on={max(starts)}.")
        if differing:
            shown = [f"{key} ({ours.get(key)} against {theirs.get(key)})" for key in rules] or differing
            raise ModelError(
                f"{pair}: they differ in {listing(shown)}, so they score different things. Make those agree."
            )


def _ranked(table: pd.DataFrame, pointwise: Mapping[Any, np.ndarray | None], higher_is_better: bool) -> pd.DataFrame:
    table = table.sort_values(table.columns[0], ascending=not higher_is_better, kind="stable")
    best = pointwise[table.index[0]]
    gaps = (None if best is None or (own := pointwise[name]) is None else own - best for name in table.index)
    table["difference"] = table.iloc[:, 0] - table.iloc[0, 0]
    table["se_difference"] = [np.nan if gap is None else np.sqrt(len(gap) * gap.var()) for gap in gaps]
    return table


def _by_criterion(fits: dict[Any, Fit], criterion: str) -> pd.DataFrame:
    columns = {
        "loo": ["elpd_loo", "se_loo", "p_loo", "max_pareto_k"],
        "waic": ["elpd_waic", "p_waic"],
        "dic": ["dic", "p_dic"],
    }.get(criterion, [criterion, "log_likelihood", "n_parameters"])
    table = pd.DataFrame({name: fit.criteria()[columns] for name, fit in fits.items()}).T
    pointwise = {name: fit.scores.pointwise.get(criterion) for name, fit in fits.items()}
    table = _ranked(table, pointwise, higher_is_better=criterion in ("loo", "waic"))
    if criterion == "dic" and any(p.role == "group" for fit in fits.values() for p in fit.model.parameters):
        table["note"] = "conditions on the group effects"
    return table


def _by_validation(results: dict[Any, CrossValidation]) -> pd.DataFrame:
    first = next(iter(results.values()))
    for name, each in results.items():
        if each.unit != first.unit or not each.table.index.equals(first.table.index) or each.n_failed:
            raise ModelError(
                f"'{name}' held out other parts, or some of its folds failed. Validate all alike, and whole."
            )
    table = pd.DataFrame({name: {"elpd": r.elpd, "se": r.se, "mc_error": r.mc_error} for name, r in results.items()}).T
    pointwise = {name: each.table["elpd"].to_numpy() for name, each in results.items()}
    return _ranked(table, pointwise, higher_is_better=True).assign(unit=first.unit)


def _by_likelihood_ratio(fits: dict[Any, Fit]) -> pd.DataFrame:
    """Each fit is tested against the next smaller one."""
    table = pd.DataFrame({name: fit.criteria()[["log_likelihood", "n_parameters"]] for name, fit in fits.items()}).T
    table = table.sort_values("n_parameters", ascending=False).assign(against=None, chi2=np.nan, df=np.nan, p=np.nan)
    for larger, smaller in pairwise(table.index):
        gain, df = (table.loc[larger, each] - table.loc[smaller, each] for each in ("log_likelihood", "n_parameters"))
        big, small = ({p.name: p for p in fits[name].model.default_parameters} for name in (larger, smaller))
        lacking = [name for name, p in small.items() if name not in big or big[name].size < p.size]
        if "beta" in small and "beta" in big:
            keys = {each.key for each in fits[larger].model.design.coefficients}
            lacking += [each.label for each in fits[smaller].model.design.coefficients if each.key not in keys]
        if type(fits[larger].model) is not type(fits[smaller].model) and df > 0 and gain > -1e-4:
            warn(f"'{smaller}' and '{larger}' are different kinds of model. The test holds only if they are nested.")
        elif lacking or df <= 0 or gain < -1e-4:
            detail = f", which lacks {listing(lacking)}" if lacking else ""
            raise ModelError(f"'{smaller}' is not nested in '{larger}'{detail}. Compare them by \"aic\" or \"bic\".")
        chi2 = max(2 * gain, 0.0)
        n_big, n_small = (sum(p.size for p in each.values() if p.role == "scale") for each in (big, small))
        # A variance of zero lies on the boundary, where the statistic is an even mixture of two chi-squares.
        p, with_one_less = chdtrc(df, chi2), chdtrc(df - 1, chi2) if df > 1 else chi2 < 1e-6
        p = (p + with_one_less) / 2 if n_big > n_small else p
        table.loc[larger, ["against", "chi2", "df", "p"]] = [smaller, chi2, df, p]
    return table


def _by_evidence(fits: dict[Any, Fit], rng: np.random.Generator) -> pd.DataFrame:
    if defaults := sorted({label for fit in fits.values() for label in default_priors(fit.model)}):
        warn(
            f"Marginal likelihoods depend on the priors' widths, and these are defaults: {listing(defaults)}. "
            "State the priors that you mean with priors=."
        )
    estimates = {
        name: marginal_likelihood(fit, stream)
        for (name, fit), stream in zip(fits.items(), rng.spawn(len(fits)), strict=True)
    }
    table = pd.DataFrame(estimates, index=["log_marginal_likelihood", "error"]).T
    table = _ranked(table, dict.fromkeys(fits), higher_is_better=True)
    table["se_difference"] = np.hypot(table["error"], table["error"].iloc[0]) * (np.arange(len(table)) > 0)
    return table.assign(bayes_factor=np.exp(table["difference"]), probability=softmax(table["difference"]))
