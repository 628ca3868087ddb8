"""The endpoint coder, through the official client, against a server on this machine."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest

import bayesseq as bs
from tests.serving import serving

pytest.importorskip("openai", reason="needs the extra bayesseq[endpoint]")

CODEBOOK = {"question": "asks {something}", "statement": ""}
FRAME = pd.DataFrame({"text": ["Why?", "So {codebook}.", "How?", "Well."]})


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    state = SimpleNamespace(requests=[], version="m-2027", raw={})
    state.reply = lambda text: "<think>Hm.</think> **Question**." if "?" in text else '"statement"'

    def respond(path, headers, body):
        request = json.loads(body)
        text = request["messages"][0]["content"].split("Turn: ")[1].splitlines()[0]
        state.requests.append(SimpleNamespace(path=path, headers=headers, body=request, text=text))
        choice = {"index": 0, "message": {"role": "assistant", "content": state.reply(text)}}
        return state.raw.pop(text, (200, json.dumps({"model": state.version, "choices": [choice]}).encode()))

    with serving(respond) as address:
        state.coder = lambda **options: bs.measure.EndpointCoder("m", base_url=f"{address}/v1", **options)
        yield state


def test_codes_and_records_the_version_and_the_prompt_but_not_the_key(server, tmp_path):
    coded = bs.measure.code(FRAME, CODEBOOK, server.coder(api_key="made-up-key", options={"seed": 1}))
    assert coded["code"].tolist() == ["question", "statement"] * 2
    assert sorted(each.text for each in server.requests) == sorted(FRAME["text"])
    request = server.requests[0]
    assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", "Bearer made-up-key")
    assert (request.body["model"], request.body["temperature"], request.body["seed"]) == ("m", 0, 1)
    assert "- question: asks {something}\n- statement\n" in request.body["messages"][0]["content"]
    (record,) = bs.measure.provenance(coded)
    assert record["served_by"] == ["m-2027"]
    assert "Turn: {text}" in record["by"]["prompt"]
    assert b"made-up-key" not in json.dumps(record).encode() + (tmp_path / "cache/measurements.sqlite").read_bytes()


def test_the_environments_account_is_not_sent(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "made-up-secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: made-up-secret\nAuthorization: made-up-secret")
    bs.measure.code(FRAME, CODEBOOK, server.coder())
    assert not any("made-up-secret" in str(each.headers) for each in server.requests)
    with pytest.raises(bs.ModelError, match="must name the endpoint"):
        bs.measure.EndpointCoder("m", base_url=None)


def test_a_failure_keeps_earlier_answers_and_a_change_of_model_is_noticed(server):
    server.raw["How?"] = 401, b'{"error": {"message": "made-up-key is wrong"}}'
    with pytest.raises(bs.ModelError, match=r"\.\.\. is wrong.*run again"):
        bs.measure.code(FRAME, CODEBOOK, server.coder(api_key="made-up-key", workers=1))
    server.requests.clear()
    server.version = "m-2028"
    with pytest.warns(bs.ModelWarning, match="m-2027, m-2028"):
        bs.measure.code(FRAME, CODEBOOK, server.coder())
    assert sorted(each.text for each in server.requests) == ["How?", "Well."]


def test_a_busy_server_is_asked_again(server):
    server.raw["Why?"] = 429, b"{}"
    assert bs.measure.code(FRAME, CODEBOOK, server.coder())["code"].notna().all()
    assert len(server.requests) == 5


@pytest.mark.parametrize("body", [b"<html>", b"{}", b'{"choices": []}', b"[]"])
def test_what_is_no_completion_is_refused(server, body):
    server.raw["Why?"] = 200, body
    with pytest.raises(bs.ModelError, match="gave no chat completion"):
        bs.measure.code(FRAME, CODEBOOK, server.coder())


def test_a_label_within_a_sentence_is_no_answer(server):
    server.reply = lambda text: {"Why?": "question", "How?": None}.get(text, "This is not a question")
    with pytest.warns(bs.ModelWarning, match="3 turns got no usable answer"):
        assert bs.measure.code(FRAME, CODEBOOK, server.coder())["code"].count() == 1


def test_scores_come_from_ratings(server):
    server.reply = lambda text: f'```json\n{{"statement": 20, "question": {60 if "?" in text else 5}}}\n```'
    assert bs.measure.score(FRAME, CODEBOOK, server.coder())["score_question"].tolist() == [0.75, 0.2] * 2
