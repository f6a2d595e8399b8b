"""Vector functions and random streams against NumPy."""

import numpy as np
import pytest
import scipy.stats

from fastmh import simd
from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.core.accept import Rule, probability, threshold
from fastmh.simd.random import seed_streams
from tests.compiler.routes import compile_by, values

SPECIAL = [
    0.0,
    1.0,
    0.5,
    2.0,
    3.0,
    np.inf,
    np.nan,
    5e-324,
    1e-310,
    1e-200,
    1e-17,
    709.7,
    710.3,
    745.0,
    746.0,
    1e22,
    1.7e308,
]
SPECIAL = np.array([*SPECIAL, *np.negative(SPECIAL)])
RNG = np.random.default_rng(0)
ORDINARY = np.concatenate(
    [
        RNG.uniform(-1, 1, 2000),
        RNG.normal(0, 20, 2000),
        1 + RNG.normal(0, 1e-6, 200),
        np.arange(1, 200) * np.pi / 2,
        np.exp(RNG.uniform(-700, 700, 2000)),
        RNG.uniform(-2e6, 2e6, 1000),
    ]
)


def in_lanes(function, *columns):
    states = np.stack(columns, axis=1)
    states = np.resize(states, (-(-len(states) // 8), 8, len(columns)))
    compiled = compile_by("recorded", lambda x: function(*x.T), np.full(states.shape[::2], 0.5))
    return values(compiled, states.swapaxes(0, 1)).T.ravel()[: len(columns[0])]


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "expm1",
        "exp2",
        "log",
        "log1p",
        "log2",
        "log10",
        "sqrt",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "arcsin",
        "arccos",
        "arctan",
        "arcsinh",
        "arccosh",
        "arctanh",
        "floor",
        "ceil",
        "trunc",
        "rint",
        "sign",
        "absolute",
    ],
)
def test_functions_of_one_number(name):
    function, x = getattr(np, name), np.concatenate([SPECIAL, ORDINARY])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            in_lanes(function, x), function(x), 2e-13 if name == "exp2" else 2e-15, 1e-323
        )


@pytest.mark.parametrize(
    "name", ["arctan2", "hypot", "logaddexp", "minimum", "maximum", "remainder", "power"]
)
def test_functions_of_two_numbers(name):
    function = getattr(np, name)
    x, y = (np.concatenate([grid.ravel(), RNG.normal(0, 5, 2000)]) for grid in np.meshgrid(SPECIAL, SPECIAL))
    with np.errstate(all="ignore"):
        found, expected = in_lanes(function, x, y), function(x, y)
    np.testing.assert_allclose(
        found,
        expected,
        2e-13 if name == "power" else 2e-15,
        1e-15 if name in ("logaddexp", "remainder") else 1e-323,
    )


class DrawArgs(Args):
    streams: Array
    bits: Array
    floats: Array
    metropolis: int
    barker: int


@kernel
def _draw(a: DrawArgs, n):
    streams = simd.load_streams(a.streams)
    for i in range(0, n, simd.width()):
        bits, streams = simd.next_bits(streams)
        simd.store(a.bits, i, bits)
        first, second = simd.centred_pair(bits)
        third, fourth, streams = simd.normal_pair(streams)
        for row, value in enumerate(
            (first, second, third, fourth, threshold(bits, a.metropolis), threshold(bits, a.barker))
        ):
            simd.store(a.floats, row * n + i, value)


@pytest.fixture(scope="module")
def drawn():
    seeds = np.random.SeedSequence(1).spawn(8)
    streams = seed_streams(np.array([seed.generate_state(3, np.uint64) for seed in seeds]).T).copy()
    bits, floats = np.zeros(400_000, np.uint64), np.zeros((6, 400_000))
    args = DrawArgs(streams=streams, bits=bits, floats=floats, metropolis=Rule.METROPOLIS, barker=Rule.BARKER)
    _draw(args)(bits.size)
    return seeds, bits, floats


def test_each_lane_is_numpys_sfc64(drawn):
    seeds, bits, _ = drawn
    for lane, seed in enumerate(seeds):
        np.testing.assert_array_equal(bits[lane::8][:100], np.random.SFC64(seed).random_raw(300)[::3])


def test_the_laws_of_the_draws(drawn):
    laws = (
        [scipy.stats.uniform(-0.5)] * 2 + [scipy.stats.norm] * 2 + [scipy.stats.expon, scipy.stats.logistic]
    )
    for sample, law in zip(drawn[2], laws, strict=True):
        assert scipy.stats.kstest(sample, law.cdf).pvalue > 1e-4
    for powers in (drawn[2][:4], drawn[2][:4] ** 2):
        assert np.abs(np.corrcoef(powers) - np.eye(4)).max() < 4.5 / np.sqrt(powers.shape[1])


def test_steps_are_exactly_symmetric():
    class PairArgs(Args):
        bits: Array
        out: Array

    @kernel
    def pairs(a: PairArgs, n):
        first, second = simd.centred_pair(simd.load(a.bits, 0))
        simd.store(a.out, 0, first)
        simd.store(a.out, 8, second)

    bits, out = np.array([0, 1, 2**63 + 5, 12345678901234567], np.uint64), np.zeros((2, 2, 4))
    pairs(PairArgs(bits=np.concatenate([bits, ~bits]), out=out))()
    np.testing.assert_array_equal(out[:, 0], -out[:, 1])


@pytest.mark.parametrize("rule", Rule)
def test_thresholds_accept_as_the_rules_say(drawn, rule):
    costs, thresholds = np.array([-2, 0, 0.5, 3]), drawn[2][4 + rule]
    ratio = np.exp(-costs)
    np.testing.assert_allclose(
        probability(costs, rule), ratio / (1 + ratio) if rule else np.minimum(1, ratio)
    )
    np.testing.assert_allclose(
        (costs[:, None] < thresholds).mean(1), probability(costs, rule), atol=2.25 / 400_000**0.5
    )
    np.testing.assert_array_equal(probability([np.inf, 1e300, -1e300], rule), [0, 0, 1])
