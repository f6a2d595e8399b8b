"""The compiled `rng` refuses the parameters that NumPy refuses, and takes those that it takes."""

import inspect
import itertools
import warnings

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import fastmh
import fastmh.compiler.fallback.choices
from fastmh.compiler.fallback import generator
from tests.compiler.test_generator import seeded

NAN, INF = np.nan, np.inf
ORDINARY = [0.3, 0.5, 1.0, 2.5, 11.0, 80.0]
# With these, the values depend on where a formula underflows or rounds.
EXTREME = [1e-300, 1e19, 1e308, -1e308]
REALS = [*ORDINARY, *EXTREME, 0.0, -0.0, -1.0, 1025.0, INF, -INF, NAN]
WHOLE = [-(2**63), -129, -128, -1, 0, 1, 2, 3, 127, 128, 129, 2**63 - 1]
SIZES = [2, 0, -1]
AXES = [-3, -2, -1, 0, 1, 2]
P = [
    np.array(each, float)
    for each in (
        [0.5, 0.25, 0.25], [1, 0, 0], [0.5, 0.5], [0.5, 0.25, 0.2501], [0.5, 0.25, 0.25 + 1e-9], [0, 0, 0],
        [1.5, -0.25, -0.25], [NAN, 0.5, 0.5], [INF, 0, 0], [],
    )
]  # fmt: skip
VECTORS = [np.arange(float(length)) for length in (0, 1, 2, 3)]
COVARIANCES = [np.eye(2), np.zeros((2, 2)), np.ones((2, 3)), np.eye(0), np.array([[1, NAN], [0, 1]])]

# Each distribution with its number of parameters.
DISTRIBUTIONS = {
    **dict.fromkeys(["exponential", "rayleigh", "weibull", "pareto", "power", "chisquare", "standard_t"], 1),
    **dict.fromkeys(["standard_gamma", "poisson", "geometric", "logseries", "zipf"], 1),
    **dict.fromkeys(["normal", "uniform", "laplace", "logistic", "lognormal", "wald", "gamma", "beta"], 2),
    **dict.fromkeys(["f", "noncentral_chisquare", "binomial", "negative_binomial"], 2),
    **dict.fromkeys(["triangular", "noncentral_f"], 3),
}

# A call, and the values to try for a, b and c in it.
CALLS = [
    ("normal(a, b, c)", VECTORS, VECTORS[1:], [3, 1, -1]),
    ("normal(a, b)", VECTORS, [np.array([1.0, each]) for each in REALS]),
    ("uniform(low=a, high=b)", WHOLE, WHOLE),
    ("triangular(right=b, left=a, mode=1)", [np.array([0.0, each]) for each in ORDINARY], ORDINARY),
    ("binomial(a, b)", WHOLE[:-1], [np.array([0.5, each]) for each in REALS]),
    ("standard_gamma(a, dtype=np.float32)", REALS),
    *[(f"standard_{name}(a)", SIZES) for name in ("normal", "exponential", "cauchy")],
    ("standard_normal(a, np.float32)", SIZES),
    ("random((a, b))", SIZES, SIZES),
    ("integers(a)", WHOLE),
    ("integers(a, b)", *[[-1.5, -0.5, 0.0, 0.5, 1.0, 2.5, NAN, INF, -INF]] * 2),
    ("integers(a, b, endpoint=c)", WHOLE, WHOLE, [False, True]),
    ("integers(a, b, c)", WHOLE, WHOLE, SIZES),
    ("integers(a, b)", [np.array([0, each]) for each in WHOLE], WHOLE),
    *[
        (f"integers(a, b, dtype={dtype}, endpoint=c)", WHOLE, WHOLE, [False, True])
        for dtype in ("np.int8", "np.uint64", "np.bool_", "int")
    ],
    ("choice(a)", WHOLE),
    ("choice(a, b, c)", [-1, 0, 1, 3], SIZES, [False, True]),
    ("choice(a, (b, c))", VECTORS, SIZES, SIZES),
    ("choice(a, axis=b)", VECTORS, AXES),
    ("choice(a, p=b)", [0, 2, 3], P),
    ("choice(3, p=a)", [np.float32([0.5, 0.25, each]) for each in (0.25, 0.2501, 0.251)]),
    ("choice(3, a, b, c)", [*SIZES, 4], [False, True], P),
    ("permutation(a)", [-1, 0, 3]),
    ("permutation(a, b)", VECTORS, AXES),
    ("permutation(a, b)", [np.eye(3), np.ones((0, 2))], AXES),
    ("shuffle([1, 2], a)", AXES),
    ("multivariate_normal(a, b)", VECTORS, COVARIANCES),
]


