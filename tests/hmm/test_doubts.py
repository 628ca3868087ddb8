"""Each tool must find what was planted, and stay quiet when nothing was."""

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from tests.hmm.support import GOING, HAZARD, SPLIT, planted, vocabulary

STICKY = np.full((3, 3), 0.01) + 0.97 * np.eye(3), np.full(3, 0.02), SPLIT
TWICE = np.array([[0.6, 0.2, 0.2], [0.3, 0.5, 0.2], [0.3, 0.1, 0.6]]), HAZARD[[0, 2, 2]], SPLIT[[1, 2, 2]]
QUICK = {"starts": 8, "formula": "1"}


def fitted(model, seed):
    with bs.errors.muted():
        return model.fit("map", random_seed=seed)


def true_number(seed, plant):
    """With the plant there are four states, and without it three."""
    four = np.full((4, 4), 0.1) + 0.6 * np.eye(4), np.full(4, 0.1), np.linspace(0.1, 0.9, 4)
    model = planted(seed, four if plant else (GOING, HAZARD, SPLIT), n=200, **QUICK)[0]
    chosen = bs.hmm.select_states(model, range(2, 6), random_seed=seed)["best_for_text"].idxmax()
    return chosen == 4 if plant else chosen != 3


def duplicated_state(seed, plant):
    fit = fitted(planted(seed, TWICE if plant else (GOING, HAZARD, SPLIT), starts=8)[0], seed)
    groups, usual = bs.hmm.process_states(fit), fit.values["emission"][0, 0].argmax(axis=1) // 3
    merged = [sorted(usual[int(state) - 1] for state in group) for group in groups if len(group) > 1]
    return merged == [[1, 2]] if plant else bool(merged)


def cut_up(model, seed, pieces=3):
    """Each turn's words dealt into several steps."""
    frame, rng = model.data.to_frame(), np.random.default_rng(seed)
    words = model.channels[0].columns
    dealt = rng.multinomial(frame[words].to_numpy(), np.full(pieces, 1 / pieces)).transpose(0, 2, 1)
    frame = frame.loc[frame.index.repeat(pieces)].reset_index(drop=True)
    frame[words] = dealt.reshape(-1, len(words))
    return model.refitted_to(bs.Turns(frame))


def too_fine(seed, plant):
    changing = np.array([[0.2, 0.4, 0.4], [0.4, 0.2, 0.4], [0.4, 0.4, 0.2]]), np.full(3, 0.15), SPLIT
    model = planted(seed, changing, words=12, **QUICK)[0]
    table = bs.hmm.diagnose(fitted(cut_up(model, seed) if plant else model, seed), random_seed=seed)
    return table.loc["autocorrelation_p", "flag"]


def too_little_evidence(seed, plant):
    model = planted(seed, STICKY, n=80, words=1 if plant else 8, **QUICK)[0]
    table = bs.hmm.diagnose(fitted(model, seed), random_seed=seed)
    return table.loc["fixed_point", "value"] > 1 if plant else table.loc["fixed_point", "flag"]


def group_vocabulary(seed, plant):
    """The groups move differently in any case. With the plant, one prefers one word in one state."""
    emission = np.stack([vocabulary(3)] * 2)
    emission[1, 0, :2] += np.array([0.06, -0.06]) * plant
    model = planted(seed, second=(GOING.T / GOING.sum(0)[:, None], HAZARD[::-1], SPLIT), emission=emission, starts=8)[0]
    return not bs.hmm.invariance(fitted(model, seed), "group", random_seed=seed)["invariant"].item()


def unstable(seed, plant):
    """With the plant, two states stand for three, of which two sound alike and end differently."""
    emission = np.array([[1, 0, 0], [0, 0.8, 0.2], [0, 0.2, 0.8]]) @ vocabulary(3)
    model = planted(seed, (GOING, np.full(3, 0.3), np.array([0.5, 0.1, 0.9])), emission=emission, **QUICK)[0]
    fit = fitted(model.refitted_to(model.data, states=2 if plant else 3), seed)
    table = bs.hmm.stability(fit, within=1, random_seed=seed)
    return not table.xs(1, level="mode").loc[len(fit.model.states) :, "stable"].all()


TOOLS = [true_number, duplicated_state, too_fine, too_little_evidence, group_vocabulary, unstable]


@pytest.mark.parametrize("tool", TOOLS)
def test_one_seed(tool):
    assert tool(100, True)
    assert not tool(100, False)


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_twenty_seeds(tool):
    found, false_alarms = (sum(bool(tool(seed, plant)) for seed in range(20)) for plant in (True, False))
    print(f"{tool.__name__}: found {found} of 20, with {false_alarms} false alarms")
    assert found >= 16
    assert false_alarms <= 3


def test_the_dashboard():
    model = planted(0, TWICE, n=1500, **QUICK)[0]
    table = bs.hmm.select_states(model, [1, 2, 3], random_seed=1)
    assert table["duplicate"].tolist() == [0, 0, 1]
    assert table["best_for_text"].idxmax() == 3
    gain, error = table["outcome"], table["outcome_se"]
    assert gain[1] < 0.01 * gain[3] and gain[2] > 0.95 * gain[3]  # the twin state adds about one standard error
    assert table["best_for_outcome"].idxmax() == (2 if gain[2] + error[2] >= gain[3] else 3)
    assert table.loc[3, "halves"] > 0.98
    assert table.loc[3, "exclusivity"] == pytest.approx((3 * 6 / 8 + 3 / 3 + 1 / 8) / 7, abs=0.02)
    bs.hmm.plot_selection(table).canvas.draw()
    for states in ([0, 2], range(1, 10**12)):
        with pytest.raises(bs.ModelError, match="states="):
            bs.hmm.select_states(model, states)


def test_the_bounds_follow_their_formulas():
    model, truth = planted(0, STICKY, n=600, words=2)
    table = bs.hmm.diagnose(model.at(truth), needed=1.0, tolerance=0.1)["value"]
    words = vocabulary(3)
    divergence = words[0] @ np.log(words[0] / words[1])
    assert table["separation"] == pytest.approx(divergence, rel=0.03)
    assert table["evidence_floor"] == pytest.approx(1 / (2 * divergence), rel=0.03)
    assert table["contamination_ceiling_weighted"] == pytest.approx(1 + np.log(0.9) / np.log(0.98), rel=0.08)


def test_an_empty_interval_is_reported():
    model, truth = planted(0, words=1)
    row = bs.hmm.diagnose(model.at(truth)).loc["fixed_point"]
    assert np.isnan(row["value"]) and row["flag"] and "enrich" in row["meaning"]


def test_blocks_undo_the_cutting():
    model = planted(0, n=30)[0]
    pd.testing.assert_frame_equal(bs.hmm.in_blocks(cut_up(model, 0), 3).data.to_frame(), model.data.to_frame())


def test_the_decomposition_is_followed_over_numbers_of_states():
    fit = fitted(planted(0, second=(GOING, HAZARD, SPLIT * 0.5), n=800, starts=8)[0], 0)
    table = bs.hmm.stability(fit, "group", within=1, random_seed=0)
    assert list(table.index.unique("states")) == [2, 3, 4]
    np.testing.assert_allclose(
        table.loc[(3, 1), "split"], bs.hmm.decompose(fit, "group").loc["split", "estimate"], atol=1e-3
    )
    assert table.loc[(3, 1), "stable"]
