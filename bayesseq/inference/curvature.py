"""Curvature from the gradient's differences, as an arrow: a dense head, a block-diagonal tail and their border."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesseq.errors import require_memory
from bayesseq.inference.probing import Objective, Probed
from bayesseq.threads import spread

SHARED, LOOSE = -1, -2  # in place of a block's number
STEP = 2e-5  # in units; balances the truncation and the rounding of central differences


class Layout:
    """The `active` coordinates, as a head and as blocks padded with -1.

    Those that are `LOOSE` depend on each other, but are too many to measure. Each stands in a block of its own.
    """

    def __init__(self, block: np.ndarray, active: np.ndarray | None = None) -> None:
        active = np.ones(len(block), bool) if active is None else active
        self.size, self.head = len(block), np.flatnonzero(active & (block == SHARED))
        self.active, self.loose = active, bool((block[active] == LOOSE).any())
        block = np.where(block == LOOSE, np.arange(len(block)), block)
        tail = np.flatnonzero(active & (block >= 0))
        tail = tail[np.argsort(block[tail], kind="stable")]
        _, first, counts = np.unique(block[tail], return_index=True, return_counts=True)
        self.slots = np.full((len(counts), counts.max(initial=0)), -1)
        self.slots[np.repeat(np.arange(len(counts)), counts), np.arange(len(tail)) - np.repeat(first, counts)] = tail
        self.filled = self.slots >= 0

    @property
    def n_directions(self) -> int:
        return len(self.head) + self.slots.shape[1]

    def cheapest(self) -> "Layout":
        """For a search, which needs only a rough curvature. Beside loose coordinates, a head costs many gradients."""
        return Layout(np.full(self.size, LOOSE), self.active) if self.loose else self

    def tail_of(self, vector: np.ndarray) -> np.ndarray:
        return np.where(self.filled, vector[self.slots], 0.0)

    def join(self, head: np.ndarray | float, tail: np.ndarray) -> np.ndarray:
        vector = np.zeros(self.size)
        vector[self.head], vector[self.slots[self.filled]] = head, tail[self.filled]
        return vector


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return np.swapaxes(matrices, -1, -2)


def _inverse_root(precision: np.ndarray) -> np.ndarray:
    """The upper triangular R with R R' equal to the inverse."""
    if not np.isfinite(precision).all():
        raise np.linalg.LinAlgError("The curvature is not finite.")
    if precision.shape[-1] == 1 and (precision > 0).all():  # LAPACK would be called once for each
        return precision**-0.5
    return np.triu(_transposed(np.linalg.inv(np.linalg.cholesky(precision))))


@dataclass(frozen=True)
class Root:
    """A square root M of a covariance: the head is `head @ e`, and each block `blocks @ e - coupling @ head`."""

    layout: Layout
    head: np.ndarray
    blocks: np.ndarray
    coupling: np.ndarray
    exact: bool = True  # False if the curvature was indefinite, and had to be damped

    def apply(self, vector: np.ndarray) -> np.ndarray:
        head = self.head @ vector[self.layout.head]
        return self.layout.join(head, np.matvec(self.blocks, self.layout.tail_of(vector)) - self.coupling @ head)

    def apply_transposed(self, vector: np.ndarray) -> np.ndarray:
        tail = self.layout.tail_of(vector)
        head = vector[self.layout.head] - tail.ravel() @ self.coupling.reshape(tail.size, len(self.head))
        return self.layout.join(head @ self.head, np.vecmat(tail, self.blocks))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The covariance times a vector."""
        return self.apply(self.apply_transposed(gradient))

    @property
    def diagonal(self) -> np.ndarray:
        """Each coordinate's sd given those after it. Zero for inactive ones."""
        return self.layout.join(np.diag(self.head), np.diagonal(self.blocks, axis1=1, axis2=2))

    @property
    def log_det(self) -> float:
        diagonal = self.diagonal
        return float(np.log(diagonal[diagonal > 0]).sum())

    @property
    def variances(self) -> np.ndarray:
        tail = (self.blocks**2).sum(axis=-1) + ((self.coupling @ self.head) ** 2).sum(axis=-1)
        return self.layout.join((self.head**2).sum(axis=-1), tail)

    def columns(self) -> Iterator[np.ndarray]:
        """The columns of M, with those of different blocks added together."""
        for column in self.head.T:
            yield self.layout.join(column, -self.coupling @ column)
        for place in range(self.blocks.shape[-1]):
            yield self.layout.join(0.0, self.blocks[:, :, place])


