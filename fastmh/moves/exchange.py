from dataclasses import dataclass

from fastmh.moves.base import Move


@dataclass
class Exchange(Move):
    """Swaps the values of neighbouring spins, which conserves the magnetisation."""
