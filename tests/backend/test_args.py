"""A kernel's declared arguments are checked when they are bound."""

import numpy as np
import pytest

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import call, call_each, kernel
from fastmh.backend.routine import Routine


class Adding(Args):
    total: Array
    amount: float
    twice: Static[bool] = False
    first: Routine | None = None
    others: list[Routine] = ()


def adding(factor):
    @kernel
    def add(args: Adding, n: int):
        if args.first:
            call(args.first, n)
        call_each(args.others)
        args.total[0] += factor * args.amount * (2 if args.twice else 1)

    return add


def test_callees_and_defaults():
    total, add = np.zeros(1), adding(1)
    inner = [add(Adding(total=total, amount=amount)) for amount in (1, 10.0, np.float32(100))]
    add(Adding(total=total, amount=1000, twice=True, first=inner[0], others=inner[1:]))()
    assert total[0] == 2111


def test_a_kernel_that_is_defined_again_is_compiled_again():
    total = np.zeros(1)
    for factor in (1, 10):
        adding(factor)(Adding(total=total, amount=1))()
    assert total[0] == 11


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"amount": "1"}, "amount"),
        ({"total": [0.0]}, "total"),
        ({"first": 3}, "first"),
        ({"more": 1}, "more"),
    ],
)
def test_a_wrong_argument_is_named(given, name):
    with pytest.raises(TypeError, match=name):
        Adding(**{"total": np.zeros(1), "amount": 1.0, **given})


def test_a_missing_argument_and_another_class_are_refused():
    with pytest.raises(TypeError, match=r"check \['amount'\]"):
        Adding(total=np.zeros(1))
    with pytest.raises(TypeError, match="takes Adding"):
        adding(1)(Args())
