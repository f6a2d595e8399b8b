"""`quad`, by the algorithms QAGS and QAGI of Piessens et al., QUADPACK (1983), as in SciPy.

SciPy's own needs Python for each call. Ours makes the same choices, so that the two agree to rounding, even
where SciPy's absolute tolerance leaves a small integral without one right digit. Where it does not converge
its error is NaN, which raises an alarm (see `fallback.alarms`), and the whole function is called in Python.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types

from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.scipy.substitute import Method, helper

EPSILON, TINY, HUGE = (float(getattr(np.finfo(float), name)) for name in ("eps", "tiny", "max"))
LONGEST_TABLE = 50


def _rule(nodes: list[float], weights: list[float]) -> np.ndarray:
    """Rows of nodes, Kronrod's weights and Gauss's, from the left half of a rule and its middle."""
    rule = np.zeros((3, 2 * len(nodes) - 1))
    rule[0], rule[1] = [-node for node in nodes] + nodes[-2::-1], weights + weights[-2::-1]
    rule[2, 1::2] = np.polynomial.legendre.leggauss(len(nodes) - 1)[1]
    return rule


# fmt: off
FINITE_RULE = _rule(
    [0.9956571630258081, 0.9739065285171717, 0.9301574913557082, 0.8650633666889845, 0.7808177265864169,
     0.6794095682990244, 0.5627571346686047, 0.4333953941292472, 0.2943928627014602, 0.1488743389816312, 0.0],
    [0.011694638867371874, 0.032558162307964725, 0.054755896574351995, 0.07503967481091996,
     0.0931254545836976, 0.10938715880229764, 0.12349197626206584, 0.13470921731147334, 0.14277593857706009,
     0.14773910490133849, 0.1494455540029169],
)
INFINITE_RULE = _rule(
    [0.9914553711208126, 0.9491079123427585, 0.8648644233597691, 0.7415311855993945, 0.5860872354676911,
     0.4058451513773972, 0.20778495500789848, 0.0],
    [0.022935322010529224, 0.06309209262997856, 0.10479001032225019, 0.14065325971552592, 0.1690047266392679,
     0.19035057806478542, 0.20443294007529889, 0.20948214108472782],
)
# fmt: on


@helper
def _panel(f: Any, args: Any, a: float, b: float, low: float, high: float, values: Any) -> Any:
    """The integral from low to high, its error, and the integrals of |f| and of |f - its mean|.

    If a or b is infinite, the variable is t in (0, 1], which lies (1 - t)/t from the finite end or from 0.
    """
    finite, middle, half = math.isfinite(a) and math.isfinite(b), (low + high) / 2, (high - low) / 2
    rule = FINITE_RULE if finite else INFINITE_RULE
    kronrod = gauss = size = spread = 0.0
    for i in range(rule.shape[1]):
        t, value = middle + half * rule[0, i], 0.0
        for side in range(1 if math.isfinite(a) or math.isfinite(b) else 2):
            if finite:
                x = t
            elif math.isfinite(a):
                x = a + (1 - t) / t
            else:
                x = b - (1 - t) / t if math.isfinite(b) else (1 - 2 * side) * (1 - t) / t
            value += f(*((x,) + args))  # noqa: RUF005
        values[i] = value = value if finite else value / t / t
        kronrod += rule[1, i] * value
        gauss += rule[2, i] * value
        size += rule[1, i] * abs(value)
    for i in range(rule.shape[1]):
        spread += rule[1, i] * abs(values[i] - kronrod / 2)
    error, size, spread = abs(kronrod - gauss) * half, size * half, spread * half
    if spread != 0 and error != 0:
        ratio = 200 * error / spread
        error = spread * min(1.0, ratio * math.sqrt(ratio))
    return (
        kronrod * half,
        max(error, 50 * EPSILON * size) if size > TINY / (50 * EPSILON) else error,
        size,
        spread,
    )


@helper
def _extrapolate(table: Any, count: int, recent: Any) -> Any:
    """Wynn's epsilon algorithm: the limit of a sequence, its error, and the new length of its `table`.

    The table holds the last two diagonals, and ends with the newest term. `recent` has the last three limits.
    """
    limit, error, full, rounds = table[count - 1], HUGE, count, (count - 1) // 2
    table[count + 1], table[count - 1] = limit, HUGE
    for i in range(rounds):
        at = full - 1 - 2 * i
        e0, e1, e2, e3 = table[at - 2], table[at - 1], table[at + 2], table[at]
        near2 = abs(e2 - e1) <= max(abs(e2), abs(e1)) * EPSILON
        near0 = abs(e1 - e0) <= max(abs(e1), abs(e0)) * EPSILON
        if near2 and near0:
            return e2, max(abs(e2 - e1) + abs(e1 - e0), 5 * EPSILON * abs(e2)), count
        table[at] = e1
        inverse = 1 / (e1 - e3) + 1 / (e2 - e1) - 1 / (e1 - e0)
        if near2 or near0 or abs(e1 - e3) <= max(abs(e1), abs(e3)) * EPSILON or not abs(inverse * e1) > 1e-4:
            count = 2 * i + 1
            break
        table[at] = e1 + 1 / inverse
        change = abs(e2 - e1) + abs(table[at] - e2) + abs(e1 - e0)
        if change <= error:
            limit, error = table[at], change
    count -= count == LONGEST_TABLE
    for at in range(1 - full % 2, full, 2):
        table[at] = table[at + 2]
    for at in range(count):
        table[at] = table[at + full - count]
    error = abs(limit - recent[2]) + abs(limit - recent[1]) + abs(limit - recent[0])
    recent[0], recent[1], recent[2] = recent[1], recent[2], limit
    return limit, max(min(error, HUGE), 5 * EPSILON * abs(limit)), count


@helper
def _worst(panels: Any, count: int, wider_than: float) -> int:
    """The panel with the largest error among those so wide, or -1."""
    worst = -1
    for i in range(count):
        if panels[i, 1] - panels[i, 0] > wider_than and (worst < 0 or panels[i, 3] > panels[worst, 3]):
            worst = i
    return worst


@helper
def _integrate(f: Any, args: Any, a: float, b: float, epsabs: float, epsrel: float, limit: int) -> Any:
    """Halve the worst panel until the error is small; whenever only narrow ones are bad, extrapolate."""
    low, high = (a, b) if math.isfinite(a) and math.isfinite(b) else (0.0, 1.0)
    values = np.empty(FINITE_RULE.shape[1])
    total, error, size, spread = _panel(f, args, a, b, low, high, values)
    allowed = max(epsabs, epsrel * abs(total))
    if (error <= allowed and error != spread) or error == 0:
        return total, error
    if allowed < error <= 100 * EPSILON * size:
        return total, math.nan
    panels = np.empty((limit, 4))  # low, high, integral, error
    panels[0, 0], panels[0, 1], panels[0, 2], panels[0, 3] = low, high, total, error
    table, recent, terms = np.full(LONGEST_TABLE + 2, total), np.full(3, HUGE), 2
    best_error, best_allowed = HUGE, allowed  # from extrapolation
    narrow, wide_error, wide_only = 0.375 * (high - low), 0.0, False
    worst = stalled = stalled_wide = worsened = fruitless = 0
    for new in range(1, limit):
        low, high, old, old_error = panels[worst, 0], panels[worst, 1], panels[worst, 2], panels[worst, 3]
        middle, both, both_error, resolved = (low + high) / 2, 0.0, 0.0, True
        for at, start, end in ((worst, low, middle), (new, middle, high)):
            part, part_error, _, spread = _panel(f, args, a, b, start, end, values)
            panels[at, 0], panels[at, 1], panels[at, 2], panels[at, 3] = start, end, part, part_error
            both, both_error, resolved = (
                both + part,
                both_error + part_error,
                resolved and part_error != spread,
            )
        total, error = total + both - old, error + both_error - old_error
        allowed = max(epsabs, epsrel * abs(total))
        if error <= allowed:
            return total, error

        # Halving that gains nothing is a sign that rounding has taken over.
        if resolved and abs(old - both) <= 1e-5 * abs(both) and both_error >= 0.99 * old_error:
            stalled, stalled_wide = stalled + 1, stalled_wide + wide_only
        worsened += resolved and new >= 10 and both_error > old_error
        too_fine = max(abs(low), abs(high)) <= (1 + 100 * EPSILON) * (abs(middle) + 1000 * TINY)
        if stalled >= 10 or stalled_wide >= 5 or worsened >= 20 or new == limit - 1 or too_fine:
            break
        worst = _worst(panels, new + 1, -1.0)
        if new == 1:
            wide_error, best_allowed, table[1] = error, allowed, total
            continue
        wide_error += (both_error if middle - low > narrow else 0.0) - old_error
        if terms == 1 or (not wide_only and panels[worst, 1] - panels[worst, 0] > narrow):
            continue
        wide_only, worst_wide = True, _worst(panels, new + 1, narrow)
        if wide_error > best_allowed and worst_wide >= 0:
            # If `limit` would be reached before this panel's turn, versions of SciPy differ in what they do.
            worst, worse = worst_wide, 0
            for i in range(new + 1):
                worse += panels[i, 3] > panels[worst, 3]
            if worse >= limit - new:
                break
            continue

        table[terms] = total
        guess, guess_error, terms = _extrapolate(table, terms + 1, recent)
        fruitless += 1
        if fruitless > 5 and best_error < 1e-3 * error:
            break
        if guess_error < best_error:
            best_error, best_allowed, fruitless = guess_error, max(epsabs, epsrel * abs(guess)), 0
            if best_error <= best_allowed:
                diverges = not 0.01 <= guess / total <= 100 or error > abs(total)
                return guess, math.nan if diverges else guess_error
        wide_only, narrow, wide_error = False, narrow / 2, error
    return total, math.nan


def _quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    *,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: Any = 50,
) -> Any:
    raise NotRecordable("`quad` chooses its points by the values that it finds")


def _compiled_quad(func: Any, a: Any, b: Any, args: Any, *options: Any) -> Callable[..., Any]:
    is_tuple = isinstance(args, types.BaseTuple)

    def quad(func: Any, a: Any, b: Any, args: Any, epsabs: float, epsrel: float, limit: int) -> Any:
        if limit < 1 or (epsabs <= 0 and epsrel < 50 * EPSILON):
            raise ValueError("quad's tolerances or limit are out of range")
        if a == b:
            return 0.0, 0.0
        low, high = (float(b), float(a)) if b < a else (float(a), float(b))
        tolerances = float(epsabs), float(epsrel)
        total, error = _integrate(func, as_tuple(args), low, high, tolerances[0], tolerances[1], int(limit))
        return -total if b < a else total, error

    as_tuple = helper((lambda args: args) if is_tuple else lambda args: (args,))
    return quad


QUAD = Method(_quad, _compiled_quad)
