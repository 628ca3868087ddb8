"""Transcripts as a table of turns: labelled text, WebVTT captions, and chat logs as JSON Lines."""

import html
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bayesseq.data.table import as_label, fold
from bayesseq.data.unpacking import read_text
from bayesseq.errors import DataError, listing, require_choice, warn

SUFFIXES = {".txt": "text", ".vtt": "vtt", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_TIME = r"\d{1,3}:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
LABEL = re.compile(
    rf"^[^\S\n]{{0,40}}(?:[\[(]?(?P<before>{_TIME})[\])]?[ \t-]{{1,8}})?(?:>> ?|(?P<bold>\*\*))?"
    rf"(?P<speaker>(?!{_TIME})[^\W_][^:\n\N{{FULLWIDTH COLON}}]{{0,59}}?)"
    rf"[^\S\n]{{0,8}}(?:[\[(](?P<after>{_TIME})[\])] ?)?"
    r"(?(bold)(?:\*\*)?)(?::(?!//)(?!(?<=\d:)\d)|\N{FULLWIDTH COLON})(?(bold)(?:\*\*)?)",
    re.MULTILINE,
)
INVISIBLE = re.compile(r"\x1b\[[\d;]*m|^[\ufeff\u200b\u200e\u200f]+", re.MULTILINE)  # they would hide a label
_STAMP = r"((?:\d{1,6}:)?\d\d?:\d\d?[.,]\d{1,6})"
TIMING = re.compile(rf"\s*{_STAMP}\s*-->\s*{_STAMP}")
PARTICLES = {"van", "von", "der", "den", "de", "del", "da", "di", "du", "la", "le", "bin", "al", "el", "of", "and"}
HEADINGS = {"title", "date", "time", "location", "subject", "topic", "meeting", "attendees", "participants", "present"}
SESSION_KEYS = ("session", "session_id", "conversation", "conversation_id")
OWN_COLUMNS = ("session", "line", "speaker", "text", "words")

Row = dict[str, Any]


@dataclass(frozen=True)
class Document:
    session: str
    source: str  # for messages
    text: str
    format: str

    def error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.source}, line {line}: {problem}")


def count_words(text: str) -> int:
    """Tokens that hold a letter or digit, outside square brackets such as [Laughter]."""
    return sum(any(map(str.isalnum, token)) for token in re.sub(r"\[[^\[\]]*\]", " ", text).split())


def read_transcripts(
    source: Any, format: str | None, pattern: str | re.Pattern[str] | None, speakers: Iterable[str] | None, missing: str
) -> tuple[pd.DataFrame, list[str], str]:
    """The turns, notes on whatever was left out, and the format."""
    require_choice("format", format, [None, "text", "vtt", "jsonl"], DataError)
    notes: list[str] = []
    documents = list(_documents(source, "text" if pattern is not None else format, notes))
    if not documents:
        raise DataError(f"There is no transcript to read. Give files, or a folder with any of {listing(SUFFIXES)}.")
    if len(formats := {each.format for each in documents}) > 1:
        raise DataError(f"The transcripts mix formats ({listing(sorted(formats))}). Read each kind by itself.")
    kind = formats.pop()
    if (pattern is not None and format not in (None, "text")) or (
        speakers is not None and (pattern or kind == "jsonl")
    ):
        raise DataError(
            'pattern= is for plain text, and speakers= for "NAME: text" labels. Leave out what does not apply.'
        )
    names = (
        None if speakers is None else {fold(name) for name in ([speakers] if isinstance(speakers, str) else speakers)}
    )
    if kind == "text":
        parsed = _labelled(documents, pattern, names, notes)
    else:
        parsed = _captions(documents, names) if kind == "vtt" else [list(_messages(each, notes)) for each in documents]
    owners: dict[str, Document] = {}
    for document, rows in zip(documents, parsed, strict=True):
        if not rows:
            raise DataError(
                f'{document.source} holds no turn. Expected "NAME: text" lines, WebVTT or JSON Lines. '
                "For another layout, pass pattern=."
            )
        for row in rows:
            row["speaker"] = " ".join((row["speaker"] or "").split()) or None
            if row["speaker"] is None and missing != "keep":
                remedy = 'Name one, list unusual names in speakers=, or pass missing="keep".'
                raise document.error(row["line"], f"no speaker is named for {row['text'][:40]!r}. {remedy}")
            if (owner := owners.setdefault(row.setdefault("session", document.session), document)) is not document:
                raise DataError(
                    f"{owner.source} and {document.source} both hold session '{row['session']}'. Rename one."
                )
            row["words"] = count_words(row["text"])
    frame = pd.DataFrame([row for rows in parsed for row in rows])
    frame = frame[[*OWN_COLUMNS, *frame.columns.drop(list(OWN_COLUMNS))]]
    for name in frame.columns[frame.dtypes == "object"]:  # JSON fields of mixed types, which no file could store
        frame[name] = frame[name].map(as_label, na_action="ignore").astype("str")
    return frame, list(dict.fromkeys(notes)), kind


