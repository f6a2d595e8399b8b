"""Exact answers for small systems: transition matrices, and sums over all states."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.arguments.args import read_args
from fastmh.compiler.user import args_for
from fastmh.core.accept import probability, rule_named
from fastmh.inputs import finite_array, positive_number
from fastmh.labels import by_label
from fastmh.memory import refusing_memory_errors, require_memory
from fastmh.models.finite import Finite, state_labels, stochastic_matrix
from fastmh.models.infer import Probe
from fastmh.models.spins import Spins
from fastmh.temperatures import temperature_array

MOST_DENSE = 4096
MOST_STATES_LOG2 = 27
NEGLIGIBLE = 700  # in units of T: a weight that is about to underflow
# Cycles whose probabilities, one way and the other, differ by less than this count as reversible.
REVERSIBLE = 1e-9
FEWER_STATES = "use fewer states, or a sparse matrix"


@refusing_memory_errors(FEWER_STATES)
def transition_matrix(model: Finite, temperature: float = 1.0, acceptance: str = "metropolis") -> Any:
    """The matrix P of one step: Q(x, y) times the acceptance off the diagonal, and the rest on it.

    Returns
    -------
    ndarray
        Or a `scipy.sparse.csr_array`, for a model with a proposal matrix and more than 4096 states.

    Examples
    --------
    >>> transition_matrix(Finite.from_weights([1, 4]))
    array([[0.5  , 0.5  ],
           [0.125, 0.875]])
    """
    from scipy import sparse

    if not isinstance(model, Finite):
        raise ValueError(f"model={model!r:.80} must be a fastmh.models.Finite")
    temperature, rule, size = positive_number("temperature", temperature), rule_named(acceptance), model.size

    def accepted(old: np.ndarray, new: np.ndarray, log_ratio: Any) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            return probability(np.where(new < np.inf, (new - old) / temperature - log_ratio, np.inf), rule)

    energies, proposal = model.energies, model.proposal
    if proposal is None:
        require_memory(32 * size**2, f"the matrix of {size} states", "give the model a sparse proposal")
        matrix = accepted(energies[:, None], energies, 0.0) / size
        np.fill_diagonal(matrix, 0)
        np.fill_diagonal(matrix, 1 - matrix.sum(axis=1))
        return matrix
    moves, entries = proposal.copy(), proposal.tocoo()
    moves.data *= accepted(energies[entries.row], energies[entries.col], model.log_ratios)
    # The rejections are summed, not left over from 1: rounding must not make a periodic chain lazy.
    matrix = (moves + sparse.diags_array((proposal - moves).sum(axis=1))).tocsr()
    return matrix if size > MOST_DENSE else matrix.toarray()


def _classes(matrix: Any) -> tuple[int, np.ndarray]:
    from scipy.sparse.csgraph import connected_components

    return connected_components(matrix, connection="strong")


@refusing_memory_errors(FEWER_STATES)
def is_irreducible(P: Any) -> bool:
    """Whether every state can reach every other. No state reaches a forbidden one.

    Examples
    --------
    >>> is_irreducible([[0, 1], [1, 0]]), is_irreducible([[1, 0], [0.5, 0.5]])
    (True, False)
    """
    return _classes(stochastic_matrix("P", P))[0] == 1


def _reversible_law(matrix: Any) -> np.ndarray | None:
    """The weights that balance an irreducible matrix in detail, if any do.

    Multiplying P(x, y)/P(y, x) along a tree keeps every digit, where a linear solve loses rare states.
    """
    from scipy.sparse.csgraph import breadth_first_order

    reverse = matrix.T.tocsr()
    if not (
        np.array_equal(matrix.indptr, reverse.indptr) and np.array_equal(matrix.indices, reverse.indices)
    ):
        return None
    rises = matrix.copy()
    rises.data = np.log(matrix.data) - np.log(reverse.data)
    parents = np.maximum(breadth_first_order(matrix, 0)[1], 0)
    logs = rises[parents, np.arange(len(parents))]
    while parents.any():
        logs, parents = logs + logs[parents], parents[parents]
    entries = rises.tocoo()
    if np.abs(logs[entries.col] - logs[entries.row] - entries.data).max() > REVERSIBLE:
        return None
    return np.exp(logs - logs.max())


def _solved_law(matrix: Any) -> np.ndarray:
    """The weights that balance an irreducible matrix, with the first set to 1."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    flows = matrix - sparse.diags_array(matrix.diagonal())
    system = (sparse.diags_array(flows.sum(axis=1)) - flows).T.tocsc()
    rest, inflow = system[1:, 1:], -system[1:, [0]].toarray().ravel()
    solved = spsolve(rest, inflow) if len(inflow) > MOST_DENSE else np.linalg.solve(rest.toarray(), inflow)
    return np.append(1.0, np.maximum(solved, 0))


