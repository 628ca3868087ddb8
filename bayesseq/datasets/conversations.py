"""Persuasion for Good: chats in which one crowd worker asks another to give to a charity."""

import pandas as pd

from bayesseq.data.turns import Turns
from bayesseq.datasets.fetching import fetch

NAMES = {"B2": "session", "B3": "user", "B4": "speaker", "B5": "stated_donation", "B6": "donation", "B7": "exchanges"}
NAMES |= {"Turn": "exchange", "Unit": "text"}


def persuasion() -> Turns:
    """1,017 conversations with their `text`.

    The sessions have the outcome `donated`, and the persuadee's sex, ideology and age. The actors have the source's
    personality scores and demographics.
    """
    files = fetch("persuasion_for_good")
    turns = _renamed(pd.read_csv(files["full_dialog.csv"], keep_default_na=False))
    turns = turns.assign(turn=turns.groupby("session").cumcount() + 1, text=turns["text"].str.strip())
    people = _renamed(pd.read_csv(files["full_info.csv"]))
    annotated = _renamed(pd.read_excel(files["300_info.xlsx"], engine="calamine"))
    persuadee, persuader, promised = (
        table[table["speaker"] == role].set_index("session").sort_index()
        for table, role in ((people, "persuadee"), (people, "persuader"), (annotated, "persuadee"))
    )
    sessions = pd.DataFrame(
        {
            "donated": (persuadee["donation"] > 0).astype(int),
            "donation": persuadee["donation"],
            "stated_donation": promised["stated_donation"],
            "persuader_donated": (persuader["donation"] > 0).astype(int),
            **{f"persuadee_{name}": persuadee[name] for name in ("sex", "ideology", "age")},
            "annotated": pd.Series(persuadee.index.isin(promised.index).astype(int), persuadee.index),
        }
    )
    return Turns(
        turns[["session", "turn", "exchange", "speaker", "text"]],
        actors=people.drop(columns="donation").rename(columns={"speaker": "actor"}),
        sessions=sessions.rename_axis("session").reset_index(),
    )


def persuasion_acts() -> Turns:
    """The 10,864 sentences of 300 of those conversations, with the `act` that the corpus's authors gave each."""
    table = _renamed(pd.read_excel(fetch("persuasion_for_good")["300_dialog.xlsx"], engine="calamine"))
    table = table.assign(
        sentence=table.groupby("session").cumcount() + 1,
        act=table["er_label_1"].fillna(table["ee_label_1"]),
        act2=table["er_label_2"].fillna(table["ee_label_2"]),
        text=table["text"].astype(str).str.strip(),
    )
    return Turns(table[["session", "sentence", "exchange", "speaker", "act", "act2", "text"]])


def _renamed(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=lambda name: NAMES.get(name, name.removesuffix(".x")))
    return table.assign(speaker=table["speaker"].map({0: "persuader", 1: "persuadee"}))
