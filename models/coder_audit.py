"""The audit of two small language models as coders of Persuasion for Good's dialogue acts. Needs bayesseq[measure].

python models/coder_audit.py [DATA]
"""

import argparse
from pathlib import Path

import pandas as pd

import bayesseq as bs

DATA = Path("../shared/data")  # without a folder of data, bs.datasets downloads them
MODELS = ["google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"]
# Each code, its description, and a pattern for the corpus's 37 acts that it gathers. The first match holds.
CODES = {
    "greeting": ("hello, goodbye or thanks", "greeting|closing|thank|you-are-welcome"),
    "request": ("asks the other to donate", "proposition|ask-donate-more|ask-donation-amount"),
    "question": ("asks for information", "^ask-|related-inquiry"),
    "information": ("facts about the charity or about how to donate", "credibility|information"),
    "appeal": ("a reason, feeling or story meant to persuade", "appeal|self-modeling|foot-in|personal-story"),
    "agreement": ("approves, or agrees to donate", "^agree|positive|acknowledgement|provide|confirm|praise"),
    "refusal": ("objects, or declines to donate", "disagree|negative"),
    "other": ("anything else", ""),
}


def main(folder: Path | None) -> None:
    if folder:
        acts = pd.read_csv(folder / "persuasion_for_good" / "sentence_acts.csv", keep_default_na=False)
    else:
        acts = bs.datasets.persuasion_acts().to_frame().fillna({"act": ""})
    matches = pd.DataFrame({code: acts["act"].str.contains(pattern) for code, (_, pattern) in CODES.items()})
    acts["authors"] = matches.idxmax(axis=1).mask(acts["act"] == "")
    codebook = {code: description for code, (description, _) in CODES.items()}
    coders = {name.partition("/")[2]: bs.measure.LocalCoder(name) for name in MODELS}
    marked = acts[acts["text"].map(bs.measure.swap_markers) != acts["text"]]

    # Few sentences hold a marker, so invariance gets a sample of its own.
    sampled = bs.measure.audit(acts.sample(200, random_state=1), codebook, coders, human="authors")
    swapped = bs.measure.audit(marked.sample(50, random_state=1), codebook, coders)
    table = pd.concat([sampled.table.drop("invariance"), swapped.table.loc[["invariance"]]])
    print(table.round(2).to_string(), f"{len(marked):,} of {len(acts):,} sentences hold a marker.", sep="\n")
    for name, record in sampled.provenance.items():
        print(name, record["by"]["revision"], sampled.labels[name].value_counts().to_dict())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DATA if DATA.is_dir() else None)
    main(parser.parse_args().data)
