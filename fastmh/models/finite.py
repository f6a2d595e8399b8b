"""The textbook chain: numbered states and a proposal matrix."""

import functools
from typing import Any

import numpy as np

from fastmh.inputs import numeric_array
from fastmh.labels import axis_labels, by_label, label_order, says_nothing
from fastmh.lattices.frozen import read_only
from fastmh.memory import require_memory
from fastmh.models.base import Model
from fastmh.models.couplings import square_table

# Loose enough for rows that were normalised in single precision.
ROW_TOLERANCE = 1e-6
ROUNDING = 1e-12


def state_labels(values: Any) -> list[Any] | None:
    """The labels of a table's rows, in the order of the states. Labels 0 to n - 1 are the states' numbers."""
    found = next(iter(axis_labels(values)), None)
    return (
        None if found is None else list(range(len(found))) if set(found) == set(range(len(found))) else found
    )


def _in_state_order(name: str, matrix: Any, labels: list[Any] | None = None) -> Any:
    """A labelled matrix as a plain one, in the order of `labels`, or else of its own rows."""
    matrix, names = square_table(name, matrix)
    if names is None:
        return matrix
    order = label_order(name, names, range(len(names)) if says_nothing(labels) else labels)
    return numeric_array(name, matrix)[order][:, order]


def stochastic_matrix(name: str, matrix: Any) -> Any:
    """A dense or sparse matrix of probabilities as a fresh CSR array, with no stored zeros."""
    from scipy import sparse

    matrix = _in_state_order(name, matrix)
    matrix = matrix if sparse.issparse(matrix) else numeric_array(name, matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
        raise ValueError(f"{name} has shape {matrix.shape}; it must be a square matrix")
    if matrix.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers; its entries must be probabilities")
    require_memory(32 * matrix.shape[0], f"the {matrix.shape[0]} rows of {name}", "use fewer states")
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    # A diagonal that is set to 1 minus the rest of its row may round to just below 0.
    matrix.data[(matrix.data < 0) & (matrix.data > -ROUNDING)] = 0
    matrix.eliminate_zeros()
    for value in matrix.data[~(matrix.data > 0)]:
        raise ValueError(f"{name} holds {value}; its entries must be probabilities")
    sums = matrix.sum(axis=1)
    for row in np.flatnonzero(~(np.abs(sums - 1) <= ROW_TOLERANCE)):
        raise ValueError(f"row {row} of {name} sums to {sums[row]}; every row must sum to 1")
    matrix.data /= np.repeat(sums, np.diff(matrix.indptr))
    return matrix


def _one_per_state(name: str, values: Any) -> np.ndarray:
    array = numeric_array(name, by_label(name, values, state_labels(values))).astype(float, copy=False)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}; give one number for each state")
    return array


class Finite(Model):
    """States 0, 1, ..., n - 1. A step proposes y from x with probability Q(x, y).

    Parameters
    ----------
    energies : array_like
        One per state. ``np.inf`` marks a forbidden state.
    proposal : array_like or sparse matrix, optional
        Q. Its rows sum to 1, and Q(x, y) > 0 exactly when Q(y, x) > 0. By default all n states are
        proposed equally, the present one included.

    Attributes
    ----------
    size : int
        The number of states.

    Examples
    --------
    >>> Finite([0.0, 1.5], proposal=[[0.1, 0.9], [0.5, 0.5]]).energy(1)
    1.5
    """

    _arrays = ("energies", "proposal", "log_ratios")

    def __init__(self, energies: Any, proposal: Any = None) -> None:
        self.energies = _one_per_state("energies", energies)
        self.size = len(self.energies)
        for state in np.flatnonzero(~(self.energies > -np.inf)):
            raise ValueError(f"energies[{state}] is {self.energies[state]}; np.inf marks a forbidden state")
        if np.isinf(self.energies).all():
            raise ValueError("every state is forbidden: its energy is inf, or its weight 0")
        self.proposal = None if proposal is None else self._checked(proposal, state_labels(energies))

    @classmethod
    def from_weights(cls, weights: Any, proposal: Any = None) -> "Finite":
        """The model with energies -log(weights). Weights need not be normalised, and 0 is forbidden.

        Examples
        --------
        >>> Finite.from_weights([1, 0, 4]).energy(1)
        inf
        """
        if proposal is not None:
            proposal = _in_state_order("proposal", proposal, state_labels(weights))
        weights = _one_per_state("weights", weights)
        for state in np.flatnonzero(~((weights >= 0) & (weights < np.inf))):
            raise ValueError(f"weights[{state}] is {weights[state]}; weights must be finite and not negative")
        with np.errstate(divide="ignore"):
            return cls(0.0 - np.log(weights), proposal)

    def _checked(self, proposal: Any, labels: list[Any] | None) -> Any:
        matrix = stochastic_matrix("proposal", _in_state_order("proposal", proposal, labels))
        if matrix.shape[0] != self.size:
            raise ValueError(f"proposal has shape {matrix.shape}, but there are {self.size} states")
        possible = matrix.astype(bool)
        for x, y in zip(*(possible > possible.T).nonzero(), strict=True):
            raise ValueError(
                f"proposal allows the move {x} -> {y} but not its reverse; "
                "Q(x, y) must be positive exactly when Q(y, x) is"
            )
        return read_only(matrix)

    def index(self, state: Any, name: str = "state") -> int:
        """The state as an integer, or a refusal."""
        array = numeric_array(name, state)
        if array.size != 1 or not (0 <= array.item() < self.size and array.item() % 1 == 0):
            raise ValueError(f"{name}={state!r:.80} must be a whole number from 0 to {self.size - 1}")
        return int(array.item())

    def energy(self, state: Any) -> float:
        return float(self.energies[self.index(state)])

    @functools.cached_property
    def log_ratios(self) -> np.ndarray:
        """log Q(y, x) - log Q(x, y), for each stored entry of `proposal`."""
        assert self.proposal is not None
        return read_only(np.log(self.proposal.T.tocsr().data) - np.log(self.proposal.data))

    @functools.cached_property
    def separated_pair(self) -> tuple[int, int] | None:
        """Two allowed states that no path through allowed states joins, if there are such."""
        if self.proposal is None:
            return None
        from scipy.sparse.csgraph import connected_components

        allowed = np.flatnonzero(np.isfinite(self.energies))
        labels = connected_components(self.proposal[allowed][:, allowed], directed=False)[1]
        apart = allowed[labels != labels[0]]
        return (int(allowed[0]), int(apart[0])) if apart.size else None

    def __repr__(self) -> str:
        return f"Finite({self.size} states)"
