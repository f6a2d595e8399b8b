"""Operations on whole arrays: values, gradients and local terms agree with NumPy and with differences."""

import numpy as np
import pytest
import scipy.fft
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

import fastmh
from fastmh import lattices, models
from fastmh.compiler.capture import Capture
from fastmh.compiler.compile import Compiled
from fastmh.compiler.convexity import is_convex
from fastmh.compiler.trace import record
from tests.compiler.routes import compile_by, run_program, values

RNG = np.random.default_rng(0)
DATA, TALL, LABELS = RNG.normal(size=(60, 60)), RNG.normal(size=(301, 60)), RNG.integers(7, size=60)
PICKS, GRID = RNG.integers(60, size=150), np.linspace(0, 3, 19)


def in_python(function, states):
    with np.errstate(all="ignore"):
        return np.array([function(state.copy()) for state in states], float)


def assert_right(energy, shape=(60,), lanes=8, local=None):
    """It returns the recording."""
    rng, size = np.random.default_rng(1), np.prod(shape)
    states = rng.normal(size=(lanes, *shape))
    compiled = compile_by("recorded", energy, states[0], lanes=lanes)
    expected = in_python(energy, states)
    scale = 1 + abs(expected).max()
    np.testing.assert_allclose(values(compiled, states), expected, 0, 1e-11 * scale)

    gradient = run_program(compiled, compiled.recorded.gradient, "gradient", states, shape).reshape(lanes, -1)
    for direction in rng.normal(size=(2, *shape)):
        ahead, behind = (in_python(energy, states + step * direction) for step in (1e-7, -1e-7))
        np.testing.assert_allclose(gradient @ direction.ravel(), (ahead - behind) / 2e-7, 1e-5, 1e-6 * scale)

    terms = compiled.recorded.local(size)
    assert local is None or local == (terms is not None)
    for coordinate in (0, 1, size // 2, size - 1) if terms else ():
        moved = states + 0.7 * (np.arange(size) == coordinate).reshape(shape)
        before, after = (
            run_program(compiled, terms, "local", each, (), coordinate) for each in (states, moved)
        )
        np.testing.assert_allclose(after - before, in_python(energy, moved) - expected, 0, 1e-10 * scale)
    return compiled.recorded


def weighed(function):
    """An energy in which every element of the function's result counts differently."""

    def energy(x):
        flat = np.ravel(function(x))
        return np.sum(np.sin(flat + np.arange(len(flat))))

    return energy


def assigned(x):
    a = np.zeros((8, 12))
    inner = a[1:6]
    inner += x.reshape(5, 12)
    a[0], a[-1, ::2] = 2, x[3] * x[4]
    a[2:, 1] *= a[:-2, 0]
    a.flat[::13] += 1
    np.fill_diagonal(a[:, 2:], x[0])
    a[a > 1.5] = 0.5
    return a


def scattered(x):
    a = np.ones(9)
    np.add.at(a, LABELS, x**2)
    np.subtract.at(a, [1, 1], x[0])
    return np.concatenate([a, np.bincount(LABELS, x, 9), np.add.reduceat(x, [0, 3, 3, 40, 20])])


def pairs(x):
    r = x.reshape(20, 3)
    squares = np.sum((r[:, None] - r) ** 2, axis=-1)
    return np.sum(np.exp(-np.sqrt(squares)[np.triu_indices(20, 1)]))


def by_rows(x):
    return sum(np.sum(np.cos(x[i] - x[i + 1 :])) for i in range(59))


def series(x):
    total = np.zeros(50)
    for k in range(60):
        total += x[k] * np.sin(k * DATA[0, :50] + x[:50])
    return total


def stepped(x):
    for _ in range(40):
        x = x + 0.01 * (np.roll(x, 1) - np.tanh(x))
    return x[7] * x[8] + x @ x


def element_by_element(x):
    gaps, total = np.diff(x) ** 2, 0.0
    for i in range(59):
        total += gaps[i] if gaps[i] < 1 else 1.0
    return total


SHORT_RANGED = {
    "rolls": lambda x: np.sum((x - np.roll(x, 1)) ** 2 / 3 + x**4 - 2) + np.mean(x),
    "joined ends": lambda x: np.sum(np.diff(np.concatenate([[0.0], x, [x[0] * x[1]]])) ** 2),
    "padded": lambda x: np.sum(np.diff(np.pad(x.reshape(6, 10), 1), 2, axis=0) ** 2),
    "gathered": lambda x: -np.sum((x[PICKS] - x[PICKS[::-1]] - TALL[:150, 0]) ** 2) / np.exp(x[0]),
    "few of many": lambda x: np.sum((np.exp(x[:7])[LABELS] - x) ** 2 - x[1]),
    "weighted sums": lambda x: np.sum(DATA[0] * (x + np.roll(x, 1) ** 2 + np.cos(x) + x[0] + 3)),
    "sums of sums": lambda x: np.sum(np.cos(x.reshape(6, 10)).sum(axis=1)) + x @ x,
    "pairs": pairs,
    "quadratic form": lambda x: x @ DATA @ x / 2 + x[:20] @ (DATA[:20, :20] @ x[:20]),
    "few sums": lambda x: np.sum(np.cos(x.reshape(6, 10).sum(axis=1))) + np.sum(x**4),
    "by rows": by_rows,
    "element by element": element_by_element,
    "segments": lambda x: np.sum(x * np.add.reduceat(x[PICKS], np.arange(60) * 5 // 2)),
}
ARRAYS = {
    "assigned": assigned,
    "scattered": scattered,
    "series": series,
    "stepped": stepped,
    "axes": lambda x: np.concatenate(
        [np.outer(x, x[:9]).reshape(6, 10, 9).sum(a).ravel() for a in (0, (0, 2))]
    ),
    "extremes": lambda x: x.reshape(4, 15).max(axis=1, keepdims=True) - np.min(x) + np.logaddexp.reduce(x),
    "products": lambda x: np.prod(np.cos(x / 4).reshape(10, 6), axis=0) + np.cumprod(np.cos(x / 9))[::10],
    "running totals": lambda x: np.cumsum(x) + np.cumsum(x.reshape(20, 3), 0).ravel() + sum(x**2),
    "moments": lambda x: (
        x.reshape(12, 5).std(axis=0, ddof=1) + np.var(x) + np.linalg.norm(x) + np.trapezoid(x)
    ),
    "conditions": lambda x: (
        np.where(np.roll(x > 0, 1) & (x > 0.1), np.log(x), x.clip(-1, None)) + (x < 0).sum()
    ),
    "any and all": lambda x: x * (2 if np.any(x > 2.2) and not (x < 2.5).all() else 1),
    "powers": lambda x: x[:, None] ** np.arange(4) + np.abs(x[:, None]) ** (1 + DATA[:, :4] ** 2),
    "NumPy's own": lambda x: np.cross(x.reshape(20, 3), np.polyval(x[:3], x).reshape(3, 20).T),
    "convolutions": lambda x: np.concatenate(
        [np.convolve(x, x[:20], "same"), np.correlate(x[:4], x, "same"), np.convolve(x[:3], x)]
    ),
    "matrix and vector": lambda x: (
        np.concatenate([TALL @ x, np.tanh(TALL @ x) @ TALL, TALL[:, :5] @ x[:5]]) / 9
    ),
    "data alone": lambda x: (TALL.T @ TALL / 99 + np.linalg.inv(DATA)) @ x,
    "two matrices": lambda x: np.outer(x[:9], x[:21]) @ np.sin(np.outer(x[:21], x[-7:])),
    "stacks": lambda x: np.sin(np.outer(x, x[:6]).reshape(2, 30, 6)) @ x.reshape(2, 6, 5) @ DATA[:5, :6],
    "small stacks": lambda x: x.reshape(15, 2, 2) @ np.roll(x.reshape(15, 2, 2), 1, 0),
    "einsum": lambda x: (
        np.einsum("i,ij,j", x, DATA, x) / 9
        + np.einsum("...ii,k...->k...", np.outer(x[:18], x[:3]).reshape(6, 3, 3), x.reshape(10, 6))
    ),
}


@pytest.mark.parametrize("name", SHORT_RANGED)
def test_short_ranged_energies_split(name):
    assert_right(SHORT_RANGED[name], local=True)


@pytest.mark.parametrize("name", ARRAYS)
def test_array_operations(name):
    assert_right(weighed(ARRAYS[name]), lanes=[8, 1, 2][len(name) % 3])


def kernel(x):
    return np.exp(x[0] / 4 - np.subtract.outer(GRID, GRID) ** 2 * np.exp(x[1])) + np.diag(1 + x[2:21] ** 2)


def general(x):
    return np.sin(np.outer(x[:7], x[7:14]) + 3 * DATA[:7, :7]) + 3 * np.eye(7)[::-1]


def triangular_solutions(x):
    a, b = general(x) + 6 * np.eye(7), x[20:41].reshape(7, 3)
    return [
        linalg.solve_triangular(a, b),
        linalg.solve_triangular(a.T, b, lower=True, trans="T"),
        linalg.solve_triangular(a, DATA[:7, :3], 1, unit_diagonal=True) / 99,
        linalg.solve_triangular(DATA[:7, :7] + 6 * np.eye(7), b, lower=True),
    ]


LINEAR_ALGEBRA = {
    "Cholesky": lambda x: np.linalg.cholesky(kernel(x)) @ x[-19:],
    "one triangle is read": lambda x: linalg.cholesky(kernel(x) + np.tril(np.outer(x[:19], GRID), -1)),
    "cho_solve": lambda x: linalg.cho_solve(linalg.cho_factor(kernel(x)), x[-19:]),
    "positive": lambda x: linalg.solve(kernel(x), x[-38:].reshape(19, 2), lower=True, assume_a="pos"),
    "triangular": triangular_solutions,
    "solve": lambda x: (
        np.linalg.solve(general(x), x[-7:]) + linalg.solve(general(x), GRID[:7], transposed=True)
    ),
    "fixed matrix": lambda x: np.linalg.solve(DATA, x),
    "inverse": lambda x: np.linalg.inv(general(x)) + np.linalg.matrix_power(general(x) / 4, 3),
    "determinants": lambda x: [
        *np.linalg.slogdet(general(x)),
        linalg.det(general(x) / 3),
        np.linalg.det(x[:9].reshape(3, 3)),
    ],
    "stacks": lambda x: (
        np.linalg.inv(x.reshape(15, 2, 2) / 4 + np.eye(2)).sum((1, 2))
        + np.linalg.slogdet(x.reshape(15, 2, 2)).logabsdet
        + np.linalg.cholesky(x.reshape(15, 2, 2) / 9 + np.eye(2))[:, 1, 1]
    ),
}


@pytest.mark.parametrize("lanes", [8, 1])
@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_linear_algebra(name, lanes):
    assert_right(weighed(LINEAR_ALGEBRA[name]), lanes=lanes)


@pytest.mark.parametrize(
    "function", [np.linalg.cholesky, np.linalg.inv, lambda a: linalg.solve_triangular(a, np.ones(5))]
)
def test_where_numpy_raises_all_is_nan_in_that_lane_alone(function):
    states = np.array([np.eye(5)] * 8)
    states[3, 4, 4] = 0
    found = values(compile_by("recorded", lambda a: function(a), states[0] + 0.1), states)
    assert np.isnan(found[3]).all()
    np.testing.assert_allclose(np.delete(found, 3, 0), [function(states[0])] * 7)


def test_a_factorisation_that_fails_in_a_branch_not_taken_leaves_the_gradient_alone():
    def energy(x):
        matrix = kernel(x) * x[30]
        if x[30] > 0:
            return np.sum(np.linalg.cholesky(matrix) @ x[:19]) + np.sum(matrix) / 9
        return np.sum(np.sin(matrix))

    assert_right(energy)


def test_a_singular_matrix_has_no_sign():
    states = np.array([np.eye(5), np.ones((5, 5))])
    compiled = compile_by("recorded", lambda a: np.array(np.linalg.slogdet(a)), states[0] + 0.1, lanes=2)
    np.testing.assert_array_equal(values(compiled, states), [[1, 0], [0, -np.inf]])


TRANSFORMS = [
    ((3,), np.fft.fft),
    ((1024,), np.fft.rfft),
    ((257,), lambda x: np.fft.ifft(x + 1j * x[::-1], norm="ortho")),
    ((57,), lambda x: scipy.fft.fft(x, 76, norm="forward")),
    ((6, 20), np.fft.fft2),
    ((4, 5, 6), lambda x: np.fft.irfftn(np.fft.rfftn(x) * (1 + 2j))),
    ((9, 4), lambda x: np.fft.irfft(np.exp(1j * x), 11, axis=0)),
]


@pytest.mark.parametrize(("shape", "transform"), TRANSFORMS)
def test_fourier_transforms(shape, transform):
    assert_right(weighed(lambda x: [(z := transform(x)).real / 9, z.imag / 9]), shape)


STEPS = [
    lambda a, b: a * np.cos(b),
    lambda a, b: np.roll(a, 3, -1) - b,
    lambda a, b: a[::-1] + np.tanh(b) * a[0, 0],
    lambda a, b: a + b.mean(axis=0),
    lambda a, b: np.sin(a) * b.sum(axis=1, keepdims=True) / 9,
    lambda a, b: np.concatenate([a[1:], np.ones_like(b[:1])]),
    lambda a, b: np.where(a > 0.2, np.sqrt(a), b),
    lambda a, b: np.where(np.tri(*a.shape, dtype=bool), a, b**2),
    lambda a, b: np.tanh(a @ DATA[: a.shape[1], : a.shape[1]] / 4),
    lambda a, b: np.tanh(a @ b.T / 9) @ a / 9,
    lambda a, b: np.cumsum(a, 0) / 4 - b.max(axis=0),
    lambda a, b: np.array([row * row[0] for row in a]) / 4,
]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), min_size=2, max_size=6),
    st.sampled_from([(2, 17), (40, 1), (13, 3), (9, 8), (18, 21)]),
    st.sampled_from([1, 8]),
)
def test_random_programs(steps, shape, lanes):
    steps = [(step, [first, second]) for step, first, second in steps]

    def energy(x):
        arrays = [x]
        for step, (first, second) in steps:
            arrays.append(step(arrays[-1 - first % 2 % len(arrays)], arrays[second % len(arrays)]))
        return np.sum(arrays[-1] ** 2) / 3 + np.sum(x * arrays[-2])

    assert_right(energy, shape, lanes)


