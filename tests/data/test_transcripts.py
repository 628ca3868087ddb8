import contextlib
import gzip
import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesseq as bs

TEXT = """\
Weekly call
Date: 3 May

ADA: Shall we start at 10:30? See https://example.org.
[00:01:02] DR. BØ: Yes. [Laughter] I see the
following: two things,
and here is the first one: cost.
ADA (1:15):Go on.
ADA:
"""
VTT = """\
WEBVTT
Kind: captions

NOTE made by
meeting software

1
00:00:01.000 --> 00:00:04.000 align:start
<v Smith, Ada>Shall we
<b>start</b>?</v>

00:04.000 --> 00:05.500
<v.loud Smith, Ada>Q&amp;A: first.</v> <v Bo>No.</v>

a1b2/3-0
01:00:06.000 --> 01:00:07.000
Cy van Dam (she/her): Later: yes.
"""
FUZZ = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def read(text, **options):
    return bs.Turns.from_transcript({"s": text}, **options)


def said(turns):
    return list(turns.to_frame()[["speaker", "text"]].itertuples(index=False, name=None))


def test_labelled_text():
    with pytest.warns(bs.ModelWarning, match="read as speech.*'following'"):
        turns = read(TEXT)
    assert said(turns) == [
        ("ADA", "Shall we start at 10:30? See https://example.org."),
        ("DR. BØ", "Yes. [Laughter] I see the following: two things, and here is the first one: cost."),
        ("ADA", "Go on."),
        ("ADA", ""),
    ]
    frame = turns.to_frame()
    assert (frame["line"].tolist(), frame["words"].tolist()) == ([4, 5, 8, 9], [7, 14, 2, 0])
    assert frame["time"][1:3].tolist() == ["00:01:02", "1:15"]
    assert "5 words that belong to no turn were left out" in repr(turns)
    assert said(read(TEXT, speakers=["Ada", "Dr. Bø"])) == said(turns)


@pytest.mark.parametrize(
    "names",
    [
        ["alice", "bob smith", "user_7"],
        ["Speaker 1", "Speaker 2", "Speaker 10"],
        ["007", "NA", "None"],
        ["Q", "A", "THE COURT"],
        ["Ada's iPhone", "Jean-Luc O'Neil", "李明"],
    ],
)
def test_names_as_people_write_them(names):
    assert said(read("".join(f"{name}: 2 things.\n" for name in names))) == [(name, "2 things.") for name in names]


def test_decorated_labels_are_not_taken_for_speech():
    lines = ["\x1b[31mAda:\x1b[0m a", "\u200eBo: a", "**Cy:** a", "**Di**: a", ">> Ed: a", "Flo\N{FULLWIDTH COLON}a"]
    assert said(read("\n".join(lines))) == [(name, "a") for name in ("Ada", "Bo", "Cy", "Di", "Ed", "Flo")]


def test_captions_merge_into_turns():
    turns = read(VTT)
    assert said(turns) == [
        ("Smith, Ada", "Shall we start? Q&A: first."),
        ("Bo", "No."),
        ("Cy van Dam (she/her)", "Later: yes."),
    ]
    assert turns.to_frame()[["start", "end"]].to_numpy().tolist() == [[1, 5.5], [4, 5.5], [3606, 3607]]
    assert len(read(VTT, merge=False)) == 4


def test_chat_logs_by_message_and_by_conversation():
    image = {"type": "image_url", "image_url": {"url": "cat.png"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "What\u2028is it?"}, image], "rating": 4},
        {"role": "assistant", "content": None, "tool_calls": [{}]},
    ]
    expected = [("system", "Be brief."), ("user", "What\u2028is it?"), ("assistant", "")]
    turns = read("\n".join(json.dumps(each, ensure_ascii=False) for each in messages), format="jsonl")
    assert said(turns) == expected
    assert turns.to_frame()["rating"][1] == 4
    assert "such as images" in repr(turns)
    assert "'tool_calls'" in repr(turns)
    lines = [{"messages": messages, "won": 1}, {"messages": messages, "won": 0, "conversation_id": 7}]
    whole = read("\n".join(map(json.dumps, lines)), format="jsonl")
    assert (whole.session_names, said(whole)) == (["s-1", "7"], expected * 2)
    assert whole.column("won").values.tolist() == [1, 0]


def test_a_pattern_reads_other_layouts():
    chat = "12:00 <ada> hi\nthere\n12:01 <bo> yo\n"
    turns = read(chat, pattern=r"^(?P<clock>\S+) <(?P<speaker>\w+)>")
    assert said(turns) == [("ada", "hi there"), ("bo", "yo")]
    assert turns.to_frame()["clock"].tolist() == ["12:00", "12:01"]
    assert "3 words that belong to no turn" in repr(read(chat, pattern=r"<(?P<speaker>\w+)> (?P<text>.*)"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_of_a_folder_are_sessions(tmp_path, encoding):
    (tmp_path / "b.txt").write_bytes("José: Olá, você.\r\nAda: Hi.\r\n".encode(encoding))
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"Ada: One.\rBo: Two."))
    (tmp_path / "notes.docx").write_bytes(b"")
    turns = bs.Turns.from_transcript(tmp_path)
    assert turns.session_names == ["a", "b"]
    assert said(turns) == [("Ada", "One."), ("Bo", "Two."), ("José", "Olá, você."), ("Ada", "Hi.")]
    assert "notes.docx was not read" in repr(turns)
    with pytest.raises(bs.DataError, match="both hold session 'b'"):
        bs.Turns.from_transcript([tmp_path / "b.txt", tmp_path])


