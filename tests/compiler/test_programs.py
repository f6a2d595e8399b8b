"""Random programs: every route, the gradient and the local terms agree with Python."""

import math

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fastmh.compiler.compile import Bench
from tests.compiler.routes import compile_by, run_program, values

CONSTANTS = st.sampled_from(["0.5", "2", "-1.25", "3.0", "DATA[1]"])
UNARY = [
    "np.sin({})",
    "np.cos({})",
    "np.tanh({})",
    "np.abs({})",
    "({}) ** 2",
    "-({})",
    "np.exp(-({}) ** 2)",
    "np.log(1 + ({}) ** 2)",
    "np.sqrt(0.5 + ({}) ** 2)",
    "np.arctan({})",
    "(1 + np.abs({})) ** -1.3",
]
BINARY = ["({} + {})", "({} - {})", "({} * {})", "({} / (2 + np.cos({})))", "np.maximum({}, {} + 0.01)"]


def expressions(leaves, branch):
    def extend(inner):
        return st.one_of(
            st.builds(str.format, st.sampled_from(UNARY), inner),
            st.builds(str.format, st.sampled_from(BINARY), inner, inner | CONSTANTS),
            st.builds(branch.format, inner, inner),
        )

    return st.recursive(st.sampled_from(leaves), extend, max_leaves=4)


# The branch that is not taken is NaN, as at the edge of a domain.
SCALARS = expressions(
    ["x[i]", "x[i - 1]", "x[0]", "DATA[i] * x[i]"], "(math.sqrt({0} - 0.1) if {0} > 0.1 else {1})"
)
ARRAYS = expressions(
    ["x[1:]", "x[:-1]", "np.diff(x)", "x[::-1][1:]"], "np.where({0} > 0.1, np.log({0}), {1})"
)
REDUCTIONS = st.sampled_from(["np.sum({})", "({}).mean()", "np.max({})", "np.dot({}, DATA[1:len(x)])"])
PROGRAMS = st.builds(
    """
def energy(x):
    total, carried = {}, 0.0
    for i in range(len(x)):
        term = {}
        carried = {} * carried + term
        total += term * carried
    return total / {}
""".format,
    st.builds(str.format, REDUCTIONS, ARRAYS),
    SCALARS,
    st.sampled_from(["0", "0.5"]),
    st.sampled_from(["2", "(1 + x[0] ** 2)"]),
)
SIZES = st.sampled_from([3, 7, 45])


@pytest.fixture(scope="module")
def define(tmp_path_factory):
    def from_source(source):
        path = tmp_path_factory.mktemp("program") / "energy.py"
        path.write_text(source)
        namespace = {"np": np, "math": math, "DATA": np.linspace(-1, 2, 45)}
        exec(compile(source, str(path), "exec"), namespace)
        return namespace["energy"]

    return from_source


def in_python(energy, states):
    with np.errstate(all="ignore"):
        return np.array([energy(state) for state in states])


def states_of(size):
    return np.random.default_rng(size).normal(size=(8, size))


@settings(max_examples=8, derandomize=True, deadline=None)
@given(PROGRAMS, SIZES)
def test_the_three_routes_agree(define, source, size):
    energy, states = define(source), states_of(size)
    for route in ("recorded", "numba", "python"):
        found = values(compile_by(route, energy, states[0]), states)
        np.testing.assert_allclose(found, in_python(energy, states), 1e-10, 1e-10)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(PROGRAMS, SIZES, st.sampled_from([1, 8]))
