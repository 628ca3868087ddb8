"""Small files that stand for huge tables. Unguarded, each would take gigabytes or end the process."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bayesseq as bs


def gzipped(path):
    path.write_bytes(gzip.compress(b"speaker\n") + gzip.compress(b"Ada\n" * 2_500_000) * 100)


def padded_rows(path):
    path.write_text("speaker" + ",x" * 20_000 + "\n" + "Ada\n" * 200_000)


def stray_cell(path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1048576"] = "speaker", "Ada", 1
    book.save(path)


def rewritten(path, change):
    pd.DataFrame({"speaker": ["Ada"] * 3000}).to_excel(path, index=False)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            with archive.open(name, "w") as part:
                for piece in change(name, content):
                    part.write(piece)


def long_sheet(path):
    rewritten(path, lambda name, content: [content, *[b" " * 10**7] * 26 * name.endswith("sheet1.xml")])


def shared_text(path):
    def change(name, content):
        return [content.replace(b'"inlineStr"><is><t>Ada</t></is>', b'"s"><v>0</v>')]

    rewritten(path, change)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 10**6}</t></si></sst>")


def many_rows(path):
    table = pa.table({"speaker": np.zeros(10**6, np.int64)})
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(40):
            writer.write_table(table)


def repeated_text(path, nested=False):
    text = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["a" * 10**6])
    column = pa.ListArray.from_arrays([0, len(text)], text) if nested else text
    pq.write_table(pa.table({"speaker": column}), path, store_schema=False, dictionary_pagesize_limit=10**7)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv.gz", gzipped),
        ("a.csv", padded_rows),
        ("a.xlsx", stray_cell),
        ("a.xlsx", long_sheet),
        ("a.xlsx", shared_text),
        ("a.parquet", many_rows),
        ("a.parquet", repeated_text),
        ("a.parquet", lambda path: repeated_text(path, nested=True)),
    ],
)
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(name, write, tmp_path):
    write(path := tmp_path / name)
    assert path.stat().st_size < 6e6
    with pytest.raises(bs.DataError, match=f"{name} would unpack to over"):
        bs.Turns(path)


def test_so_is_a_transcript(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"Ada: hi\n" * 2_000_000) * 40)
    with pytest.raises(bs.DataError, match="would unpack to over"):
        bs.Turns.from_transcript(tmp_path)


def test_formatting_without_values_takes_no_room(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1048576"].number_format = "speaker", "Ada", "0.00"
    book.save(tmp_path / "a.xlsx")
    assert bs.Turns(tmp_path / "a.xlsx").speakers == ["Ada"]