def _documents(source: Any, format: str | None, notes: list[str]) -> Iterator[Document]:
    def document(session: str, name: str, text: str, usual: str) -> Document:
        text = INVISIBLE.sub("", re.sub(r"\r\n?", "\n", text))
        return Document(session, name, text, format or ("vtt" if text.lstrip().startswith("WEBVTT") else usual))

    wanted = "Give a path, a folder, a list of paths, or a dict of each session's text."
    if isinstance(source, Mapping):
        for session, text in source.items():
            if not isinstance(text, str) or re.search("[\ud800-\udfff]", text):
                raise DataError(f"Session '{session}' is not valid text. {wanted}")
            yield document(as_label(session), f"session '{session}'", text, "text")
        return
    for given in source if isinstance(source, Iterable) and not isinstance(source, str) else [source]:
        path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
        if path is None or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a text given as a name)
            raise DataError(f"There is no file {str(given)[:80]!r}. {wanted}")
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            plain = Path(file.name.removesuffix(".gz"))
            usual = SUFFIXES.get(plain.suffix.lower())
            if file is path or (usual and file.is_file() and not file.name.startswith(".")):
                yield document(plain.stem, file.name, read_text(file), usual or "text")
            elif not file.name.startswith("."):
                notes.append(f"{file.name} was not read, as it ends in none of {listing(SUFFIXES)}")


def _style(name: str) -> int:
    """3 for capitals, 2 for capitalised words, 1 for lower case, and 0 for what reads as a sentence."""
    words = [word for word in re.sub(r"\(.*?\)", " ", name).split() if word not in PARTICLES]
    lower = sum(word.islower() for word in words)
    if len(words) > (2 if lower else 5) or 0 < lower < sum(word.lower() != word.upper() for word in words):
        return 0
    return 1 if lower else 3 if name.isupper() else 2


def _name_test(candidates: Collection[str], speakers: set[str] | None) -> Callable[[str], bool]:
    """Speech has colons too. What stands before one is a name if it recurs, or is written as most names are."""
    if speakers is not None:
        return lambda name: fold(name) in speakers
    styles, counts = Counter(filter(None, map(_style, candidates))), Counter(map(fold, candidates))
    usual = max(sorted(styles), key=styles.__getitem__, default=1)
    return lambda name: _style(name) >= (1 if counts[fold(name)] > 1 else usual)


def _compiled(pattern: Any) -> re.Pattern[str]:
    try:
        compiled = pattern if isinstance(pattern, re.Pattern) else re.compile(pattern, re.MULTILINE)
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise DataError(f"pattern= is no regular expression: {error}. Correct it.") from error
    if not isinstance(compiled.pattern, str) or set(compiled.groupindex) & set(OWN_COLUMNS) - {"text"} != {"speaker"}:
        raise DataError(
            r"pattern= needs a group for the speaker, as in r'^(?P<speaker>\w+) says', "
            "and none named session, line or words."
        )
    return compiled


def _labelled(documents: list[Document], pattern: Any, speakers: set[str] | None, notes: list[str]) -> list[list[Row]]:
    labels = [list((LABEL if pattern is None else _compiled(pattern)).finditer(each.text)) for each in documents]
    if pattern is None:
        for each in labels if speakers is None else ():
            del each[: next((k for k, label in enumerate(each) if fold(label["speaker"]) not in HEADINGS), 0)]
        is_name = _name_test(names := [label["speaker"] for each in labels for label in each], speakers)
        labels = [[label for label in each if is_name(label["speaker"])] for each in labels]
        doubtful = [f"'{name}'" for name in dict.fromkeys(names) if not is_name(name) and len(name.split()) <= 3]
        if doubtful and speakers is None:
            warn(
                f"These were read as speech, and not as speakers: {listing(doubtful)}. To decide, pass speakers=[...]."
            )
    parsed, left_out = [], Counter[str]()
    for document, found in zip(documents, labels, strict=True):
        rows, text, line, counted = [], document.text, 1, 0
        bounds = [*(label.start() for label in found), len(text)]
        left_out[document.source] += len(text[: bounds[0]].split())
        for label, stop in zip(found, bounds[1:], strict=True):
            line, counted = line + text.count("\n", counted, label.start()), label.start()
            groups, rest = label.groupdict(), text[label.end() : stop]
            if pattern is None:
                time = label["before"] or label["after"]
                groups = {"speaker": label["speaker"]} | ({"time": time} if time else {})
            left_out[document.source] += len(rest.split()) * ("text" in groups)
            rows.append(groups | {"line": line, "text": " ".join((groups.get("text", rest) or "").split())})
        parsed.append(rows)
    if left_out := +left_out:
        notes.append(f"{left_out.total():,} words that belong to no turn were left out, in {listing(left_out, 3)}")
    return parsed


