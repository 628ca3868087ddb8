"""From a model's data to the kernels' index and arguments."""

from typing import TYPE_CHECKING

import numpy as np

from bayesseq.core.parameters import Argument, Parameter
from bayesseq.errors import require_memory
from bayesseq.hmm.emissions.counted import SHARE, Counted
from bayesseq.hmm.emissions.numeric import Points, Supplied
from bayesseq.hmm.kernels.likelihood import Index
from bayesseq.hmm.terms import distinct

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM


def _compressed(turn: np.ndarray, symbol: np.ndarray, count: np.ndarray, n_turns: int) -> list[np.ndarray]:
    pointers = np.searchsorted(turn, np.arange(n_turns + 1))
    return [pointers.astype(np.uint32), symbol.astype(np.uint32), count.astype(np.float32)]


def _counts(channels: list[Counted], n_turns: int) -> list[np.ndarray]:
    """The index's fields from `pointers` to `novel`."""
    pieces, offset = [[np.zeros(0, np.int64)] * 3 + [np.zeros(0)]], 0
    for channel in channels:
        turn, symbol, count, background = channel.entries
        pieces.append([turn, symbol + offset, count, background])
        offset += len(channel.symbols) * len(channel.groups[1])
    columns = [np.concatenate(each) for each in zip(*pieces, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    turn, symbol, count, background = (each[order] for each in columns)
    used = background > 0
    return [
        *_compressed(turn[~used], symbol[~used], count[~used], n_turns),
        *_compressed(turn[used], symbol[used], count[used], n_turns),
        background[used],
        np.bincount(turn, count * (background == 0), n_turns).astype(float),
    ]


def build_index(model: "AbsorbingHMM") -> Index:
    turns, tree, n_turns = model.data, model.tree, len(model.data.main)
    session = turns.session_of * bool(model.design.pooled or "by_session" in model.learned)
    rows, row_of = distinct(np.vstack([model.covariates.x, session]))
    require_memory(
        8 * len(model.states) * (6 * len(rows) * len(tree.names) + 6 * n_turns),
        f"A transition matrix for each of {len(rows):,} different rows of covariates",
        "Round the continuous covariates, or use fewer states.",
    )
    counted, points = model.channels_of(Counted), [each.points for each in model.channels_of(Points)]
    gaussian, scores = np.hstack([np.zeros((n_turns, 0)), *points]), [c.scores for c in model.channels_of(Supplied)]
    return Index._make(
        [
            turns.starts.astype(np.int64),
            (turns.starts[:-1] + turns.history).astype(np.int64),
            np.append(tree.leaves, -1)[model.outcomes.of],
            row_of.astype(np.uint32),
            np.ascontiguousarray(model.covariates.x[:, rows]),
            session[rows].astype(np.int64),
            tree.bounds,
            tree.parent,
            np.ascontiguousarray(model.opening.x[:, turns.starts[:-1]]),
            *_counts(counted, n_turns),
            np.ascontiguousarray(gaussian),
            np.ascontiguousarray(np.sum(scores, axis=0)) if scores else np.zeros((0, len(model.states))),
            sum((c.constant for c in counted), np.full(n_turns, -gaussian.shape[1] * np.log(2 * np.pi) / 2)),
        ]
    )


def _by_state(parameters: list[Parameter], n_states: int) -> Argument:
    """Parameters whose last dimensions are states and columns, stacked as columns by states."""
    blocks = [np.arange(p.size).reshape(p.shape).swapaxes(-1, -2).reshape(-1, n_states) for p in parameters]
    picks = {
        p.name: np.vstack(
            [block if other is p else np.full(block.shape, -1) for other, block in zip(parameters, blocks, strict=True)]
        )
        for p in parameters
    }
    return Argument(picks) if picks else Argument.zeros(0, n_states)


def build_arguments(model: "AbsorbingHMM") -> list[Argument]:
    named, n = {p.name: p for p in model.default_parameters}, len(model.states)
    flat, opening = model.coefficients.argument, named.get("beta_initial")
    moves = {
        name: np.ascontiguousarray(np.pad(picks, ((0, 0), (0, 1)), constant_values=-1)[:, model.moves.slots])
        for name, picks in flat.picks.items()
    }
    gaussians = [each.name for each in model.channels_of(Points)]
    return [
        Argument.of(named["initial"]),
        Argument({opening.name: np.arange(opening.size).reshape(-1, n)}) if opening else Argument.zeros(0, n),
        Argument(moves, np.reshape(flat.session, (-1, 1, 1, 1))),
        _by_state([named[each.name] for each in model.channels_of(Counted)], n),
        _by_state([named[name] for name in gaussians], n),
        _by_state([named[f"{name}_sd"] for name in gaussians], n),
        Argument.of(named[SHARE]) if SHARE in named else Argument.zeros(0),
    ]
