"""Copying spins between the order that kernels keep them in and the order that users see."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, Constant
from fastmh.kernels.sites.proposals import TURN

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout

KINDS = ("listed", "real", "angle", "sphere")
LISTED, REAL, ANGLE, SPHERE = range(4)


@kernel
def _take(a: Any, n: int) -> None:
    for site in range(a.positions.size):
        for component in range(a.components):
            for lane in range(a.lanes):
                a.seen[site, component, lane] = a.state[component, a.positions[site] + lane]


@kernel
def _load(a: Any, n: int) -> None:
    for site in range(a.positions.size):
        for lane in range(a.live):
            position, squares = a.positions[site] + lane, 0.0
            for component in range(a.components):
                value = np.float64(a.seen[site, component, lane])
                if a.kind == LISTED and value != a.state[0, position]:
                    listed = False
                    for allowed in range(a.values.size):
                        listed |= value == a.values[allowed]
                    if not listed:
                        raise ValueError("your move gave a spin a value that the model does not have")
                a.state[component, position] = (
                    value - TURN * np.rint(value / TURN) if a.kind == ANGLE else value
                )
                squares += value * value
            if a.kind == SPHERE and not abs(squares - 1) < 1e-5:
                raise ValueError("your move gave a spin whose length is not 1")


def _arguments(layout: "SiteLayout", seen: Blocked) -> dict[str, Any]:
    blocks, components = layout.state.shape[:2]
    return {
        "seen": seen.reshape(blocks, layout.size, components, layout.lanes),
        "state": layout.state.reshape(blocks, components, -1),
        "positions": layout.arrangement.positions,
        "components": Constant(components),
    }


def taking(layout: "SiteLayout", seen: Blocked) -> Routine:
    return _take(lanes=Constant(layout.lanes), **_arguments(layout, seen))


def loading(layout: "SiteLayout", seen: Blocked) -> Routine:
    model = layout.model
    return _load(
        live=layout.tables["live"],
        kind=KINDS.index(model.kind),
        values=model.values if model.discrete else np.zeros(0),
        **_arguments(layout, seen),
    )
