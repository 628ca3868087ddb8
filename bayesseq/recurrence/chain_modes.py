"""Modes of a transition model. Where a cell is empty they lie on the boundary, which no unconstrained search reaches.

Multiplicative (minorise and maximise) steps find the cells that are zero, and Newton's method finishes the others.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesseq.core.parameters import Values
from bayesseq.inference.curvature import SHARED, Arrow, Layout, Root
from bayesseq.inference.identify import FAINT_RIDGE, faintly_held
from bayesseq.inference.mode import maximise
from bayesseq.inference.point import Point
from bayesseq.recurrence import chain_kernels as kernels

FLOOR = 1e-14  # keeps a share that has shrunk able to grow again
LOG_ZERO = -800.0  # its exp is exactly 0
MOST_STARTS, FIRST_STEPS, MOST_STEPS = 8, 50, 2000
RIVAL = 10.0  # nats below the best mode, within which another one gets chains


@dataclass(frozen=True)
class Shares:
    weights: np.ndarray
    matrix: np.ndarray
    objective: float = -np.inf

    def values(self) -> Values:
        return {"matrix": self.matrix} | ({"weights": self.weights} if len(self.weights) > 1 else {})


def _normalised(shares: np.ndarray) -> np.ndarray:
    """Rows that hold nothing become uniform."""
    filled = shares + (shares.sum(axis=-1, keepdims=True) == 0)
    return filled / filled.sum(axis=-1, keepdims=True)


class Search:
    """Maximises the log-likelihood plus `extra * log(share)` for each weight and each cell."""

    def __init__(self, index: kernels.ChainIndex, extra_weights: np.ndarray, extra_matrix: np.ndarray) -> None:
        self.index, self.extra = index, (extra_weights, extra_matrix)
        self.ones = np.ones(len(index.unit_seat))

    def parts(self, shares: Shares) -> tuple[float, list[np.ndarray], list[np.ndarray]]:
        """The objective; and for the weights and the matrix, expected counts and what a unit of share costs."""
        arrays = shares.weights, shares.matrix
        pointwise, *work = kernels.forward(*arrays, self.index)
        d_weights, gain, cost = kernels.slopes(self.ones, *arrays, self.index, *work)
        penalty = sum(
            extra[extra > 0] @ np.log(each[extra > 0]) for each, extra in zip(arrays, self.extra, strict=True)
        )
        counts = [shares.weights * d_weights + self.extra[0], shares.matrix * gain + self.extra[1]]
        costs = [np.full(len(d_weights), counts[0].sum()), cost + self.extra[1].sum(axis=1, keepdims=True)]
        return pointwise.sum() + penalty, counts, costs

    def climb(self, shares: Shares, steps: int, tolerance: float = 1e-4) -> Shares:
        """Until no share would grow by more than that proportion."""
        for _ in range(steps):
            objective, counts, costs = self.parts(shares)
            new = [
                _normalised(np.where(n > 0, np.maximum(n / np.where(cost > 0, cost, 1.0), FLOOR), 0.0))
                for n, cost in zip(counts, costs, strict=True)
            ]
            old, shares = (shares.weights, shares.matrix), Shares(new[0], new[1], objective)
            if all((after <= before * (1 + tolerance)).all() for before, after in zip(old, new, strict=True)):
                break
        return shares

    def modes(self) -> list[Shares]:
        """Rough modes, best first, from equal weights and from each of the nearest lags alone."""
        n, uniform = len(self.extra[0]), _normalised(np.zeros(self.extra[1].shape))
        leanings = [np.ones(n), *(np.eye(n)[: MOST_STARTS * (n > 1)] + 0.05 / n)]
        found = [self.climb(Shares(_normalised(each), uniform), FIRST_STEPS) for each in leanings]
        distinct: list[Shares] = []
        for each in sorted(found, key=lambda each: -each.objective):
            is_rival = not distinct or each.objective > distinct[0].objective - RIVAL
            if is_rival and all(np.abs(each.weights - other.weights).max() > 0.1 for other in distinct):
                distinct.append(each)
        return distinct

    def rough_root(self, shares: Shares) -> Root:
        """Of the covariance in PyMC's coordinates, as if each turn's lag were known: a block for each simplex."""
        head, blocks = map(_dirichlet_precision, self.parts(shares)[1])
        block = np.repeat(np.arange(-1, len(blocks)), [len(head), *[blocks.shape[1]] * len(blocks)])
        return Arrow(Layout(block), head, blocks, np.zeros((*blocks.shape[:2], len(head)))).root()

    def point(self, labels: list[str]) -> Point:
        """The highest mode. `labels` names the weights, if there are several, and then the cells."""
        rough = max((self.climb(each, MOST_STEPS) for each in self.modes()), key=lambda each: each.objective)
        n, (n_rows, width) = len(rough.weights), rough.matrix.shape
        _, counts, costs = self.parts(rough)
        flat, count = _joined(rough.weights, rough.matrix), _joined(*counts)
        row = np.repeat(np.arange(-1, n_rows), [n, *[width] * n_rows])
        is_known = np.append(True, counts[1].sum(axis=1) > 1e-7)[row + 1]
        is_zero = is_known & (count < 1e-9)
        start = np.where(is_zero, LOG_ZERO, np.log(np.maximum(flat, 1e-300)))
        active = is_known & ~is_zero
        active[[rough.weights.argmax(), *(n + np.arange(n_rows) * width + rough.matrix.argmax(axis=1))]] = False

        def shares_at(logs: np.ndarray) -> Shares:
            return Shares(_normalised(np.exp(logs[:n])), _normalised(np.exp(logs[n:]).reshape(n_rows, width)))

        def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
            shares = shares_at(logs)
            value, counts, costs = self.parts(shares)
            gradient = _joined(*counts) - _joined(*costs) * _joined(shares.weights, shares.matrix)
            return value, gradient * active

        # The rows of a Markov chain are independent. Mixing ties them together.
        layout = Layout(row if n == 1 else np.full(len(row), SHARED), active)
        mode = maximise(faintly_held(objective, start, 1.0), start, layout, np.ones(len(row)))
        best = shares_at(mode.position)
        flat, is_loose = _joined(best.weights, best.matrix), mode.root.variances * FAINT_RIDGE > 1e-3
        # Rosters that differ can push a share to zero although it was seen, or leave its ratio to another open.
        vanishes = is_zero | (is_loose & (flat < 1e-3))
        is_open = np.isin(row, row[is_loose & ~vanishes]) & ~vanishes
        is_all = np.bincount(row + 1, ~vanishes)[row + 1] == 1
        notes = np.select(
            [~is_known | is_open | (_joined(*costs) == 0), vanishes | is_all], ["no information", "on the boundary"], ""
        )
        position = _free(mode.position, n, width)
        return Point(
            position,
            mode.value,
            float(kernels.forward(best.weights, best.matrix, self.index)[0].sum()),
            _free_root(mode.root, ~vanishes, n, width) if mode.root.exact else None,
            np.zeros(len(position), bool),
            mode.converged,
            {label: str(note) for label, note in zip(labels, notes[n == 1 :], strict=True) if note},
        )


def _joined(weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.append(weights, matrix)


def _free(logs: np.ndarray, n: int, width: int) -> np.ndarray:
    """PyMC's coordinates of the simplexes: their logs, centred, without the last."""
    return _joined(
        *((each - each.mean(-1, keepdims=True))[..., :-1] for each in (logs[:n], logs[n:].reshape(-1, width)))
    )


def _dirichlet_precision(counts: np.ndarray) -> np.ndarray:
    width = counts.shape[-1]
    to_logs, shares = np.vstack([np.eye(width - 1), -np.ones(width - 1)]), _normalised(counts)
    return to_logs.T @ (counts[..., None] * (np.eye(width) - shares[..., None, :])) @ to_logs


def _free_root(root: Root, moves: np.ndarray, n: int, width: int) -> Root:
    """The same covariance in PyMC's coordinates. Only its columns are read, so the head need not be square."""
    columns: Any = [_free(column * moves, n, width) for column in root.columns()]
    size = len(_free(moves * 0.0, n, width))
    head = np.reshape(columns, (-1, size)).T
    return replace(
        root, layout=Layout(np.full(size, -1)), head=head, blocks=np.zeros((0, 0, 0)), coupling=np.zeros((0, 0, size))
    )
