"""Fourier transforms of symbols, as a few matrix products, whose derivatives are known.

A transform of length p q is q short ones of length p, twiddle factors, and p of length q (Cooley and Tukey).
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.arrays import Symbols, as_symbols
from fastmh.compiler.complex import Complex, is_complex, parts
from fastmh.compiler.linalg import matmul

# Up to this length one product is quicker than two shorter ones with the copying between them.
LONGEST_DIRECT = 16
# A prime length beyond this is turned into a convolution of a longer one (Bluestein).
LONGEST_PRIME = 256


def _roots(turns: np.ndarray, length: int) -> np.ndarray:
    """exp(-2 pi i turns / length), exactly so on the axes."""
    roots = np.exp(-2j * np.pi * (turns % length / length))
    return np.where(4 * turns % length == 0, np.round(roots), roots)


def _direct(z: Any) -> Any:
    length = z.shape[-1]
    roots = _roots(np.outer(*[np.arange(length)] * 2), length)
    matrix = np.block([[roots.real, roots.imag], [-roots.imag, roots.real]])
    both = matmul(np.concatenate(parts(z), -1), matrix) if is_complex(z) else matmul(z, matrix[:length])
    if not is_complex(z):
        # These vanish, and the sign of a zero would turn an angle of pi into -pi.
        both[..., length + np.flatnonzero(2 * np.arange(length) % length == 0)] = 0.0
    return Complex(both[..., :length], both[..., length:])


def _by_convolution(z: Any) -> Any:
    length = z.shape[-1]
    chirp, longer = _roots(np.arange(length) ** 2, 2 * length), 1 << (2 * length).bit_length()
    kernel = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
    product = _forward(_resized(z * chirp, longer)) * (np.fft.fft(kernel) / longer)
    return _backward(product)[..., :length] * chirp


def _forward(z: Any) -> Any:
    """Along the last axis."""
    *others, length = z.shape
    factors = [each for each in range(2, math.isqrt(length) + 1) if length % each == 0]
    if length <= LONGEST_DIRECT or not factors:
        return _direct(z) if length <= LONGEST_PRIME else _by_convolution(z)
    short = max(each for each in factors if each <= max(LONGEST_DIRECT, factors[0]))
    rest = length // short
    first = _forward(z.reshape(*others, short, rest).swapaxes(-1, -2))
    twiddled = first * _roots(np.outer(np.arange(rest), np.arange(short)), length)
    return _forward(twiddled.swapaxes(-1, -2)).swapaxes(-1, -2).reshape(*others, length)


def _backward(z: Any) -> Any:
    return _forward(z)[..., -np.arange(z.shape[-1])]


def _resized(z: Any, length: int) -> Any:
    if is_complex(z):
        return Complex(*(_resized(as_symbols(part), length) for part in parts(z)))
    cells = np.zeros((*z.shape[:-1], length))
    cells[..., : z.shape[-1]] = z.cells[..., :length]
    return Symbols(cells)


def _transform(a: Any, n: Any = None, axis: int = -1, norm: Any = None, *, inverse: bool, real: bool) -> Any:
    z: Any = Complex(*parts(a)) if is_complex(a) else as_symbols(a).as_floats()
    z = np.moveaxis(z, axis, -1)
    length = n if n is not None else 2 * (z.shape[-1] - 1) if real and inverse else z.shape[-1]
    z = _resized(z, length)
    if real and inverse:
        # Each frequency stands for its negative too, except for zero and the highest of an even length.
        doubled = 2 * np.arange(length)
        z = z * np.select([doubled % length == 0, doubled < length], [1.0, 2.0])
    z = _backward(z) if inverse else _forward(z)
    if real:
        z = z.real if inverse else z[..., : length // 2 + 1]
    if norm == "ortho" or (norm == "forward") != inverse:
        z = z * length ** (-0.5 if norm == "ortho" else -1.0)
    return np.moveaxis(z, -1, axis)


def _over_axes(
    a: Any, s: Any = None, axes: Any = None, norm: Any = None, *, inverse: bool, real: bool
) -> Any:
    axes = range(-len(np.shape(a) if s is None else s), 0) if axes is None else axes
    steps = [
        (None if s is None or s[k] == -1 else s[k], axis, real and k == len(axes) - 1)
        for k, axis in enumerate(axes)
    ]
    for n, axis, is_real in steps if inverse else steps[::-1]:
        a = _transform(a, n, axis, norm, inverse=inverse, real=is_real)
    return a


def _over_two_axes(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, **kind: bool) -> Any:
    return _over_axes(a, s, axes, norm, **kind)


_FORMS: dict[str, Callable[..., Any]] = {"": _transform, "2": _over_two_axes, "n": _over_axes}
# By their names in `numpy.fft` and `scipy.fft`.
TRANSFORMS: dict[str, Callable[..., Any]] = {
    f"{'i' * inverse}{'r' * real}fft{ending}": functools.partial(form, inverse=inverse, real=real)
    for inverse in (False, True)
    for real in (False, True)
    for ending, form in _FORMS.items()
}
