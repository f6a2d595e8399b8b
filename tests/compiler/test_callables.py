"""Whatever form a user's function takes, it compiles and gives Python's values."""

import collections
import dataclasses
import functools
import math
import types
from math import cos

import numba
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy import zeros

import fastmh
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.compile import Compiled
from tests.compiler.routes import compile_by, values

STIFFNESS, COUNT = 2.5, 4
CENTRES = np.array([0.5, -1.0, 2.0, 0.0])
SETTINGS = {"k": 1.5, "centres": CENTRES, "inner": {"power": 2}}
SCRATCH = np.zeros(4)
WEIGHTS = [1.0, 2, 0.5, 3.0]
BONDS, MATRIX = [(0, 1), (1, 3)], np.arange(16.0).reshape(4, 4).tolist()
LAPLACIAN = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(4, 4))
Pair = collections.namedtuple("Pair", "k centres")


def helper(u, k=STIFFNESS):
    return k * u * u


def nested(x):
    return helper(x[0]) + helper(x[1], k=3.0) + helper(k=0.5, u=x[2] - x[3])


@numba.njit
def jitted(x):
    return STIFFNESS * np.sum((x - CENTRES) ** 2)


def closure(k, centres):
    return lambda x: k * np.sum((x - centres) ** 2)


def spring(x, k, centres):
    return k * np.sum((x - centres) ** 2)


@dataclasses.dataclass
class Trap:
    k: float
    centres: np.ndarray

    @property
    def twice(self):
        return 2 * self.k

    def shifted(self, x):
        return x - self.centres

    def energy(self, x):
        return self.twice * np.sum(self.shifted(x) ** 2)

    def __call__(self, x):
        return self.energy(x) + 1


def with_scratch(x):
    work = zeros(COUNT)
    for i in range(COUNT):
        work[i] = cos(x[i]) * WEIGHTS[i]
    return work.sum()


def with_shared_scratch(x):
    SCRATCH[:] = x - CENTRES
    return SCRATCH @ SCRATCH


def changes_its_argument(x):
    x -= CENTRES
    x[0] *= 2
    return np.dot(x, x)


def branchy(x):
    if x[0] > 1.5 or not -3 < x[1] < 3:
        return np.inf
    total = 0.0
    for i in range(x.size):
        if x[i] > 0:
            total += math.sqrt(x[i])
        elif x[i] > -1:
            total -= x[i]
        else:
            total += max(x[i] ** 2, 2.0) if x[i - 1] < 0 else 1
    return total


def imports_for_itself(x):
    import math

    from numpy import zeros

    work = zeros(2)
    work[0] = math.cosh(x[0])
    return work.sum()


def over_bonds(x):
    total = x @ np.asarray(MATRIX) @ x
    for i, j in BONDS:
        total += MATRIX[i][j] * x[i] * x[j]
    return total


def variadic(x, *more):
    return spring(x, *more)


TRAP = Trap(0.7, CENTRES)
FUNCTIONS = {
    "nested helpers": (nested, ()),
    "njit": (jitted, ()),
    "calls njit": (lambda x: jitted(x) + 1, ()),
    "closure": (closure(3, CENTRES[::-1]), ()),
    "args": (spring, (2, CENTRES.astype(np.float32))),
    "variadic": (variadic, (2.0, np.arange(4))),
    "partial": (functools.partial(spring, k=1.5, centres=CENTRES), ()),
    "bound method": (TRAP.energy, ()),
    "callable object": (TRAP, ()),
    "object in args": (lambda x, trap: trap.k * x[0] + trap.energy(x), (TRAP,)),
    "dict": (lambda x: SETTINGS["k"] * np.sum((x - SETTINGS["centres"]) ** SETTINGS["inner"]["power"]), ()),
    "dict in args": (lambda x, p: spring(x, p["k"], p["centres"]), (SETTINGS,)),
    "named tuple": (lambda x, p: spring(x, p.k, p[1]), (Pair(2.0, CENTRES),)),
    "namespace": (lambda x, p: p.k * x[0] ** 2, (types.SimpleNamespace(k=2.0),)),
    "default array": (lambda x, centres=CENTRES: np.linalg.norm(x - centres), ()),
    "scratch": (with_scratch, ()),
    "shared scratch": (with_shared_scratch, ()),
    "changes its argument": (changes_its_argument, ()),
    "branches": (branchy, ()),
    "masks": (lambda x: np.where(x > 0, x, 0.5 * x**2).sum() + np.sum(x > 1) + np.any(x < -1), ()),
    "statistics": (lambda x: np.mean(x) + x.var() + np.max(x) + np.abs(np.cumsum(x)).min(), ()),
    "matrices": (lambda x: np.trace(np.outer(x, x) @ np.eye(4)) + np.sum(x.reshape(2, 2).T[0]), ()),
    "comprehension": (lambda x: sum([WEIGHTS[i] * x[i] ** 2 for i in range(len(x))]), ()),
    "nested lists": (over_bonds, ()),
    "ufunc": (np.sum, ()),
    "no source": (eval("lambda x: x[0] ** 2 if x[1] > 0 else abs(x[2]) % 1.5"), ()),
}
STATES = np.random.default_rng(0).normal(size=(8, 4)) * 1.5


