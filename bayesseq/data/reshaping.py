"""Turns counted in other ways: on another clock, with repeats merged, or with rare speakers grouped."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesseq.data.table import Table, as_label, encode, fold
from bayesseq.errors import DataError, listing, require_choice, require_count, suggestion

if TYPE_CHECKING:
    from bayesseq.data.turns import Turns

LENGTHS = ("words", "tokens", "length", "duration", "characters", "chars", "sentences")
RULES = ("first", "last", "sum", "mean", "min", "max", "join")
MOST_ROWS = 50_000_000


def _rebuilt(turns: "Turns", main: Table, step: str, **options: Any) -> "Turns":
    """Turns with these rows, the same rosters, and a line in the printout on what was done."""
    if turns.history.any() or (turns.full_lengths > np.diff(turns.starts)).any():
        raise DataError("These turns are one part of a split(after=). Change them first, and split afterwards.")
    tables, state = turns._frozen()
    return turns.restore(tables | {"main": main}, turns.options | options, _noted(state, step) | {"lengths": {}})


def _noted(state: dict[str, Any], step: str) -> dict[str, Any]:
    return state | {"prepared": [*state.get("prepared", []), step]}


def _column(turns: "Turns", name: str) -> str:
    if (found := turns.main.find(name)) is None:
        raise DataError(f"{turns.main.source} has no column '{name}'. {suggestion(name, turns.main.frame.columns)}")
    return found


def reclock(turns: "Turns", by: str, every: float) -> "Turns":
    turns.require_speakers()
    if fold(by) == "turns":
        return _blocks(turns, require_count("every", every, error=DataError))
    if isinstance(every, bool) or not isinstance(every, numbers.Real) or not 0 < every < math.inf:
        raise DataError(f"every={every!r} cannot be used. Give a positive number, such as 100.")
    main, by = turns.main, _column(turns, by)
    if main[by].dtype.kind in "mM":
        raise DataError(f"'{by}' holds times. Give each turn's length as a number, such as its seconds.")
    lengths = pd.to_numeric(main[by], errors="coerce").to_numpy(float, na_value=np.nan)
    main.refuse(~np.isfinite(lengths) | (lengths < 0), by, "{value} is no length. Give a number, 0 or more.")
    pieces = np.maximum(np.ceil(lengths / every - 1e-9), 1)  # 0.6 / 0.2 is three pieces, whatever the rounding
    if pieces.sum() > MOST_ROWS:
        raise DataError(f"every={every} would make {pieces.sum():,.0f} rows. Use a slower clock.")
    rows = np.repeat(np.arange(len(main)), pieces.astype(int))
    is_last = np.diff(rows, append=len(main)) > 0
    own = np.where(is_last, (lengths - every * (pieces - 1))[rows], every)
    whole = main[by].dtype.kind in "iu" and float(every).is_integer()
    step = f"{len(main):,} turns were cut at every {every:g} {by}; their other columns are repeated"
    return _rebuilt(turns, main.take(rows).assign({by: own.astype("int64") if whole else own}), step, order=None)


def _blocks(turns: "Turns", every: int) -> "Turns":
    block = np.cumsum(turns.position % every == 0) - 1
    taken = pd.Series(block).groupby([block, turns.seat_of]).transform("size").to_numpy() * (turns.seat_of >= 0)
    order = np.lexsort((-taken, block))  # stable, so among equals the first to speak has the block
    leader = turns.seat_of[order[np.unique(block[order], return_index=True)[1]]]
    rows = np.flatnonzero(turns.seat_of == leader[block])
    step = f"each block of {every} turns became the merged turns of its most frequent speaker"
    step += f", leaving out {len(block) - len(rows):,} of others"
    return _rebuilt(turns, _merged(turns, turns.main.take(rows), block[rows], {}), step)


def merge_repeats(turns: "Turns", how: Mapping[str, str]) -> "Turns":
    turns.require_speakers()
    if not isinstance(how, Mapping):
        raise DataError(f'how={how!r} cannot be used. Give a rule for each column, as in {{"score": "mean"}}.')
    step = f"{turns.repeated.sum():,} turns were merged with the same speaker's turn before"
    return _rebuilt(turns, _merged(turns, turns.main, np.cumsum(~turns.repeated), how), step)


def _is_the_sessions(turns: "Turns", name: str) -> bool:
    """A meeting's own length, repeated on its rows. One that is the same everywhere is that of a fixed interval."""
    column = turns.column(name)
    return column.level == "session" and column.values.nunique() > 1 and fold(name) not in ("words", "text")


