"""Dense couplings are read a piece at a time, and take little more memory than their matrix."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import fastmh
from fastmh.compiler.fingerprint import fingerprint
from fastmh.models import QUBO, Ising

pytestmark = pytest.mark.filterwarnings("ignore::fastmh.ConvergenceWarning")


def symmetric(size):
    matrix = np.random.default_rng(0).normal(size=(size, size))
    return matrix + matrix.T


@pytest.mark.parametrize("make", [Ising.from_couplings, QUBO])
@pytest.mark.parametrize("form", [np.asarray, np.tril, np.rint, np.asfortranarray, np.float32])
def test_a_dense_matrix_is_read_as_a_sparse_one_is(make, form):
    matrix = form(symmetric(300))
    assert fingerprint(make(matrix)) == fingerprint(make(scipy.sparse.coo_array(matrix)))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "holds nan"), (7.0, r"J\[298, 299\]")])
def test_the_last_piece_is_checked_too(value, message):
    matrix = symmetric(300)
    matrix[299, 298] = value
    with pytest.raises(ValueError, match=message):
        Ising.from_couplings(matrix)


@pytest.mark.parametrize(
    ("make", "energy"),
    [
        (Ising.from_couplings, lambda M, s: -(s @ M @ s + M.trace()) / 2),
        (lambda M: Ising.from_couplings(M, h=0.5), lambda M, s: -(s @ M @ s + M.trace() + s.sum()) / 2),
        (QUBO, lambda M, x: x @ M @ x),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, np.sign])
def test_memory_and_energies(make, energy, form):
    def run(matrix):
        found = fastmh.anneal(make(matrix), steps=3, chains=2, rng=1)
        result = fastmh.sample(make(matrix), draws=2, warmup=1, chains=2, rng=1)
        assert found.best_energy == pytest.approx(energy(matrix, found.best_state))
        assert found.energy[0] == pytest.approx(energy(matrix, found.final[0]))
        assert result.energy[0, -1] == pytest.approx(energy(matrix, result.final[0]))

    matrix = form(symmetric(1000))
    run(matrix)  # so that compiling is not counted
    tracemalloc.start()
    try:
        run(matrix)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * matrix.nbytes
