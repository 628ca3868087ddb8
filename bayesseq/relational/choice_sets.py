"""The choice sets in long form, for a conditional logit or a Cox model elsewhere."""

from typing import Any

import numpy as np
import pandas as pd

from bayesseq.core.kernel import kernel
from bayesseq.data.events import Events
from bayesseq.errors import ModelError, require_memory
from bayesseq.relational.base import EventModel
from bayesseq.relational.board import Board
from bayesseq.relational.index import EventIndex, advance, board_for
from bayesseq.relational.sheet import Sheet, new_sheet, refresh


@kernel
def _move(index: EventIndex, first: int, last: int, board: Board, sheet: Sheet) -> None:
    for moment in range(first, last):
        advance(index, moment, board, sheet.stale)
    refresh(board, sheet)


def statistics(model: EventModel, events: Any = None) -> pd.DataFrame:
    """A row for each event and each pair then at risk, with `chosen` and a column for each coefficient.

    `events` picks rows of `model.data.to_frame()` by position, from 0, and is by default all that are scored. It may
    instead be another `bs.Events`. The column `event` holds that position.
    """
    model = getattr(model, "model", model)
    if not isinstance(model, EventModel):
        raise ModelError("statistics() takes a RelationalEvents or ActorOriented model, or its fit.")
    if isinstance(events, Events):
        model, events = model.with_data(events), None
    data, process, labels = model.data, model.process, model.design.labels
    index, shown = process.recording[0], np.flatnonzero(data.scored())
    try:
        rows = (
            process.rows
            if events is None
            else np.unique(shown[events if isinstance(events, slice) else np.array(events)])
        )
    except (IndexError, ValueError):
        rows = np.zeros(0, np.int64)
    if not len(rows) or not np.isin(rows, process.rows).all():
        raise ModelError(f"events= must pick scored events by their positions, from 0 to {len(shown) - 1}.")
    sessions = data.session_of[rows]
    cause = f"A table of the choice sets of {len(rows):,} events"
    require_memory(24.0 * (len(labels) + 6) * (data.sizes[sessions] ** 2).sum(), cause, "Pick fewer with events=.")

    closing = np.flatnonzero((np.diff(index.moments[:, 1]) > 0) & (index.moments[:-1, 2] >= 0))  # each unit's moment
    moments, pieces = closing[np.searchsorted(process.unit_rows, rows, side="right") - 1], []
    for s in np.unique(sessions):
        board, reached = board_for(index, s), index.sessions[s, 1]
        sheet = new_sheet(board, index.terms, board.n * board.m)
        for row, moment in zip(rows[sessions == s], moments[sessions == s], strict=True):
            _move(index, reached, moment + 1, board, sheet)
            reached, cells = moment + 1, np.flatnonzero(sheet.barred == 0)
            x = sheet.x[np.ix_(index.coefficient_term, cells)].T * index.multiplier[s]
            pieces.append((np.full(len(cells), row), *np.divmod(cells, board.m), x))
    row, sender, receiver, x = (np.concatenate(each) for each in zip(*pieces, strict=True))
    session = data.session_of[row]
    keys = {
        "session": np.array(data.session_names)[session],
        "event": np.searchsorted(shown, row),
        "time": data.times[row],
        "sender": data.spelt("sender", session, sender),
        "receiver": data.spelt("receiver", session, receiver),
        "chosen": (sender == data.sender_of[row]) & (receiver == data.receiver_of[row]),
    }
    table = pd.DataFrame(x, columns=labels)
    return pd.DataFrame(keys).rename(columns={label: f"{label}_key" for label in labels}).join(table)