def test_values_gradients_and_local_terms(define, source, size, lanes):
    energy, states = define(source), states_of(size)[:lanes]
    compiled = compile_by("recorded", energy, states[0], lanes=lanes)
    np.testing.assert_allclose(values(compiled, states), in_python(energy, states), 1e-10, 1e-10)

    gradient = run_program(compiled, compiled.recorded.gradient, "gradient", states, (size,))
    for direction in np.random.default_rng(1).normal(size=(2, size)):
        ahead, behind = (in_python(energy, states + step * direction) for step in (1e-7, -1e-7))
        np.testing.assert_allclose(
            gradient @ direction, (ahead - behind) / 2e-7, 1e-4, 1e-6 * (1 + abs(ahead).max())
        )

    local = compiled.recorded.local(size)
    for coordinate in (0, size // 2, size - 1) if local else ():
        moved = states + 0.7 * (np.arange(size) == coordinate)
        before, after = (
            run_program(compiled, local, "local", each, (), coordinate) for each in (states, moved)
        )
        np.testing.assert_allclose(
            after - before, in_python(energy, moved) - in_python(energy, states), 1e-8, 1e-8
        )


# Each of these is exact in floats, or is rounded to a whole number, so the routes must agree to the bit.
STEPPED = st.recursive(
    st.sampled_from(["x[0]", "x[1]", "x[2]", "(x[0] / 49)", "(x[1] * 0.1)"]),
    lambda inner: st.one_of(
        st.builds(
            str.format,
            st.sampled_from(
                [
                    *("np.floor({})", "np.ceil({})", "np.rint({})", "np.trunc({})", "np.sign({})"),
                    *("np.floor(np.log10({}))", "np.ceil(np.log2({}))", "np.floor(np.sqrt({}))"),
                    *("np.floor(np.rint({}) ** -2)", "np.ceil(np.rint({}) ** -3)", "({} ** -1)"),
                    "(({} + 2.0**53) - 2.0**53)",
                ]
            ),
            inner,
        ),
        st.builds(
            str.format,
            st.sampled_from(
                [
                    *("({} // {})", "({} % {})", "({} / {})", "({} * 0.1 - {} * 0.1)", "({} + {})"),
                    *("max({}, {})", "np.minimum({}, {})", "(1.0 if {} < {} else 0.5)"),
                ]
            ),
            inner,
            inner | st.sampled_from(["49", "0.1", "-3", "7.0"]),
        ),
    ),
    max_leaves=5,
)
WHOLE = st.recursive(
    st.sampled_from(["x[0]", "x[1]", "x[2]", "np.int64(x[0] / 49)"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["({} // {})", "({} % {})", "({} - {})", "({} * {})", "({} + {}) ** 2", "max({}, {})"]
        ),
        inner,
        inner | st.sampled_from(["49", "-3", "2"]),
    ),
    max_leaves=4,
)
DELICATE = [0.0, -0.0, 1, -1, 3, -7, 8, 10, 49, -49, 98, 1000, 0.5, 2.5, 0.3, np.nan, np.inf, -np.inf]


def assert_same_to_the_bit(define, route, results, states, example):
    function = define(f"def energy(x):\n    return np.array([{', '.join(results)}])")
    compiled = compile_by(route, function, example)
    for batch in states:
        inputs = Bench().scratch((3, 8), example.dtype)
        inputs[0] = batch.T
        routine, output = compiled.bind([inputs], Bench(), 8)
        routine()
        np.testing.assert_array_equal(np.asarray(output[0]).T, in_python(function, batch))


@pytest.mark.parametrize("route", ["recorded", "numba"])
@settings(max_examples=8, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.lists(STEPPED, min_size=12, max_size=12))
def test_roundings_negative_powers_and_nan(define, route, expressions):
    results = [f"np.floor(1024 * {each})" for each in expressions]
    states = np.random.default_rng(0).choice(DELICATE, (60, 8, 3))
    assert_same_to_the_bit(define, route, results, states, np.array([1.37, 2.91, 4.43]))


@settings(max_examples=5, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.lists(WHOLE, min_size=8, max_size=8))
def test_integer_division(define, expressions):
    results = [f"1.0 * {each}" for each in expressions] + [f"(1.0 * ({expressions[0]} % 3)) ** -2"]
    states = np.random.default_rng(0).choice([0, 1, -1, 3, -7, 49, -49, 98], (30, 8, 3))
    assert_same_to_the_bit(define, "numba", results, states, np.array([5, 11, 17]))


def test_a_short_ranged_energy_splits_and_its_code_does_not_grow():
    def action(x):
        return 0.5 * np.sum((x - np.roll(x, 1)) ** 2) + np.sum(x**4) / 3

    small, large = (compile_by("recorded", action, np.ones(size)).recorded for size in (300, 3000))
    assert len(small.values.runs) == len(large.values.runs) < 6
    assert large.local(3000).cost / 3000 == pytest.approx(small.local(300).cost / 300)


@pytest.mark.parametrize(
    "function",
    [
        np.tan,
        np.sinh,
        np.cosh,
        np.expm1,
        np.log1p,
        np.arcsin,
        np.arccos,
        np.arcsinh,
        np.arctanh,
        np.log10,
        np.cbrt,
        math.erf,
        math.erfc,
        math.lgamma,
        lambda u: np.hypot(u, 2 * u + 1),
        lambda u: np.arctan2(u, 1 - u),
        lambda u: np.logaddexp(u, u * u),
        lambda u: u**u,
        lambda u: (3 * u) % (u + 0.3),
        lambda u: np.arccosh(1 + u),
    ],
)
def test_each_derivative(function):
    states = np.linspace(0.1, 0.9, 8)[:, None]
    energy = lambda x: function(x[0])  # noqa: E731
    compiled = compile_by("recorded", energy, states[0])
    differences = (in_python(energy, states + 1e-6) - in_python(energy, states - 1e-6)) / 2e-6
    np.testing.assert_allclose(
        run_program(compiled, compiled.recorded.gradient, "gradient", states, ()), differences, 1e-6
    )
