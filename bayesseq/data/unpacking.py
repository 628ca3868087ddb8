"""Packed files are measured before they are unpacked, since a few kilobytes can stand for more than any memory."""

import gzip
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from bayesseq.errors import DataError

ALWAYS_ALLOWED, MOST_GROWTH = 250e6, 200  # in bytes; and past that, as a multiple of the file's size
MOST_TEXT = 2e9
IF_MEANT = "If that is meant, read it yourself and pass the frame."
SHEET_CELL = 64  # bytes, filled or not
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^<>]*?\br="([A-Z]+)(\d+)"[^<>/]*>')
_SHARED_CELL = re.compile(rb'\bt="s"[^<>]*><(?:\w+:)?v>(\d+)<')


def allowance(path: Path | None) -> float:
    """The bytes that a file may unpack to. Without a path, only the free memory counts."""
    plausible = np.inf if path is None else MOST_GROWTH * path.stat().st_size
    return max(ALWAYS_ALLOWED, min(plausible, psutil.virtual_memory().available / 2))


def require_room(name: str, size: float, allowed: float, remedy: str) -> None:
    if size > allowed:
        raise DataError(
            f"{name} would unpack to over {allowed / 1e9:.2f} GB, too much for its size or the memory. {remedy}"
        )


def read_text(path: Path) -> str:
    """A text file, which may be gzipped."""
    from charset_normalizer import from_bytes

    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            blocks, size, allowed = [], path.stat().st_size, min(allowance(path), MOST_TEXT)
            while size <= allowed and (block := file.read(2**24)):
                blocks.append(block)
                size = max(size, file.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path.name} cannot be read as a table or transcript ({error}). Save it again.") from error
    require_room(path.name, size, allowed, "Save the columns that you need as Parquet.")
    # Without a sample to judge, valid UTF-8 always wins. With one, a lone minus sign looked like Windows-1252.
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = from_bytes(b"".join(blocks), steps=1, chunk_size=1, threshold=np.inf, cp_isolation=encodings).best()
    if decoded is None:
        raise DataError(f"{path.name} is not text that can be read. Save it as plain text or CSV, in UTF-8.")
    return str(decoded)


def read_parquet(source: Any, name: str, allowed: float, remedy: str = IF_MEANT) -> pd.DataFrame:
    """Its metadata count a repeated text only once, so columns of text are measured by their codes first."""
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(source)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chunks = [(number, group.column(number)) for group in groups for number in range(group.num_columns)]
    size = sum(
        max(max(8, metadata.schema.column(number).length) * chunk.num_values, chunk.total_uncompressed_size)
        for number, chunk in chunks
    )
    require_room(name, size, allowed, remedy)
    coded = list({c.path_in_schema for _, c in chunks if c.physical_type == "BYTE_ARRAY" and c.has_dictionary_page})
    columns = pq.ParquetFile(source, read_dictionary=coded).read(coded).columns
    arrays = [array for column in columns for array in column.chunks]
    while arrays:
        if hasattr(array := arrays.pop(), "dictionary"):
            size += pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
        elif hasattr(array, "flatten"):  # lists and records
            arrays += inner if isinstance(inner := array.flatten(), list) else [inner]
    require_room(name, size, allowed, remedy)
    return pd.read_parquet(source)


def measure_workbook(path: Path) -> None:
    """A sheet is read as a full rectangle up to its last cell, with a copy of a shared text for each use."""
    if not zipfile.is_zipfile(path):
        return
    allowed, remedy = allowance(path), "Delete any stray cells far from the table, or save it as CSV."
    with zipfile.ZipFile(path) as archive:
        require_room(path.name, size := sum(each.file_size for each in archive.infolist()), allowed, remedy)
        names = [name for name in archive.namelist() if name.endswith(".xml")]
        shared = b"".join(archive.read(name) for name in names if "sharedstrings" in name.lower())
        lengths = dict(enumerate(map(len, re.split(rb"</(?:\w+:)?si>", shared))))
        for sheet in (archive.read(name) for name in names if "worksheets/" in name):
            if cells := _FILLED_CELL.findall(sheet):
                last = max({column for column, _ in cells}, key=lambda column: (len(column), column))
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last)))
                size += SHEET_CELL * width * max(int(row) for _, row in cells)
            size += sum(lengths.get(int(number), 0) for number in _SHARED_CELL.findall(sheet))
            require_room(path.name, size, allowed, remedy)