@refusing_memory_errors(FEWER_STATES)
def stationary(P: Any) -> np.ndarray:
    """The law pi with pi P = pi. A matrix that has more than one is refused.

    Examples
    --------
    >>> stationary([[0.5, 0.5], [0.125, 0.875]])
    array([0.2, 0.8])
    """
    matrix = stochastic_matrix("P", P)
    (count, labels), entries = _classes(matrix), matrix.tocoo()
    origins = labels[entries.row]
    closed = np.setdiff1d(np.arange(count), origins[origins != labels[entries.col]])
    if len(closed) > 1:
        raise ValueError(
            f"P is reducible, with {len(closed)} closed classes: its stationary law is not unique"
        )
    recurrent = np.flatnonzero(labels == closed[0])
    within = matrix[recurrent][:, recurrent].sorted_indices()
    weights = _reversible_law(within)
    law = np.zeros(len(labels))
    law[recurrent] = _solved_law(within) if weights is None else weights
    return law / law.sum()


@refusing_memory_errors(FEWER_STATES)
def detailed_balance_error(P: Any, pi: Any) -> float:
    """The largest |pi(x) P(x, y) - pi(y) P(y, x)|.

    Examples
    --------
    >>> detailed_balance_error([[0.5, 0.5], [0.125, 0.875]], [0.5, 0.5])
    0.1875
    """
    pi = by_label("pi", pi, state_labels(P) or state_labels(pi))
    matrix, law = stochastic_matrix("P", P), finite_array("pi", pi)
    if law.shape != matrix.shape[:1]:
        raise ValueError(f"pi has shape {law.shape}, but P has {matrix.shape[0]} states")
    flows = (matrix * law[:, None]).tocsr()
    return float(abs(flows - flows.T).max())


def _ends_of_spectrum(matrix: Any) -> np.ndarray:
    """The two highest eigenvalues of a large symmetric matrix, and the lowest if it could matter."""
    from scipy.sparse.linalg import eigsh

    start = np.random.default_rng(0).normal(size=matrix.shape[0])

    def nearest(count: int, end: float, tolerance: float) -> np.ndarray:
        return eigsh(
            matrix, count, sigma=end * (1 + 1e-10), v0=start, tol=tolerance, return_eigenvectors=False
        )

    highest = nearest(2, 1, 1e-9)
    # Eigenvalues that crowd far from -1 are slow to tell apart, and there is then no need to.
    if 1 + nearest(1, -1, 0.01)[0] > 1.2 * (1 - highest.min()):
        return highest
    return np.append(highest, nearest(1, -1, 1e-9))


@refusing_memory_errors(FEWER_STATES)
def spectral_gap(P: Any) -> float:
    """1 minus the second largest modulus of an eigenvalue. It is 0 for a periodic or disconnected chain.

    Examples
    --------
    >>> round(spectral_gap([[0.5, 0.5], [0.125, 0.875]]), 12)
    0.625
    """
    from scipy.sparse.linalg import eigs

    matrix = stochastic_matrix("P", P)
    count, size = _classes(matrix)[0], matrix.shape[0]
    # A reversible matrix has the eigenvalues of a symmetric one, and those are well conditioned.
    reversible = count == 1 and _reversible_law(matrix) is not None
    if reversible:
        matrix = matrix.sqrt() * matrix.T.sqrt()
    if size <= MOST_DENSE:
        require_memory(24 * size**2, f"the eigenvalues of {size} states", "use fewer states")
        values = (np.linalg.eigvalsh if reversible else np.linalg.eigvals)(matrix.toarray())
    elif reversible:
        values = _ends_of_spectrum(matrix)
    else:
        values = eigs(matrix, 2, return_eigenvectors=False)
    return float(np.clip(1 - np.sort(np.append(np.abs(values), 0))[-2], 0, 1))


