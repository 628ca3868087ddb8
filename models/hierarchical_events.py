"""DuBois's talk on hierarchical relational event models, on simulated classrooms and on three of McFarland's lessons.

python models/hierarchical_events.py [DATA] [--output output] [--quick]
"""

import argparse
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesseq as bs

DATA = Path("../shared/data")  # without a folder of data, the lessons are left out
MEANS = {
    **{"Intercept": -4.5, "RRecSnd": 1.5, "RSndSnd": 1.0, "PSAB-BA": 3.0, "PSAB-BY": 0.8, "PSAB-AY": 0.5},
    **{"send(teacher)": 1.2, "receive(teacher)": 0.6, "send(female)": -0.1, "same(female)": 0.4},
}
TRUTH = MEANS | {f"sd_session[{term}]": 0.3 for term in MEANS}
TERMS = " + ".join(list(MEANS)[1:])
FEW_EVENTS, TOP = (10, 30, 100), (1, 5, 10, 20)
TESTED_SESSIONS, TESTED_EVENTS = 100, 100
COVARIATES = "to_everyone() * send(teacher) + receive(teacher) + same(female)"
LESSON_MODELS = {
    "covariates": f"{COVARIATES} + (1 | session)",
    "and recency": f"{COVARIATES} + (RRecSnd + RSndSnd | session)",
    "and shifts": f"{COVARIATES} + PSA0-XA + PSAB-AY + PSAB-BY + (RRecSnd + RSndSnd + PSAB-BA | session)",
}
DIFFERENCES = """\
Where this differs from the talk
- Its 650 lessons are not public, and its text gives no numbers. The large study is simulated at that size, from values
  of our own. The real data are three lessons, which say little about the spread between lessons.
- It samples by Metropolis-Hastings with parallel tempering. We use NUTS; fit("tempering") is there for several modes.
- Its events have one receiver. Here a broadcast is one event to everyone, and a chorus is a simultaneous set.
- Its DIC, like ours, conditions on each lesson's effects.
"""


def classrooms(n_sessions: int) -> bs.Events:
    """Of 20 actors and 300 timed events each."""
    template = bs.relational.lessons(n_sessions, 20, 300, random_seed=0)
    model = bs.RelationalEvents(template, f"({TERMS} | session)", timing="interval")
    return model.simulate(params=TRUTH, random_seed=1)


def recovery(events: bs.Events) -> pd.DataFrame:
    wall, cpu = time.perf_counter(), time.process_time()
    model = bs.RelationalEvents(events, f"({TERMS} | session)", timing="interval")
    fit = model.fit(progressbar=False, random_seed=1)
    table = pd.DataFrame(fit.summary())[["mean", "sd", "ess_bulk", "r_hat"]].assign(truth=pd.Series(TRUTH))
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{events.size()}: {wall:.0f} s ({cpu:.0f} CPU s); {fit.convergence}")
    return table.assign(z=(table["mean"] - table["truth"]) / table["sd"])


def pooling_against_separate_fits(events: bs.Events) -> pd.DataFrame:
    """Precision at k on some sessions' next events, after fitting to the first few of all, or of each alone."""
    rows, tested = {}, events.session_names[:TESTED_SESSIONS]
    for n in FEW_EVENTS:
        first, rest = events.split(after=n)
        later = rest.select(tested).split(after=TESTED_EVENTS)[0]
        pooled = bs.RelationalEvents(first, f"({TERMS} | session)", timing="interval").fit("map").predict(later)
        alone = bs.RelationalEvents(first, TERMS, timing="interval")
        with warnings.catch_warnings(action="ignore"):  # so few events separate some terms, which priors then bound
            separate = [
                alone.with_data(first.select([name])).fit("map").predict(later.select([name])) for name in tested
            ]
        rows[n, "pooled"], rows[n, "separate"] = (bs.precision_at_k(p, TOP) for p in (pooled, pd.concat(separate)))
    return pd.DataFrame(rows).T.rename_axis(["events", "fit"])


def plot_precision(table: pd.DataFrame) -> plt.Figure:
    figure, grid = plt.subplots(1, len(TOP), figsize=(12, 3.2), layout="constrained")
    for axes, k in zip(grid, TOP, strict=True):
        table[k].unstack().plot(ax=axes, marker="o", xlabel="Events fitted in each session", ylabel=f"Precision at {k}")
    return figure


def real_lessons(folder: Path, output: Path) -> dict[str, pd.DataFrame]:
    lessons = bs.Events(folder / "events.csv", actors=folder / "actors.csv", broadcast="to_all", ties="simultaneous")
    fits = {
        name: bs.RelationalEvents(lessons, formula, timing="interval").fit(progressbar=False, random_seed=1)
        for name, formula in LESSON_MODELS.items()
    }
    dic = bs.compare(fits, "dic")
    best = fits[dic.index[0]]
    check = best.check(random_seed=np.random.default_rng(1))
    for name, figure in {"lesson": lessons.plot(), "estimates": best.plot(), "check": check.plot()}.items():
        figure.savefig(output / f"{name}.png", dpi=150)
    return {"dic": dic, "estimates": pd.DataFrame(best.summary())[["mean", "sd", "r_hat"]], "check": check.table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DATA if DATA.is_dir() else None)
    parser.add_argument("--output", type=Path, default=Path("output"))
    parser.add_argument("--quick", action="store_true", help="simulate 30 classrooms instead of 650")
    arguments = parser.parse_args()
    output = arguments.output / "hierarchical_events"
    output.mkdir(parents=True, exist_ok=True)

    simulated = classrooms(30 if arguments.quick else 650)
    tables = {"recovery": recovery(simulated), "precision": pooling_against_separate_fits(simulated)}
    plot_precision(tables["precision"]).savefig(output / "precision.png", dpi=150)
    if arguments.data:
        tables |= real_lessons(arguments.data / "mcfarland", output)
    else:
        print("McFarland's lessons are left out. Give a folder that holds mcfarland/events.csv and actors.csv.")
    for name, table in tables.items():
        table.to_csv(output / f"{name}.csv")
        print(name, table.round(3).to_string(), sep="\n", end="\n\n")
    (output / "differences.txt").write_text(DIFFERENCES)
    print(DIFFERENCES)


if __name__ == "__main__":
    main()