@dataclass(frozen=True)
class Arrow:
    """Minus a Hessian."""

    layout: Layout
    head: np.ndarray
    blocks: np.ndarray  # padded with the identity
    border: np.ndarray  # blocks by places by head

    @property
    def diagonal(self) -> np.ndarray:
        return self.layout.join(np.diag(self.head), np.diagonal(self.blocks, axis1=1, axis2=2))

    def reduced(self, coupling: np.ndarray) -> np.ndarray:
        """The head's precision with the tail integrated out, from the blocks' inverses times the border."""
        rows = (self.layout.slots.size, len(self.head))
        return self.head - self.border.reshape(rows).T @ coupling.reshape(rows)

    def root(self, adjust: Callable[[np.ndarray], np.ndarray] = lambda precision: precision) -> Root:
        """Raises `LinAlgError` unless positive definite. `adjust` may change the head's reduced precision."""
        blocks = _inverse_root(self.blocks)
        coupling = blocks @ (_transposed(blocks) @ self.border)
        return Root(self.layout, _inverse_root(adjust(self.reduced(coupling))), blocks, coupling)

    def damped_root(self, unit: np.ndarray) -> Root:
        """The root after adding as little to the diagonal as makes it positive definite."""
        size = np.abs(self.diagonal) + 1e-3 / unit**2
        for damping in (0.0, *np.logspace(-8, 6, 15)):
            extra = self.layout.tail_of(damping * size)[:, :, None] * np.eye(self.blocks.shape[-1])
            arrow = replace(
                self, head=self.head + np.diag(damping * size[self.layout.head]), blocks=self.blocks + extra
            )
            try:
                return replace(arrow.root(), exact=not damping)
            except np.linalg.LinAlgError:
                continue
        raise np.linalg.LinAlgError("The curvature is not finite.")


def curvature(objective: Objective, position: np.ndarray, layout: Layout, unit: np.ndarray) -> Arrow:
    """Central differences, with one place of every block moved at a time."""
    (n_blocks, width), n_head = layout.slots.shape, len(layout.head)
    require_memory(
        8 * 5 * (n_head**2 + n_blocks * width * (width + n_head)),
        f"The curvature of {n_head:,} shared parameters and {layout.filled.sum():,} of single sessions",
        "Use fewer terms, or fewer effects for each session.",
    )

    def times(direction: np.ndarray) -> np.ndarray:
        step = STEP / np.abs(direction / unit).max()
        return (objective(position - step * direction)[1] - objective(position + step * direction)[1]) / (2 * step)

    def column(coordinates: np.ndarray | np.integer) -> np.ndarray:
        """The sum of these columns, each times its unit."""
        direction = np.zeros(len(position))
        direction[coordinates] = unit[coordinates]
        return times(direction)

    if layout.loose:
        return _beside_loose(
            Probed.measured(objective, position, layout.join(0, layout.filled) > 0, unit), layout, times
        )
    head, border = np.empty((n_head, n_head)), np.empty((n_head, n_blocks, width))
    for place, each in enumerate(spread(column, layout.head)):
        each /= unit[layout.head[place]]
        head[place], border[place] = each[layout.head], layout.tail_of(each)
    blocks, moved = np.tile(np.eye(width), (n_blocks, 1, 1)), [each[each >= 0] for each in layout.slots.T]
    for place, each in enumerate(spread(column, moved)):
        filled = layout.filled[:, place]
        blocks[filled, place] = layout.tail_of(each)[filled] / unit[moved[place], None]
    return Arrow(layout, (head + head.T) / 2, (blocks + _transposed(blocks)) / 2, np.moveaxis(border, 0, -1).copy())


def _beside_loose(tail: Probed, layout: Layout, times: Callable[[np.ndarray], np.ndarray]) -> Arrow:
    """An arrow that is right in the head's covariance and in how the tail's mode follows the head.

    Given the head, the tail has only its diagonal.
    """
    slots, n_head = layout.slots.ravel(), len(layout.head)

    def follow(coordinate: np.integer) -> np.ndarray:
        column = times(1.0 * (np.arange(layout.size) == coordinate))
        shift = tail.solve(column, 1e-3)
        if column @ shift > 0.98 * column[coordinate]:  # little is left, and it may be nothing
            shift = tail.solve(column, 1e-6)
        return shift[slots]

    coupling, reduced = np.empty((n_head, len(slots))), np.empty((n_head, n_head))
    for place, shift in enumerate(spread(follow, layout.head)):
        coupling[place] = shift
    # Measured again along the joint moves, the result has only the square of the solver's error.
    moves = (layout.join(own, -shift[:, None]) for own, shift in zip(np.eye(n_head), coupling, strict=True))
    for place, column in enumerate(spread(times, moves)):
        reduced[place] = column[layout.head] - coupling @ column[slots]
    diagonal = tail.width[slots] ** -2
    border = coupling.T * diagonal[:, None]
    return Arrow(layout, (reduced + reduced.T) / 2 + coupling @ border, diagonal[:, None, None], border[:, None])
