"""Quadratic unconstrained binary optimisation."""

from typing import Any

import numpy as np

from fastmh.inputs import finite_array
from fastmh.models.couplings import read_terms
from fastmh.models.ising import Binary


class QUBO(Binary):
    """E = x @ Q @ x + offset, with each x either 0 or 1.

    Parameters
    ----------
    Q : matrix, DataFrame, dict or Series
        A dense or sparse matrix, or ``{(i, j): Q}``. Every entry counts, so Q[i, j] and Q[j, i] add up, and
        the diagonal holds the linear terms. Labels that are all non-negative integers are site indices.
        Otherwise the model's ``labels`` lists them, in the order of the sites.
    offset : float

    Examples
    --------
    >>> QUBO([[-1, 2], [1, -3]]).energy([1, 1])
    -1.0
    >>> QUBO({("a", "a"): -1, ("a", "b"): 2}).labels
    ['a', 'b']
    """

    def __init__(self, Q: Any, offset: float = 0.0) -> None:
        terms, constant = read_terms("Q", Q), finite_array("offset", offset)
        if constant.ndim:
            raise ValueError(f"offset has shape {constant.shape}; give a single number")
        lattice, weights = terms.summed()
        super().__init__(lattice, [0, 1], np.negative(weights, out=weights), -terms.diagonal)
        # A product of two spins of 0 or 1 changes when both are reversed.
        self._declare_coupled(reflections=False, two_valued=True)
        self._finish(terms.labels, float(constant))
