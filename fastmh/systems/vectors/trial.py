"""The energy of a proposed state, with the bounds and the checks that every move shares."""

import math

from fastmh.backend.args import Args, Array, Static, Vector
from fastmh.backend.kernel import call
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, fail, screened, unusable
from fastmh.core.chains import anywhere, copy_where, load_chains
from fastmh.simd import any_set, inline, load, select, splat, width


class Trial(Args):
    """The arrays are flat, as (coordinate, lane), and padded to a whole number of pairs of vectors."""

    x: Array  # the chains' states
    y: Array  # the proposed ones
    evaluate: Routine  # puts the energy of `y` in `energy`
    energy: Array
    bounded: Static[bool]
    low: Array
    high: Array
    wide: Static[bool]


@inline
def outside_bounds(trial: Trial) -> Vector:
    """Which chains have proposed a state that is outside the bounds."""
    outside = splat(0) != 0
    if trial.bounded:
        for i in range(0, trial.y.size, width()):
            outside |= (load(trial.y, i) < load(trial.low, i)) | (load(trial.y, i) > load(trial.high, i))
        outside = anywhere(outside, trial.wide)
    return outside


@inline
def energy_unless(trial: Trial, forbidden: Vector) -> Vector:
    """The energy of `y`, or inf where it is `forbidden`: there the function sees `x` instead."""
    if any_set(forbidden):
        if not any_set(~forbidden):
            return splat(math.inf)
        copy_where(forbidden, trial.x, trial.y)
    call(trial.evaluate, 0)
    return select(forbidden, math.inf, load_chains(trial.energy, 0, trial.wide))


@inline
def require_usable(trial: Trial, acceptance: Acceptance, energy: Vector) -> Vector:
    """The `screened` energy of a proposed state. It fails where NaN or -inf is an error."""
    if any_set(~(energy > -math.inf)):
        wrong = unusable(acceptance, energy)
        if any_set(wrong):
            copy_where(wrong, trial.y, trial.x)
            fail(acceptance, energy)
        return screened(energy)
    return energy