def _captions(documents: list[Document], speakers: set[str] | None) -> list[list[Row]]:
    """A cue names its speaker in a voice tag, or else before a colon."""
    parsed = [list(_cues(each)) for each in documents]
    labelled = [
        (row, label) for rows in parsed for row in rows if not row["speaker"] and (label := LABEL.match(row["text"]))
    ]
    is_name = _name_test([label["speaker"] for _, label in labelled], speakers)
    for row, label in labelled:
        if is_name(label["speaker"]):
            row.update(speaker=label["speaker"], text=row["text"][label.end() :].strip())
    return parsed


def _cues(document: Document) -> Iterator[Row]:
    blocks: list[list[tuple[int, str]]] = [[]]
    for number, line in enumerate(document.text.split("\n"), 1):
        if not line.strip():
            blocks.append([])
        elif TIMING.match(line) and any(TIMING.match(each) for _, each in blocks[-1][:2]):
            raise document.error(number, "a cue starts within another. Put an empty line before it.")
        else:
            blocks[-1].append((number, line))
    for block in filter(None, blocks):
        timed = next(((k, found) for k, (_, line) in enumerate(block) if (found := TIMING.match(line))), None)
        if timed is None and re.match(r"\s*(WEBVTT|NOTE|STYLE|REGION)\b", block[0][1]):
            continue
        if timed is None or timed[0] > 1:
            raise document.error(block[0][0], "this is no WebVTT cue. Start it with times: 00:01.000 --> 00:04.000.")
        place, timing = timed
        start, end = (
            sum(float(part) * 60**power for power, part in enumerate(reversed(stamp.replace(",", ".").split(":"))))
            for stamp in timing.groups()
        )
        pieces = re.split(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>", " ".join(line for _, line in block[place + 1 :]))
        for voice, piece in zip(["", *pieces[1::2]], pieces[::2], strict=True):
            text = " ".join(html.unescape(re.sub(r"</?[a-zA-Z0-9][^<>]*>", "", piece)).split())
            if voice.strip() or text.strip("- "):
                yield {
                    "line": block[place][0],
                    "speaker": html.unescape(voice),
                    "text": text,
                    "start": start,
                    "end": end,
                }


def _messages(document: Document, notes: list[str]) -> Iterator[Row]:
    """A line is one message, or a whole conversation under `messages`."""
    for number, line in enumerate(document.text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            json.dumps(record, ensure_ascii=False).encode()  # an escape may hold half a character
        except (ValueError, RecursionError) as error:
            raise document.error(number, f"this is not valid JSON ({error}). Put one object on each line.") from error
        record = {"messages": record} if isinstance(record, list) else record
        is_whole = isinstance(record, dict) and isinstance(record.get("messages"), list)
        for message in record["messages"] if is_whole else [record]:
            if not isinstance(message, dict) or not message.keys() & {"role", "content"}:
                raise document.error(number, 'expected {"role": ..., "content": ...}, or a list of them as "messages".')
            fields = {
                key: value for key, value in (record | message).items() if key != "messages" and value is not None
            }
            row = _message(fields, notes) | {"line": number}
            if named := next((as_label(fields[key]) for key in SESSION_KEYS if key in fields), ""):
                row["session"] = named
            elif is_whole:
                row["session"] = f"{document.session}-{number}"
            yield row


def _message(fields: dict[str, Any], notes: list[str]) -> Row:
    content, role = fields.pop("content", ""), fields.pop("role", "")
    parts = [
        each.get("text") if isinstance(each, dict) else each
        for each in (content if isinstance(content, list) else [content])
    ]
    if any(not isinstance(each, str | int | float) for each in parts):
        notes.append("parts of messages that are not text, such as images, were left out")
    row: Row = {}
    for key, value in fields.items():
        if isinstance(value, dict | list) or not key.strip():
            notes.append(f"the field '{key}' is no single value, and was left out")
        elif key != "session":
            row[f"{key}_input" if fold(key) in (*OWN_COLUMNS, "order") else key] = value
    text = "\n".join(str(each) for each in parts if isinstance(each, str | int | float))
    return row | {"speaker": as_label(role) if isinstance(role, str | int) else "", "text": text}
