"""`logsumexp`, `softmax` and `log_softmax`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.scipy.substitute import Method, helper, ndim_of


def _shift(a: Any, axis: Any) -> Any:
    top = np.max(a, axis=axis, keepdims=True)
    return np.where(abs(top) < math.inf, top, 0.0)


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    a = a * np.ones(1) if b is None else np.where(b * np.ones(1) == 0, -math.inf, a)
    shift = _shift(a, axis)
    terms = np.exp(a - shift) if b is None else b * np.exp(a - shift)
    result = np.log(terms.sum(axis=axis, keepdims=True)) + shift
    return result if keepdims else result.sum(axis=axis)


def _softmax(x: Any, axis: Any = None) -> Any:
    terms = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return terms / terms.sum(axis=axis, keepdims=True)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = x - _shift(x, axis)
    return x - np.log(np.exp(x).sum(axis=axis, keepdims=True))


@helper
def _of_line(a: Any, b: Any) -> float:
    top, total = -math.inf, 0.0
    for i in range(len(a)):
        if a[i] > top and (b is None or b[i] != 0):
            top = a[i]
    shift = top if abs(top) < math.inf else 0.0
    for i in range(len(a)):
        if b is None:
            total += math.exp(a[i] - shift)
        elif b[i] != 0:
            total += b[i] * math.exp(a[i] - shift)
    return math.log(total) + shift


def _compiled_logsumexp(a: Any, axis: Any, b: Any, keepdims: Any) -> Callable[..., Any]:
    ndim, whole = ndim_of(a), axis is None or ndim_of(a) == 1
    if not isinstance(keepdims, bool) or ndim_of(b) > ndim or not (whole or ndim == 2):
        raise NotRecordable("it takes `logsumexp` along an axis of an array that is not a matrix")
    ones = (1,) * ndim

    def of_all(a: Any, axis: Any, b: Any, _: bool) -> Any:
        a = np.asarray(a)
        if b is None:
            total = _of_line(a.ravel(), None)
        else:
            total = _of_line(a.ravel(), (np.asarray(b) * np.ones(a.shape)).ravel())
        return np.full(ones, total) if keepdims else total

    def of_lines(a: Any, axis: Any, b: Any, _: bool) -> Any:
        a, down = np.asarray(a), axis % 2 == 0
        totals = np.empty(a.shape[1] if down else a.shape[0])
        if b is None:
            for i in range(len(totals)):
                totals[i] = _of_line(a[:, i], None) if down else _of_line(a[i], None)
        else:
            weights = np.asarray(b) * np.ones(a.shape)
            for i in range(len(totals)):
                totals[i] = _of_line(a[:, i], weights[:, i]) if down else _of_line(a[i], weights[i])
        return totals.reshape((1, len(totals)) if down else (len(totals), 1)) if keepdims else totals

    return of_all if whole else of_lines


def _compiled_log_softmax(x: Any, axis: Any) -> Callable[..., Any]:
    logsumexp = helper(_compiled_logsumexp(x, axis, None, True))
    return lambda x, axis: np.asarray(x) - logsumexp(x, axis, None, True)


def _compiled_softmax(x: Any, axis: Any) -> Callable[..., Any]:
    logarithm = helper(_compiled_log_softmax(x, axis))
    return lambda x, axis: np.exp(logarithm(x, axis))


LOGSUMEXP = Method(_logsumexp, _compiled_logsumexp)
SOFTMAX = Method(_softmax, _compiled_softmax)
LOG_SOFTMAX = Method(_log_softmax, _compiled_log_softmax)
