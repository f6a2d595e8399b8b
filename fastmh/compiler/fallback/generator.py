"""The `rng` of a compiled move: NumPy's SFC64 `Generator`, with its state in five words of an array.

It is a subtype of numba's generator, so numba's own methods work on it, and `variates` adds to those
without changing them for anyone else. It draws what NumPy would, so Python can replay a failed call.
"""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic, overload_attribute, register_model
from numba.np.random.generator_core import next_double, next_uint32, next_uint64

from fastmh.backend.table import WORD, WordPointerModel
from fastmh.simd import inline, next_bits
from fastmh.simd.options import by_type
from fastmh.simd.random import STREAM_WORDS

# The last word keeps the unused half of a draw, marked by a bit above it, or is 0.
SPARE, GENERATOR_WORDS = STREAM_WORDS, STREAM_WORDS + 1
HALF, MARK, LOW_HALF = np.uint64(32), np.uint64(2**32), np.uint64(2**32 - 1)


class GeneratorType(types.NumPyRandomGeneratorType):
    def __init__(self) -> None:
        super().__init__("ChainGenerator")
        self.name = "ChainGenerator"


register_model(GeneratorType)(WordPointerModel)


@intrinsic
def new_generator(typer: Any) -> Any:
    """A generator to be loaded. It lives in the calling kernel's frame, and so can be kept in registers."""
    return GeneratorType()(), lambda context, builder, *_: cgutils.alloca_once(builder, WORD, GENERATOR_WORDS)


@intrinsic
def _words(typer: Any, rng: Any) -> Any:
    return types.CPointer(types.uint64)(rng), lambda context, builder, sig, values: values[0]


@inline
def _copy(destination: Any, source: Any) -> None:
    for word in range(GENERATOR_WORDS):
        destination[word] = source[word]


@intrinsic
def _row(typer: Any, saved: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        data = context.make_array(saved)(context, builder, values[0]).data
        return builder.gep(data, [builder.mul(values[1], WORD(GENERATOR_WORDS))])

    return types.CPointer(types.uint64)(saved, types.int64), emit


@inline
def load_generator(rng: Any, saved: np.ndarray, row: int) -> None:
    _copy(_words(rng), _row(saved, row))


@inline
def save_generator(rng: Any, saved: np.ndarray, row: int) -> None:
    _copy(_row(saved, row), _words(rng))


class AsCompiled(np.random.Generator):
    """NumPy's generator, but with the compiled one's values where the two only share their distributions."""

    def integers(  # type: ignore[override]
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        return np.asarray(super().integers(low, high, size, endpoint=endpoint)).astype(dtype)[()]

    def multivariate_normal(self, mean: Any, cov: Any) -> Any:  # type: ignore[override]
        return super().multivariate_normal(mean, cov, method="cholesky")


def load_numpy(rng: np.random.Generator, words: np.ndarray) -> np.random.Generator:
    """Give a generator that runs on SFC64 the state in these words."""
    marked, spare = divmod(int(words[SPARE]), 2**32)
    state = {"state": words[:SPARE]}
    rng.bit_generator.state = {
        "bit_generator": "SFC64",
        "state": state,
        "has_uint32": marked,
        "uinteger": spare,
    }
    return rng


def save_numpy(rng: np.random.Generator, words: np.ndarray) -> None:
    state = rng.bit_generator.state
    words[:SPARE], words[SPARE] = state["state"]["state"], state["has_uint32"] * (2**32 + state["uinteger"])


overload_attribute(GeneratorType, "bit_generator")(lambda rng: lambda rng: rng)


@by_type(next_uint64)
def _next_uint64(bitgen: Any) -> Any:
    def draw(bitgen: Any) -> Any:
        words = _words(bitgen)
        bits, stream = next_bits((words[0], words[1], words[2], words[3]))
        words[0], words[1], words[2], words[3] = stream
        return bits

    return draw if isinstance(bitgen, GeneratorType) else None


@by_type(next_uint32)
def _next_uint32(bitgen: Any) -> Any:
    def draw(bitgen: Any) -> Any:
        words = _words(bitgen)
        bits = words[SPARE]
        if bits:
            words[SPARE] = 0
        else:
            bits = next_uint64(bitgen)
            words[SPARE] = bits >> HALF | MARK
        return np.uint32(bits & LOW_HALF)

    return draw if isinstance(bitgen, GeneratorType) else None


@by_type(next_double)
def _next_double(bitgen: Any) -> Any:
    def draw(bitgen: Any) -> float:
        return np.int64(next_uint64(bitgen) >> np.uint64(11)) * 2.0**-53

    return draw if isinstance(bitgen, GeneratorType) else None
