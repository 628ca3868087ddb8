"""Small real models, which are downloaded on first use."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayesseq as bs

torch = pytest.importorskip("torch", reason="needs the extra bayesseq[measure]")

CODEBOOK = {"positive": "", "negative": "", "positive and negative at once": ""}
FRAME = pd.DataFrame({"text": ["I love this, it is wonderful!", "This is terrible and I hate it."]})
FLAN = "google/flan-t5-small"


@pytest.mark.parametrize("name", [FLAN, "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_scores_are_the_models_own_likelihood_of_each_label(name):
    coder = bs.measure.LocalCoder(name)
    scored, network, expected = bs.measure.score(FRAME[:1], CODEBOOK, coder), coder._parts[1], []
    prompt, labels = coder.tokens(FRAME["text"][0], CODEBOOK)
    for label in labels:
        inputs, targets = (prompt, label) if name == FLAN else (prompt + label, [-100] * len(prompt) + label)
        with torch.no_grad():
            expected.append(
                -len(label) * network(input_ids=torch.tensor([inputs]), labels=torch.tensor([targets])).loss.item()
            )
    np.testing.assert_allclose(scored.filter(like="score_").iloc[0], np.maximum(softmax(expected), 1e-6), rtol=2e-3)
    assert re.fullmatch("[0-9a-f]{40}", bs.measure.provenance(scored)[0]["by"]["revision"])


def test_it_codes_plain_cases_refuses_what_it_cannot_read_and_loads_from_a_folder(tmp_path):
    coder = bs.measure.LocalCoder(FLAN, prompt="Review: {text}\nIs this review positive or negative?")
    assert bs.measure.code(FRAME, CODEBOOK, coder)["code"].tolist() == ["positive", "negative"]
    with pytest.raises(bs.DataError, match="reads 512"):
        bs.measure.code(pd.DataFrame({"text": ["word " * 600]}), CODEBOOK, coder)
    for part in coder._parts:
        part.save_pretrained(tmp_path / "model")
    saved = bs.measure.LocalCoder(tmp_path / "model", prompt=coder.prompt)
    assert bs.measure.code(FRAME, CODEBOOK, saved)["code"].tolist() == ["positive", "negative"]
    assert saved.revision.startswith("sha256:")
    with pytest.raises(bs.ModelError, match="could not be loaded"):
        bs.measure.code(FRAME, CODEBOOK, bs.measure.LocalCoder(tmp_path))


def test_embeddings_follow_meaning_to_the_end_of_a_long_turn():
    opening = "The committee discussed interest rates. " * 60
    texts = ["My dog barks.", "A puppy is barking.", opening, opening + "My dog barks. " * 100]
    vectors = bs.measure.embed(pd.DataFrame({"text": texts})).filter(like="embedding_").to_numpy()
    dog = vectors @ vectors[0]
    assert vectors.shape == (4, 384)
    assert dog[0] == pytest.approx(1)
    assert min(dog[1], dog[3]) > dog[2] + 0.3
