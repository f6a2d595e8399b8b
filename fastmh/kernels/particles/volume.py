"""The move that scales the box and all that is in it, at constant pressure."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.core.accept import threshold
from fastmh.backend.kernel import call, kernel
from fastmh.kernels.particles.measure import volume_of
from fastmh.kernels.particles.neighbours import wrap
from fastmh.kernels.particles.steps import StepSize
from fastmh.simd import centred_pair, next_bits

if TYPE_CHECKING:
    from fastmh.kernels.particles.layout import ParticleLayout

ACCEPTANCE = 0.4
LONGEST_STEP = 1.5  # in ln V


@kernel
def _scale(a: Any, steps: int) -> None:
    state, box, words = a.state, a.box, a.stream
    n, dim = state.shape
    for _ in range(steps):
        bits, stream = next_bits((words[0], words[1], words[2], words[3]))
        growth = 2 * a.step[0] * centred_pair(bits)[0]
        bits, stream = next_bits(stream)
        words[0], words[1], words[2], words[3] = stream
        energy, volume, factor, shortest = a.energy[0], volume_of(box), math.exp(growth / dim), np.inf
        for axis in range(dim):
            a.old_box[axis], box[axis] = box[axis], box[axis] * factor
            shortest = min(shortest, box[axis])
            for i in range(n):
                a.old_state[i, axis], state[i, axis] = (
                    state[i, axis],
                    wrap(state[i, axis] * factor, box[axis]),
                )
        call(a.recount, 0)
        if not a.energy[0] > -np.inf:
            raise ValueError("a pair's energy is NaN or -inf")
        # The positions give the Jacobian n powers of V, and stepping in ln V gives one more.
        cost = (a.energy[0] - energy + a.pressure * (volume_of(box) - volume)) * a.beta[0] - (n + 1) * growth
        a.proposed[0] += 1
        if cost < threshold(bits, a.rule):
            a.accepted[0] += 1
            if shortest < 2 * a.cutoff:
                raise ValueError("the box has shrunk below two cutoffs")
            if a.recount_virial:
                call(a.recount_virial, 0)
        else:
            a.energy[0] = energy
            for axis in range(dim):
                box[axis] = a.old_box[axis]
                for i in range(n):
                    state[i, axis] = a.old_state[i, axis]


@kernel
def _enthalpy(a: Any, n: int) -> None:
    a.enthalpy[0] = a.energy[0] + a.pressure * volume_of(a.box)


def add_volume_move(layout: "ParticleLayout") -> None:
    """A step makes one attempt. Swaps then weigh E + PV."""
    mover, model = layout.add_mover("Volume"), layout.model
    step = StepSize(layout, mover, 0.2 / math.sqrt(model.size), LONGEST_STEP, ACCEPTANCE)
    shared = {"box": layout.box, "energy": layout.energy, "pressure": model.pressure}
    layout.swap_energy = layout.scratch((1,))
    layout.update_energy.append(_enthalpy(enthalpy=layout.swap_energy, **shared))
    mover.routine = _scale(
        **shared,
        state=layout.positions,
        old_state=layout.scratch(layout.positions.shape[1:]),
        old_box=layout.scratch((model.dim,)),
        beta=layout.beta,
        step=step.array,
        cutoff=model.cutoffs.max(),
        recount=layout.recount,
        recount_virial=layout.recount_virial if layout.keeps_virial else 0,
        stream=layout.streams(f"{mover.key}/stream", lanes=1)[..., 0],
        rule=layout.problem.rule,
        accepted=mover.accepted,
        proposed=mover.proposed,
    )
