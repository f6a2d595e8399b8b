"""Collecting values from the lanes of every rank into (temperature, chain, ...) arrays."""

from collections.abc import Mapping

import numpy as np

from fastmh.core.slots import Slots
from fastmh.run.ranks import Ranks


def assemble(pieces: list[tuple[np.ndarray, np.ndarray]], temperatures: int) -> np.ndarray:
    """(temperature, chain, ...) from pairs of sorted rows and their values."""
    whole = pieces[0][1]
    if len(pieces) > 1:
        places = np.sort(np.concatenate([rows for rows, _ in pieces]))
        whole = np.empty((len(places), *whole.shape[1:]), whole.dtype)
        for rows, values in pieces:
            whole[np.searchsorted(places, rows)] = values
    return whole.reshape(temperatures, len(whole) // temperatures, *whole.shape[1:])


def pool(
    slots: Slots,
    ranks: Ranks,
    values: Mapping[str, np.ndarray],
    *,
    everywhere: bool,
    chains: int | None = None,
) -> dict[str, np.ndarray]:
    """Pool (block, lane, ...) arrays, from the first `chains` chains, on the leader or everywhere."""
    rows, places, in_order = slots.first_chains(chains or slots.chains)

    def by_row(array: np.ndarray) -> np.ndarray:
        if not in_order:
            return array[places]
        # An array that owns its memory is no part of a running simulation, and may be too large to copy.
        blocks = -(-len(rows) // slots.lanes)
        whole = array if array.flags.owndata and blocks == len(array) else np.array(array[:blocks], order="C")
        return whole.reshape(blocks * slots.lanes, *array.shape[2:])[: len(rows)]

    mine = rows, {name: by_row(np.asarray(array)) for name, array in values.items()}
    parts = ranks.share(mine) if everywhere else ranks.gather(mine)
    names = values if parts else ()
    return {
        name: assemble([(rows, part[name]) for rows, part in parts], slots.temperatures) for name in names
    }