def through_views(x):
    grid = np.linspace(0, 1, len(x))
    grid *= x[0]
    for index, same in enumerate(
        [np.asarray(x), np.array(x), x.ravel(), x.flatten(), x.astype(float, copy=False)]
    ):
        same[index] = index
    return x + grid


IDIOMS = [
    through_views,
    lambda x: np.hstack([x, x[0], np.r_[0, x], np.append(x, 1), np.kron(x[:2], x), np.gradient(x)]),
    lambda x: [np.sum(x, dtype=float, where=x > 0), np.count_nonzero(x > 0), np.linalg.norm(x, np.inf)],
    lambda x: [
        np.sum(x[:0]),
        np.prod(x[:0]),
        x[:0] @ x[:0],
        np.average(x, weights=DATA[0, : len(x)] ** 2),
        np.ptp(x),
    ],
    lambda x: np.select([x > 0, x < -1], [x, -x]) + np.logical_xor(x > 0, x > 1) + np.full(len(x), x[1]),
    lambda x: linalg.toeplitz(x) + linalg.circulant(x) + np.tensordot(np.outer(x, x), np.diag(x), 1),
]


@pytest.mark.parametrize("size", [5, 33])
def test_numpy_idioms_on_short_and_long_arrays(size):
    def together(x):
        return np.concatenate([np.ravel(np.array(idiom(x.copy()))) for idiom in IDIOMS])

    states = RNG.normal(size=(8, size))
    found = values(compile_by("recorded", together, states[0]), states)
    np.testing.assert_allclose(found, in_python(together, states), 1e-12, 1e-12)


