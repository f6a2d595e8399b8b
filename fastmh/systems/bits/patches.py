"""How a tile's array of vectors is cut into patches, each of which is one thread's job."""

import math
from collections.abc import Sequence

import numpy as np


class Patches:
    """Boxes, so many `segments` along each axis. Those that are odd along the same axes do not touch.

    They are therefore swept together, as the `parts` of one of the `phases`.
    """

    def __init__(self, lengths: Sequence[int], segments: Sequence[int]) -> None:
        *edges, columns = (
            np.arange(count + 1) * length // count for length, count in zip(lengths, segments, strict=True)
        )
        places = np.indices((*lengths[:-1], 1), np.int64).reshape(len(lengths), -1).T
        places[:, -1] = np.arange(len(places)) * lengths[-1]
        # A band is the patches that share their rows.
        bands = np.zeros(len(places), np.int64)
        for axis, along in enumerate(edges):
            bands = bands * segments[axis] + np.searchsorted(along, places[:, axis], "right") - 1
        # (row, axis), band by band: where in its tile a row starts, and last the number of its first vector.
        self.rows = np.ascontiguousarray(places[np.argsort(bands, kind="stable")])
        first_rows = np.concatenate([[0], np.cumsum(np.bincount(bands))])

        phases = np.ravel_multi_index(tuple(np.indices(segments) % 2), (2,) * len(segments))
        band, column = np.divmod(np.argsort(phases, axis=None, kind="stable"), segments[-1])
        # (patch, 4), phase by phase: the first of its rows and the one after its last, and so for columns.
        self.table = np.stack(
            [first_rows[band], first_rows[band + 1], columns[column], columns[column + 1]], 1
        )
        self.phases = math.prod(min(2, count) for count in segments)
        self.parts = len(self.table) // self.phases
