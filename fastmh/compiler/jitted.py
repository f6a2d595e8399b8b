"""A user's `@njit` function as Python code that still does numba's arithmetic.

NumPy adds two booleans with "or", and lets narrow integers overflow. numba makes both 64-bit integers first,
and `(s[i] == s[j]) + (s[i] == s[k])` relies on that.
"""

import ast
import functools
from types import CodeType
from typing import Any

import numpy as np

from fastmh.compiler.source import compile_like, located_definition

_NARROW = {np.bool_, np.int8, np.int16, np.int32, np.uint8, np.uint16, np.uint32}
_WIDENING = ast.Add | ast.Sub | ast.Mult | ast.Pow | ast.LShift
BUILTINS = {"_fastmh_wide": lambda value: np.int64(value) if type(value) in _NARROW else value}


def _wide(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Constant):
        return node
    return ast.copy_location(ast.Call(ast.Name("_fastmh_wide", ast.Load()), [node], []), node)


@functools.lru_cache(maxsize=256)
def with_wide_integers(code: CodeType, filename: str) -> CodeType:
    """The code needs `BUILTINS`. Without its source it stays as it is."""
    definition = located_definition(code)
    if definition is None:
        return code
    node: Any
    for node in list(ast.walk(definition)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, _WIDENING):
            node.left, node.right = _wide(node.left), _wide(node.right)
        elif isinstance(node, ast.AugAssign) and isinstance(node.op, _WIDENING):
            node.value = _wide(node.value)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            node.operand = _wide(node.operand)
    return compile_like(definition, code, filename)
