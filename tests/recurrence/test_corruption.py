"""Errors in the turns, robustness to them, and permutations."""

from collections import Counter
from itertools import pairwise, permutations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import bayesseq as bs
from bayesseq.recurrence.shuffling import shuffle_apart
from tests.recurrence.cases import reference_turns


@pytest.fixture(scope="module")
def turns():
    frame = reference_turns().to_frame().assign(role=lambda f: f["speaker"].str.lower())
    return bs.Turns(frame, session="meeting", order="turn")


@pytest.mark.parametrize("kind", ["insert", "remove", "replace", "blank"])
def test_each_kind_changes_exactly_its_share(turns, kind):
    changed = bs.recurrence.corrupt(turns, kind, 0.5, random_seed=1)
    before, after = turns.to_frame(), changed.to_frame()
    assert changed.seat_names == turns.seat_names
    assert (after["role"] == after["speaker"].str.lower())[after["speaker"].notna()].all()
    assert len(after) - len(before) == {"insert": 551, "remove": -551}.get(kind, 0)
    if kind == "insert":
        pd.testing.assert_frame_equal(after.drop_duplicates(["meeting", "turn"], ignore_index=True), before)
    elif kind == "remove":
        assert len(after.merge(before)) == len(after)
    else:
        assert (after["speaker"] != before["speaker"]).sum() == 551
        assert after["speaker"].isna().sum() == 551 * (kind == "blank")


def test_errors_wear_the_estimates_down(turns):
    fit = bs.RecurrentMultinomial(turns, "lag(1:3)", baseline="shared").fit("map")
    table = bs.recurrence.robustness(fit, rates=[0.1, 0.6], n=2, random_seed=1)
    assert len(table) == 4 * (1 + 2 * 2)
    start = table[table["rate"] == 0]
    np.testing.assert_allclose(start["lag(2)"], fit.summary().loc["lag(2)", "estimate"])
    np.testing.assert_allclose(start["original"], fit.criteria()["log_likelihood"] / len(turns))
    means = table.pivot_table(index="rate", columns="kind", values=["original", "lag(2)"])
    assert (means["original"].diff().iloc[1:] < 0).all(axis=None)
    assert (means["lag(2)"].drop(columns="blank").diff().iloc[1:] < 0).all(axis=None)
    assert means["lag(2)"].loc[0.6, "blank"] > means["lag(2)"].loc[0.6, "replace"] + 0.5
    figure = bs.recurrence.plot_robustness(table)
    figure.canvas.draw()
    assert len(figure.axes) == 8
    pd.testing.assert_frame_equal(table, bs.recurrence.robustness(fit, rates=[0.1, 0.6], n=2, random_seed=1))
    with pytest.raises(bs.ModelError, match="Did you mean 'lag"):
        bs.recurrence.plot_robustness(table, terms=["lag(9)"])


@pytest.mark.parametrize(
    "make",
    [
        lambda turns: bs.RecurrentMultinomial(turns.merge_repeats(), "lag(2)", baseline="shared", repeats=False),
        lambda turns: bs.RecurrentMultinomial(
            turns.split(after=50)[1], "lag(2) + lag(2):progress()", baseline="shared"
        ),
        lambda turns: bs.MixtureTransition(turns, order=2),
    ],
)
def test_every_kind_refits_other_models(turns, make):
    table = bs.recurrence.robustness(make(turns).fit("map"), rates=0.3, n=1, random_seed=1)
    assert np.isfinite(table.drop(columns="kind")).all(axis=None)


@pytest.mark.parametrize("options", [{"kinds": "swap"}, {"rates": [10]}, {"rates": []}, {"rates": ["a"]}, {"n": 0}])
def test_bad_options_are_refused(turns, options):
    with pytest.raises(bs.ModelError):
        bs.recurrence.robustness(bs.MarkovChain(turns).fit("map"), **options)


def test_permutations_keep_exogenous_columns_and_the_ban_on_repeats(turns):
    merged = turns.merge_repeats()
    model = bs.RecurrentMultinomial(merged, "lag(2) + lag(2):z", baseline=None, repeats=False, exogenous="z")
    shuffled = model.permuted(np.random.default_rng(0))
    assert not shuffled.repeated.any()
    assert shuffled.to_frame()[["turn", "z"]].equals(merged.to_frame()[["turn", "z"]])
    assert Counter(shuffled.seat_of) == Counter(merged.seat_of)
    assert (shuffled.seat_of != merged.seat_of).mean() > 0.5


def test_orders_without_repeats_are_equally_likely():
    seats, rng = np.array([0, 1, 0, 2, 0, 1]), np.random.default_rng(0)
    allowed = {each for each in permutations(seats) if all(a != b for a, b in pairwise(each))}
    drawn = Counter(tuple(seats[shuffle_apart(seats, np.array([0, 6]), np.array([0]), rng)]) for _ in range(2000))
    assert set(drawn) == allowed
    assert chisquare(list(drawn.values())).pvalue > 0.001
