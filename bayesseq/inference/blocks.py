"""Which parameters belong to few sessions. Given the others, those of different blocks of sessions are independent."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesseq.core.contract import Contract
from bayesseq.core.parameters import Parameter
from bayesseq.inference.curvature import LOOSE, SHARED

SMALL = 24  # up to this many parameters, blocks save nothing
MOST_WIDE, MOST_ELEMENTS = (
    1_000,
    3e7,
)  # of parameters that many sessions read, and of the curvature among them and the blocks


def session_blocks(model: Contract, parameters: Sequence[Parameter]) -> np.ndarray:
    """For each element of these parameters in turn, its block, or `SHARED`.

    Where even the best blocks leave too much to measure, all but the coefficients and scales are `LOOSE`.
    """
    size = sum(p.size for p in parameters)
    best, least_cost = np.full(size, SHARED), size
    if size <= SMALL:
        return best
    incidence, shared = _incidence(model, parameters)
    reach = np.where(shared, 0, np.diff(incidence.indptr))
    limits = np.unique(reach[reach > 0])
    for limit in limits[np.unique(np.linspace(0, len(limits) - 1, min(len(limits), 6)).astype(int))]:
        local = (reach > 0) & (reach <= limit)
        links = incidence[np.flatnonzero(local)]
        component = connected_components(sparse.block_array([[None, links.T], [links, None]]), directed=False)[1]
        block = np.full(size, SHARED)
        block[local] = component[links.indices[links.indptr[:-1]]]
        # A Hessian costs a pair of gradients for each shared element, and for each place in the largest block.
        if (cost := (~local).sum() + np.bincount(block[local]).max()) < least_cost:
            best, least_cost = block, cost
    n_wide, sizes = ((best == SHARED) & ~shared).sum(), np.bincount(best[best >= 0])
    padded = (sizes > 0).sum() * sizes.max(initial=0)
    too_large = n_wide > MOST_WIDE or padded * (sizes.max(initial=0) + n_wide) > MOST_ELEMENTS
    return np.where(shared, SHARED, LOOSE) if too_large else best


def _incidence(model: Contract, parameters: Sequence[Parameter]) -> tuple[sparse.csr_array, np.ndarray]:
    """Which sessions read each element, and whether an element must be shared."""
    matrices, shared = [], []
    for p in parameters:
        elements, sessions = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for argument in model.arguments:
            if (picks := argument.picks.get(p.name)) is not None:
                elements.append(picks[picks >= 0])
                sessions.append(np.broadcast_to(argument.session, picks.shape)[picks >= 0])
        element, session = np.concatenate(elements), np.concatenate(sessions)
        everywhere = np.full(p.size, p.name == "beta" or p.role == "scale" or p.support in ("simplex", "correlation"))
        everywhere[element[session < 0]] = True
        pairs = (element[session >= 0], session[session >= 0])
        matrix = sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=(p.size, model.data.n_sessions))
        if p.contrasts is not None and not p.integrated:  # a set is reported centred, so it stays together
            members = sparse.csr_array((np.ones(p.size), (np.arange(p.size), p.contrasts + 1)))
            matrix = sparse.csr_array(members @ (members.T @ matrix))
        matrices.append(matrix)
        shared.append(everywhere)
    return sparse.vstack(matrices, format="csr"), np.concatenate(shared)
