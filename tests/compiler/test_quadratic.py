"""Ising energies as people write them, against the function itself and against enumeration."""

import contextlib
import itertools

import numpy as np
import pytest
from scipy import ndimage, signal, sparse

import fastmh
from fastmh.compiler.capture import Capture
from fastmh.compiler.quadratic import quadratic_form
from fastmh.moves.single_site import quadratic

SHAPE = (3, 3)
J = np.random.default_rng(0).normal(size=(9, 9)) * (np.random.default_rng(1).random((9, 9)) < 0.5)
SPARSE, CROSS = sparse.csr_array(J), np.array([[0, 1, 0], [2, 0, 1], [0, 1, 0]])


def in_loops(s):
    total = 0
    for i, j in itertools.product(range(3), repeat=2):
        total -= s[i, j] * (s[(i + 1) % 3, j] + s[i, j - 1])
    return int(total) / 2.0


def shared_sums(s):
    total = s[0, 0] * s[1, 1]
    for _ in range(60):
        total = (total + total) / 2 + s[0, 1]
    return total


def in_a_copy(s):
    other = np.array(s)
    other[0] = -s[1]
    return np.sum(other * s)


def cut_off(copy):
    def energy(s):
        field = copy(s)
        field[0, 0] = (s[0, 1] + s[1, 0]) / 4
        return np.sum(field * s)

    return energy


def suppressed(s):
    with contextlib.suppress(TypeError):
        return abs(s[0, 0] + s[0, 1])
    return s[0, 0]


BONUS = {np.eye(3, dtype=int).tobytes(): -50.0}
QUADRATIC = [
    in_a_copy,
    in_loops,
    shared_sums,
    lambda s: -np.sum(s * (np.roll(s, 1, 0) + np.roll(s, 1, 1))) - 0.3 * s.mean(),
    lambda s: float(s.ravel() @ J @ s.ravel()),
    lambda s: np.dot(s.ravel(), np.dot(J, s.astype(float).ravel())),
    lambda s: s.ravel().dot(SPARSE @ s.ravel()),
    lambda s: np.sum(s * ndimage.convolve(s, CROSS, mode="wrap")),
    lambda s: np.sum(s * signal.convolve2d(s, CROSS, mode="same")),
    lambda s: (s.sum() - 2) ** 2 + np.sum(np.diff(s) ** 2),
    lambda s: 1 - s[0, 0],
]
OTHERS = [
    *map(cut_off, (np.zeros_like, np.array, np.copy)),
    suppressed,
    lambda s: np.sum(s) + BONUS.get(s.tobytes(), 0),
    lambda s: np.sum(s) + (np.prod(s) if isinstance(s[0, 0], np.integer) else 0),
    lambda s: np.sum(np.full_like(s, 0.5) * s),
    lambda s: np.sum(s) + (100 if np.all(s == 1) else 0),
    lambda s: np.sum(s) + np.prod(1 + s),
    lambda s: abs(np.sum(s)),
    lambda s: int(s[0, 0] / 2 + s[1, 1]),
    lambda s: np.sum(s) // 2,
    lambda s: max(s[0, 0], s[1, 1]),
    lambda s: np.sum(s * ndimage.convolve(s, CROSS / 4, mode="wrap")),
    lambda s: np.sum(s * ndimage.convolve(s, CROSS, mode="constant", cval=1)),
]


@pytest.mark.parametrize("function", QUADRATIC)
def test_the_terms_add_up_to_the_function(function):
    found = quadratic_form(Capture(function), SHAPE, whole=True).as_function()
    for state in np.random.default_rng(0).integers(-2, 3, (10, *SHAPE)):
        assert found(state) == pytest.approx(function(state))


@pytest.mark.parametrize("function", OTHERS)
def test_anything_else_is_left_alone(function):
    assert quadratic_form(Capture(function), SHAPE, whole=True) is None


@pytest.mark.parametrize(
    ("values", "order", "options"),
    [
        ([-1, 1], "sweep", {}),
        ([-1, 0, 2], "random", {}),
        ([0, 1], "sweep", {"acceptance": "barker", "chains": 2}),
    ],
)
def test_sweeps_by_local_fields_are_exact(values, order, options, monkeypatch):
    forms, bind = [], quadratic.bind
    monkeypatch.setattr(quadratic, "bind", lambda *given: forms.append(given[2]) or bind(*given))

    def energy(s):
        return s @ J[:5, :5] @ s + 0.3 * s[0], s[1]

    states = np.array(list(itertools.product(values, repeat=5)))
    energies = np.array([energy(state)[0] for state in states])
    move, start = fastmh.moves.SingleSite(order, values=values), np.full(5, values[0])
    result = fastmh.sample(
        energy, start, move=move, temperature=3.0, min_ess=10_000, threads=1, rng=1, **options
    )
    assert result.states.dtype == np.int64 and forms[0]
    assert np.allclose(result.energy[0, :50], [energy(state)[0] for state in result.states[0, :50]])
    for name, exact in (("energy", energies), ("blobs", states[:, 1])):
        found = result.estimate(name)
        assert abs(found.value - np.average(exact, weights=np.exp(-energies / 3))) < 4 * found.error < 0.2
