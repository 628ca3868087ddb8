"""Schultz, "Recurrent Multinomial Models for Categorical Sequences", on the FOMC meetings of 2006 to 2010.

python models/recurrent_multinomial.py [DATA] [--output output] [--quick]
"""

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesseq as bs

DATA = Path("../shared/data")  # without a folder of data, bs.datasets downloads them
ORDERS = [0, 1, 2, 4, 6, 8, 12, 16]
TIME, ROLE, FLOOR = "progress()", 'C(role, reference="president")', "holding(10) + log_words"
COVARIATES = {10: TIME, 11: ROLE, 12: FLOOR, 13: f"{ROLE} + {FLOOR}", 14: f"{TIME} + {ROLE} + {FLOOR}"}
PUBLISHED_LAGS = [-2.606, 2.423, 1.454, 0.882, 0.694, 0.523, 0.400, 0.540]  # model 8
DIFFERENCES = """\
Where these numbers differ from the published ones
- Turns: we find {turns:.1f} a meeting in the same transcripts, and the article 274.05. Its random split is not known.
- Model 1 scores {null:.2f} a turn here, and -3.58 there. That is below a uniform guess among those present, as
  happens when absent speakers stay in the denominator. We choose among the roster.
- Model 8 has lags 1 to 3 of {lags}, against -2.61, 2.42 and 1.45. Absent speakers in the
  denominator raise the lags. Table 4's last column has the published ones.
- The article's penalty is an unsquared norm, which Table 5's likelihoods appear to include. We use ridge=0.1, a
  Normal prior, in both tables, and report the plain likelihood. So its model 9 is our model 8.
- Its test likelihood refits the baselines to the test meetings. Ours integrates them out, and so is a forecast.
  By it, model {best} is best; the article prefers 10 and 11.
"""