def _merged(turns: "Turns", table: Table, group: np.ndarray, how: Mapping[str, str]) -> Table:
    """One row for each run of equal `group`."""
    frame, keys = table.frame, {turns.options[key] for key in ("speaker", "session", "order")}
    rules = {name: "sum" for name in frame if fold(name) in LENGTHS and frame[name].dtype.kind in "iufm"}
    rules |= {name: rule for name in frame if (rule := {"text": "join", "end": "last"}.get(fold(name)))}
    rules = {name: rule for name, rule in rules.items() if name not in keys and not _is_the_sessions(turns, name)}
    for given, rule in how.items():
        require_choice(f"how['{given}']", rule, RULES, DataError)
        rules[name := _column(turns, given)] = rule
        if name in keys or (rule in RULES[2:6] and frame[name].dtype.kind not in "biufm"):
            raise DataError(f"'{name}' cannot be merged by '{rule}'. Leave it out of how=, or choose another rule.")
    columns: dict[str, Any] = {}
    for name, rule in rules.items():
        grouped = frame[name].groupby(group)
        if rule == "join":
            columns[name] = grouped.agg(lambda parts: " ".join(map(str, parts.dropna()))).array
        else:
            columns[name] = getattr(grouped, rule)(skipna=False).array
    return table.take(np.flatnonzero(np.diff(group, prepend=-1))).assign(columns)


def group_rare(turns: "Turns", fewer_than: int, label: str, keep: Iterable[Any] | None) -> "Turns":
    turns.require_speakers()
    if not (label := as_label(label)):
        raise DataError("label= is empty. Give the group a name, such as 'Other'.")
    if keep is None:
        counts = np.bincount(turns.speaker_of[turns.seat_of >= 0], minlength=len(turns.speakers))
        kept = np.array(turns.speakers)[counts >= require_count("fewer_than", fewer_than, error=DataError)].tolist()
    else:
        kept = [as_label(name) for name in ([keep] if isinstance(keep, str) else keep)]
    if not (kept := sorted(set(kept) & set(turns.speakers) - {label})):
        raise DataError("That would leave no speaker but the group. Lower fewer_than, or name speakers in keep=.")
    tables, speaker = dict(turns.tables), turns.options["speaker"]
    attributes = [name for name in turns.main.frame if name != speaker and turns.column(name).level == "actor"]
    for role in tables.keys() & {"main", "actors", "seats"}:
        table = tables[role]
        key = speaker if role == "main" else str(table.find("actor", speaker, "speaker"))
        codes = encode(table[key], kept)[0]
        keys = [key] if role == "main" else [name for name in (key, turns.session_key(table)) if name]
        own = attributes if role == "main" else [name for name in table.frame if name not in keys]
        columns = {name: _for_group(table[name], codes == -2, label) for name in own}
        table = table.assign(columns | {key: np.array([*kept, label, None], dtype=object)[codes]})
        tables[role] = table if role == "main" else table.take(np.flatnonzero(~table.frame.duplicated(keys)))
    own_label = set(kept)
    grouped = [name for name in turns.speakers if name not in own_label]
    step = f"{len(grouped)} speakers were grouped as '{label}'" + (f": {listing(grouped)}" if grouped else "")
    return turns.restore(tables, turns.options, _noted(turns.state, step))


def _for_group(values: pd.Series, grouped: np.ndarray, label: str) -> Any:
    if values[grouped].nunique(dropna=False) <= 1:
        return values.array
    if values.dtype.kind in "biufmM":
        return (values.astype(float) if values.dtype.kind == "b" else values).mask(grouped).array
    spelling = next((each for each in values.dropna().unique() if fold(each) == fold(label)), label)
    return values.astype(object).mask(grouped, spelling).infer_objects().array
