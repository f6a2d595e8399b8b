"""The distributions of one variable in `scipy.stats`: a row of formulas for each, and SciPy's conventions."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import exp, expm1, inf, log, log1p, nan, pi, sqrt, where
from scipy import special as s

from fastmh.compiler.scipy.substitute import Family, Method, with_parameters

Formula = Callable[..., Any]
LOG_ROOT_TWO_PI = math.log(2 * pi) / 2


# After a plain comparison, all that leads up to it would be rounded as in Python, which is several times
# slower. A comparison with infinity does not ask for that (see `precision`), and a sign does not need it.
def _positive(x: Any) -> Any:
    return x * inf == inf


def _negative(x: Any) -> Any:
    return x * inf == -inf


def _at_least_zero(x: Any) -> Any:
    return (x * inf != -inf) & (x == x)


def _is_chance(p: Any) -> Any:
    return _at_least_zero(p) & _at_least_zero(1 - p)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (np.floor(n) == n)


def _unless(condition: Any, instead: Any, value: Any) -> Any:
    """`where`, which leaves nothing to compute if the condition is known to be false."""
    known = isinstance(condition, bool | np.bool_) or (
        type(condition) is np.ndarray and condition.dtype == bool
    )
    if known and not np.any(condition) and (np.ndim(condition) == 0 or condition.shape == value.shape):
        return value
    return where(condition, instead, value)


@dataclass(frozen=True)
class Law:
    """Formulas of x and the `shapes`, inside the support, for `loc=0` and `scale=1`."""

    shapes: str
    logpdf: Formula
    cdf: Formula | None = None
    sf: Formula | None = None
    ppf: Formula | None = None
    logcdf: Formula | None = None  # if the logarithm of `cdf` would not do in the tail
    logsf: Formula | None = None
    low: Any = -inf  # a number, or a function of the shapes
    high: Any = inf
    is_open: bool = False  # whether the support is 0 < x < inf, without its ends
    valid: Formula | None = None  # by default, shapes must be positive
    discrete: bool = False

    def ends(self, shapes: Any) -> list[Any]:
        return [end(*shapes) if callable(end) else end for end in (self.low, self.high)]

    def nan_if_invalid(self, shapes: Any, scale: Any) -> Any:
        """Zero or NaN, to be added. That takes one test for all the points that share their parameters."""
        tests = [self.valid(*shapes)] if self.valid else map(_positive, shapes)
        return where(functools.reduce(np.logical_and, tests, _positive(scale)), -0.0, nan)

    def outside(self, x: Any, shapes: Any) -> Any:
        """It is false for NaN, which the formulas pass on."""
        (low, high), tests = self.ends(shapes), []
        if self.is_open:
            tests += [(x * inf != inf) & (x == x), x == inf]
        elif self.low != -inf:
            tests.append(x < low if self.low else _negative(x))
        if self.high != inf:
            tests.append(x > high)
        if self.discrete:
            tests.append(np.floor(x) < x)
        return functools.reduce(np.logical_or, tests) if tests else False

    def log_density(self, x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
        x = (x - loc) / scale
        inside = _unless(self.outside(x, shapes), -inf, self.logpdf(x, *shapes))
        return inside + (self.nan_if_invalid(shapes, scale) - log(scale))

    def density(self, *arguments: Any) -> Any:
        return exp(self.log_density(*arguments))

    def cumulative(self, formula: Formula, below: float, above: float) -> Formula:
        def method(x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
            x, (low, high) = (x - loc) / scale, self.ends(shapes)
            inside = formula(np.floor(x) if self.discrete else x, *shapes)
            is_below = x < low if self.discrete else x <= low
            return where(x >= high, above, where(is_below, below, inside)) + self.nan_if_invalid(
                shapes, scale
            )

        return method

    def quantile(self, q: Any, shapes: Any, loc: Any, scale: Any) -> Any:
        assert self.ppf
        low, high = self.ends(shapes)
        x = where((q > 0) & (q < 1), self.ppf(q, *shapes), where(q == 0, low, where(q == 1, high, nan)))
        return x * scale + loc + self.nan_if_invalid(shapes, scale)

    def methods(self) -> dict[str, Formula]:
        """Functions of x, the shapes as a tuple, loc and scale."""
        name = "pmf" if self.discrete else "pdf"
        found: dict[str, Formula] = {"log" + name: self.log_density, name: self.density}
        if self.cdf and self.sf:
            found |= {
                "cdf": self.cumulative(self.cdf, 0.0, 1.0),
                "sf": self.cumulative(self.sf, 1.0, 0.0),
                "logcdf": self.cumulative(self.logcdf or _logarithm(self.cdf), -inf, 0.0),
                "logsf": self.cumulative(self.logsf or _logarithm(self.sf), 0.0, -inf),
            }
        return found | ({"ppf": self.quantile} if self.ppf else {})


def _logarithm(chance: Formula) -> Formula:
    return lambda *given: log(chance(*given))


def _normal(x: Any) -> Any:
    return x * x * -0.5 - LOG_ROOT_TWO_PI


def _flat(x: Any) -> Any:
    return where(x == x, 0.0, nan)


def _log_normal_mass(a: Any, b: Any) -> Any:
    """Of the interval from a to b, which is reflected into the left tail, where `log_ndtr` is precise."""
    low, high = where(a > 0, -b, a), where(a > 0, -a, b)
    return s.log_ndtr(high) + log(-expm1(s.log_ndtr(low) - s.log_ndtr(high)))


def _truncated(a: Any, b: Any, low: Any, high: Any) -> Any:
    return _log_normal_mass(low, high) - _log_normal_mass(a, b)


def _student(x: Any, df: Any) -> Any:
    finite = -(s.betaln(df / 2, 0.5) + log(df) / 2) - (df + 1) / 2 * log1p(x * x / df)
    return _unless(df == inf, _normal(x), finite)


def _cauchy(x: Any) -> Any:
    # The square overflows long before the density's logarithm does.
    size = np.minimum(abs(x), 1e150)
    return -log1p(size * size) - 2 * log(np.maximum(abs(x), 1e150) / 1e150) - math.log(pi)


def _log_choose(n: Any, k: Any) -> Any:
    return s.gammaln(n + 1) - (s.gammaln(k + 1) + s.gammaln(n - k + 1))


def _laplace_cdf(x: Any) -> Any:
    return where(x > 0, 1 - exp(-x) / 2, exp(x) / 2)


def _of_survival(shapes: str, logpdf: Formula, logsf: Formula, inverse: Formula, **rest: Any) -> Law:
    """A law with a simple `logsf`. `inverse` gives x from minus that."""
    return Law(
        shapes,
        logpdf,
        cdf=lambda *given: -expm1(logsf(*given)),
        sf=lambda *given: exp(logsf(*given)),
        ppf=lambda q, *shapes: inverse(-log1p(-q), *shapes),
        logsf=logsf,
        **rest,
    )


def _of_gamma(shapes: str, logpdf: Formula, a: Formula, to: Formula, back: Formula) -> Law:
    """A law for which `to(x)` has the gamma distribution of shape `a(*shapes)`."""
    return Law(
        shapes,
        logpdf,
        cdf=lambda x, *shapes: s.gammainc(a(*shapes), to(x)),
        sf=lambda x, *shapes: s.gammaincc(a(*shapes), to(x)),
        ppf=lambda q, *shapes: back(s.gammaincinv(a(*shapes), q)),
        low=0,
    )


LAWS: dict[str, Law] = {
    "norm": Law("", _normal, s.ndtr, lambda x: s.ndtr(-x), s.ndtri, s.log_ndtr, lambda x: s.log_ndtr(-x)),
    "halfnorm": Law(
        "",
        lambda x: _normal(x) + math.log(2),
        cdf=lambda x: s.erf(x / math.sqrt(2)),
        sf=lambda x: 2 * s.ndtr(-x),
        ppf=lambda q: s.ndtri((1 + q) / 2),
        low=0,
    ),
    "truncnorm": Law(
        "a b",
        lambda x, a, b: _normal(x) - _log_normal_mass(a, b),
        cdf=lambda x, a, b: exp(_truncated(a, b, a, x)),
        sf=lambda x, a, b: exp(_truncated(a, b, x, b)),
        logcdf=lambda x, a, b: _truncated(a, b, a, x),
        logsf=lambda x, a, b: _truncated(a, b, x, b),
        low=lambda a, b: a,
        high=lambda a, b: b,
        valid=lambda a, b: a < b,
    ),
    "lognorm": Law(
        "s",
        lambda x, width: _normal(log(x) / width) - log(x) - log(width),
        cdf=lambda x, width: s.ndtr(log(x) / width),
        sf=lambda x, width: s.ndtr(-log(x) / width),
        ppf=lambda q, width: exp(width * s.ndtri(q)),
        logcdf=lambda x, width: s.log_ndtr(log(x) / width),
        logsf=lambda x, width: s.log_ndtr(-log(x) / width),
        low=0,
        is_open=True,
    ),
    "skewnorm": Law(
        "a",
        lambda x, a: _normal(x) + math.log(2) + s.log_ndtr(a * x),
        valid=lambda a: abs(a) < inf,
    ),
    "t": Law(
        "df",
        _student,
        cdf=lambda x, df: s.stdtr(df, x),
        sf=lambda x, df: s.stdtr(df, -x),
        ppf=lambda q, df: s.stdtrit(df, q),
    ),
    "cauchy": Law(
        "",
        _cauchy,
        cdf=lambda x: np.arctan2(1.0, -x) / pi,
        sf=lambda x: np.arctan2(1.0, x) / pi,
        ppf=lambda q: where(q < 0.5, -1 / np.tan(pi * q), where(q > 0.5, 1 / np.tan(pi * (1 - q)), 0.0)),
    ),
    "halfcauchy": Law(
        "",
        lambda x: math.log(2 / pi) - log1p(x * x),
        cdf=lambda x: 2 / pi * np.arctan(x),
        sf=lambda x: 2 / pi * np.arctan2(1.0, x),
        ppf=lambda q: np.tan(pi / 2 * q),
        low=0,
    ),
    "gamma": _of_gamma(
        "a", lambda x, a: s.xlogy(a - 1, x) - x - s.gammaln(a), lambda a: a, lambda x: x, lambda x: x
    ),
    "chi2": _of_gamma(
        "df",
        lambda x, df: s.xlogy(df / 2 - 1, x) - x / 2 - (s.gammaln(df / 2) + df * (math.log(2) / 2)),
        lambda df: df / 2,
        lambda x: x / 2,
        lambda x: 2 * x,
    ),
    "chi": _of_gamma(
        "df",
        lambda x, df: s.xlogy(df - 1, x) - x * x / 2 - (s.gammaln(df / 2) + (df / 2 - 1) * math.log(2)),
        lambda df: df / 2,
        lambda x: x * x / 2,
        lambda x: sqrt(2 * x),
    ),
    "maxwell": _of_gamma(
        "",
        lambda x: 2 * log(x) + _normal(x) + math.log(2),
        lambda: 1.5,
        lambda x: x * x / 2,
        lambda x: sqrt(2 * x),
    ),
    "invgamma": Law(
        "a",
        lambda x, a: -(a + 1) * log(x) - s.gammaln(a) - 1 / x,
        cdf=lambda x, a: s.gammaincc(a, 1 / x),
        sf=lambda x, a: s.gammainc(a, 1 / x),
        ppf=lambda q, a: 1 / s.gammainccinv(a, q),
        low=0,
        is_open=True,
    ),
    "invgauss": Law("mu", lambda x, mu: _normal((x / mu - 1) / sqrt(x)) - 1.5 * log(x), low=0, is_open=True),
    "beta": Law(
        "a b",
        lambda x, a, b: s.xlog1py(b - 1, -x) + s.xlogy(a - 1, x) - s.betaln(a, b),
        cdf=lambda x, a, b: s.betainc(a, b, x),
        sf=lambda x, a, b: s.betaincc(a, b, x),
        ppf=lambda q, a, b: s.betaincinv(a, b, q),
        low=0,
        high=1,
    ),
    "uniform": Law("", _flat, lambda x: x, lambda x: 1 - x, lambda q: q, low=0, high=1),
    "loguniform": Law(
        "a b",
        lambda x, a, b: -log(x) - log(log(b) - log(a)),
        cdf=lambda x, a, b: (log(x) - log(a)) / (log(b) - log(a)),
        sf=lambda x, a, b: (log(b) - log(x)) / (log(b) - log(a)),
        ppf=lambda q, a, b: exp(log(a) + q * (log(b) - log(a))),
        low=lambda a, b: a,
        high=lambda a, b: b,
        valid=lambda a, b: (a > 0) & (b > a),
    ),
    "expon": _of_survival("", lambda x: -x, lambda x: -x, lambda y: y, low=0),
    "weibull_min": _of_survival(
        "c",
        lambda x, c: log(c) + s.xlogy(c - 1, x) - x**c,
        lambda x, c: -(x**c),
        lambda y, c: y ** (1 / c),
        low=0,
    ),
    "rayleigh": _of_survival(
        "", lambda x: log(x) - x * x / 2, lambda x: x * x * -0.5, lambda y: sqrt(2 * y), low=0, is_open=True
    ),
    "gumbel_l": _of_survival("", lambda x: x - exp(x), lambda x: -exp(x), log),
    "gumbel_r": Law(
        "",
        lambda x: -x - exp(-x),
        cdf=lambda x: exp(-exp(-x)),
        sf=lambda x: -expm1(-exp(-x)),
        ppf=lambda q: -log(-log(q)),
        logcdf=lambda x: -exp(-x),
    ),
    # SciPy takes the logarithms of these two densities, which underflow far out. So must we, to agree.
    "pareto": Law(
        "b",
        lambda x, b: log(b * x ** (-b - 1)),
        cdf=lambda x, b: 1 - x**-b,
        sf=lambda x, b: x**-b,
        ppf=lambda q, b: (1 - q) ** (-1 / b),
        low=1,
    ),
    "laplace": Law(
        "",
        lambda x: log(exp(-abs(x)) / 2),
        cdf=_laplace_cdf,
        sf=lambda x: _laplace_cdf(-x),
        ppf=lambda q: where(q > 0.5, -log(2 * (1 - q)), log(2 * q)),
    ),
    "logistic": Law(
        "",
        lambda x: 2 * s.log_expit(abs(x)) - abs(x),
        cdf=s.expit,
        sf=lambda x: s.expit(-x),
        ppf=s.logit,
        logcdf=s.log_expit,
        logsf=lambda x: s.log_expit(-x),
    ),
    "vonmises": Law(
        "kappa",
        lambda x, kappa: -2 * kappa * np.square(np.sin(x / 2)) - log(2 * pi * s.i0e(kappa)),
        valid=_at_least_zero,
    ),
    "poisson": Law(
        "mu",
        lambda k, mu: s.xlogy(k, mu) - s.gammaln(k + 1) - mu,
        cdf=lambda k, mu: s.gammaincc(k + 1, mu),
        sf=lambda k, mu: s.gammainc(k + 1, mu),
        low=0,
        valid=_at_least_zero,
        discrete=True,
    ),
    "bernoulli": Law(
        "p", lambda k, p: s.xlogy(k, p) + s.xlog1py(1 - k, -p), low=0, high=1, valid=_is_chance, discrete=True
    ),
    "binom": Law(
        "n p",
        lambda k, n, p: _log_choose(n, k) + s.xlogy(k, p) + s.xlog1py(n - k, -p),
        cdf=lambda k, n, p: s.betaincc(k + 1, n - k, p),
        sf=lambda k, n, p: s.betainc(k + 1, n - k, p),
        low=0,
        high=lambda n, p: n,
        valid=lambda n, p: _is_count(n) & _is_chance(p),
        discrete=True,
    ),
    "betabinom": Law(
        "n a b",
        lambda k, n, a, b: _log_choose(n, k) + s.betaln(k + a, n - k + b) - s.betaln(a, b),
        low=0,
        high=lambda n, a, b: n,
        valid=lambda n, a, b: _is_count(n) & _positive(a) & _positive(b),
        discrete=True,
    ),
    "nbinom": Law(
        "n p",
        lambda k, n, p: s.gammaln(n + k) - s.gammaln(k + 1) - s.gammaln(n) + n * log(p) + s.xlog1py(k, -p),
        cdf=lambda k, n, p: s.betainc(n, k + 1, p),
        sf=lambda k, n, p: s.betaincc(n, k + 1, p),
        low=0,
        valid=lambda n, p: _positive(n) & _positive(p) & _is_chance(p),
        discrete=True,
    ),
    "geom": Law(
        "p",
        lambda k, p: s.xlog1py(k - 1, -p) + log(p),
        cdf=lambda k, p: -expm1(k * log1p(-p)),
        sf=lambda k, p: exp(k * log1p(-p)),
        logsf=lambda k, p: k * log1p(-p),
        low=1,
        valid=lambda p: _positive(p) & _is_chance(p),
        discrete=True,
    ),
}
LAWS["reciprocal"] = LAWS["loguniform"]


def _family(name: str, law: Law) -> Family:
    """Calling it freezes it: the numbers are then its shapes, loc and, if it has one, scale."""
    shapes = law.shapes.split()
    defaults = {"loc": 0.0} if law.discrete else {"loc": 0.0, "scale": 1.0}
    free, frozen = Family(f"scipy.stats.{name}"), Family(f"scipy.stats.{name}(...)")

    def add(method: str, formula: Formula) -> None:
        def apply(x: Any, *numbers: Any) -> Any:
            loc, scale = (*numbers[len(shapes) :], np.float64(1))[:2]
            return formula(x, numbers[: len(shapes)], loc, scale)

        first = "q" if method == "ppf" else "k" if law.discrete else "x"
        free.methods[method] = Method(with_parameters(apply, first, *shapes, **defaults))
        first = "q" if method == "ppf" else "k" if "pmf" in method else "x"
        frozen.methods[method] = Method(
            with_parameters(lambda *given: apply(given[-1], *given[:-1]), *shapes, *defaults, first)
        )

    for method, formula in law.methods().items():
        add(method, formula)
    free.methods["__call__"] = Method(
        with_parameters(lambda *numbers: numbers, *shapes, **defaults), makes=frozen
    )
    return free


DISTRIBUTIONS = {name: _family(name, law) for name, law in LAWS.items()}
