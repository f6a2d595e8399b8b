from dataclasses import dataclass

from fastmh.moves.base import Move


@dataclass
class Overrelax(Move):
    """Reflects each continuous spin about its local field. It keeps the energy, so list it with others."""
