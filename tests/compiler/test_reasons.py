"""A function that is not recorded or compiled is told why, with the line at fault and a fitting remedy."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import fastmh
from fastmh.compiler.capture import Capture
from fastmh.compiler.trace import record

QUICK = {"draws": 8, "warmup": 8, "rng": 1}
TABLE, COLUMN, CALLS = np.arange(5.0), pd.Series([1.0, 2.0]), []


def decay(a, b):
    return a * a + integrate.odeint(lambda y, t: -y, b, [0, 1])[1, 0] ** 2


def looks_up(x):
    size = x @ x
    return size + TABLE[int(size) % 5]


def halves(x):
    size = x @ x
    while size > 1:
        size /= 2
    return size


def collects(x):
    large = [0.0]
    for i in range(40):
        if x[i % 5] > i:
            large.append(x[0])
    return sum(large)


def counts(x):
    CALLS.append(1)
    return x @ x


def looks_up_a_column(x):
    return x @ x + COLUMN.iloc[int(x[0] > 0)]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (looks_up, ["an index", "TABLE[int(size) % 5]"]),
        (halves, ["a loop whose length", "while size > 1"]),
        (collects, ["changes a list", "large.append"]),
        (lambda x: decay(*x[:2]), ["scipy.integrate.odeint", "in decay"]),
    ],
)
def test_the_recorder_names_the_construct_and_its_line(function, expected):
    reason = str(record(Capture(function), [(5,)], 100_000))
    assert all(words in reason for words in expected), reason


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda p: decay(*p), r"calls scipy.integrate.odeint.*in decay.*\n.*np.interp"),
        (counts, r"from one call to the next.*\n.*observables"),
        (looks_up_a_column, r"Series from pandas.*COLUMN.iloc.*\n.*np.asarray"),
    ],
)
def test_the_warning_names_the_cause_and_a_remedy(function, expected):
    with pytest.warns(fastmh.SlowPathWarning, match=expected):
        fastmh.sample(function, [0.1, 0.1], **QUICK)


def test_the_summary_tells_only_of_a_gradient_that_would_have_been_used():
    for size, move, told in [(5, None, True), (2, None, False), (5, fastmh.moves.RandomWalk(), False)]:
        result = fastmh.sample(looks_up, np.zeros(size), move=move, **QUICK)
        assert "TABLE[int(size) % 5]" in result.info["not_recorded"]["target"]
        assert ("no gradient" in str(result)) == told
    assert "not_recorded" not in fastmh.sample(lambda x: x @ x, np.zeros(2), **QUICK).info
