"""Files as people save them."""

import gzip

import pandas as pd
import pytest

import bayesseq as bs

CLEAN = "session,speaker,z\n1,Zoë,0.5\n1,007,-1.25\n2,NA,3\n2,None,0.125\n"
EXPECTED = [[1, "Zoë", 0.5], [1, "007", -1.25], [2, "NA", 3.0], [2, "None", 0.125]]
VARIANTS = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "accents apart": CLEAN.replace("ë", "e\N{COMBINING DIAERESIS}").encode(),
    "headers": CLEAN.replace("session,speaker,z", " Session , SPEAKER,Z").encode(),
    "empty rows": CLEAN.replace("\n2,NA", "\n\n,,\n2,NA").encode() + b"\n,,\n",
    "empty columns": CLEAN.replace("\n", ",,\n").encode(),
    "title": f"Speaker turns, 2006\n\n{CLEAN}".encode(),
    "padded title": f"Speaker turns,,\n,,\n{CLEAN}".encode(),
    "separator hint": f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
}


def rows(path, **options):
    return bs.Turns(path, **options).to_frame().to_numpy().tolist()


@pytest.mark.parametrize("variant", VARIANTS)
def test_text(variant, tmp_path):
    (tmp_path / "turns.csv").write_bytes(VARIANTS[variant])
    assert rows(tmp_path / "turns.csv") == EXPECTED


@pytest.mark.parametrize("mark", ["\N{MINUS SIGN}1", "½", "É", "µm", "“a”", "£3"])
def test_one_rare_character_does_not_change_how_a_file_is_read(mark, tmp_path):
    for encoding in ("utf-8", "cp1252")[: 1 + (mark != "\N{MINUS SIGN}1")]:
        (tmp_path / "turns.csv").write_text(f"{mark},speaker\n0.5,A\n{mark},B\n", encoding)
        frame = bs.Turns(tmp_path / "turns.csv").to_frame()
        assert frame[mark].iloc[1] == (-1 if mark == "\N{MINUS SIGN}1" else mark)


@pytest.mark.parametrize("other", ["ADA", "Ada.", "\N{FULLWIDTH LATIN CAPITAL LETTER A}da"])
def test_labels_that_nearly_agree_are_pointed_out(other):
    with pytest.warns(bs.ModelWarning, match=f"'{other}'"):
        bs.Turns(pd.DataFrame({"speaker": ["Ada", other]}))


@pytest.mark.parametrize("kind", ["text", "declared"])
def test_an_id_column_is_not_taken_for_a_category(kind):
    frame = pd.DataFrame({"count": range(1, 301), "id": [f"u{n}" if kind == "text" else n for n in range(300)]})
    with pytest.raises(bs.ModelError, match="'id' has 300 categories, like an id"):
        bs.PAR(bs.Counts(frame), "id" if kind == "text" else "C(id)")


def test_other_formats(tmp_path):
    frame = pd.DataFrame(EXPECTED, columns=["session", "speaker", "z"])
    frame.to_excel(tmp_path / "turns.xlsx", index=False, startrow=2, startcol=1)
    frame.to_parquet(tmp_path / "turns.parquet")
    (tmp_path / "turns.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert [rows(path) for path in tmp_path.iterdir()] == [EXPECTED] * 3


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-01-31", "2024-02-01"),
        ("31/01/2024", "01/02/2024"),
        ("1/31/2024", "2/1/2024"),
        ("31 Jan 2024", "1 Feb 2024"),
        ("9:59", "10:00"),
        ("9", "10"),
    ],
)
def test_order_may_be_dates_in_any_clear_spelling(dates, tmp_path):
    (tmp_path / "turns.csv").write_text(f"speaker,order\nB,{dates[1]}\nA,{dates[0]}\n")
    assert [row[0] for row in rows(tmp_path / "turns.csv")] == ["A", "B"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "a.csv is empty"),
        ("a.csv", b"speaker,z\n", "a.csv is empty"),
        ("a.csv", b"speaker,z\nA,1\nB,2,3\n", "line 3.*same columns"),
        ("a.csv", b"speaker,speaker\nA,B\n", "two columns named"),
        ("a.csv", b"title\n\nspeaker,z\nA,1\n,2\n", "a.csv, row 5, column 'speaker'"),
        ("a.csv", b"speaker,order\nA,01/02/2024\nB,03/02/2024\n", "day/month or month/day"),
        ("a.csv.gz", b"speaker\nA\n", "cannot be read as a table"),
        ("a.xlsx", b"speaker\nA\n", "cannot be read as a table"),
        ("a.parquet", b"speaker\nA\n", "cannot be read as a table"),
    ],
)
def test_what_cannot_be_read_says_why(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bs.DataError, match=message):
        bs.Turns(tmp_path / name)


@pytest.mark.parametrize("text", ['speaker,z\nA,"1,234"\nB,12\nA,5\n', "speaker;z\nA;1.234\nB;12\nA;5\n"])
def test_a_mark_that_may_be_for_thousands_is_not_guessed(text, tmp_path):
    (tmp_path / "turns.csv").write_text(text)
    with pytest.raises(bs.DataError, match=r"row 2, column 'z'.*1.234.*Write it like"):
        bs.RecurrentMultinomial(bs.Turns(tmp_path / "turns.csv"), "lag(1):z")


@pytest.mark.parametrize("cells", [('"1,234.5"', "2"), ('"1.234,5"', "2"), ('"1 234,5"', '"2,0"'), ("1.2345e3", "2.")])
def test_thousands_marks_are_read_where_the_column_leaves_no_doubt(cells, tmp_path):
    (tmp_path / "turns.csv").write_text(f"speaker,z\nA,{cells[0]}\nB,{cells[1]}\n")
    assert rows(tmp_path / "turns.csv") == [["A", 1234.5], ["B", 2.0]]


@pytest.mark.parametrize("form", ["${}", "{} %", "({})"])
def test_decorated_numbers_are_not_taken_for_categories(form):
    frame = pd.DataFrame({"speaker": list("ABAB"), "z": [form.format(each) for each in (1, 2, 1.5, 2)]})
    with pytest.raises(bs.DataError, match=r"row 0, column 'z'.*Write it like"):
        bs.RecurrentMultinomial(bs.Turns(frame), "lag(1):z")
