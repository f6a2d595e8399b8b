"""The kernels that measure a whole state: its enthalpy, its pressure and g(r)."""

import math
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.simd import (
    any_set,
    convert,
    exp,
    gather,
    lane_sum,
    lanewise,
    load,
    minimum,
    select,
    splat,
    sqrt,
    width,
)
from fastmh.simd.value import Value
from fastmh.systems.particles.cells import Pairs, live
from fastmh.systems.particles.configuration import (
    Configuration,
    as_number,
    as_word,
    shortest_edge,
    spacing,
    volume_of,
)
from fastmh.systems.particles.survey import Jumps

# Contacts are counted over at most this fraction of the free path. More gives less noise and more bias.
CONTACT_RANGE = 0.75


class EnthalpyArgs(Args):
    state: Configuration
    pressure: float
    enthalpy: Array


@kernel
def enthalpy(args: EnthalpyArgs, _: int) -> None:
    """Set E + PV, which swaps weigh at constant pressure."""
    args.enthalpy[0] = args.state.energy[0] + args.pressure * volume_of(args.state.box)


class ImpulseArgs(Args):
    state: Configuration
    pairs: Pairs
    jumps: Jumps
    mixed: Static[bool]  # whether there are several kinds


@lanewise
def _jump_of_each(args: Any, jump: Value, at: Value) -> tuple[Value, ...]:
    tables = args.jumps.radius, args.jumps.side, args.jumps.height, args.jumps.width
    return tuple(gather(table, at) if args.mixed else table.load(jump, 1).splat(width()) for table in tables)


@kernel
def impulses(args: ImpulseArgs, count: int) -> int:
    """The virial that the potential's jumps give the pairs found.

    That of a jump at r is T r (1 - exp(-height/T)) times the pairs per unit distance on its `side`. This
    density is extrapolated from the pairs nearby, with the weights that are exact for any cubic.
    """
    state, jumps, virial = args.state, args.jumps.radius.shape[1], splat(0.0)
    widest = CONTACT_RANGE * state.free_path[0] * spacing(state)
    beta, half_box = state.beta[0], shortest_edge(state.box) / 2
    for jump in range(jumps):
        for i in range(0, count, width()):
            wanted = live(i, count)
            tags = convert(select(wanted, load(args.pairs.tags, i), 0.0), np.int64)
            radius, side, height, reach = _jump_of_each(args, jump, tags * jumps + jump)
            room = select(side > 0.0, half_box - radius, radius)
            per_width = side / minimum(minimum(reach, room), widest)
            t = (sqrt(load(args.pairs.squares, i)) - radius) * per_width
            weight = (16.0 + t * (-120.0 + t * (240.0 - 140.0 * t))) * per_width * radius
            if any_set(height < np.inf):
                weight *= 1.0 - exp(height * -beta)
            virial += select(wanted & (t >= 0.0) & (t < 1.0), weight, 0.0)
    return as_word(lane_sum(virial) / beta)


class PressureArgs(Args):
    state: Configuration
    pressure: Array
    density: Array
    total_virial: Routine | None  # None if `state.virial` is up to date
    total_impulse: Routine | None  # None if the potential has no jumps


@kernel
def pressure(args: PressureArgs, _: int) -> None:
    """Set the density, and the pressure by the virial theorem."""
    state, size, volume = args.state, len(args.state.positions), volume_of(args.state.box)
    virial = as_number(call(args.total_virial, 0)) if args.total_virial else state.virial[0]
    if args.total_impulse:
        virial += as_number(call(args.total_impulse, 0))
    args.density[0] = size / volume
    args.pressure[0] = (size / state.beta[0] + virial / state.box.size) / volume


class ShellArgs(Args):
    pairs: Pairs
    shells: Array
    per_length: float  # shells per unit distance
    counted: Array  # for each tag, 1 if such pairs count and otherwise 0


@kernel
def count_in_shells(args: ShellArgs, count: int) -> int:
    """Add the pairs found to a histogram of their distances. There is no sum to return."""
    for k in range(count):
        shell = min(int(math.sqrt(args.pairs.squares[k]) * args.per_length), args.shells.size - 1)
        args.shells[np.uint64(shell)] += args.counted[np.uint64(args.pairs.tags[k])]
    return 0


class RadialArgs(Args):
    shells: Array
    count_pairs: Routine
    ideal: Array  # the pairs that an ideal gas has in each shell, times the volume
    box: Array
    on_trial: Array  # see `Configuration`
    strict: Array  # see `Acceptance`
    r_max: float


@kernel
def radial_distribution(args: RadialArgs, _: int) -> None:
    """Set `shells` to g(r). Those beyond half the box are an error, or else NaN."""
    fitting = args.shells.size * shortest_edge(args.box) * (1 + 1e-14) / (2 * args.r_max)
    if fitting < args.shells.size and args.strict[0] and not args.on_trial[0]:
        raise ValueError("the box has shrunk below twice RadialDistribution's r_max; use a smaller r_max")
    for shell in range(args.shells.size):
        args.shells[shell] = 0.0
    call(args.count_pairs, 0)
    for shell in range(args.shells.size):
        args.shells[shell] *= volume_of(args.box) / args.ideal[shell] if shell + 1 <= fitting else np.nan
