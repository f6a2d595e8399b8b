"""A shift by 64 bits or more does not wrap around."""

import numpy as np
import pytest

from tests.compiler.routes import compile_by


def test_to_the_right():
    compiled = compile_by("numba", lambda s: s[0] >> s[1], np.array([5, 1]))
    assert [compiled.value((s,)) for s in np.array([[5, 2], [5, 64], [5, 65], [-5, 66]])] == [1, 0, 0, -1]


def test_to_the_left():
    compiled = compile_by("numba", lambda s: float(1 << int(s[0])), np.array([5]))
    assert compiled.value((np.array([62]),)) == 2.0**62
    with pytest.raises(OverflowError):
        compiled.value((np.array([65]),))
