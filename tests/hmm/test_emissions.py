"""Each kind of emission, outcome and covariate is recovered from its own simulator, and bad input is refused."""

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.hmm import Codes, Gaussian, Scores, TokenCounts, Tokens
from bayesseq.hmm.fitting.search import Search


def frame(n=600, length=8):
    rng, session = np.random.default_rng(0), np.repeat(np.arange(n), length)
    table = pd.DataFrame({"session": session, "turn": np.tile(np.arange(length), n), "group": session % 2})
    table[["a", "b", "c"]] = rng.dirichlet([2, 2, 2], len(table))
    table["speaker"], table["x"] = rng.choice(["ann", "bo"], len(table)), rng.normal(size=len(table))
    return table.assign(text="Red green, BLUE cyan pink grey red red", outcome=session // 2 % 2, grade=session % 3)


def recovered(model, truth):
    """The estimates' errors, by parameter."""
    other, values = model.with_data(model.simulate(params=truth, random_seed=1)), next(model.at(truth).draws())
    search = Search(other, "map", np.random.default_rng(0)).run()
    found = model.align({k: v[None] for k, v in search.values(search.modes[0]).items()}, values)
    return {name: np.abs(found[name][0] - values[name]).max() for name in found}


WORDS = np.array([[0.4, 0.3, 0.1, 0.1, 0.05, 0.05], [0.05, 0.05, 0.1, 0.1, 0.3, 0.4]])
MEANS = {"emission": [[-1, 0.5], [1, -0.5]], "emission_sd": [[0.5, 1], [0.8, 0.4]]}
KINDS = {
    "background": ({"emissions": Tokens(background=True)}, {"emission": WORDS, "state_share": 0.7}),
    "groups": ({"emissions": Tokens(by="group")}, {"emission": [WORDS, (WORDS + 0.1) / 1.6]}),
    "gaussian": ({"emissions": Gaussian(["a", "b"]), "ending": "label"}, MEANS),
    "shares": ({"emissions": Gaussian(["a", "b", "c"], shares=True)}, MEANS),
    "feedback": (
        {"emissions": [Tokens(), Codes("speaker")], "formula": "lagged(speaker)"},
        {"emission": WORDS, "emission_speaker": [[0.8, 0.2], [0.3, 0.7]], "lagged(speaker[bo])": [1, -1, 0, 1, 0, 1]},
    ),
    "opening": ({"emissions": Tokens(), "initial": "group"}, {"emission": WORDS, "beta_initial": [0.7, -0.7]}),
    "ordered": (
        {"emissions": Tokens(), "outcome": "grade", "ordered": True, "formula": "x"},
        {"emission": WORDS, "x": [0.5, 0, 1, -0.5, 0.5, -1]},
    ),
    "nested": (
        {"emissions": Tokens(), "outcome": "grade", "outcomes": {"low": [0], "high": [1, 2]}, "success": "high"},
        {"emission": WORDS},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_recovery(kind):
    options, truth = KINDS[kind]
    model = bs.AbsorbingHMM(bs.Turns(frame(2000)), states=2, starts=4, **options)
    errors = recovered(model, {"beta": -1.0, "initial": [0.6, 0.4]} | truth)
    assert max(errors.pop("beta"), errors.pop("beta_initial", 0)) < 0.3
    assert max(errors.values()) < 0.05


def test_scores_name_the_states_and_simulate():
    rng, table = np.random.default_rng(0), frame(1500)
    evidence = rng.normal(rng.choice([-1.5, 1.5], len(table)))
    table = table.assign(calm=np.exp(-1.5 * evidence), tense=np.exp(1.5 * evidence))
    table.loc[3, ["calm", "tense"]] = np.nan
    model = bs.AbsorbingHMM(bs.Turns(table), emissions=Scores(["calm", "tense"]), starts=4)
    assert "Intercept:calm->tense" in model.design.labels and "1 turns have none" in repr(model)
    assert recovered(model, {"beta": [-2, -1, -2, -0.5, -2, -1], "initial": [0.7, 0.3]})["beta"] < 0.25


@pytest.mark.slow
def test_pooled_effects_are_recovered():
    table = frame(1200).assign(site=lambda rows: rows["session"] % 20)
    model = bs.AbsorbingHMM(bs.Turns(table), "(1 | site)", states=2, emissions=Tokens(), starts=4)
    truth = {"beta": -1.5, "initial": [0.6, 0.4], "emission": WORDS, "sd_site": [0.1, 0.1, 1.0] * 2}
    table = model.with_data(model.simulate(params=truth, random_seed=1)).fit("laplace", random_seed=1).summary()["mean"]
    spreads = table.filter(regex="^sd_site").to_numpy().reshape(2, 3)
    assert (spreads[:, :2] < 0.35).all() and (np.abs(spreads[:, 2] - 1) < 0.4).all()


def test_the_example_is_recovered():
    model, truth = bs.hmm.example()
    fit = model.fit("map", random_seed=1)
    values = next(model.at(truth).draws())
    assert (np.abs(model.align(fit.values, values)["beta"][0, 0] - values["beta"]) < 1.2).all()
    assert "refund" in " ".join(bs.hmm.states(fit, words=4)["top_words"])


def test_text_is_tokenised_and_the_vocabulary_is_kept():
    table = frame(4, 2).assign(text=["I don\u2019t KNOW, I know", None, "", "$5 zebra"] * 2)
    model = bs.AbsorbingHMM(bs.Turns(table), states=2, emissions=Tokens("text", 3))
    assert model.channels[0].symbols == ["i", "know", "5"]
    assert "28.6% of words beyond" in repr(model) and "4 turns have none" in repr(model)
    other = model.with_data(bs.Turns(table.assign(text="know yak know"))).channels[0]
    np.testing.assert_array_equal(other.counts.toarray()[0], [0, 2, 0])


def test_reading_pieces_once_finds_the_words_of_the_whole_text():
    texts = [
        "Don't\tstop,  don't",
        " \u00c9t\u00e9\u00a0\u00e9t\u00e9\nthe 'end'",
        None,
        " ",
        "a-b a_b stop",
        "THE the",
    ]
    turns = bs.Turns(frame(3, 2).assign(text=texts, outcome=[0, 0, 1, 1, 0, 0]))
    usual, whole = (
        bs.AbsorbingHMM(turns, states=2, emissions=Tokens(stop_words=["a"], pattern=pattern)).channels[0]
        for pattern in (Tokens.pattern, f"(?:{Tokens.pattern})")
    )
    assert usual.symbols == whole.symbols == ["the", "don't", "stop", "\u00e9t\u00e9", "a_b", "b", "end"]
    np.testing.assert_array_equal(usual.counts.toarray(), whole.counts.toarray())


def test_ids_as_codes_or_as_groups_of_words_are_refused():
    turns = bs.Turns(frame(2000, 2).assign(line=range(4000)))
    with pytest.raises(bs.ModelError, match="4,000 different codes, like an id"):
        bs.AbsorbingHMM(turns, states=2, emissions=Codes("line"))
    with pytest.raises(bs.ModelError, match="by='line' has 4,000 levels"):
        bs.AbsorbingHMM(turns, states=2, emissions=Tokens("text", [f"w{n}" for n in range(5000)], by="line"))


def test_replicates_keep_alternation_turn_numbers_and_unfinished_sessions():
    table = frame(50, 5).assign(speaker=lambda rows: np.array(["ann", "bo"])[rows["turn"] % 2])
    sessions = pd.DataFrame({"session": range(50), "outcome": [None, *[True, False] * 24, True]})
    turns = bs.Turns(table.drop(columns="outcome"), sessions=sessions, order="turn")
    model = bs.AbsorbingHMM(turns, "speaker + turn", states=2, emissions=Tokens())
    params = {"beta": 0.0, "Intercept": [0, -3, -3] * 2, "initial": [0.5, 0.5], "emission": WORDS}
    drawn = model.simulate(params=params, random_seed=0).to_frame()
    assert drawn["turn"].max() > 20
    np.testing.assert_array_equal(drawn["turn"], drawn.groupby("session").cumcount())
    np.testing.assert_array_equal(drawn["speaker"] == "bo", drawn["turn"] % 2 == 1)
    assert (drawn["session"] == 0).sum() <= 5
    endless = model.simulate(params=params | {"Intercept": [0, -50, -50] * 2}, random_seed=0)
    assert "unfinished" in endless.state["flag"] and (model.with_data(endless).outcomes.of == -1).all()


def test_a_term_that_the_last_turns_cannot_show_is_left_out_of_the_split():
    table = frame(20, 4).assign(speaker=lambda rows: np.array(["ann", "bo"])[rows["turn"] % 2])
    model = bs.AbsorbingHMM(bs.Turns(table), "speaker", states=2, emissions=Tokens(), ending="label")
    assert "speaker[bo] is left out of the split" in repr(model)
    assert [label for label in model.design.labels if "speaker" in label] == ["speaker[bo]:1->2", "speaker[bo]:2->1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "speaker", "emissions": Codes("speaker")}, r"lagged\(speaker\)"),
        ({"formula": "scale(a)", "emissions": Gaussian("a")}, r"lagged\(a\)"),
        ({"formula": "outcome"}, "is the outcome"),
        ({"emissions": Codes("outcome")}, "is the outcome"),
        ({"formula": "a + b + c"}, "collinear"),
        ({"formula": "lag(1)"}, "not a term"),
        ({"formula": "lagged(x, 2)"}, r"lagged\(column\)"),
        ({"initial": "lagged(x)"}, "plain columns"),
        ({"emissions": "text"}, "bs.hmm.Tokens"),
        ({"emissions": [Codes("speaker")] * 2}, "twice"),
        ({"emissions": Tokens(vocabulary=["Red", "blue"])}, "lower case"),
        ({"emissions": Tokens(pattern="(")}, "pattern"),
        ({"emissions": Scores(["a", "b", "c"])}, "states="),
        ({"states": None}, "states="),
        ({"states": 0}, "states="),
        ({"states": 10**9}, "states="),
        ({"outcome": "grade"}, "success="),
        ({"success": 7}, "not an outcome"),
        ({"ending": "end"}, "absorbing"),
    ],
)
def test_bad_models_are_refused(options, message):
    with pytest.raises(bs.ModelError, match=message):
        bs.AbsorbingHMM(bs.Turns(frame(12, 3)), **{"states": 2, "emissions": Tokens()} | options)


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (("x", np.nan), {"formula": "x"}, "row 4, column 'x'.*missing"),
        (("a", np.nan), {"emissions": Gaussian("a")}, "row 4, column 'a'.*missing"),
        (("a", 0.0), {"emissions": Gaussian(["a", "b"], shares=True)}, "row 4, column 'a'.*positive"),
        (("a", -1.0), {"emissions": Scores(["a", "b"])}, "row 4, column 'a'.*log=True"),
        (("grade", -1), {"emissions": TokenCounts(["grade", "group"])}, "row 4, column 'grade'.*not a count"),
        (("outcome", 1), {}, "column 'outcome'.*differs"),
        (("x", 0.0), {"outcome": "result"}, "no outcome column"),
        (("x", 0.0), {"outcomes": [1, 2], "success": 1}, "column 'outcome'.*none of"),
        (("x", 0.0), {"emissions": Tokens("txt")}, "Did you mean 'text'"),
    ],
)
def test_bad_data_are_refused_with_their_place(cell, options, message):
    table = frame(12, 3)
    table.loc[4, cell[0]] = cell[1]
    with pytest.raises(bs.DataError, match=message):
        bs.AbsorbingHMM(bs.Turns(table), **{"states": 2, "emissions": Tokens()} | options)