def test_an_array_of_results():
    states = RNG.normal(size=(8, 60))
    for function in (assigned, lambda x: x, lambda x: x > 0, lambda x: np.ones(40)):
        found = values(compile_by("recorded", function, states[0]), states)
        np.testing.assert_allclose(found, in_python(function, states), 1e-13)


def test_sums_that_decide_a_step_are_added_as_in_numpy():
    def digits(x):
        rows = x.reshape(3, 500)
        sums = [rows.sum(1), rows.sum(0), np.cumsum(x), np.bincount(np.resize(LABELS, 1500), x, 9), [sum(x)]]
        return np.concatenate(sums) % 2.0**-30

    states = RNG.normal(size=(8, 1500)) * 100
    np.testing.assert_array_equal(
        values(compile_by("recorded", digits, states[0]), states), in_python(digits, states)
    )


def gauge_action(a):
    return -sum(
        np.sum(np.cos(a[m] + np.roll(a[n], -1, m) - np.roll(a[m], -1, n) - a[n]))
        for m in range(4)
        for n in range(m)
    )


def test_a_large_lattice_has_the_graph_and_the_cost_per_link_of_a_small_one():
    small, large = (assert_right(gauge_action, (4, *[side] * 4), 1, True) for side in (4, 10))
    assert len(small.recording.nodes) == len(large.recording.nodes)
    assert small.local(4 * 4**4).cost / 4**4 == large.local(4 * 10**4).cost / 10**4


