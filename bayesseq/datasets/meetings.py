"""The Federal Open Market Committee's meetings, from their transcripts."""

import html
import re

import pandas as pd

from bayesseq.data.turns import Turns
from bayesseq.data.unpacking import read_text
from bayesseq.datasets.fetching import fetch

# A title and a surname in capitals, wherever they stand, with the typists' slips; or a voice without a name.
PATTERN = (
    r"\b(?:(?:VICE CHAIRMAN|CHAIRMAN|GOVERNOR|PRESIDENT|DAVID|M[RS]\b\.?) ?(?P<speaker>[A-Z][A-Z']+[A-Z])\b[.:]?"
    r"|(?:SEVERAL|PARTICIPANTS?|OTHERS|SPEAKER|ALL)(?:\[\?\])?\.)"
)
FOOTNOTE = re.compile(  # a paragraph of its own, or one that the conversion ran into the talk
    r"^(?:\W*\d|The materials used).{0,250}\b(?:appended|attached) to this (?:transcript|document).{0,60}$"
    r"|\b\d The materials? used by .{0,60} appended to this transcript \(appendix \d\)\."
)
SPELLINGS = {"\N{RIGHT SINGLE QUOTATION MARK}": "'", "McANDREWS": "MCANDREWS", "Mr. Hoeing": "Mr. Hoenig"}
BREAK = re.compile(r"\[(?:Coffee break|Lunch break|Recess|Meeting recessed[^\]]*)\]")
GOVERNORS = {"Bies", "Duke", "Kohn", "Kroszner", "Mishkin", "Olson", "Raskin", "Tarullo", "Warsh"}
YELLEN_JOINS_THE_BOARD = "2010-10-04"
TITLES = {
    "alternate": r"Alternate Members?",
    "nonvoting_president": r"Presidents? of the Federal Reserve|President, Federal Reserve",
    "economist": r"(?:Secretary and |Associate )?Economists?\b(?!,)",
}


def fomc() -> Turns:
    """Who spoke at the 39 scheduled meetings of 2006 to 2010, with `role`, `words`, `after_break` and `text`.

    The 37 turns without a named speaker, such as SEVERAL, are left out.
    """
    meetings = {str(pd.Timestamp(name[4:12]).date()): clean(read_text(path)) for name, path in fetch("fomc").items()}
    talk = {day: text for day, (_, text) in meetings.items()}
    frame = Turns.from_transcript(talk, pattern=PATTERN, missing="keep").to_frame()
    # A break during an unnamed turn still comes before the next named one.
    breaks = frame["text"].str.contains(BREAK.pattern).groupby(frame["session"]).transform(lambda x: x.cumsum() - x)
    frame = frame.assign(breaks=breaks).dropna(subset="speaker").reset_index(drop=True)
    frame["speaker"] = frame["speaker"].str.title().str.replace(r"^Mc.", lambda m: f"Mc{m[0][2].upper()}", regex=True)
    seats = list(zip(frame["session"], frame["speaker"], strict=True))
    roles = {(day, name): _role(name, day, meetings[day][0]) for day, name in set(seats)}
    frame = frame.assign(
        turn=frame.groupby("session").cumcount() + 1,
        role=[roles[seat] for seat in seats],
        after_break=(frame.groupby("session")["breaks"].diff() > 0).astype(int),
    )
    return Turns(frame[["session", "turn", "speaker", "role", "words", "after_break", "text"]])


def clean(page: str) -> tuple[list[str], str]:
    """The attendance list's paragraphs, and the talk without markup, headings and footnotes."""
    for written, meant in SPELLINGS.items():
        page = page.replace(written, meant)
    found = re.findall(r"<(p|h1)\b[^>]*>(.*?)</\1>", page, re.DOTALL)
    paragraphs = [" ".join(html.unescape(re.sub(r"<[^>]+>", "", inner)).split()) for tag, inner in found if tag == "p"]
    first = next(number for number, each in enumerate(paragraphs) if re.search(PATTERN, each))
    talk = [FOOTNOTE.sub("", each) for each in paragraphs[first:] if each != "END OF MEETING"]
    return list(filter(None, paragraphs[:first])), "\n".join(talk)


def _role(name: str, day: str, attendance: list[str]) -> str:
    """The members come first, without titles. Anyone else's title is the first to follow their name."""
    if name == "Bernanke":
        return "chair"
    if name in GOVERNORS or (name == "Yellen" and day >= YELLEN_JOINS_THE_BOARD):
        return "governor"
    others = next(number for number, each in enumerate(attendance) if re.search(TITLES["alternate"], each))
    if re.search(rf"\b{name}\b", " ".join(attendance[1:others])):
        return "president"
    titled = re.search(
        rf"\b{name}\b.*?\b((?:Alternate|President|Secretary|Associate|Economist|Assistant|Deputy|General|Manager|"
        r"Director|Senior|Vice|First|Executive|Adviser|Special|Section|Group|Project|Visiting|Temporary).*)",
        "\n".join(attendance[others:]),
    )
    return next((role for role, title in TITLES.items() if titled and re.match(title, titled[1])), "other")
