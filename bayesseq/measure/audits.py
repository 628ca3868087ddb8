"""The audit of a coder: invariance under swapped markers, and agreement with people and with other models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from bayesseq.data.table import as_label, encode, fold
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, generator, interval_ends, require_share, warn
from bayesseq.measure.batches import Cache
from bayesseq.measure.columns import labels_of, table_of, texts_of
from bayesseq.measure.markers import MARKERS, swap_markers
from bayesseq.measure.prompts import as_codebook
from bayesseq.workflow.result import Result

N_RESAMPLES, FEWEST_SESSIONS = 2000, 10
COLUMNS = ["n", "agreement", "lower", "upper", "kappa", "kappa_lower", "kappa_upper", "majority"]


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Result):
    labels: pd.DataFrame  # each text, its swapped form, and every label that either got
    provenance: dict[str, dict[str, Any]]  # by coder


def agreement(
    first: Sequence[Any],
    second: Sequence[Any],
    *,
    sessions: Sequence[Any] | None = None,
    ci_prob: float = 0.95,
    random_seed: Any = 0,
) -> pd.Series:
    """The share of equal labels and Cohen's kappa, with intervals. A missing label agrees with nothing.

    `majority` is what always giving `second`'s commonest label would score. Turns of one session resemble each other,
    so with ten or more `sessions` those are resampled whole, and they widen the share's Wilson interval.
    """
    level, n = require_share("ci_prob", ci_prob), len(first)
    if not n or len(second) != n or (sessions is not None and len(sessions) != n):
        raise DataError("agreement() needs a label from each side, and any session, for the same one or more turns.")
    codes, names = encode(pd.Series([*first, *second], dtype=object))
    a, b = np.where(codes < 0, len(names) + np.repeat([0, 1], n), codes).reshape(2, n)
    cluster = np.arange(n) if sessions is None else pd.factorize(pd.Series(list(sessions)), use_na_sentinel=False)[0]
    cluster = cluster if cluster.max() + 1 >= FEWEST_SESSIONS else np.arange(n)
    size, rng = cluster.max() + 1, generator(random_seed)
    tallies = [sparse.csr_array((np.ones(n), (cluster, each)), shape=(size, len(names) + 2)).T for each in (a, b)]
    equal = np.bincount(cluster, a == b)

    def statistics(copies: np.ndarray) -> tuple[float, float]:
        of_a, of_b = (tally @ copies for tally in tallies)
        return equal @ copies / of_a.sum(), of_a @ of_b / of_a.sum() ** 2

    share, chance = statistics(np.ones(size))
    shares, chances = np.transpose(
        [statistics(np.bincount(rng.integers(size, size=size), minlength=size)) for _ in range(N_RESAMPLES)]
    )
    effective = min(n, share * (1 - share) / shares.var()) if size < n and shares.var() > 1e-12 else size
    lower, upper = _wilson(share, float(effective), level)
    with np.errstate(all="ignore"):  # kappa is undefined where both sides use one label
        kappa, kappas = (share - chance) / (1 - chance), (shares - chances) / (1 - chances)
        if 0 < share < 1:
            ends = np.nanquantile(kappas, interval_ends(level))
        else:  # resampling sees no doubt
            ends = np.maximum((np.array([lower, upper]) - chance) / (1 - chance), -1) + 0 * kappa
    return pd.Series([n, share, lower, upper, kappa, *ends, np.bincount(b).max() / n], COLUMNS)


def _wilson(share: float, n: float, level: float) -> tuple[float, float]:
    pull = ndtri(0.5 + level / 2) ** 2 / n
    centre, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((centre - half) / (1 + pull), 0.0), min((centre + half) / (1 + pull), 1.0)


def audit(
    turns: Any,
    codebook: Mapping[str, str] | Iterable[str],
    coders: Any,
    *,
    human: str | None = None,
    text: str = "text",
    markers: Mapping[str, str] = MARKERS,
    ci_prob: float = 0.95,
    batch_size: int = 16,
    cache: Cache = True,
    progressbar: bool = True,
    random_seed: Any = 0,
) -> Audit:
    """Audit one coder, or several by name. The table has a row of `agreement` for each check.

    "invariance" compares the labels of the turns that hold `markers` before and after swapping them. "human" compares
    with the column of that name, where it is filled. "between models" compares each pair of coders.
    """
    coders = dict(coders) if isinstance(coders, Mapping) else {"coder": coders}
    if not coders or set(coders) & {"text", "swapped", "human"}:
        raise ModelError("coders= needs a coder, or a dict of them under names other than text, swapped and human.")
    table, codebook, level = table_of(turns, text), as_codebook(codebook), require_share("ci_prob", ci_prob)
    labels = pd.DataFrame({"text": texts_of(table, text)}, dtype=object)
    labels["swapped"] = [swap_markers(each, markers) for each in labels["text"]]
    filled, marked = labels["text"] != "", labels["swapped"] != labels["text"]
    if human is not None:
        column, by_folded = str(table.column_for("human", human)), {fold(label): label for label in codebook}
        given = encode(table[column])[0] >= 0
        labels["human"] = [by_folded.get(fold(as_label(each))) for each in table[column]]
        labels["human"] = labels["human"].where(given)
        table.refuse(given & labels["human"].isna(), column, "{value} is not in the codebook. Add it, or recode it.")
    key = turns.options["session"] if isinstance(turns, Turns) else table.find("session")
    sessions = pd.Series(table.labels(key) if key else labels.index)

    checks: dict[tuple[str, str, str], tuple[str, pd.Series]] = {}
    records = {}
    for name, coder in coders.items():
        texts = [*labels["text"], *labels["swapped"][marked]]
        found, records[name] = labels_of(texts, codebook, coder, batch_size, cache, progressbar)
        labels[name] = found[: len(labels)]
        labels[f"{name}, swapped"] = pd.Series(found[len(labels) :], labels.index[marked], dtype=object)
        checks["invariance", name, "swapped"] = f"{name}, swapped", marked
        if human is not None:
            checks["human", name, human] = "human", filled & labels["human"].notna()
    checks |= {("between models", one, other): (other, filled) for one, other in combinations(coders, 2)}
    options: Any = {"ci_prob": level, "random_seed": random_seed}
    rows = {
        check: agreement(labels[check[1]][used], labels[other][used], sessions=sessions[used], **options)
        if used.any()
        else pd.Series({"n": 0}, COLUMNS)
        for check, (other, used) in checks.items()
    }
    result = pd.DataFrame(rows).T.rename_axis(["check", "coder", "against"]).astype({"n": int}).sort_index()
    notes = [f"{marked.sum():,} of {filled.sum():,} turns hold a marker; `labels` shows which changed their code"]
    if not marked.any():
        warn("No turn holds any of the markers, so invariance was not tested. Name those of your data with markers=.")
    if key and sessions.nunique() < FEWEST_SESSIONS:
        notes.append(f"with under {FEWEST_SESSIONS} sessions, the intervals treat turns as independent")
    return Audit(f"Audit of {filled.sum():,} turns, with {level:.0%} intervals", result, notes, labels, records)
