"""Building a `ChoiceIndex` from a family's atoms."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayesseq.core.choice import ChoiceIndex
from bayesseq.errors import ModelError


def distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct rows, in order of appearance, and one row of each."""
    kind, n_kinds = np.zeros(len(matrix), np.int64), 1
    for column in matrix.T:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kind, kinds = pd.factorize(kind * len(values) + codes)
        n_kinds = len(kinds)
    example = np.zeros(n_kinds if len(matrix) else 0, np.int64)
    example[kind] = np.arange(len(matrix))
    return kind, example


class ChoiceIndexBuilder:
    """Collects atoms and grows the tree of patterns. Node 0 is the empty pattern."""

    def __init__(self) -> None:
        self.atoms: list[sparse.csr_array] = []
        self.offsets: list[np.ndarray] = []
        self.parents, self.node_atoms = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        self.n_atoms, self.n_nodes = 0, 1

    def add_atoms(self, values: np.ndarray, coefficients: np.ndarray, offset: float = 0.0) -> np.ndarray:
        """An atom for each row of `values`, whose elements multiply the flattened coefficients at `coefficients`.

        Returns their numbers, with -1 for an atom that adds nothing.
        """
        filled = values != 0
        starts = np.append(0, filled.sum(axis=1).cumsum())
        columns = np.broadcast_to(coefficients, values.shape)[filled]
        self.atoms.append(sparse.csr_array((values[filled], columns, starts), shape=(len(values), 2**32)))
        self.offsets.append(np.full(len(values), offset))
        numbers = self.n_atoms + np.arange(len(values))
        self.n_atoms += len(values)
        return np.where(filled.any(axis=1) | (offset != 0), numbers, -1)

    def extend(self, nodes: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        """The patterns that result from adding an atom (or -1 for none) to each of these."""
        grows, result = atoms >= 0, nodes.copy()
        child, pairs = pd.factorize(nodes[grows] * self.n_atoms + atoms[grows])
        parents, node_atoms = np.divmod(pairs, max(self.n_atoms, 1))
        self.parents.append(parents)
        self.node_atoms.append(node_atoms)
        result[grows] = self.n_nodes + child
        self.n_nodes += len(pairs)
        return result

    def finish(
        self,
        *,
        option_starts: np.ndarray,
        option_node: np.ndarray,
        chosen_option: np.ndarray,
        entry_unit: np.ndarray,
        entry_option: np.ndarray,
        entry_node: np.ndarray,
    ) -> ChoiceIndex:
        """Units come in order of their sets. Entries, at most one for a unit and option, come in any order."""
        used = entry_node > 0
        entry_unit, entry_option, entry_node = entry_unit[used], entry_option[used], entry_node[used]
        if max(len(entry_node), self.n_nodes) >= 2**32:
            raise ModelError("The model has over 4 billion statistics that are not zero. Use fewer terms or sessions.")
        chosen_node = np.zeros(len(chosen_option), np.int64)
        is_chosen = entry_option == chosen_option[entry_unit]
        chosen_node[entry_unit[is_chosen]] = entry_node[is_chosen]
        order = np.argsort(entry_option * len(chosen_option) + entry_unit)
        option, unit = entry_option[order], entry_unit[order]
        runs = np.flatnonzero((np.diff(option, prepend=-1) != 0) | (np.diff(unit, prepend=-2) != 1))
        choice_set = np.searchsorted(option_starts, chosen_option, side="right") - 1
        atoms = sparse.vstack([*self.atoms, sparse.csr_array((0, 2**32))], format="csr")
        positions = {
            "atom_starts": atoms.indptr,
            "atom_coefficient": atoms.indices,
            "node_parent": np.concatenate(self.parents),
            "node_atom": np.concatenate(self.node_atoms),
            "option_starts": option_starts,
            "option_node": option_node,
            "choice_starts": np.searchsorted(choice_set, np.arange(len(option_starts))),
            "chosen_option": chosen_option,
            "chosen_node": chosen_node,
            "run_starts": np.searchsorted(option[runs], option_starts),
            "run_option": option[runs],
            "run_choice": unit[runs],
            "entry_starts": np.append(runs, len(order)),
            "entry_node": entry_node[order],
        }
        return ChoiceIndex(
            atom_value=atoms.data.astype(float),
            atom_offset=np.concatenate([*self.offsets, []]),
            **{name: array.astype(np.uint32) for name, array in positions.items()},
        )
