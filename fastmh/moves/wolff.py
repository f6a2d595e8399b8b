from dataclasses import dataclass

from fastmh.moves.base import Move


@dataclass
class Wolff(Move):
    """Flips clusters of spins one at a time. A step is a fixed number of them, chosen in warm-up."""
