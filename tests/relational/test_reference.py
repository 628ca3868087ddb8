"""The numbers of relevent and remstats, and of the chapter on Frozen."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from tests.support import REFERENCE, real

FOLDER = REFERENCE / "rem"
RECORDED = json.loads((FOLDER / "cases.json").read_text())
CASES = {case["id"]: case for case in RECORDED["cases"]}
UNIDENTIFIED = {"frozen_model3": r"collinear.*both\(female\)", "ord_group_pshifts_are_zero": "constant.*everyone="}
COUNTS = ("inertia", "reciprocity", "indegreeReceiver", "otp")


def table(case, role):
    if (name := case["data"].get(role)) is None:
        return None
    frame = pd.read_csv(real(name.removeprefix("../../data/")) if "/" in name else FOLDER / name)
    kept = {"session": case["data"]["session"]} if "session" in case["data"] else {}
    for column, value in (kept | (case["data"].get("keep_rows", {}) if role == "events" else {})).items():
        frame = frame[frame[column] == value]
    return frame


def label(case, term):
    effect, column = term["effect"], term.get("column")
    if effect == "baseline" or column == "1":
        return "Intercept"
    if "actor" in term:
        return f"{effect}[{term['actor']}]"
    arguments = [column] * bool(column) + [f'scaling="{term.get("scaling")}"'] * ("scaling" in term)
    if effect in COUNTS and (memory := case.get("memory")):
        arguments.append(f"{'half_life' if memory['type'] == 'decay' else 'window'}={memory['value']}")
        arguments += [f"weight={case.get('weight_column')}"] * ("weight_column" in case)
    text = f"{effect}({', '.join(arguments)})" if arguments or case["peer"] == "remstats" else effect
    return text + f":{term.get('times_event_column')}" * ("times_event_column" in term)


def formula(case, part=None):
    labels = [label(case, term).partition("[")[0] for term in case["terms"] if term.get("part") == part]
    return " + ".join(dict.fromkeys(each.replace("Intercept", "1") for each in labels))


def events_of(case):
    bounds = {"start": 0, "end": case["data"].get("end_time")}
    bounds = bounds if (case["peer"], case["likelihood"]) == ("relevent", "interval") else {}
    ties = "simultaneous" if "ties" in case["id"] else "error"
    return bs.Events(
        table(case, "events"), actors=table(case, "actors"), dyads=table(case, "dyads"), ties=ties, **bounds
    )


def model_of(case, checked=True):
    options = {"timing": case["likelihood"], "condition_on": case["conditioned_events"], "read_at": "end"}
    if case.get("model") == "actor":
        return bs.ActorOriented(events_of(case), formula(case, "sender"), formula(case, "receiver"), **options)
    if checked:
        return bs.RelationalEvents(events_of(case), formula(case), **options)
    return bs.RelationalEvents.restore(events_of(case), options | {"formula": formula(case), "pooling": "normal"}, {})


def expected_of(case):
    """The two parts of an actor-oriented case as one, and OSPSnd as documented."""
    expected = case["expected"]
    if documented := expected.get("documented_osp"):
        return documented | {"null_deviance": expected["null_deviance"], "exact_mle": documented}
    if "sender" not in expected:
        return expected
    first, second = expected["sender"], expected["receiver"]
    exact = {key: first["exact_mle"][key] + second["exact_mle"][key] for key in ("coef", "se", "deviance")}
    return {key: first[key] + second[key] for key in ("loglik_at_fixed_coef", "null_deviance")} | {"exact_mle": exact}


def matches(predicted):
    sender, receiver = (predicted[role] == predicted[f"predicted_{role}"] for role in ("sender", "receiver"))
    return {
        "both_matched": (sender & receiver).sum(),
        "sender_matched": sender.sum(),
        "receiver_matched": receiver.sum(),
    }


@pytest.mark.parametrize("name", CASES)
def test_at_fixed_coefficients(name):
    case, expected = CASES[name], expected_of(CASES[name])
    model = model_of(case, checked=name not in UNIDENTIFIED)
    fit = model.at({label(case, term): value for term, value in zip(case["terms"], case["fixed_coef"], strict=True)})
    criteria, predicted = fit.criteria(), fit.predict()
    assert criteria["log_likelihood"] == pytest.approx(expected["loglik_at_fixed_coef"], abs=1e-8)
    null = expected["null_deviance"]
    if name == "int_conditioned_timevarying":  # relevent's null rate also counts the events that it conditions on
        span, rate = 116.2746 - model.data.times[9], 400 / 116.2746
        null += 2 * (390 * np.log(rate * span / 390) - rate * span + 390)
    assert criteria["null_deviance"] == pytest.approx(null, abs=1e-8)
    for column in ("residual", "rank"):
        if first := expected.get(f"first_{column}s_at_fixed_coef"):
            np.testing.assert_allclose(predicted[column.replace("rank", "best_rank")][:12], first, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in CASES if name not in UNIDENTIFIED])
def test_maximum_likelihood(name):
    case, expected = CASES[name], expected_of(CASES[name])
    fit = model_of(case).fit("mle")
    rows, criteria = fit.summary().loc[[label(case, term) for term in case["terms"]]], fit.criteria()
    gaps = (rows["estimate"] - expected["exact_mle"]["coef"]) / rows["se"]
    assert gaps.abs().max() < 1e-5  # the search stops at a Newton decrement of 1e-10
    np.testing.assert_allclose(rows["se"], expected["exact_mle"]["se"], rtol=1e-5)
    assert criteria["deviance"] == pytest.approx(expected["exact_mle"]["deviance"], abs=1e-7)
    peer = expected.get("mle", {})
    for key in peer.keys() & {"aic", "aicc", "bic"}:
        assert criteria[key] == pytest.approx(peer[key], abs=1e-5)
    if "both_matched" in peer:
        predicted = fit.predict()
        assert matches(predicted).items() <= peer.items()
        summary = predicted["residual"].describe()[["min", "25%", "50%", "mean", "75%", "max"]]
        np.testing.assert_allclose(summary, peer["residual_summary"], atol=1e-4)
        np.testing.assert_allclose(predicted["residual"], 2 * predicted["surprise"])


@pytest.mark.parametrize("name", UNIDENTIFIED)
def test_unidentified_designs_are_refused(name):
    with pytest.raises(bs.ModelError, match=UNIDENTIFIED[name]):
        model_of(CASES[name])


@pytest.mark.parametrize("name", ["frozen_model1", "frozen_model2"])
def test_the_chapters_tables(name):
    fit, published = model_of(CASES[name]).fit("mle"), CASES[name]["published"]
    np.testing.assert_allclose(fit.summary()[["estimate", "se"]].T, [published["coef"], published["se"]], atol=1e-3)
    for key in ("deviance", "aic", "aicc", "bic"):
        assert fit.criteria()[key] == pytest.approx(published[key], abs=1e-3)
    if name == "frozen_model2":
        predicted = fit.predict()
        hits = [predicted[role] == predicted[f"predicted_{role}"] for role in ("sender", "receiver")]
        assert pd.crosstab(*hits).to_numpy().tolist() == [[370, 135], [13, 143]]


def test_counts_of_the_thirteen_shifts():
    recorded = RECORDED["group_shift_counts"]
    counts = bs.relational.shift_counts(bs.Events(FOLDER / recorded["events"], everyone=0))
    assert counts[list(recorded["counts"])].to_dict() == recorded["counts"]
