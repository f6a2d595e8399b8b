"""Every supported ufunc of `scipy.special` against SciPy, and its derivatives."""

import itertools

import numpy as np
import pytest
from scipy import special

from fastmh.compiler.scipy.table import supported
from tests.compiler.routes import compile_by
from tests.compiler.scipy.compare import assert_right_gradient, assert_same, in_batches, quietly
from tests.processes import output_of, start

NAMES = [path.removeprefix("scipy.special.") for path in supported() if path.startswith("scipy.special.")]
UFUNCS = {name: getattr(special, name) for name in NAMES if isinstance(getattr(special, name), np.ufunc)}
EDGES = [0.3, -np.inf, -800, -33, -2.5, -1, 0, 1e-200, 0.5 + 1e-9, 1, 2, 30, 800, np.inf, np.nan]


def names_with(count):
    return [name for name, ufunc in UFUNCS.items() if ufunc.nin == count]


def calls(count, arguments):
    return [f"special.{name}({arguments(i)})" for i, name in enumerate(names_with(count))]


@pytest.mark.parametrize(("count", "route"), [*itertools.product([1, 2, 3, 4], ["recorded"]), (2, "numba")])
def test_values(count, route):
    arguments = ", ".join(f"x[{i}]" for i in range(count))
    function = eval(f"lambda x: np.array([{', '.join(calls(count, lambda i: arguments))}])")
    states = np.array(list(itertools.product(EDGES if count < 3 else [0.3, -1, 0, 2, np.nan], repeat=count)))
    found = in_batches(compile_by(route, function, states[0]), states)
    expected = quietly(function, states.T).T
    if count == 1:
        expected[states[:, 0] == -np.inf, names_with(1).index("gammaln")] = (
            np.inf
        )  # as in C, and `math.lgamma`
    assert_same(found, expected, states, 1e-11, 1e-300)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_derivatives(count):
    """Each function has coordinates of its own."""
    terms = calls(count, lambda i: ", ".join(f"x[{i * count + j}]" for j in range(count)))
    states = np.random.default_rng(count).uniform(0.1, 0.9, (8, count * len(terms)))
    assert_right_gradient(eval(f"lambda x: {' + '.join(terms)}"), states)


def test_the_functions_that_are_written_out_keep_their_digits():
    def function(x):
        return np.array([special.ndtr(x[0]), special.log_ndtr(x[0]), special.gammaln(abs(x[0])) + 1])

    states = np.concatenate(
        [np.linspace(-37, 37, 400), np.geomspace(1e-9, 1e9, 80), -np.geomspace(40, 1e200, 40)]
    )
    found = in_batches(compile_by("recorded", function, np.ones(1)), states[:, None])
    assert_same(found, quietly(function, states[None]).T, states, 5e-13, 0)


def test_derivatives_at_zero_and_below():
    def function(x):
        bessel = special.j1(x[0]) + special.i1(x[1]) + special.i1e(x[2]) + special.i0e(x[3] - 1)
        return bessel + special.gammaln(x[4] - 0.5) + special.log_ndtr(x[5] * 10) + special.exprel(x[6])

    assert_right_gradient(function, [np.zeros(7), np.full(7, -1.2), np.full(7, -4.0)])


SCRIPT = """
import sys
import numpy as np
from scipy import special, stats
from fastmh.backend import machine
from tests.compiler.routes import compile_by, values

compiled = []
for name in ("from_library", "from_module"):
    setattr(machine, name, lambda *args, real=getattr(machine, name): (compiled.append(1), real(*args))[1])
prior = stats.beta(2, float(sys.argv[1]))

def function(x):
    return special.kv(1.5, x[0]) + prior.cdf(x[1])

for route in ("recorded", "numba"):
    states = np.full((8, 2), 0.7)
    assert np.allclose(values(compile_by(route, function, np.full(2, 0.2)), states), function(states[0]))
print("compiled" if compiled else "loaded")
"""


def test_cached_code_finds_scipy_and_new_numbers_in_another_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    outputs = [output_of(start(script, b, FASTMH_CACHE_DIR=tmp_path / "cache")) for b in ("3.5", "4.5")]
    assert outputs == ["compiled", "loaded"]
