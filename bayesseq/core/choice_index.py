"""Building a `ChoiceIndex` from a family's atoms."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayesseq.core.choice import ChoiceIndex
from bayesseq.errors import ModelError, require_memory

REMEDY = "Check that the candidates are not an id column, and split the data into sessions or group rare ones."


class ChoiceIndexBuilder:
    """Collects atoms and grows the tree of patterns. Node 0 is the empty pattern."""

    def __init__(self, option_starts: np.ndarray, choice_set: np.ndarray) -> None:
        """Choices come in order of their sets. `table` holds the pattern of each option in each choice of its set."""
        self.option_starts, self.choice_starts = option_starts, np.searchsorted(choice_set, range(len(option_starts)))
        option_set = np.repeat(np.arange(len(option_starts) - 1), np.diff(option_starts))
        self.table_starts = np.append(0, np.diff(self.choice_starts)[option_set].cumsum())  # by option
        self.base = self.table_starts[:-1] - self.choice_starts[option_set]  # an option's place, less its choice
        require_memory(12 * self.table_starts[-1], "The table of choices by candidates", REMEDY)
        self.table = np.zeros(self.table_starts[-1], np.uint32)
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

    def add_entries(self, choices: np.ndarray, options: np.ndarray, atoms: np.ndarray) -> None:
        """Add an atom (or -1 for none) to each of these distinct pairs of a choice and an option."""
        places = self.base[options] + choices
        self.table[places] = self.extend(self.table[places].astype(np.int64), atoms)

    def pairs_at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The choices and the options of places in the table."""
        options = np.searchsorted(self.table_starts, places, side="right") - 1
        return places - self.base[options], options

    def extend(self, nodes: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        """The patterns that result from adding an atom (or -1 for none) to each of these."""
        grows, result = atoms >= 0, nodes.copy()
        child, pairs = pd.factorize(atoms[grows] * self.n_nodes + nodes[grows], sort=True)
        node_atoms, parents = np.divmod(pairs, self.n_nodes)
        self.parents.append(parents)
        self.node_atoms.append(node_atoms)
        result[grows] = self.n_nodes + child
        self.n_nodes += len(pairs)
        return result

    def finish(self, option_node: np.ndarray, chosen_option: np.ndarray) -> ChoiceIndex:
        places = np.flatnonzero(self.table)
        if max(len(places), self.n_nodes) >= 2**32:
            raise ModelError("The model has over 4 billion statistics that are not zero. Use fewer terms or sessions.")
        starts_run = np.append(np.diff(places, prepend=-2) != 1, True)
        starts_run[np.searchsorted(places, self.table_starts)] = True
        entry_starts = np.flatnonzero(starts_run)
        run_choice, run_option = self.pairs_at(places[entry_starts[:-1]])
        chosen_node = self.table[self.base[chosen_option] + np.arange(len(chosen_option))]
        atoms = sparse.vstack([*self.atoms, sparse.csr_array((0, 2**32))], format="csr")
        positions = {
            "atom_starts": atoms.indptr,
            "atom_coefficient": atoms.indices,
            "node_parent": np.concatenate(self.parents),
            "node_atom": np.concatenate(self.node_atoms),
            "option_starts": self.option_starts,
            "option_node": option_node,
            "choice_starts": self.choice_starts,
            "chosen_option": chosen_option,
            "chosen_node": chosen_node,
            "run_starts": np.searchsorted(run_option, self.option_starts),
            "run_option": run_option,
            "run_choice": run_choice,
            "entry_starts": entry_starts,
            "entry_node": self.table[places],
        }
        return ChoiceIndex(
            option_count=np.bincount(chosen_option, minlength=len(option_node)).astype(float),
            node_count=np.bincount(chosen_node, minlength=self.n_nodes).astype(float),
            atom_value=atoms.data.astype(float),
            atom_offset=np.concatenate([*self.offsets, []]),
            **{name: array.astype(np.uint32) for name, array in positions.items()},
        )
