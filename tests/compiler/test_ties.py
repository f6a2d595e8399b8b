"""NumPy and numba order equal values differently, and neither is wrong."""

import numpy as np
import pytest

from fastmh.compiler.user import UserFunction
from fastmh.compiler.verify import require_same_value
from fastmh.errors import EnergyError


@pytest.mark.parametrize("first", [lambda s: np.argsort(s)[0], lambda s: (2 * s).argsort()[0]])
def test_another_order_is_a_mismatch_only_without_ties(first):
    tied, distinct = np.array([0, 0, 1]), np.array([0, 2, 1])
    user = UserFunction("first", first, (), [(distinct,)])
    require_same_value(user, (tied,), 1 - first(tied), 0.0)
    with pytest.raises(EnergyError, match="cannot be trusted"):
        require_same_value(user, (distinct,), 1, 0.0)
