"""From a model's data to the kernels' index and arguments."""

from typing import TYPE_CHECKING

import numpy as np

from bayesseq.core.design import distinct_rows
from bayesseq.core.parameters import Argument, Parameter
from bayesseq.errors import require_memory
from bayesseq.hmm.emissions.counted import SHARE, Counted
from bayesseq.hmm.emissions.numeric import Points, Supplied
from bayesseq.hmm.kernels.chain import later_turns
from bayesseq.hmm.kernels.index import Index

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

BLOCK = 2048  # turns, give or take a session


def _compressed(place: np.ndarray, symbol: np.ndarray, count: np.ndarray, n_turns: int) -> list[np.ndarray]:
    order, pointers = np.argsort(place, kind="stable"), np.append(0, np.bincount(place, minlength=n_turns).cumsum())
    return [pointers.astype(np.uint32), symbol[order].astype(np.uint32), count[order].astype(np.float32)]


def _counts(channels: list[Counted], block: np.ndarray) -> list[np.ndarray]:
    """The index's fields from `by_size` to `novel`, given each turn's block."""
    pieces, offset, n_turns = [[np.zeros(0, np.int64)] * 3 + [np.zeros(0)]], 0, len(block)
    for channel in channels:
        turn, symbol, count, background = channel.entries
        pieces.append([turn, symbol + offset, count, background])
        offset += len(channel.symbols) * len(channel.groups[1])
    turn, symbol, count, background = (np.concatenate(each) for each in zip(*pieces, strict=True))
    mixed = background > 0  # only one channel has a background, so these are in order of turn
    by_size = np.lexsort((np.bincount(turn[~mixed], minlength=n_turns), block))
    return [
        by_size.astype(np.uint32),
        *_compressed(np.argsort(by_size)[turn[~mixed]], symbol[~mixed], count[~mixed], n_turns),
        *_compressed(turn[mixed], symbol[mixed], count[mixed], n_turns),
        background[mixed],
        np.bincount(turn, count * (background == 0), n_turns).astype(float),
    ]


def build_index(model: "AbsorbingHMM") -> Index:
    turns, tree, n_turns = model.data, model.tree, len(model.data.main)
    starts = turns.starts.astype(np.int64)
    _, blocks, session_block = np.unique(starts[:-1] // BLOCK, return_index=True, return_inverse=True)
    blocks, block = np.append(blocks, turns.n_sessions), session_block[turns.session_of]
    session = turns.session_of * bool(model.terms.pooled or "by_session" in model.learned)
    row_of, rows = distinct_rows(np.vstack([model.covariates.x, session, block]).T)
    require_memory(
        8 * len(model.states) * (6 * len(rows) * len(tree.names) + 6 * n_turns),
        f"A transition matrix for each of {len(rows):,} different rows of covariates",
        "Round the continuous covariates, or use fewer states.",
    )
    counted, points = model.channels_of(Counted), [each.points for each in model.channels_of(Points)]
    gaussian, scores = np.hstack([np.zeros((n_turns, 0)), *points]), [c.scores for c in model.channels_of(Supplied)]
    return Index._make(
        [
            blocks,
            np.searchsorted(rows, starts[blocks]),
            starts,
            (starts[:-1] + turns.history).astype(np.int64),
            np.append(tree.leaves, -1)[model.outcomes.of],
            later_turns(starts, session_block),
            row_of.astype(np.uint32),
            np.ascontiguousarray(model.covariates.x[:, rows]),
            session[rows].astype(np.int64),
            tree.bounds,
            tree.parent,
            np.ascontiguousarray(model.opening.x[:, starts[:-1]]),
            *_counts(counted, block),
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
