"""What every space of spins provides."""

import enum
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

# In compiled code: the tuple of a spin's components, each a vector or a number.
Spin: TypeAlias = Any


class Order(enum.IntEnum):
    """What is recorded as "magnetization"."""

    MEAN = 0  # the mean spin
    MODULUS = 1  # the length of the mean vector
    MAJORITY = 2  # (q * the largest fraction - 1) / (q - 1), for the values 0, ..., q - 1


class Space:
    """The methods work on NumPy arrays with a row for each spin.

    The other functions are compiled into kernels. They take a `Spin`, and are written as `lanewise` ones are.
    """

    name: str
    shape: tuple[int, ...] = ()  # of one spin
    dtype: np.dtype = np.dtype(float)  # of a state as users see it
    order = Order.MEAN
    axes = 1  # the components of `cartesian`
    compact = True  # whether the spins are bounded; if so, reflections can take a spin to every value

    # propose(spin, scale, parameters, words) is a symmetric proposal. It uses `words` times 64 random bits.
    propose: Callable[..., Spin]
    parameters: Any = None
    words = 1
    # reflect(spin, mirror) is its own inverse. A mirror is a row of three numbers.
    reflect: Callable[..., Spin]

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent spins, which are uniform if the space is compact."""
        raise NotImplementedError

    def trial_spins(self) -> np.ndarray:
        """A few spins to call a model's terms on."""
        raise NotImplementedError

    def search_spins(self) -> np.ndarray:
        """More closely spaced ones, among which to look for the lowest uniform state."""
        return self.trial_spins()

    def checked(self, spins: np.ndarray, name: str) -> np.ndarray:
        """A user's finite spins with their rounding removed, or a ValueError that calls them `name`."""
        return spins

    def mirrors(self) -> tuple[np.ndarray, Any]:
        """All the mirrors, and smaller families to try for a bond that not all of them keep."""
        raise NotImplementedError

    def images(self, spins: np.ndarray, mirror: np.ndarray) -> np.ndarray:
        """`reflect`, in NumPy."""
        raise NotImplementedError

    @staticmethod
    def cartesian(spin: Spin) -> Spin:
        """The vector whose mean is the magnetisation."""
        return spin

    @staticmethod
    def canonical(spin: Spin) -> tuple[Spin, Any]:
        """A spin from a user's move in the form that kernels keep, and its distance from the space."""
        return spin, 0.0


def mirror_rows(*columns: Any) -> np.ndarray:
    """Mirrors from up to three columns."""
    return np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, columns), 0.0, 0.0)[:3]).astype(float)


def negated(spin: Spin, mirror: Any) -> Spin:
    return (-spin[0],)