CONVEX = {
    "logistic": (True, lambda b: np.sum(np.logaddexp(0, TALL @ b) - TALL[:, 0] * (TALL @ b)) + b @ b / 2),
    "Poisson": (True, lambda b: -np.sum(TALL[:, 0] * (TALL @ b) - np.exp(TALL @ b)) + abs(b[0]) + b[1] ** 4),
    "weighted": (True, lambda b: np.sum((DATA[0] - b) ** 2 / DATA[1] ** 2 + np.log1p(np.exp(b)))),
    "weights of both signs": (False, lambda b: np.sum(b**2 * DATA[1]) + np.sum(b**4)),
    "double well": (False, lambda b: np.sum((b**2 - 1) ** 2)),
    "a bump": (False, lambda b: b @ b - 9 * np.sum(abs(b))),
    "a product": (False, lambda b: b @ b + 9 * b[0] * b[1]),
    "a divisor": (False, lambda b: b @ b + 1 / np.cosh(b[0])),
    "rising of concave": (False, lambda b: b @ b + 9 * np.exp(-(b[0] ** 2))),
    "mixed signs in a matrix": (False, lambda b: np.sum(DATA @ np.exp(b)) + b @ b),
    "heavy tails": (False, lambda b: np.sum(np.log1p((DATA[0] - b) ** 2))),
}


