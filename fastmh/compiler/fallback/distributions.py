"""The distributions of the compiled generator, each with the parameters that NumPy allows it.

numba's own methods check almost nothing. Its samplers are used here, except where they hang or are biased.
"""

import functools
import math
from types import FunctionType
from typing import Any

import numpy as np
from numba.core import types
from numba.np.random import distributions as numbas
from numba.np.random.generator_core import next_double

from fastmh.compiler.fallback.generic import inlined
from fastmh.compiler.fallback.variates import dtype_of, method, truncated, unchecked, variates
from fastmh.simd.options import inline

LARGEST = np.iinfo(np.int64).max
LARGEST_MEAN = LARGEST - 10 * math.sqrt(LARGEST)  # of a Poisson number, which must fit in 64 bits


def _checker(name: str, count: int, allows: Any) -> Any:
    refusal, allowed = f"a parameter of rng.{name} is out of range", inlined(allows)

    @inlined
    def check(first: Any, second: Any, third: Any) -> None:
        if not allowed(*(first, second, third)[:count]):
            raise ValueError(refusal)

    return check


def _add(name: str, allows: Any, sampler: Any, dtype: Any = np.float64) -> None:
    """Give the generator a method. `allows` says whether parameters are valid, and has NumPy's signature."""
    count = allows.__code__.co_argcount
    check = _checker(name, count, allows)
    draw = inlined(lambda rng, first, second, third: sampler(rng, *(first, second, third)[:count]))
    shell: Any = [
        lambda rng, first, size: variates(check, draw, rng, first, 0, 0, size, dtype),
        lambda rng, first, second, size: variates(check, draw, rng, first, second, 0, size, dtype),
        lambda rng, first, second, third, size: variates(check, draw, rng, first, second, third, size, dtype),
    ][count - 1]
    # numba matches keywords to the names of parameters, so the shell gets NumPy's names and defaults.
    code = shell.__code__.replace(co_varnames=("rng", *allows.__code__.co_varnames[:count], "size"))
    named = FunctionType(code, globals(), name, (*(allows.__defaults__ or ()), None), shell.__closure__)

    def choose(rng: Any, *kinds: Any, **keywords: Any) -> Any:
        # NumPy rounds a single number of trials down, but refuses an array of floats.
        trials = [*kinds, keywords.get("n")][0] if name == "binomial" else None
        return None if isinstance(trials, types.Array) and trials.dtype in types.real_domain else named

    method(name)(functools.wraps(named)(choose))


def _passing_nan(sampler: Any) -> Any:
    """NumPy gives NaN for a parameter that is NaN, where numba's gamma sampler would loop for ever."""
    # Compiled tuples are compared number by number, so one that holds a NaN differs from itself.
    return inlined(lambda rng, *given: np.nan if given != given else sampler(rng, *given))


@inlined
def _unsigned(value: Any) -> bool:
    """NumPy's test for a scale, which lets NaN pass, and not -0.0."""
    return math.copysign(1.0, float(value)) > 0 or value != value


@inlined
def _positive(value: Any) -> bool:
    return not value <= 0


def _is_interval(low: Any = 0.0, high: Any = 1.0) -> bool:
    width = float(high) - float(low)
    if not math.isfinite(width):
        raise OverflowError("the range of rng.uniform is not finite")
    return _unsigned(width)


@inlined
def _poisson(rng: Any, mean: float) -> float:
    """From 10 up, Hörmann's transformed rejection (1993). numba's rounds -0.5 up to 0, and so favours 0."""
    if not mean >= 10:
        return numbas.random_poisson_mult(rng, mean) if mean > 0 else 0
    width = 0.931 + 2.53 * math.sqrt(mean)
    tails = 0.02483 * width - 0.059
    while True:
        offset, height = next_double(rng) - 0.5, next_double(rng)
        margin = 0.5 - abs(offset)
        count = np.floor((2 * tails / margin + width) * offset + mean + 0.43)
        if margin >= 0.07 and height <= 0.9277 - 3.6224 / (width - 2):
            return count
        if count >= 0 and (margin >= 0.013 or height <= margin):
            hat = (1.1239 + 1.1328 / (width - 3.4)) / (tails / margin**2 + width)
            if math.log(height * hat) <= count * math.log(mean) - mean - math.lgamma(count + 1):
                return count


@inlined
def _beta(rng: Any, a: float, b: float) -> float:
    """For small parameters, Jöhnk's method. numba's rejects powers that underflow, and may never end."""
    if a > 1 or b > 1:
        first = numbas.random_standard_gamma(rng, a)
        return first / (first + numbas.random_standard_gamma(rng, b))
    while True:
        u, v = next_double(rng), next_double(rng)
        if u ** (1 / a) + v ** (1 / b) <= 1 and u + v > 0:
            return 1 / (1 + math.exp((math.log(v) * (a / b) - math.log(u)) / a))


@inlined
def _wald(rng: Any, mean: float, scale: float) -> float:
    """The method of Michael, Schucany and Haas (1976), in a form that rounding cannot make negative."""
    ratio = 1 - 2 / (1 + math.sqrt(1 + 4 * scale / (mean * _standard_normal(rng) ** 2)))
    return mean * ratio if next_double(rng) <= 1 / (1 + ratio) else mean / ratio


@inlined
def _geometric(rng: Any, p: float) -> Any:
    trials = numbas.random_geometric(rng, p)
    return np.int64(trials) if trials < 2.0**63 else LARGEST


