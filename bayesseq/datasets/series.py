"""Series of counts."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.data.counts import Counts
from bayesseq.datasets.fetching import fetch


def mid_onsets() -> Counts:
    """Militarised interstate disputes begun each year, 1816 to 2014, with the numbers of states and of major powers.

    `count_force` counts those that reached the use of force. This is MID 5.0, and not the series of Pollins (1996).
    """
    files, years = fetch("mid_onsets"), np.arange(1816, 2015)[:, None]
    disputes, states, majors = (_from_r(files[f"cow_{name}.rda"]) for name in ("mid_disps", "states", "majors"))
    begun = disputes["styear"].to_numpy() == years
    members: dict[str, Any] = {
        name: [
            spells["ccode"][(spells["styear"] <= year) & (year <= spells["endyear"])].nunique() for year in years.flat
        ]
        for name, spells in (("n_states", states), ("n_majors", majors))
    }
    forceful = (begun & (disputes["hostlev"].to_numpy() >= 4)).sum(axis=1)
    return _series(begun.sum(axis=1), 1816, count_force=forceful, **members)


def van_killed() -> Counts:
    """Van drivers killed each month in Great Britain, 1969 to 1984, with the seat-belt `law`."""
    table = pd.read_csv(fetch("van_killed")["Seatbelts.csv"])
    return _series(
        table["VanKilled"], 1969, "month", law=table["law"], kms=table["kms"], petrol_price=table["PetrolPrice"]
    )


def polio() -> Counts:
    """US polio cases each month, 1970 to 1983, with Zeger's `trend` and harmonics such as `cos12`."""
    table = _from_r(fetch("polio")["Polio.RData"])
    names = {
        "trend": "Trend",
        "cos12": "CosAnnual",
        "sin12": "SinAnnual",
        "cos6": "CosSemiAnnual",
        "sin6": "SinSemiAnnual",
    }
    return _series(table["Cases"], 1970, "month", **{ours: table[theirs].round(10) for ours, theirs in names.items()})


def campylobacter() -> Counts:
    """Campylobacter infections in northern Quebec in each `period` of four weeks, 1990 to 2000."""
    return _series(_from_r(fetch("campylobacter")["campy.RData"]), 1990, "period")


def earthquakes() -> Counts:
    """Earthquakes of magnitude 7 or more worldwide each year, 1900 to 2006."""
    return _series(_from_r(fetch("earthquakes")["EQcount.rda"]), 1900)


def _from_r(path: Path) -> Any:
    import rdata

    with warnings.catch_warnings(action="ignore"):  # about R classes, such as tibbles, that are plain frames here
        (value,) = rdata.read_rda(path).values()
    return value


def _series(count: Any, first_year: int, season: str | None = None, **covariates: Any) -> Counts:
    step = np.arange(len(count))
    year, within = np.divmod(step, {None: 1, "month": 12, "period": 13}[season])
    columns = {"t": step + 1, "year": first_year + year} | ({season: within + 1} if season else {})
    columns |= {"count": np.asarray(count, dtype=np.int64)} | {name: np.asarray(v) for name, v in covariates.items()}
    return Counts(pd.DataFrame(columns), time="t")
