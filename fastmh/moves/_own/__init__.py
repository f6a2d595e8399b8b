"""What `Proposal` and `Local`, the moves that users write as plain functions, have in common."""

from typing import Any

import numpy as np

from fastmh.compiler.integers import explaining_fractions
from fastmh.moves._own.function import MoveFunction
from fastmh.moves.base import Move


class OwnMove(Move):
    def function(self, index: int, args: tuple[Any, ...], state: Any) -> Any:
        """Its `MoveFunction`, tried out on this state. `index` is the move's place in the list of moves."""
        with np.errstate(all="ignore"), explaining_fractions(state):
            return self._function(f"the {self.name}" + (f" at move[{index}]" if index else ""), args, state)

    def _function(self, name: str, args: tuple[Any, ...], state: Any) -> MoveFunction:
        raise NotImplementedError
