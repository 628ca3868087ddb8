"""Fits that earlier releases saved. The files in `saved/` are never written again."""

import json
from pathlib import Path

import pytest

import bayesseq as bs
from bayesseq import cli

SAVED = Path(__file__).parent / "saved"
EXPECTED = json.loads((SAVED / "expected.json").read_text())


def test_every_model_has_one():
    assert {each["kind"] for each in EXPECTED.values()} == {kind.__name__ for kind in cli.MODELS}


@pytest.mark.parametrize("name", EXPECTED)
def test_opens_whole(name):
    fit, expected = bs.load(SAVED / name), EXPECTED[name]
    assert (type(fit.model).__name__, len(fit.model.data), fit.method) == (
        expected["kind"],
        expected["rows"],
        expected["method"],
    )
    assert fit.summary().iloc[:, 0].to_dict() == pytest.approx(expected["summary"])
    assert fit.pointwise().mean(axis=(0, 1)).sum() == pytest.approx(expected["log_likelihood"], rel=1e-6)