def test_a_turn_without_a_speaker_is_refused_or_kept():
    captions = VTT + "\n01:00:08.000 --> 01:00:09.000\nWho said this?\n"
    with pytest.raises(bs.DataError, match=r'line 19: no speaker.*missing="keep"'):
        read(captions)
    assert read(captions, missing="keep").seat_of[-1] == -1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("No labels here.", {}, "holds no turn"),
        (VTT + "\nstray text\n", {}, "line 19: this is no WebVTT cue"),
        (VTT + "01:00:08.000 --> 01:00:09.000\nBo: Hi\n", {}, "line 18: a cue starts within another"),
        ('{"role": "user"}\n{"role": ', {"format": "jsonl"}, "line 2: this is not valid JSON"),
        ('{"from": "user"}', {"format": "jsonl"}, "line 1: expected"),
        ('{"role": "a", "content": "\\ud800"}', {"format": "jsonl"}, "not valid JSON"),
        ("A: b", {"pattern": "(unclosed"}, "no regular expression"),
        ("A: b", {"pattern": r"\w+:"}, "group for the speaker"),
        ("A: b", {"format": "srt"}, "not an option"),
        (None, {}, "not valid text"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(bs.DataError, match=message):
        read(text, **options)


@pytest.mark.parametrize("source", ["absent.txt", "A: text given as a path\n", "x" * 5000, 7, []])
def test_what_is_no_transcript_is_refused(source):
    with pytest.raises(bs.DataError, match="There is no"):
        bs.Turns.from_transcript(source)


SPEECH = st.lists(st.sampled_from(["so", "Yes.", "10:30", "a<b", "R&D", "é", "{x}", "well:"]), min_size=1).map(" ".join)


@FUZZ
@given(st.lists(st.tuples(st.sampled_from(["Ada", "Bo Li", "Dr. Cy", "Zoë"]), SPEECH), min_size=1))
def test_what_is_written_in_any_format_is_read_back(turns):
    def escaped(text):
        return text.replace("&", "&amp;").replace("<", "&lt;")

    for format, line in {
        "text": lambda who, text: f"{who}: {text}",
        "vtt": lambda who, text: f"00:01.000 --> 00:02.000\n<v {who}>{escaped(text)}\n",
        "jsonl": lambda who, text: json.dumps({"role": who, "content": text}),
    }.items():
        assert said(read("\n".join(line(*each) for each in turns), format=format, merge=False)) == turns


def only_our_errors(source, **options):
    with contextlib.suppress(bs.DataError), warnings.catch_warnings(action="ignore", category=bs.ModelWarning):
        turns = bs.Turns.from_transcript(source, **options)
        assert f"{len(turns.to_frame()):,} turns" in repr(turns)


PIECES = [
    *TEXT.splitlines(True),
    *VTT.splitlines(True),
    *[":", "\n", "\r", "\x00", "<v", ">", "</v>", "-->", "[", "]", "(", ")", "&#xD800;", "&#0;", "1:11"],
]
KEYS = st.sampled_from(
    [
        "role",
        "content",
        "messages",
        "text",
        "type",
        "session",
        "Session",
        "conversation_id",
        "words",
        "order",
        "Order",
        "x",
        "X",
    ]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just(10**30)
JSON = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6)
MESSAGES = st.builds(
    lambda rest: {"role": "a", "content": "b"} | rest, st.dictionaries(KEYS | st.text(max_size=2), JSON)
)


@pytest.mark.parametrize("format", ["text", "vtt"])
@FUZZ
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=14).map("".join), st.booleans())
def test_fuzzed_text_raises_only_our_errors(format, text, merge):
    for each in (text, f"00:01.000 --> 00:02.000\n{text}"):
        only_our_errors({"s": each}, format=format, missing="keep", merge=merge)


@FUZZ
@given(st.lists(MESSAGES | MESSAGES | JSON, max_size=4), st.booleans())
def test_fuzzed_logs_raise_only_our_errors(records, merge):
    only_our_errors({"s": "\n".join(map(json.dumps, records))}, format="jsonl", missing="keep", merge=merge)


@FUZZ
@given(st.binary(max_size=40), st.sampled_from(["a.txt", "a.vtt", "a.jsonl", "a.txt.gz"]))
def test_fuzzed_bytes_raise_only_our_errors(tmp_path_factory, content, name):
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(b"A: " + content)
    only_our_errors(path)
