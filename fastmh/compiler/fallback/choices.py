"""`Generator.choice` for compiled moves, drawing the values that NumPy does."""

from typing import Any

import numpy as np
from numba.core import types
from numba.np.random.generator_core import next_double

import fastmh.compiler.fallback.distributions  # noqa: F401 (it adds the other methods)
from fastmh.compiler.fallback.generic import SCALARS, generic, inlined
from fastmh.compiler.fallback.variates import absent, known, method, up_to

# Up to this many values are told apart by comparing them with one another.
FEW = 32
# How far from 1 NumPy lets probabilities sum, in double and in single precision.
SLACK, SINGLE_SLACK = (float(np.sqrt(np.finfo(kind).eps)) for kind in (np.float64, np.float32))


@inlined
def _total(p: Any, count: int) -> float:
    total = 0.0
    for each in p:
        total += each if each >= 0 else np.nan
    slack = SLACK
    if abs(total - 1) > SLACK:
        # The user's arrays reach us widened, so only the values can tell that they were in single precision.
        slack = SINGLE_SLACK
        for each in p:
            slack = slack if np.float32(each) == each else SLACK
    if len(p) != count or not abs(total - 1) <= slack:
        raise ValueError("p must hold a probability for each choice, and sum to 1")
    return total


@inlined
def _weighted(rng: Any, p: Any, total: float) -> int:
    goal, last = next_double(rng) * total, 0
    for i, each in enumerate(p):
        if each > 0:
            goal, last = goal - each, i
            if goal < 0:
                break
    return last


@inlined
def _distinct(rng: Any, count: int, out: Any) -> None:
    """Floyd's sample, then shuffled; or for much of a large range, the tail of a shuffle."""
    if count > 10_000 and out.size > count // 50:
        pool = np.arange(count)
    else:
        pool, taken = out, np.zeros(count, np.bool_) if out.size > FEW else np.empty(0, np.bool_)
        for k in range(out.size):
            top = count - out.size + k
            value = up_to(rng, top)
            out[k] = top if (taken[value] if taken.size else value in out[:k]) else value
            if taken.size:
                taken[out[k]] = True
    for i in range(pool.size - 1, pool.size - out.size - 1, -1):
        j = up_to(rng, i)
        pool[i], pool[j] = pool[j], pool[i]
        out[i - pool.size] = pool[i]


@inlined
def _distinct_weighted(rng: Any, p: Any, out: Any) -> None:
    left, found = np.asarray(p).astype(np.float64), 0
    if np.count_nonzero(left) < out.size:
        raise ValueError("p has fewer non-zero entries than size")
    while found < out.size:
        weights, total = left.copy(), left.sum()
        for _ in range(out.size - found):
            value = _weighted(rng, weights, total)
            if left[value] > 0:
                left[value], out[found] = 0.0, value
                found += 1


@generic
def _indices(rng: Any, count: Any, size: Any, replace: Any, p: Any) -> Any:
    """Where in a population of `count` the choices are."""

    def evenly(rng: Any, count: int, size: Any, replace: bool, p: Any) -> Any:
        out = np.empty(size, np.int64)
        if replace:
            for i in range(out.size):
                out.flat[i] = up_to(rng, count - 1)
        elif out.size > count:
            raise ValueError("cannot take a larger sample than the population when replace is False")
        else:
            _distinct(rng, count, out.reshape(out.size))
        return out

    def by_weight(rng: Any, count: int, size: Any, replace: bool, p: Any) -> Any:
        out, total = np.empty(size, np.int64), _total(p, count)
        if replace:
            for i in range(out.size):
                out.flat[i] = _weighted(rng, p, total)
        else:
            _distinct_weighted(rng, p, out.reshape(out.size))
        return out

    if not absent(size):
        return evenly if absent(p) else by_weight
    if absent(p):
        return lambda rng, count, size, replace, p: up_to(rng, count - 1)
    return lambda rng, count, size, replace, p: _weighted(rng, p, _total(p, count))


@generic
def _is_empty(size: Any) -> Any:
    """Whether no values are asked for."""
    if absent(size) or size == types.Tuple(()):
        return lambda size: False
    return (lambda size: size == 0) if isinstance(size, SCALARS) else lambda size: 0 in size


@inlined
def _chosen(rng: Any, count: int, size: Any, replace: bool, p: Any) -> Any:
    if count <= 0 and not _is_empty(size):
        raise ValueError("there is nothing to choose from")
    return _indices(rng, count, size, replace, p)


@inlined
def _length(a: Any, axis: int) -> int:
    if axis not in (0, -1):
        raise IndexError("the axis of rng.choice is out of bounds")
    return len(a)


@method("choice")
def _choice(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None, axis: Any = 0) -> Any:
    def below(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None, axis: Any = 0) -> Any:
        return _chosen(rng, a, size, replace, p)

    def element(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None, axis: Any = 0) -> Any:
        return a[_chosen(rng, _length(a, axis), size, replace, p)]

    def copies(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None, axis: Any = 0) -> Any:
        return np.asarray(a)[_chosen(rng, _length(a, axis), size, replace, p)].copy()

    if known(axis) != 0 and getattr(a, "ndim", 2) > 1:
        return None
    if isinstance(a, types.Integer):
        return below
    of_numbers = isinstance(getattr(a, "dtype", None), SCALARS) and getattr(a, "ndim", 1) == 1
    return element if of_numbers and absent(size) else copies