@dataclass(frozen=True)
class Enumeration:
    """Exact averages: numbers, or arrays over the temperatures.

    Attributes
    ----------
    log_partition
        ln Z, where Z is the sum of exp(-E/T).
    energy
        The mean total energy.
    specific_heat
        Var(E)/(N T^2), with N the number of sites, and 1 for `Finite`.
    """

    log_partition: Any
    energy: Any
    specific_heat: Any


def _term_table(term: Any, spins: int, values: np.ndarray, data: Any, index: int, args: Any) -> np.ndarray:
    """The energy of one bond or site, for all values of its spins."""
    last = () if data is None else (data[index] if np.ndim(data) else data,)
    args = args_for(term, spins + len(last), args)
    require_memory(64 * len(values) ** spins, f"the table of {len(values)} values of a spin", "use fewer")
    table = [term(*each, *args, *last) for each in itertools.product(values, repeat=spins)]
    return np.array(table, float).reshape((len(values),) * spins)


def _spin_energies(model: Spins, args: tuple[Any, ...]) -> np.ndarray:
    """The energy of every state, built up a site at a time."""
    if not model.discrete:
        raise ValueError(f"{model!r} has continuous spins, whose states cannot be enumerated")
    q = len(model.values)
    if model.size * math.log2(q) > MOST_STATES_LOG2:
        raise ValueError(
            f"{model!r} has {q}**{model.size} states; enumerate takes up to 2**{MOST_STATES_LOG2}"
        )
    require_memory(12 * q**model.size, f"the states of {model!r}", "use a smaller lattice")
    Probe(model, args).require_energy_of_terms()
    values, bonds = model.values.astype(np.int64 if model.dtype.kind == "i" else float), model.lattice.bonds
    energies = np.zeros(1)
    for site in range(model.size):
        own = _term_table(model.site, 1, values, model.site_data, site, args) if model.site else np.zeros(q)
        energies = np.add.outer(own, energies).reshape(-1)
        for bond in np.flatnonzero(bonds.max(axis=1) == site).tolist():
            table = _term_table(model.bond, 2, values, model.bond_data, bond, args)
            by_spins = energies.reshape(q, -1, q, q ** int(bonds[bond].min()))
            by_spins += (table if bonds[bond, 0] == site else table.T)[:, None, :, None]
    return energies


def _moments(energies: np.ndarray, temperature: float) -> tuple[float, float, float]:
    """ln Z, <E> and Var(E)/T^2, in pieces so that no second copy of the energies is made."""
    lowest, pieces = energies.min(), np.array_split(energies, 1 + energies.size // 2**16)
    sums = np.zeros(3)
    for piece in pieces:
        excess = (piece - lowest) / temperature
        excess = excess[excess < NEGLIGIBLE]
        weights = np.exp(-excess)
        sums += weights.sum(), (weights * excess).sum(), (weights * excess**2).sum()
    mean = sums[1] / sums[0]
    return math.log(sums[0]) - lowest / temperature, lowest + temperature * mean, sums[2] / sums[0] - mean**2


@refusing_memory_errors(FEWER_STATES)
def enumerate(model: Any, temperature: Any = 1.0, *, args: Any = ()) -> Enumeration:
    """Sum over every state of a `Finite` model, or of a discrete spin model with up to 2**27 states.

    `temperature` is a number or a sequence, and `args` are as for `sample`.

    Examples
    --------
    >>> from fastmh import lattices, models
    >>> round(enumerate(models.Ising(lattices.square(4)), 2.0).energy / 16, 6)
    -1.75538
    """
    temperatures = temperature_array(temperature)
    if isinstance(model, Finite):
        energies, sites = model.energies, 1
    elif isinstance(model, Spins):
        energies, sites = _spin_energies(model, read_args(args, model)), model.size
    else:
        raise ValueError(f"model={model!r:.80} must be Finite, or a spin model with a list of values")
    if not np.isfinite(lowest := energies.min()):
        raise ValueError(f"{model!r} has an energy of {lowest}, so its partition function is not defined")
    found = np.array([_moments(energies, each) for each in temperatures]).T / [[1], [1], [sites]]
    return Enumeration(*(found if np.ndim(temperature) else found[:, 0].tolist()))