@inlined
def _noncentral_chisquare(rng: Any, df: float, nonc: float) -> float:
    if nonc == 0:
        return _chisquare(rng, df)
    if df > 1:
        return _chisquare(rng, df - 1) + (_standard_normal(rng) + math.sqrt(nonc)) ** 2
    return _chisquare(rng, df + 2 * _poisson(rng, nonc / 2))


@inlined
def _noncentral_f(rng: Any, dfnum: float, dfden: float, nonc: float) -> float:
    return _noncentral_chisquare(rng, dfnum, nonc) * dfden / (_chisquare(rng, dfden) * dfnum)


# numba's ziggurat, inlined so that the generator stays in registers.
_standard_normal = inline(numbas.random_standard_normal)
_chisquare = _passing_nan(numbas.random_chisquare)

_add(
    "normal",
    lambda loc=0.0, scale=1.0: _unsigned(scale),
    inlined(lambda rng, loc, scale: loc + scale * _standard_normal(rng)),
)
_add("uniform", _is_interval, inlined(lambda rng, low, high: low + (float(high) - low) * next_double(rng)))
_add("laplace", lambda loc=0.0, scale=1.0: _unsigned(scale), numbas.random_laplace)
_add("logistic", lambda loc=0.0, scale=1.0: _unsigned(scale), numbas.random_logistic)
_add("lognormal", lambda mean=0.0, sigma=1.0: _unsigned(sigma), numbas.random_lognormal)
_add("exponential", lambda scale=1.0: _unsigned(scale), numbas.random_exponential)
_add("rayleigh", lambda scale=1.0: _unsigned(scale), numbas.random_rayleigh)
_add("weibull", lambda a: _unsigned(a), numbas.random_weibull)
_add("pareto", lambda a: _positive(a), numbas.random_pareto)
_add("power", lambda a: _positive(a), numbas.random_power)
_add("wald", lambda mean, scale: _positive(mean) and _positive(scale), _wald)
_add(
    "triangular",
    lambda left, mode, right: not (left > mode or mode > right or left == right),
    numbas.random_triangular,
)
_add(
    "gamma", lambda shape, scale=1.0: _unsigned(shape) and _unsigned(scale), _passing_nan(numbas.random_gamma)
)
_add("beta", lambda a, b: _positive(a) and _positive(b), _passing_nan(_beta))
_add("chisquare", lambda df: _positive(df), _chisquare)
_add("standard_t", lambda df: _positive(df), _passing_nan(numbas.random_standard_t))
_add("f", lambda dfnum, dfden: _positive(dfnum) and _positive(dfden), _passing_nan(numbas.random_f))
_add(
    "noncentral_chisquare",
    lambda df, nonc: _positive(df) and _unsigned(nonc),
    _passing_nan(_noncentral_chisquare),
)
_add(
    "noncentral_f",
    lambda dfnum, dfden, nonc: _positive(dfnum) and _positive(dfden) and _unsigned(nonc),
    _passing_nan(_noncentral_f),
)
_add("poisson", lambda lam=1.0: 0 <= lam <= LARGEST_MEAN, _poisson, np.int64)
_add(
    "binomial",
    lambda n, p: truncated(n) >= 0 and 0 <= p <= 1,
    inlined(lambda rng, n, p: numbas.random_binomial(rng, np.int64(n), p)),
    np.int64,
)
_add(
    "negative_binomial",
    lambda n, p: n > 0 and 0 < p <= 1 and not (1 - p) / p * (n + 10 * math.sqrt(n)) > LARGEST_MEAN,
    inlined(lambda rng, n, p: _poisson(rng, numbas.random_gamma(rng, n, (1 - p) / p))),
    np.int64,
)
_add("geometric", lambda p: 0 < p <= 1, _geometric, np.int64)
_add("logseries", lambda p: 0 <= p < 1, numbas.random_logseries, np.int64)
# From 1025 up, 2 ** (a - 1) overflows, and numba's sampler never ends.
_add("zipf", lambda a: a > 1, inlined(lambda rng, a: numbas.random_zipf(rng, a) if a < 1025 else 1), np.int64)

# These two methods have a sampler for each precision.
_NORMAL = {
    types.float64: inlined(lambda rng, first, second, third: _standard_normal(rng)),
    types.float32: inlined(lambda rng, first, second, third: numbas.random_standard_normal_f(rng)),
}
_GAMMA = {
    types.float64: _passing_nan(inlined(lambda rng, shape, *_: numbas.random_standard_gamma(rng, shape))),
    types.float32: _passing_nan(inlined(lambda rng, shape, *_: numbas.random_standard_gamma_f(rng, shape))),
}
_check_shape = _checker("standard_gamma", 1, lambda shape: _unsigned(shape))


@method("standard_normal")
def _choose_standard_normal(rng: Any, size: Any = None, dtype: Any = np.float64) -> Any:
    draw = _NORMAL.get(dtype_of(dtype))
    return draw and (
        lambda rng, size=None, dtype=np.float64: variates(unchecked, draw, rng, 0, 0, 0, size, dtype)
    )


@method("standard_gamma")
def _choose_standard_gamma(rng: Any, shape: Any, size: Any = None, dtype: Any = np.float64) -> Any:
    draw = _GAMMA.get(dtype_of(dtype))
    return draw and (
        lambda rng, shape, size=None, dtype=np.float64: variates(
            _check_shape, draw, rng, shape, 0, 0, size, dtype
        )
    )
