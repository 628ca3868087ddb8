"""Schoch and Shafie, "Relational Event Models" (R for Social Network Analysis, chapter 19), on the dialogue of Frozen.

python models/relational_events.py [DATA] [--output output]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import bayesseq as bs

DATA = Path("../shared/data")  # without a folder of data, bs.datasets downloads them
HISTORY = "RRecSnd + RSndSnd"
GENDER = f"{HISTORY} + CovSnd(female) + CovRec(female)"
MODELS = {
    "model 1": HISTORY,
    "model 2": GENDER,
    "model 3": f"{GENDER} + CovInt(female)",
    "model 3 with the product": f"{GENDER} + both(female)",
    "model 2 as the text defines it": "PSAB-BA + PSAB-AB + CovSnd(female) + CovRec(female)",
}
OUTLYING = 12
DIFFERENCES = """\
Where these numbers differ from the published ones
- The chapter prints posterior modes under relevent's wide t prior, from a search that stops early. Ours are maximum
  likelihood, and differ by under 0.001: RRecSnd in model 2 is {reply:.5f} here and 3.66932 there.
- Model 3 is not identified, because CovInt is the sum of CovSnd and CovRec. Its standard errors of 52.8 are the
  prior's. It has model 2's rates, so its table of matches and its residuals come from model 2 here. The product that
  the text describes is both(female): {both:.2f} (SE {both_se:.2f}).
- The text defines reciprocity and repetition by the previous event alone. Its code fits inverse recency ranks.
- The chapter splits a line to several characters into consecutive events. With such lines as simultaneous events,
  RSndSnd in model 2 is {tied:.2f} instead of {repeat:.2f}.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DATA if DATA.is_dir() else None)
    parser.add_argument("--output", type=Path, default=Path("output"))
    arguments = parser.parse_args()
    folder, output = arguments.data and arguments.data / "frozen", arguments.output / "relational_events"
    if folder:
        events = bs.Events(folder / "events.csv", actors=folder / "actors.csv")
        lines = bs.Events(folder / "events.csv", actors=folder / "actors.csv", time="line", ties="simultaneous")
    else:
        events, lines = bs.datasets.frozen(ties="order"), bs.datasets.frozen()
    output.mkdir(parents=True, exist_ok=True)
    events.plot(kind="network", label="name").savefig(output / "figure_1_network.png", dpi=150)

    fits = {}
    for name, formula in MODELS.items():
        try:
            fits[name] = bs.RelationalEvents(events, formula).fit("mle")
        except bs.ModelError as refusal:
            print(f"{name} is refused. {refusal}\n")
    predicted = fits["model 2"].predict()
    hits = {role: (predicted[role] == predicted[f"predicted_{role}"]).rename(role) for role in ("sender", "receiver")}
    tables = {
        "estimates": pd.concat({name: pd.DataFrame(fit.summary()) for name, fit in fits.items()}),
        "criteria": pd.DataFrame({name: fit.criteria() for name, fit in fits.items()}).T,
        "matches": pd.crosstab(*hits.values()),
        "residuals": predicted["residual"].describe().to_frame(),
    }
    for name, table in tables.items():
        table.to_csv(output / f"{name}.csv")
        print(name, table.round(4).to_string(), sep="\n", end="\n\n")
    outlying = predicted.loc[predicted["residual"] > OUTLYING, ["event", "sender", "receiver", "residual"]]
    outlying.to_csv(output / "outlying_events.csv", index=False)

    figure, axes = plt.subplots(layout="constrained")
    axes.hist(predicted["residual"], bins=30)
    axes.axvline(OUTLYING, color="#D55E00")
    axes.set(xlabel="Deviance residual", ylabel="Events", title=f"Model 2: {len(outlying)} residuals over {OUTLYING}")
    figure.savefig(output / "figure_2_residuals.png", dpi=150)
    fits["model 2"].check(random_seed=1).plot().savefig(output / "check.png", dpi=150)

    tied = bs.RelationalEvents(lines, GENDER).fit("mle").summary()["estimate"]
    own, product = fits["model 2"].summary()["estimate"], fits["model 3 with the product"].summary().loc["both(female)"]
    text = DIFFERENCES.format(
        reply=own["RRecSnd"],
        repeat=own["RSndSnd"],
        tied=tied["RSndSnd"],
        both=product["estimate"],
        both_se=product["se"],
    )
    (output / "differences.txt").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
