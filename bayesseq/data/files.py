"""Frames and files in, `Table` out."""

import csv
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.data.table import WHOLE_NUMBER, Table, as_label, fold
from bayesseq.data.unpacking import IF_MEANT, allowance, measure_workbook, read_parquet, read_text, require_room
from bayesseq.errors import DataError

TEXT_CELL = 24  # bytes, while it is parsed
SEPARATORS = ",;\t|"
NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", ".", "-"}


def read_table(given: Any, what: str, keys: Iterable[str | None], labels: Iterable[str | None] = ()) -> Table:
    """Read a pandas or Polars frame, or a CSV, TSV, gzip, Excel or Parquet file.

    The header is the first row that names one of `keys`. Columns in `labels` are never read as measurements.
    """
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        source = path.name
        frame = _read_file(path, {fold(key) for key in keys if key}, {fold(name) for name in labels if name})
    else:
        source, frame = f"the {what} table", _as_frame(given, what)
    frame = frame.set_axis([str(column).strip() for column in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise DataError(f"{source} has two columns named '{frame.columns[frame.columns.duplicated()][0]}'. Rename one.")
    if frame.iloc[:, :1].isna().any(axis=None) and frame.shape[1] > 1:
        frame = frame.dropna(how="all")
    if frame.empty:
        raise DataError(f"{source} is empty. Give a table with a header and at least one row.")
    # A Mac may write an accent as a character of its own, which looks the same and would make another label.
    accented = [name for name in frame.select_dtypes("str") if not frame[name].str.isascii().all()]
    return Table(frame, source).assign({name: frame[name].str.normalize("NFC") for name in accented})


def cache_folder() -> Path:
    """Where downloads and measurements are kept: `BAYESSEQ_CACHE`, or else the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("BAYESSEQ_CACHE") or platformdirs.user_cache_dir("bayesseq")).expanduser()


def _as_frame(given: Any, what: str) -> pd.DataFrame:
    frame = given.to_pandas() if hasattr(given, "to_pandas") else given
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"The {what} table is a {type(given).__name__}. Give a pandas or Polars frame, or a path.")
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        return frame.reset_index()
    return frame if frame.index.dtype.kind in "iu" else frame.reset_index(drop=True)


def _read_file(path: Path, keys: set[str], labels: set[str]) -> pd.DataFrame:
    if not path.is_file():
        raise DataError(f"There is no file '{path}'. Check the path, which starts from the working directory.")
    from pyarrow import ArrowException
    from python_calamine import CalamineError

    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _as_frame(read_parquet(path, path.name, allowance(path)), path.name)
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"):
            cells, separator = _sheet_cells(path, keys), ","
        else:
            cells, separator = _text_cells(path, keys)
    except DataError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, ArrowException, CalamineError) as error:
        raise DataError(
            f"{path.name} cannot be read as a table ({str(error).strip()}). "
            "Save it as CSV or Excel, with one header row and the same columns in every row."
        ) from error
    cells = cells.apply(lambda column: column.str.strip()).fillna("")
    filled = (cells != "").to_numpy()
    # In a file of one column, an empty line between rows is an empty cell.
    rows = filled.any(axis=1) if cells.shape[1] > 1 else np.maximum.accumulate(filled[::-1, 0])[::-1]
    cells = cells.loc[rows, filled.any(axis=0)]
    if cells.empty:
        return cells
    names = [name or f"column_{number}" for number, name in enumerate(cells.iloc[0], 1)]
    body = [cells[column].iloc[1:] for column in cells]
    typed = [_labels(c) if fold(n) in labels else _typed(c, separator) for n, c in zip(names, body, strict=True)]
    return pd.concat(typed, axis=1).set_axis(names, axis=1)


def _header_row(rows: Iterable[Iterable[str]], keys: set[str]) -> int:
    return next((number for number, row in enumerate(rows) if keys & {fold(cell) for cell in row}), 0)


def _sheet_cells(path: Path, keys: set[str]) -> pd.DataFrame:
    measure_workbook(path)
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    tables = {name: sheet.map(as_label).astype(str) for name, sheet in sheets.items() if not sheet.empty}
    matching = {name: t for name, t in tables.items() if keys & {fold(cell) for cell in t.head(50).to_numpy().flat}}
    if len(matching) > 1:
        raise DataError(
            f"{path.name} has several sheets that could be meant ({', '.join(matching)}). "
            "Pass one as a frame: pandas.read_excel(path, sheet_name=...)."
        )
    cells = next(iter((matching or tables).values()), pd.DataFrame({0: [""]}))
    return cells.set_axis(cells.index + 1).iloc[_header_row(cells.head(50).to_numpy(), keys) :]


def _text_cells(path: Path, keys: set[str]) -> tuple[pd.DataFrame, str]:
    lines = re.split(r"\r\n|\r|\n", read_text(path), maxsplit=50)
    top = _header_row((re.split(f"[{SEPARATORS}]", line.replace('"', "")) for line in lines[:50]), keys)
    try:
        separator = csv.Sniffer().sniff(lines[top], SEPARATORS).delimiter
    except csv.Error:  # a single column
        separator = ","
    if not (text := "\n".join(lines[top:])).strip():
        return pd.DataFrame({0: [""]}), separator
    n_cells = max(text.count("\n"), text.count("\r")) * (lines[top].count(separator) + 1)  # short rows are padded
    require_room(path.name, TEXT_CELL * n_cells, allowance(path), IF_MEANT)
    cells = pd.read_csv(
        io.StringIO("\n" * top + text),
        sep=separator,
        skiprows=top,
        header=None,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return cells.set_axis(cells.index + top + 1), separator


def _labels(text: pd.Series) -> pd.Series:
    """Whole numbers where nothing is lost by that, and else text."""
    return text.astype("int64") if text.str.fullmatch(WHOLE_NUMBER).all() else text.mask(text == "")


def _numbers(values: pd.Series, decimal: str, thousands: str) -> pd.Series | None:
    """The values under one convention, or None unless all of them follow it."""
    whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)"
    pattern = rf"[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|[iI]nf)"
    if not values.dropna().str.fullmatch(pattern).all():
        return None
    return pd.to_numeric(values.str.replace(f"[{thousands} ']", "", regex=True).str.replace(decimal, "."))


def _typed(text: pd.Series, separator: str) -> pd.Series:
    """Numbers if every filled cell is one beyond doubt. Doubtful columns stay text, and are refused if used."""
    codes, distinct = pd.factorize(text)
    values = pd.Series(distinct).str.replace("\N{MINUS SIGN}", "-").str.replace("[\xa0\u202f]", " ", regex=True)
    values = values.mask((lowered := values.str.lower()).isin(NO_NUMBER))
    if lowered[values.notna()].isin(["true", "false"]).all():
        values = lowered.map({"true": "1", "false": "0"})
    numbers = _numbers(values, ".", ",") if values.notna().any() else None
    if values.notna().any() and (separator == ";" or values.str.contains(",", regex=False).any()):
        other = _numbers(values, ",", ".")
        numbers = other if numbers is None else numbers if other is None or other.equals(numbers) else None
    return text.mask(text == "") if numbers is None else pd.Series(numbers.to_numpy()[codes], index=text.index)