def read(folder: Path | None, meetings: int | None) -> tuple[bs.Turns, bs.Turns]:
    """Half of the meetings for training, and the rest for testing. Speakers are rare if they are so in training."""
    frame = (bs.Turns(folder / "fomc" / "turns.csv") if folder else bs.datasets.fomc()).to_frame()
    frame = frame.replace({"role": {"nonvoting_president": "alternate"}})
    turns = bs.Turns(frame.assign(log_words=np.log1p(frame["words"])))
    turns = turns.select(turns.session_names[:meetings])
    train, test = turns.split(test=turns.n_sessions // 2, random_seed=1)
    return turns.group_rare(keep=train.group_rare(10).speakers).split(test=test.session_names)


def with_errors(fit: bs.Fit) -> pd.Series:
    table = fit.summary()[["estimate", "se"]].stack()
    return table.set_axis([term if what == "estimate" else f"{term} se" for term, what in table.index])


def criteria(fits: dict[int, bs.Fit], forecasts: dict[int, pd.DataFrame]) -> pd.DataFrame:
    """The foot of Tables 4 and 5. Chi2 is against the table's first model."""
    table = pd.DataFrame(
        {k: fit.criteria()[["n_parameters", "log_likelihood", "aic", "bic"]] for k, fit in fits.items()}
    )
    table.loc["chi2"] = 2 * (table.loc["log_likelihood"] - table.loc["log_likelihood"].iloc[0])
    table.loc["test_log_likelihood"] = [-forecasts[k]["surprise"].sum() for k in fits]
    return table


def plot_meetings(fitted: pd.DataFrame, forecast: pd.DataFrame) -> plt.Figure:
    figure, axes = plt.subplots(layout="constrained")
    for label, table, face in (("training", fitted, "black"), ("test", forecast, "white")):
        each = table.groupby("session")["surprise"].agg(["size", "mean"])
        axes.plot(each["size"], -each["mean"], "o", color="black", markerfacecolor=face, label=label)
    axes.set(xlabel="Turns in the meeting", ylabel="Log-likelihood of a turn")
    axes.legend()
    return figure


def plot_surprise(meeting: pd.DataFrame) -> plt.Figure:
    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    for is_chair, turns in meeting.groupby(meeting["role"] == "chair"):
        style = {"color": "#D55E00", "label": "chair"} if is_chair else {"color": "#0072B2", "label": "others"}
        axes.plot(turns["turn"], turns["surprise"], ".", **style)
    axes.axhline(np.log(meeting["speaker"].nunique()), color="grey", linestyle="--", label="uniform guess")
    axes.set(xlabel="Turn", ylabel="Surprise (nats)")
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return figure


def main(folder: Path | None, output: Path, quick: bool = False) -> None:
    train, test = read(folder, 4 if quick else None)
    formulas = {k: f"lag(1:{order})" if order else "1" for k, order in enumerate(ORDERS, 1)}
    formulas |= {k: f"lag(1:16) + lag(1:16):({terms})" for k, terms in COVARIATES.items()}
    fits = {
        k: bs.RecurrentMultinomial(train, formula, baseline="session", ridge=0.1).fit("map")
        for k, formula in formulas.items()
        if not quick or k in (1, 8, 13)
    }
    forecasts = {k: fit.predict(test) for k, fit in fits.items()}
    basic, fitted = {k: fit for k, fit in fits.items() if k <= 8}, fits[13].predict()
    lags = pd.concat({k: with_errors(fit) for k, fit in basic.items() if k > 1}, axis=1)
    published = pd.Series(PUBLISHED_LAGS, [f"lag({lag})" for lag in range(1, 9)])
    rivals = {
        "recurrence, order 4": bs.RecurrentMultinomial(train, "lag(1:4)", baseline="shared", condition_on=4),
        "mixture transition, order 4": bs.MixtureTransition(train, order=4),
        "Markov, order 1": bs.MarkovChain(train, condition_on=4),
        "Markov, order 2": bs.MarkovChain(train, order=2, condition_on=4),
    }
    rival_fits = {name: model.fit("map") for name, model in rivals.items()}
    test_scores = {name: -fit.predict(test)["surprise"].sum() for name, fit in rival_fits.items()}
    robustness = bs.recurrence.robustness(fits[8], random_seed=1, **{"n": 1, "rates": [0.4]} if quick else {})

    # Appendix B: 50 sequences of 200 elements in 8 states, with 8 lags drawn from Normal(0, 2).
    rng, n_sequences = np.random.default_rng(1), 10 if quick else 50
    template = pd.DataFrame(
        {"session": np.repeat(range(n_sequences), 200), "speaker": np.arange(200 * n_sequences) % 8}
    )
    simulated = bs.RecurrentMultinomial(bs.Turns(template), "lag(1:8)", baseline="shared")
    truth = {"beta": rng.normal(0, 2, 8), "baseline": 0.0}

    tables = {
        "table_2_baselines": bs.compare(rival_fits).assign(test_log_likelihood=pd.Series(test_scores)),
        "table_4": pd.concat([lags, criteria(basic, forecasts)]).sort_index(axis=1).assign(published_8=published),
        "table_5": criteria({k: fit for k, fit in fits.items() if k >= 8}, forecasts),
        "figure_5": robustness,
        "appendix_b": bs.calibrate(simulated, 3 if quick else 40, params=truth, method="mle", random_seed=1).table,
    }
    figures = {
        "figure_1": train.plot(),
        "figure_2": fits[13].plot(contrasts=True),
        "figure_3": plot_meetings(fitted, forecasts[13]),
        "figure_4": plot_surprise(fitted[fitted["session"] == train.session_names[0]]),
        "figure_5": bs.recurrence.plot_robustness(robustness),
    }
    differences = DIFFERENCES.format(
        turns=(len(train) + len(test)) / (train.n_sessions + test.n_sessions),
        null=fits[1].criteria()["log_likelihood"] / len(train),
        lags=", ".join(f"{each:.2f}" for each in fits[8].summary()["estimate"].iloc[:3]),
        best=min(forecasts, key=lambda k: forecasts[k]["surprise"].sum()),
    )
    output.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(output / f"{name}.csv")
    for name, figure in figures.items():
        figure.savefig(output / f"{name}.png", dpi=120)
    (output / "differences.txt").write_text(differences)
    for name in ("table_4", "table_5", "table_2_baselines"):
        print(name, tables[name].round(2).to_string(na_rep=""), "", sep="\n")
    print(f"{differences}\nAll tables and figures are in {output}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, default=DATA if DATA.is_dir() else None, help="holds fomc/turns.csv"
    )
    parser.add_argument("--output", type=Path, default=Path("output/recurrent_multinomial"))
    parser.add_argument("--quick", action="store_true", help="four meetings, three models and few replicates")
    arguments = parser.parse_args()
    if arguments.data and not (arguments.data / "fomc" / "turns.csv").is_file():
        parser.error(f"there is no fomc/turns.csv in {arguments.data}")
    warnings.simplefilter("once", bs.ModelWarning)
    main(arguments.data, arguments.output, arguments.quick)
