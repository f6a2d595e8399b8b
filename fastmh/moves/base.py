"""What every move is."""

from typing import Any, ClassVar

from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.system import System

# For messages: what each of the built-in systems samples.
TARGETS = {"vectors": "functions", "sites": "spin models", "particles": "particles", "finite": "Finite"}


class Move:
    """A description of a move. It holds no state, so one can serve many runs.

    To add a move, subclass this and write ``on_vectors(system, mover)`` for functions, ``on_sites`` for spin
    models, ``on_particles`` or ``on_finite``. Each returns the routine that makes n steps.
    """

    # What a chain keeps for ever under this move alone. "composition" is the number of spins of each value,
    # and "orbits" that each spin stays among the values which reflections reach from it. "energy" is listed
    # if the move keeps that for some models.
    conserves: ClassVar[frozenset[str]] = frozenset()

    # Set this if its kernels write only to arrays from `fields`, and call no Python.
    runs_on_gpu: ClassVar[bool] = False

    name: ClassVar[str] = "Move"  # in messages and results; a subclass's own name unless it sets one

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def bind(self, system: System, mover: Mover) -> Routine:
        if not hasattr(self, f"on_{system.name}"):
            suited = " and ".join(target for name, target in TARGETS.items() if hasattr(self, f"on_{name}"))
            raise ValueError(
                f"move={self.name}() does not apply to {TARGETS.get(system.name, system.name)}; "
                + (f"it is for {suited}" if suited else f"it needs a method on_{system.name}(system, mover)")
            )
        return getattr(self, f"on_{system.name}")(system, mover)


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} must be {' or '.join(map(repr, choices))}")


def require_function(name: str, value: Any) -> None:
    if not callable(value):
        raise ValueError(f"{name}={value!r} must be a function")