@pytest.mark.parametrize("options", [{"formula": "speaker"}, {"emissions": Codes("speaker")}])
def test_speakers_are_asked_for_only_when_used(options):
    turns = bs.Turns(frame(12, 3).drop(columns="speaker"))
    with pytest.raises(bs.DataError, match="no column 'speaker'"):
        bs.AbsorbingHMM(turns, **{"states": 2, "emissions": Tokens()} | options)


def test_codes_that_a_state_never_emits_lie_on_the_boundary():
    model = bs.AbsorbingHMM(bs.Turns(frame().eval("act = turn % 3")), states=2, emissions=Codes("act"), starts=8)
    truth = {"beta": -2.0, "initial": [0.5, 0.5], "emission": [[0.5, 0.5, 0], [0, 0.1, 0.9]]}
    samples = model.simulate(4, truth, random_seed=1)  # a true zero is estimated as zero only about half of the time
    table = pd.concat([model.with_data(each).fit("mle", random_seed=1).summary(all=True) for each in samples])
    boundary = table["note"] == "on the boundary"
    assert boundary.any() and (table.loc[boundary, "estimate"] < 1e-6).all()
    assert table.loc[~boundary, "se"].between(0, 0.2).all()


@pytest.mark.parametrize("at_once", [1, 150, 10**6])
def test_simulated_moves_follow_lags_and_clocks_across_stretches(monkeypatch, at_once):
    """A flag on one turn leads to state 2 two turns later, and every conversation ends at turn 20."""
    monkeypatch.setattr("bayesseq.hmm.simulation.TURNS_AT_ONCE", at_once)
    table = frame(50).assign(flag=lambda each: 1 * (each["x"] > 0), code=lambda each: each["speaker"])
    model = bs.AbsorbingHMM(bs.Turns(table), "lagged(flag) + turn", states=2, emissions=Codes("code"))
    moves = {"Intercept": [0, -50, -50, -7800], "lagged(flag)": [0, 100, 0, 0], "turn": [0, 0, 0, 400]}
    params = {term: np.array([row, row]) for term, row in moves.items()} | {"initial": [1, 0], "emission": np.eye(2)}
    drawn = model.simulate(params=params, random_seed=1).to_frame()
    assert drawn["turn"].tolist() == [*range(21)] * 50
    assert (drawn["outcome"] == 1).all()
    np.testing.assert_array_equal(drawn["code"] == "bo", drawn.groupby("session")["flag"].shift(2) == 1)
