"""Branches in loops are recorded without their paths multiplying, and mean what they do in Python."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest

from tests.compiler.routes import compile_by, run_program, values

STATES = np.random.default_rng(0).uniform(0, 3, (8, 7, 2))
PAIRS = list(itertools.combinations(range(7), 2))


def soft(r2, depth=1.0):
    return depth * np.sqrt(2 - r2) ** 3


def squared_distance(x, i, j):
    return np.sum((x[i] - x[j]) ** 2)


def helper(x):
    total = 0
    for i, j in PAIRS:
        r2 = squared_distance(x, i, j)
        if r2 < 2:
            total += soft(r2, depth=2.0)
        elif i and squared_distance(x, 0, j) < 1:
            total -= 1
    return total


class Fluid:
    def __init__(self, pair):
        self.pair = pair

    def energy(self, x):
        def cut(r2):
            if r2 >= 2:
                return 0.0
            return self.pair(r2)

        return sum(cut(squared_distance(x, i, j)) for i, j in PAIRS)


def filtered(x):
    squares = [squared_distance(x, i, j) for i, j in PAIRS]
    either = [soft(r2) if r2 < 2 else -r2 for r2 in squares]
    return sum(soft(r2) for r2 in squares if r2 > 0.3 if r2 < 2) + np.sum(either)


def wrap(gap):
    for k in range(2):
        if gap[k] > 1.5:
            gap[k] -= 3
        elif gap[k] < -1.5:
            gap[k] += 3


def shrink(gap):
    gap *= 0.5
    return gap[0]


def stores(x):
    total, counts, sums = 0.0, [0] * 7, np.zeros((7, 2))
    for i, j in PAIRS:
        gap = x[i] - x[j]
        wrap(gap)
        if gap @ gap < 1:
            counts[i] += 1
            sums[j] += gap
            total += shrink(gap)
        total += gap[1] ** 2
    return total + np.dot(counts, x[:, 0]) + np.sum(sums**2)


def skips(x):
    total, seen = 0.0, np.zeros(7)
    for i in range(7):
        if x[i, 0] > 2.7:
            continue
        for j in range(i):
            r2 = squared_distance(x, i, j)
            if r2 >= 2:
                total += 0.1
                continue
            seen[j] = r2
            if r2 > 1:
                total += r2
            else:
                continue
            total += soft(r2)
        total *= 0.9
    return total + seen @ seen


def overlaps(x):
    for i, j in PAIRS:
        if x[i, 0] > 2:
            continue
        if squared_distance(x, i, j) < 0.1:
            return True
    return False


def marks(x, flags, i):
    if x[i, 0] > 1:
        return x[i, 0], 1
    flags[i] = x[i, 1]
    return x[i, 1], 2


def returns(x):
    flags = np.zeros(7)
    total = sum(operator.mul(*marks(x, flags, i)) for i in [*range(7), *range(7)])
    return total + flags @ flags + (10 if overlaps(x) else 0)


def chooses_arrays(x):
    total = 0
    for i, j in PAIRS:
        gap, phase = x[i] - x[j], 1j
        if gap[0] < 0:
            gap, phase = -2 * gap, np.exp(1j * gap[1])
        total += np.sum(gap) + (phase * x[i, 0]).real
    return total


def set_in_every_case(x):
    total = 0
    for curvature in x.ravel() - 1.5:
        if curvature >= 0:
            distance = math.sinh(math.sqrt(curvature))
        if curvature < 0:
            distance = math.sin(math.sqrt(-curvature))
        total += distance
    return total


IN_LOOPS = [
    helper,
    Fluid(functools.partial(soft, depth=3.0)).energy,
    filtered,
    stores,
    skips,
    returns,
    chooses_arrays,
    set_in_every_case,
]


@pytest.mark.parametrize("function", IN_LOOPS, ids=lambda function: function.__name__)
def test_values_and_gradients_are_pythons(function):
    compiled = compile_by("recorded", function, STATES[0])
    np.testing.assert_allclose(values(compiled, STATES), [function(x) for x in STATES], rtol=1e-12)
    step = 1e-7 * np.random.default_rng(1).normal(size=(7, 2))
    gradients = run_program(compiled, compiled.recorded.gradient, "gradient", STATES, (7, 2))
    differences = [(function(x + step) - function(x - step)) / 2 for x in STATES]
    np.testing.assert_allclose(np.sum(gradients * step, (1, 2)), differences, rtol=1e-5)


def appends(x):
    terms = [0.0]
    for value in x[:3, 0]:
        if value > 1.5:
            terms.append(value)
    return len(terms) + terms[-1]


def changes_what_it_chose(x):
    total = 0
    for i in range(3):
        chosen = x[i] if x[i, 0] > 1.5 else x[i + 1]
        chosen[1] = 7.0
        total += x[i, 1]
    return total


def changes_a_view_of_what_it_chose(x):
    first, second = 2 * x, 3 * x
    row = (first if x[0, 0] > 1.5 else second)[1]
    row *= 2
    return np.sum(first * x)


def changes_a_source_by_a_library(x):
    first, second = 2j * x, 3j * x
    chosen = first if x[0, 0] > 1.5 else second
    np.multiply(first, 2, out=first)
    return np.sum(chosen.imag)


def gives_an_output_by_position(x):
    y = 2 * x
    for i in range(3):
        if x[i, 0] > 1.5:
            y = np.multiply(y, 2, y)
    return np.sum(y)


def breaks_after_skipping(x):
    total = 0
    for i in range(4):
        if x[i, 0] > 1.5:
            continue
        total += x[i, 1]
        if i == 1:
            break
    return total


def counts_outside(x):
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count

    return sum(tick() if value > 1.5 else 0 for value in x[:3, 0]) + count


def chooses_an_index(x):
    total = 0
    for i in range(3):
        column = 0
        if x[i, 0] > 1.5:
            column = len(PAIRS[i]) - len([soft(1.0)])
        total += x[i + 1, column]
    return total


def yields(x):
    def large():
        for value in x[:3, 0]:
            if value < 1.5:
                continue
            yield value

    return sum(value * rank for rank, value in enumerate(large()))


@pytest.mark.parametrize(
    "function",
    [
        appends,
        changes_what_it_chose,
        breaks_after_skipping,
        counts_outside,
        chooses_an_index,
        yields,
        changes_a_view_of_what_it_chose,
        changes_a_source_by_a_library,
        gives_an_output_by_position,
    ],
)
def test_what_selects_cannot_express_is_recorded_path_by_path(function):
    found = values(compile_by("recorded", function, STATES[0]), STATES)
    np.testing.assert_allclose(found, [function(x.copy()) for x in STATES], rtol=1e-12)
