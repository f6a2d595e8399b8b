"""What every model has."""

from typing import Any

from fastmh.lattices.frozen import Frozen


class Model(Frozen):
    """A target that fastmh has kernels for. It cannot be changed once its `__init__` has returned.

    A store tells models apart by their attributes, so keep what is merely cached under a name that starts
    with an underscore, or in a `functools.cached_property`.
    """

    _noun = "model"
    size: int

    def default_start(self) -> Any:
        """The state that chains start in when none is given, for a model that is sampled through `energy`."""
        return [0.0] * self.size

    def energy(self, state: Any) -> float:
        """The total energy of one state, in plain NumPy."""
        raise NotImplementedError