def as_function(call):
    return eval(f"lambda rng, a=0, b=0, c=0, size=0: rng.{call}", {"np": np})


def compiled(call):
    inner = numba.njit(as_function(call), no_cpython_wrapper=True, error_model="numpy")

    @numba.njit
    def run(saved, *arguments):
        rng = generator.new_generator()
        generator.load_generator(rng, saved, 0)
        return inner(rng, *arguments)

    return run


def outcome(function, *arguments):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments)
    except TypingError:
        raise
    except Exception as error:
        return type(error)


def differences(call, *values):
    """The arguments for which the exception differs, or the shape, or the values of an ordinary call."""
    ours, theirs = compiled(call), as_function(call)
    own_stream = "multivariate" in call or "int8" in call or "bool" in call
    for arguments in itertools.product(*values):
        rng, saved = seeded()
        found, expected = outcome(ours, saved, *arguments), outcome(theirs, rng, *arguments)
        if isinstance(found, type) or isinstance(expected, type):
            same = found is expected
        else:
            same = np.shape(found) == np.shape(expected)
            extreme = any(isinstance(each, float) and each in EXTREME for each in arguments)
            # With an infinite noncentrality, NumPy's value comes from an integer that has overflowed.
            extreme |= "noncentral" in call and INF in arguments
            if same and not own_stream and not extreme and expected is not None:
                same = np.allclose(found, expected, 1e-6, 1e-300, equal_nan=True)
        if not same:
            yield arguments, found, expected


@pytest.mark.parametrize(("name", "count"), DISTRIBUTIONS.items())
def test_distributions(name, count):
    parameters, values = ", ".join("abc"[:count]), [REALS] * count
    assert not list(differences(f"{name}({parameters})", *values))
    assert not list(differences(f"{name}({parameters}, size)", *values, *[[0]] * (3 - count), SIZES))


@pytest.mark.parametrize("row", CALLS, ids=[row[0] for row in CALLS])
def test_other_calls(row):
    assert not list(differences(*row))


@pytest.mark.parametrize(
    "call",
    [
        "binomial(np.ones(2), 0.5)",
        "integers(3, dtype=np.float64)",
        "standard_normal(dtype=np.int64)",
        "normal(size=2.0)",
        "choice(2.5)",
        "choice(4, p=np.full((2, 2), 0.25))",
    ],
)
def test_types_that_numpy_refuses_do_not_compile(call):
    rng, saved = seeded()
    assert outcome(as_function(call), rng) in (TypeError, ValueError)
    with pytest.raises(TypingError):
        compiled(call)(saved)


def test_the_table_has_every_method_that_compiles():
    context = numba.core.registry.cpu_target.typing_context
    context.refresh()
    methods = [name for name, _ in inspect.getmembers(np.random.Generator, callable) if name[0] != "_"]
    compiles = {name for name in methods if context.resolve_getattr(generator.GeneratorType(), name)}
    assert compiles == {*DISTRIBUTIONS, *(row[0].partition("(")[0] for row in CALLS)}


def test_poisson_follows_numpy_into_its_lower_tail():
    """A candidate between -1 and 0 is accepted as 0 about once in 20,000 draws if it is rounded up."""
    rng, saved = seeded()
    np.testing.assert_array_equal(compiled("poisson(10.0, 400_000)")(saved), rng.poisson(10.0, 400_000))


def test_a_run_stops_at_a_chance_above_one():
    def propose(x, rng):
        return x + rng.normal() + 0 * rng.binomial(5, 1.5 if x > 7 else 0.5)

    with pytest.raises(ValueError, match="p > 1"):
        fastmh.sample(
            lambda x: (x - 6) ** 2 / 2, -200.0, move=fastmh.moves.Proposal(propose), draws=2000, rng=1
        )
