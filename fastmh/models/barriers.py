"""Finding the barrier of a pair potential that turns over and falls without limit, as Buckingham's does.

The well inside is an artefact of the formula, and all particles would collapse into it at any temperature. So
the top of the barrier is a hard core. Whether there is one follows from the potential alone.
"""

from collections.abc import Callable

import numpy as np

# In cutoffs. An attraction as weak as 1/r overcomes a strong repulsion only very far in.
GRID = np.geomspace(1e-6, 1 - 1e-9, 400)
HALVING = 20  # points of the grid over which the distance doubles
# A well that has a floor counts as bottomless if it and its barrier are this many times the well outside.
OUT_OF_SCALE = 30
MANY_PAIRS = 1000  # of kinds, above which each is screened at one distance only


def barrier_tops(potential: Callable[..., np.ndarray], cutoffs: np.ndarray) -> np.ndarray:
    """(kind, kind): the radius of each such barrier, or 0. `potential` takes distances and two kinds."""
    tops, (first, second) = np.zeros_like(cutoffs), np.triu_indices(len(cutoffs))
    screen = GRID[:1] if len(first) > MANY_PAIRS else GRID[:-HALVING:HALVING]
    values = potential(cutoffs[first, second, None] * screen, first[:, None], second[:, None])
    # Most potentials only rise inwards, and need no closer look.
    innermost = values[np.arange(len(values)), np.isfinite(values).argmax(1)]
    for a, b in zip(first[innermost < 0], second[innermost < 0], strict=True):
        r = cutoffs[a, b] * GRID
        tops[a, b] = tops[b, a] = _top(r, potential(r, a, b))
    return tops


def _top(r: np.ndarray, values: np.ndarray) -> float:
    r, values = r[np.isfinite(values)], values[np.isfinite(values)]
    # The top is the point that stands highest above the wells on both sides of it.
    inner, outer = np.minimum.accumulate(values), np.minimum.accumulate(values[::-1])[::-1]
    heights = values - np.maximum(inner, np.minimum(outer, 0))
    top = int(np.argmax(np.where(values > outer, heights, 0))) if len(values) > HALVING else 0
    if not top or heights[top] <= 0:
        return 0.0
    depth = max(-outer[top], 0.0)
    diverges = values[0] < 1.5 * values[HALVING] < 0 and values[0] < -OUT_OF_SCALE * depth
    out_of_scale = -inner[top] > values[top] > OUT_OF_SCALE * depth > 0
    return float(r[top]) if diverges or out_of_scale else 0.0
