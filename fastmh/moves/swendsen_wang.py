from dataclasses import dataclass

from fastmh.moves.base import Move


@dataclass
class SwendsenWang(Move):
    """Divides the whole lattice into clusters, and flips each at random."""
