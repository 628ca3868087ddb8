"""From a model whose latent path is filtered out to the one that has it, as its last coordinates.

The path's own change of variables (`core.process`) has made those coordinates about standard normal already.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from bayesseq.inference.curvature import Root
from bayesseq.inference.point import Point
from bayesseq.inference.transport import Transport


def extended_transport(transport: Transport, size: int) -> Transport:
    old = transport.whitening
    more = (0, size - len(old.centre))
    new = old._replace(centre=np.pad(old.centre, more), spread=np.pad(old.spread, more, constant_values=1.0))
    return replace(transport, whitening=new)


@dataclass(frozen=True)
class _ExtendedRoot(Root):
    """Its columns give each element's standard error, though not the covariances within the path."""

    spread: np.ndarray = field(kw_only=True)

    def columns(self) -> Iterator[np.ndarray]:
        for column in super().columns():
            yield np.pad(column, (0, len(self.spread)))
        yield np.pad(self.spread, (self.layout.size, 0))


def extended_point(point: Point, centre: np.ndarray, spread: np.ndarray) -> Point:
    """`centre` holds the path's coordinates, and adding `spread` to them moves each element by its own sd."""
    return replace(
        point,
        position=np.append(point.position, centre),
        root=point.root and _ExtendedRoot(**vars(point.root), spread=spread),
        on_boundary=np.pad(point.on_boundary, (0, len(centre))),
    )