@pytest.mark.parametrize("route", ["recorded", "numba"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiles_and_agrees(name, route):
    function, args = FUNCTIONS[name]
    expected = [getattr(function, "py_func", function)(state.copy(), *args) for state in STATES]
    np.testing.assert_allclose(values(compile_by(route, function, STATES[0], args), STATES), expected, 1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (
            scipy.special.gammaln(1 + x[0] ** 2) + scipy.special.erf(x).sum() + scipy.special.expit(x[1])
        ),
        imports_for_itself,
        lambda x: x @ (LAPLACIAN @ x) - scipy.special.logsumexp([x[0], -x[1], 0.0]),
        lambda x: np.einsum("i,j,ij", x, x, np.arange(16.0).reshape(4, 4)),
        lambda x: float(np.sum(np.asarray(x, dtype=float) ** 2)) + sum(v**2 for v in x),
        lambda x: x @ np.linalg.inv(np.diag(CENTRES + 2)) @ x,
        lambda x: np.clip(x, -1, 1).sum() + np.polyval(CENTRES, x[0]) + np.exp(np.array([x[0], 1.0])).sum(),
        lambda x: np.sum(np.concatenate(([0.0], x, [1.0]))[1:] * np.pad(x, (1, 0))) + np.sum([x[0], x[1]]),
    ],
)
def test_records_what_numba_would_refuse(function):
    expected = [function(state) for state in STATES]
    np.testing.assert_allclose(values(compile_by("recorded", function, STATES[0]), STATES), expected, 1e-12)


@pytest.mark.parametrize(
    "start", [0.5, 0, np.float32(0.5), [[0.5, 1], [2, 3]], np.ones((3, 4), np.float32)[:, ::2]]
)
def test_the_function_sees_the_shape_of_the_start(start):
    shape = np.shape(start)

    def energy(x):
        return np.sum(x**2) if np.shape(x) == shape else np.nan

    result = fastmh.sample(energy, start, draws=5, warmup=0, chains=3, rng=1)
    assert result.states.shape == (3, 5, *np.shape(start))
    np.testing.assert_allclose(result.energy, (result.states**2).reshape(3, 5, -1).sum(2))


def rotated(x):
    """An index that depends on the state sends a function to numba's route."""
    for i in range(4):
        SCRATCH[(i + int(x[0] * 9)) % 4] = x[i]
    return np.sum(SCRATCH**2)


def test_threads_do_not_share_a_scratch_array():
    result = fastmh.sample(rotated, np.zeros(4), draws=200, thin=500, warmup=0, threads=2, rng=1)
    assert result.info["route"] == "numba"
    np.testing.assert_allclose(result.energy, (result.states**2).sum(2))


def forgets_to_return(x):
    if x[0] < 3:
        return x[0] ** 2


def test_a_missing_return_is_not_filled_in():
    with pytest.raises(TypeError):
        fastmh.sample(forgets_to_return, np.zeros(1), temperature=100, draws=100, rng=1)


def gathers_masks(x):
    beyond = np.zeros_like(x > 3)
    beyond += x > 3
    beyond += x > 4
    return beyond.sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.remainder(x[0] + 1, 5.0),
        lambda x: math.hypot(x[0], x[1], x[2]),
        lambda x: np.nan_to_num(np.log(3 - x), nan=50.0).sum() + np.nan_to_num(np.sqrt(3 - x[0])),
        lambda x: np.sum((x > 3) * (x < 5) + (x > 4)),
        lambda x: np.sum((x > 3) + (CENTRES > 0)),
        lambda x: np.sum(np.where(x > 3, True, False) + np.maximum(x > 4, x < -4)),
        gathers_masks,
    ],
)
def test_agrees_far_from_where_it_was_checked(function):
    compiled = Compiled("f", function, (), [(np.full(4, 0.5),)], 8)
    expected = [call_quietly(function, (state,)) for state in 4 * STATES]
    np.testing.assert_allclose(values(compiled, 4 * STATES), expected, 1e-12)


@pytest.mark.parametrize("wrap", [lambda function: function, numba.njit], ids=["plain", "njit"])
def test_views_of_one_array_stay_joined(wrap):
    path = np.zeros(5)
    interior, action = path[1:-1], wrap(lambda path: np.sum(np.diff(path) ** 2))

    def energy(x):
        interior[:] = x
        return action(path)

    with pytest.warns(fastmh.SlowPathWarning, match="another view"):
        result = fastmh.sample(energy, np.zeros(3), draws=20, warmup=20, rng=1)
    np.testing.assert_allclose(result.energy[0], [energy(state) for state in result.states[0]])
