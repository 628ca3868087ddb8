import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesseq as bs
from bayesseq.core.formula import parse
from tests.example.model import Measured
from tests.recurrence.samples import as_turns, random_meetings

TURNS = as_turns(*random_meetings())


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("1", []),
        ("~ a + b + a", ["a", "b"]),
        ("a * b:c", ["a", "b:c", "a:b:c"]),
        ("(a + b):c", ["a:c", "b:c"]),
        ("a * b - a:b", ["a", "b"]),
        ("a:b + b:a", ["a:b"]),
        ("class + `my column` + x.y + größe", ["class", "my column", "x.y", "größe"]),
        ("lag(1:16, 20):f(x, k='a:b', j=-1.5)", ['lag(1:16, 20):f(x, k="a:b", j=-1.5)']),
        ("PSAB-BA + PSA0-X0", ["PSAB-BA", "PSA0-X0"]),
    ],
)
def test_terms(text, terms):
    assert [str(term) for term in parse(text).terms] == terms


def test_groups_and_intercepts():
    assert parse("(x || g)") == parse("(x | g)")
    assert [each.group for each in parse("(0 + x | a / b) + (x | c:d)").pooled] == [("a",), ("a", "b"), ("c", "d")]
    assert [parse(text).intercept for text in ("x", "0 + x", "x - 1", "-1 + x", "1 + x")] == [
        None,
        False,
        False,
        False,
        True,
    ]


MISTAKES = ["", "y ~ x", "a +", "a b", "(a", "a ^ 2", "a / b", "f(1 + 2)", "f(4:1)", "2", "a - b", "x * (a | g)", None]
EXCESSES = ["(" * 50 + "a" + ")" * 50, "a*" * 5000 + "a", "*".join("abcdefghijklmnop"), "open('x').read()"]


@pytest.mark.parametrize("text", MISTAKES + EXCESSES, ids=lambda text: str(text)[:30])
def test_what_is_no_formula_is_refused(text):
    with pytest.raises(bs.ModelError, match="formula"):
        parse(text)


WORDS = ["lag", "recent", "holding", "progress", "log", "C", "scale", "offset", "role", "z", "age", "mood", "session"]
WORDS += [
    *"()()+*:|/-,=[]01",
    "speaker",
    "reference",
    "2",
    "1:3",
    "1e999",
    '"chair"',
    " ",
    "lag(1)",
    "(lag(2)|session)",
]


@settings(max_examples=1500, deadline=None, derandomize=True)
@given(st.one_of(st.lists(st.sampled_from(WORDS), max_size=10).map("".join), st.text(max_size=12)))
def test_only_our_own_errors_come_out(text):
    with contextlib.suppress(bs.ModelError, bs.DataError, bs.ModelWarning):
        assert "priors:" in repr(bs.RecurrentMultinomial(TURNS, text))


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        ("g", ["Intercept", "g[b]", "g[c]"]),
        ("0 + g + h", ["g[a]", "g[b]", "g[c]", "h[y]"]),
        ('C(g, reference="c")', ["Intercept", "g[a]", "g[b]"]),
        ("z:h", ["Intercept", "z:h[x]", "z:h[y]"]),
        ("z * h", ["Intercept", "z", "h[y]", "z:h[y]"]),
        ("C(n)", ["Intercept", "n[9]", "n[10]"]),
    ],
)
def test_treatment_coding(formula, labels):
    frame = TURNS.to_frame().assign(
        x=1.0, g=np.resize(list("cab"), 120), h=np.resize(list("xy"), 120), n=np.resize([10, 9, 2], 120)
    )
    assert Measured(bs.Turns(frame), formula).design.labels == labels


def test_scale_standardises_over_the_columns_own_table():
    model = bs.RecurrentMultinomial(TURNS, "lag(1):scale(z) + lag(1):scale(age)")
    actors = TURNS.tables["actors"]["age"]
    assert model.learned["moments:scale(age)"] == pytest.approx([actors.mean(), actors.std()])
    assert model.learned["moments:scale(z)"] == pytest.approx([TURNS.main["z"].mean(), TURNS.main["z"].std()])


def test_a_damaged_number_does_not_turn_a_column_into_categories():
    frame = TURNS.to_frame().astype({"z": str})
    frame.loc[5, "z"] = "0.3?"
    with pytest.raises(bs.DataError, match=r"row 5, column 'z'.*'0.3\?'"):
        bs.RecurrentMultinomial(bs.Turns(frame), "lag(1):z")
