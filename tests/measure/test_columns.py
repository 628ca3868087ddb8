"""Embedding, coding and scoring with callables of one's own."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs

CODEBOOK = {"question": "asks something", "statement": "anything else"}
FRAME = pd.DataFrame(
    {
        "session": [2, 1, 2, 1, 1, 2],
        "speaker": list("ABBAAA"),
        "text": ["Why?", "So.", "Because.", "How?", "So.", "Secret words."],
    }
)
EXPECTED = ["question", "statement", "statement", "question", "statement", "statement"]


class Rules:
    def __init__(self, description="v1", fail_after=None):
        self.description, self.fail_after, self.batches = description, fail_after, []

    def __call__(self, texts, codebook):
        if len(self.batches) == self.fail_after:
            raise KeyboardInterrupt
        self.batches.append(texts)
        return [" Question" if "?" in text else "statement" for text in texts]


def test_codes_stay_with_their_rows_and_the_rows_keep_their_input_order():
    assert bs.measure.code(FRAME, CODEBOOK, Rules())["code"].tolist() == EXPECTED
    coded = bs.measure.code(bs.Turns(FRAME), CODEBOOK, Rules())
    assert coded.unsorted_tables()["main"]["code"].tolist() == EXPECTED
    assert "code: model-labelled, by v1" in repr(coded)
    assert "code" not in FRAME


def test_an_interrupted_run_resumes_and_asks_for_no_text_twice(tmp_path):
    first, second, cache = Rules(fail_after=2), Rules(), tmp_path / "new" / "cache.sqlite"
    with pytest.raises(KeyboardInterrupt):
        bs.measure.code(FRAME, CODEBOOK, first, batch_size=2, cache=cache)
    assert bs.measure.code(FRAME, CODEBOOK, second, batch_size=2, cache=cache)["code"].tolist() == EXPECTED
    assert first.batches + second.batches == [["Why?", "So."], ["Because.", "How?"], ["Secret words."]]
    assert b"Secret" not in cache.read_bytes()


def test_whatever_could_change_an_answer_misses_the_cache():
    def asked(coder, codebook=CODEBOOK, **options):
        bs.measure.code(FRAME, codebook, coder, **options)
        return bool(coder.batches)

    assert asked(Rules())
    assert not asked(Rules())
    assert asked(Rules("v2"))
    assert asked(Rules(), CODEBOOK | {"question": "ends in a question mark"})
    assert asked(Rules(), dict(reversed(CODEBOOK.items())))
    assert asked(Rules(), cache=False)
    for label in CODEBOOK:  # functions of one name, which nothing tells apart
        assert set(bs.measure.code(FRAME, CODEBOOK, lambda texts, _, x=label: [x] * len(texts))["code"]) == {label}


def test_scores_are_positive_shares_by_order_or_by_name():
    ordered = bs.measure.score(FRAME, CODEBOOK, lambda texts, _: np.array([[3 * ("?" in t), 1] for t in texts]))
    named = bs.measure.score(
        FRAME, CODEBOOK, lambda texts, _: [{"Statement": 1, "question": 3 * ("?" in t)} for t in texts]
    )
    pd.testing.assert_frame_equal(ordered, named)
    np.testing.assert_allclose(ordered["score_question"], [0.75, 1e-6, 1e-6, 0.75, 1e-6, 1e-6], rtol=1e-5)
    np.testing.assert_allclose(ordered["score_question"] + ordered["score_statement"], 1)
    assert (
        bs.measure.code(FRAME, CODEBOOK, lambda texts, _: [[3 * ("?" in t), 1] for t in texts])["code"].tolist()
        == EXPECTED
    )


def test_embeddings_reduce_to_principal_components():
    def encoder(texts):
        return [[len(text), 2 * len(text), 1] for text in texts]

    assert bs.measure.embed(FRAME, encoder)["embedding_2"].tolist() == (2 * FRAME["text"].str.len()).tolist()
    reduced, lengths = bs.measure.embed(FRAME, encoder, dimensions=1), FRAME["text"].str.len()
    np.testing.assert_allclose(reduced["embedding_1"], np.sqrt(5) * (lengths - lengths.mean()))
    assert bs.measure.provenance(reduced)[0]["variance_kept"] == pytest.approx(1)


def test_unusable_answers_and_empty_turns_are_gaps_that_are_reported_and_asked_again():
    def coder(texts, codebook):
        asked.extend(texts)
        return ["question" if text == "a" else "no idea" for text in texts]

    coder.description, asked, frame = "v1", [], pd.DataFrame({"text": ["a", "b", None, " "]})
    for _ in range(2):
        with pytest.warns(bs.ModelWarning) as caught:
            coded = bs.measure.code(frame, CODEBOOK, coder)
    assert [str(each.message)[:20] for each in caught] == ["1 turns got no usabl", "2 turns have no text"]
    assert coded["code"].isna().tolist() == [False, True, True, True]
    assert asked == ["a", "b", "b"]


def test_answers_that_may_have_slipped_are_not_cached():
    def coder(texts, codebook):
        return ["question"] * (len(texts) - 1)

    coder.description = "v1"
    with pytest.raises(bs.ModelError, match="as many answers"):
        bs.measure.code(FRAME, CODEBOOK, coder)
    assert bs.measure.code(FRAME, CODEBOOK, Rules())["code"].tolist() == EXPECTED


def test_a_saved_fit_keeps_the_provenance(tmp_path):
    coded = bs.measure.code(bs.Turns(FRAME), CODEBOOK, Rules({"model": "rules", "revision": "abc"}))
    bs.MarkovChain(coded).at({"matrix": np.full((2, 2), 0.5)}).save(tmp_path / "fit.nc")
    (record,) = bs.measure.provenance(bs.load(tmp_path / "fit.nc"))
    assert (record["columns"], record["by"]["revision"], record["codebook"]) == (["code"], "abc", CODEBOOK)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bs.measure.code(FRAME, ["a", "A "], Rules()), "differ in more than case"),
        (lambda: bs.measure.code(FRAME, "question", Rules()), "must map labels"),
        (lambda: bs.measure.code(FRAME, CODEBOOK, "a model's name"), "cannot be called"),
        (lambda: bs.measure.code(FRAME, CODEBOOK, Rules(), text="txt"), "Did you mean 'text'"),
        (lambda: bs.measure.code(FRAME, CODEBOOK, Rules(), column="Speaker"), "already has"),
        (lambda: bs.measure.code(FRAME, CODEBOOK, lambda *_: "question"), "as many answers"),
        (lambda: bs.measure.code(FRAME, CODEBOOK, lambda *_: [], cache="file"), "give it a version"),
        (lambda: bs.measure.code(FRAME, CODEBOOK, Rules(), cache="."), "cache '.' cannot be used"),
        (lambda: bs.measure.code(FRAME, CODEBOOK, Rules(object())), "must be JSON"),
        (lambda: bs.measure.score(FRAME, CODEBOOK, Rules()), "No answer was usable"),
        (lambda: bs.measure.score(FRAME, CODEBOOK, lambda texts, _: [[-1, -2]] * len(texts)), "0 or more"),
        (lambda: bs.measure.embed(FRAME, lambda texts: [[1] * len(text) for text in texts]), "different lengths"),
        (lambda: bs.measure.embed(FRAME, lambda texts: [[1]] * len(texts), dimensions=2), "1 at most"),
        (lambda: bs.measure.LocalCoder("any", prompt="Classify."), "must hold {text}"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((bs.DataError, bs.ModelError), match=message):
        call()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(bs.ModelError, match=r"pip install .\.\[measure\]"):
        bs.measure.embed(FRAME)


def test_importing_loads_no_optional_library():
    script = "import sys, bayesseq; sys.exit(bool({'torch', 'transformers', 'openai'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