@pytest.mark.parametrize("name", CONVEX)
def test_only_convex_energies_are_proved_so(name):
    expected, energy = CONVEX[name]
    recording = record(capture := Capture(energy), [(60,)], 10**5)
    assert is_convex(recording.nodes, recording.outputs[0], recording.data(capture)) == expected


def test_a_large_regression_has_a_gradient():
    design, outcome = RNG.normal(size=(3001, 100)) / 9, RNG.random(3001) < 0.5
    recorded = assert_right(lambda b: np.sum(np.logaddexp(0, design @ b) - outcome * (design @ b)), (100,))
    assert len(recorded.recording.nodes) < 20


@pytest.mark.filterwarnings("error::fastmh.SlowPathWarning")
def test_a_structure_factor_of_integer_spins_is_compiled():
    def structure(s):
        return np.abs(np.fft.fft2(s)[0, 1:3]) ** 2

    model, options = (
        models.Ising(lattices.square(6)),
        {"draws": 5, "warmup": 5, "keep_states": True, "rng": 1},
    )
    result = fastmh.sample(model, temperature=3, observables={"structure": structure}, **options)
    np.testing.assert_allclose(result["structure"][0], list(map(structure, result.states[0])), atol=1e-9)


def test_integers_are_not_taken_as_floats_where_that_differs():
    def cut_off(s):
        halves = np.zeros_like(s)
        halves[:] = np.fft.fft(s).real / 2 + 0.25
        return halves

    examples = [(each,) for each in RNG.integers(5, size=(3, 8))]
    with pytest.warns(fastmh.SlowPathWarning):
        assert Compiled("f", cut_off, (), examples, 1).route == "python"


@pytest.mark.parametrize("count", [3, 20])
def test_a_distance_of_zero_leaves_the_gradient_finite(count):
    def energy(x):
        gaps = x[:, None] - x
        z = gaps[..., 0] + 1j * gaps[..., 1]
        return np.sum(np.exp(-np.linalg.norm(gaps, axis=-1)) + abs(z) * np.cos(np.angle(z)) ** 2)

    assert_right(energy, (count, 2))


def test_real_fourier_coefficients_that_are_negative_have_the_angle_pi():
    states = -np.random.default_rng(0).uniform(size=(8, 6))
    compiled = compile_by("recorded", lambda x: np.angle(np.fft.rfft(x)[0]), -states[0])
    np.testing.assert_allclose(values(compiled, states), np.pi)


def test_data_among_the_terms_of_a_long_sum_gains_no_gradient():
    def energy(x):
        return np.sum(
            (DATA[0, :20] - sum(x[k] * np.sin(k * DATA[1, :20] + x[k + 1]) for k in range(40))) ** 2
        )

    assert_right(energy)


def test_the_gradient_stays_finite_where_only_a_part_of_the_energy_overflows():
    def energy(x):
        far = 1000 * np.floor(x) + 1500 + x
        mixture = np.logaddexp(x, np.log(x * (x > 0)))
        return np.sum(mixture + 1 / (1 + np.exp(far)) + np.exp(-np.exp(far)) + 1 / np.cosh(far) ** 2)

    assert_right(energy)
