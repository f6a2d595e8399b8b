"""Taking apart what a user's function returns, in ways that every route can follow."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types

from fastmh.compiler.capture import primitive
from fastmh.compiler.fallback.generic import SCALARS, generic
from fastmh.compiler.rewriting import rewritten
from fastmh.simd.options import by_type

PICK = "_fastmh_pick"
CHANGED_SIZE = "the target's blobs changed their size; return as many for every state that is allowed"


@primitive
def first_entry(result: Any) -> Any:
    """The first entry of a tuple. Anything else is left as it is."""
    return result[0] if isinstance(result, tuple) else result


@by_type(first_entry)
def _first_entry(result: Any) -> Any:
    return (lambda result: result[0]) if isinstance(result, types.BaseTuple) else lambda result: result


@primitive
def nan_as_inf(energy: Any) -> Any:
    # A comparison with infinity, unlike one of the energy with itself, asks for no exact rounding.
    if isinstance(energy, float):
        return energy if energy < np.inf else np.inf
    return np.where(energy < np.inf, energy, np.inf)


@by_type(nan_as_inf)
def _nan_as_inf(energy: Any) -> Any:
    if isinstance(energy, SCALARS):
        return lambda energy: energy if energy < np.inf else np.inf
    return lambda energy: np.where(energy < np.inf, energy, np.inf)


@primitive
def blobs_of(result: Any, unknown: np.ndarray) -> Any:
    """The rest of a tuple, in the shape of `unknown`, which is NaN. A forbidden state need have no blobs."""
    blobs = [each for each in result[1:] if each is not None] if isinstance(result, tuple) else []
    if blobs and sum(map(np.size, blobs)) == unknown.size:
        return np.concatenate([np.ravel(each) for each in blobs]).reshape(unknown.shape)
    if blobs and abs(result[0]) < np.inf:
        raise ValueError(CHANGED_SIZE)
    return unknown


@generic
def _append(flat: Any, count: Any, blob: Any) -> Any:
    """Write a blob's numbers behind the first `count`, as far as they fit, and return the new count."""

    def number(flat: Any, count: Any, blob: Any) -> Any:
        if count < flat.size:
            flat[count] = blob
        return count + 1

    def each(flat: Any, count: Any, blob: Any) -> Any:
        for value in np.asarray(blob).flat:
            count = _append(flat, count, value)
        return count

    if blob is types.none or (isinstance(blob, types.BaseTuple) and not len(blob)):
        return lambda flat, count, blob: count
    if isinstance(blob, types.BaseTuple):
        return lambda flat, count, blob: _append(flat, _append(flat, count, blob[0]), blob[1:])
    return number if isinstance(blob, SCALARS) else each


@by_type(blobs_of)
def _blobs_of(result: Any, unknown: Any) -> Any:
    def of_tuple(result: Any, unknown: Any) -> Any:
        blobs = unknown.copy()
        count = _append(blobs.ravel(), 0, result[1:])
        if count == blobs.size:
            return blobs
        if count and abs(result[0]) < np.inf:
            raise ValueError(CHANGED_SIZE)
        return unknown.copy()

    return of_tuple if isinstance(result, types.BaseTuple) else lambda result, unknown: unknown.copy()


class _Returns(ast.NodeTransformer):
    """Passes each of a function's results through `PICK`, and counts them."""

    def __init__(self, only_first: bool) -> None:
        self.only_first, self.count = only_first, 0

    def picked(self, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.IfExp):
            value.body, value.orelse = self.picked(value.body), self.picked(value.orelse)
            return value
        self.count += 1
        entries = value.elts if isinstance(value, ast.Tuple) else []
        if self.only_first and entries and not isinstance(entries[0], ast.Starred):
            return entries[0]
        return ast.copy_location(ast.Call(ast.Name(PICK, ast.Load()), [value], []), value)

    def visit_Return(self, node: ast.Return) -> ast.Return:
        node.value = node.value and self.picked(node.value)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        return node


def picking(function: Callable[..., Any], pick: Callable[[Any], Any]) -> Callable[..., Any]:
    """`pick(function(...))`. Compiled code needs one type of result, and a function may have several.

    Outside its prior it may give a bare -inf, so where that is possible each `return` does its own picking.
    """

    def of_result(x: Any, *args: Any) -> Any:
        return pick(function(x, *args))

    def change(definition: ast.FunctionDef) -> bool:
        returns = _Returns(only_first=pick is first_entry)
        returns.generic_visit(definition)
        return returns.count > 1

    return rewritten(function, change, **{PICK: pick}) or of_result
