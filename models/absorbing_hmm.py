"""Alvero and Choi's absorbing HMM on Persuasion for Good: why do women donate more often than men?

python models/absorbing_hmm.py [DATA]
"""

import argparse
from pathlib import Path

import bayesseq as bs

DATA = Path("../shared/data")  # without a folder of data, bs.datasets downloads them
SEX = "persuadee_sex"
FUTURE = {"horizon": 20, "cycle": {"speaker": ["persuader", "persuadee"]}}


def main(folder: Path | None, output: Path, method: str) -> None:
    if folder:
        files = folder / "persuasion_for_good"
        turns = bs.Turns(files / "turns.csv", sessions=files / "sessions.csv", order="turn")
    else:
        turns = bs.datasets.persuasion()
    sessions = turns.tables["sessions"].frame
    sessions = sessions[sessions[SEX].isin(["Male", "Female"])]
    # The task fixed the lengths, so the donation is a label and not an absorption.
    model = bs.AbsorbingHMM(
        turns.select(sessions["session"]),
        f"speaker + {SEX}",
        states=4,
        emissions=bs.hmm.Tokens("text", vocabulary=1000),
        outcome="donated",
        ending="label",
    )
    fit = model.fit(method, random_seed=1)
    print(model, *fit.describe(), sep="\n")

    groups = {"by": SEX, "levels": ["Male", "Female"], **FUTURE}
    tables = {
        "states": bs.hmm.states(fit),
        "transitions": bs.hmm.transitions(fit),
        "surprises": bs.hmm.surprises(fit, **FUTURE)[["session", "turn", "innovation", "text"]],
        "decomposition": bs.hmm.decompose(fit, **groups),
        "groups": bs.hmm.compare_groups(fit, **groups),
        "scores": bs.hmm.log_scores(fit),
        "merge_tests": bs.hmm.merge_tests(fit),
        "invariance": bs.hmm.invariance(fit, SEX, random_seed=1),
        "granularity": bs.hmm.diagnose(fit, random_seed=1),
        "check": fit.check(n=50, random_seed=1).table,
    }
    figures = {
        "trajectories": fit.plot(by=SEX, **FUTURE),
        "states": bs.hmm.plot_states(fit),
        "transitions": bs.hmm.plot_transitions(fit),
        "decomposition": bs.hmm.plot_decomposition(tables["decomposition"]),
    }
    output.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(output / f"{name}.csv")
        print(f"\n{name}\n{table.round(3).to_string(max_colwidth=70)}")
    for name, figure in figures.items():
        figure.savefig(output / f"{name}.png", dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DATA if DATA.is_dir() else None)
    parser.add_argument("--method", default="laplace", choices=["laplace", "nuts", "map"])
    arguments = parser.parse_args()
    main(arguments.data, Path("output/absorbing_hmm"), arguments.method)
