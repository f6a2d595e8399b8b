"""Checks that turn what users write into clean values, or refuse it by name."""

import math
import numbers
import sys
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from fastmh.memory import require_memory

# Large arrays are worked through this many numbers at a time, so that temporaries stay small.
PIECE = 2**14


def pieces(count: int, width: int = 1) -> Iterator[slice]:
    """Slices that cover `count` rows of `width` numbers each."""
    step = max(1, PIECE // width)
    return (slice(first, first + step) for first in range(0, count, step))


def _has_masked(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(np.any(getattr(value, "mask", False))) or (
            value.dtype == object and _has_masked(value.ravel().tolist())
        )
    if not isinstance(value, list | tuple):
        return False
    # Looking at the types first is many times quicker for a long list of numbers.
    nested = any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, value)))
    return nested and any(map(_has_masked, value))


def require_unmasked(name: str, value: Any) -> None:
    """NumPy's conversions drop a mask, and would expose the numbers under it."""
    if _has_masked(value):
        raise ValueError(f"{name} has masked entries; leave them out, or fill them with .filled(...)")


def _plain(name: str, value: Any) -> Any:
    require_unmasked(name, value)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """Floats such as 1e6 count when they are whole."""
    value = _plain(name, value)
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and least <= value < math.inf and value == int(value)):
        raise ValueError(f"{name}={value!r} must be a whole number, at least {least}")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    value = _plain(name, value)
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Real) and 0 < cast(float, value) <= sys.float_info.max
    ):
        raise ValueError(f"{name}={value!r} must be a positive, finite number")
    return float(value)


def any_array(name: str, value: Any) -> np.ndarray:
    """An array of any type, which may share its memory with `value`. Masks and ragged rows are refused."""
    require_unmasked(name, value)
    if isinstance(value, range):
        require_memory(48 * len(value), name, "make it shorter")
    try:
        array = np.asarray(value)
        # Tables with mixed or nullable columns give their numbers as objects.
        return np.array(array.tolist()) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        ragged = "is ragged: its rows differ in length. It " if "inhomogeneous" in str(error) else ""
        raise ValueError(
            f"{name} {ragged}must be a number or a rectangular array of numbers ({error})"
        ) from None


def real_view(name: str, value: Any) -> np.ndarray:
    """An array of booleans, integers or floats, which may share its memory with `value`."""
    array = any_array(name, value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, with none missing, not {value!r:.80}")
    return array


def numeric_array(name: str, value: Any) -> np.ndarray:
    """A fresh contiguous array of booleans, integers or float64."""
    array = real_view(name, value)
    dtype = np.dtype(float) if array.dtype.kind == "f" else array.dtype
    require_memory(array.size * dtype.itemsize, f"a copy of {name}", "make it smaller")
    return np.array(array, dtype, order="C")


def finite_array(name: str, value: Any) -> np.ndarray:
    array = numeric_array(name, value).astype(float, copy=False)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds {array[~np.isfinite(array)].flat[0]}; every value must be finite")
    return array


def seed_from(rng: Any) -> int:
    """One integer that repeats the run. A `Generator` is advanced, so it gives a new run each time."""
    if isinstance(rng, np.random.SeedSequence):
        if isinstance(rng.entropy, int) and not rng.spawn_key:
            return rng.entropy
        return int.from_bytes(rng.generate_state(4).astype("<u4").tobytes(), "little")
    if isinstance(rng, numbers.Integral) and not isinstance(rng, bool) and int(rng) >= 0:
        return int(rng)
    try:
        return int.from_bytes(np.random.default_rng(rng).bytes(16), "little")
    except (TypeError, ValueError):
        raise ValueError(
            f"rng={rng!r} must be a non-negative integer, a SeedSequence or a Generator"
        ) from None
