"""The move of one particle at a time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh import moves
from fastmh.core.accept import threshold
from fastmh.backend.kernel import call, kernel
from fastmh.kernels.layout import Role
from fastmh.kernels.particles.neighbours import BASE, DRIFT, MOVED, REACH, aim, wrap
from fastmh.kernels.particles.steps import StepSize
from fastmh.models.particles import HardSpheres
from fastmh.simd import LANES, centred_pair, lanewise, load_streams, next_bits, store_streams, uniform

if TYPE_CHECKING:
    from fastmh.kernels.particles.layout import ParticleLayout

# Sweeps between recounts of the running energy, and the cancellation that calls for one at once.
RECOUNT_INTERVAL, CANCELLATION = 256, 1e3
# With cells, the longest step in mean spacings: searches grow with it, and a gas gains nothing from more.
LONGEST_STEP = 0.6
ACCEPTANCE = 0.3
# Random numbers are drawn for this many attempts at a time: a row each for x, y, z, the limit and the choice.
AHEAD = 64
LIMIT, CHOICE = 3, 4


@lanewise
def _draw(noise: Any, index: Any, streams: Any, rule: Any) -> Any:
    words = []
    for _ in range(4):
        bits, streams = next_bits(streams)
        words.append(bits)
    rows = (*centred_pair(words[0]), centred_pair(words[1])[0], threshold(words[2], rule), uniform(words[3]))
    for row, values in enumerate(rows):
        noise.store(index + row * AHEAD, values)
    return streams


@kernel
def _draw_ahead(a: Any, count: int) -> None:
    streams = load_streams(a.streams)
    for index in range(0, count, LANES):
        streams = _draw(a.noise, index, streams, a.rule)
    store_streams(a.streams, streams)


@kernel
def _sweep(a: Any, steps: int) -> None:
    state, search, noise, xs, ys, zs = a.state, a.search, a.noise, a.xs, a.ys, a.zs
    n, dim = state.shape
    for _ in range(steps):
        call(a.sort, 0)
        search[REACH], search[DRIFT] = a.cutoff, 0.0
        span = 2 * a.step[0] * a.spacing * a.box[0]
        energy, accepted, largest, broken = a.energy[0], 0, 0.0, False
        for attempt in range(n):
            k = attempt & (AHEAD - 1)
            if k == 0:
                call(a.draw_ahead, min(AHEAD, n - attempt))
            i = np.uint64(noise[CHOICE, k] * n) if a.at_random else np.uint64(a.order[attempt])
            place = a.places[i]
            old = xs[place], ys[place], zs[place]
            new = old[0] + span * noise[0, k], old[1] + span * noise[1, k], old[2] + span * noise[2, k]
            aim(search, new if a.hard else old, new)
            search[BASE] = a.tags[place] * a.kinds
            xs[place] = np.nan  # it is not its own neighbour
            count = call(a.collect, 0)
            if a.hard:
                change, accept = 0.0, (count == 0) & (noise[LIMIT, k] > 0)
            else:
                call(a.change, count)
                change = a.total[0]
                broken = not change > -np.inf
                accept = broken or change * a.beta[0] < noise[LIMIT, k]
            xs[place], ys[place], zs[place] = new if accept else old
            accepted += accept
            if not a.hard and accept:
                energy, largest = energy + change, max(largest, abs(change))
                if a.virial_change:
                    call(a.virial_change, count)
                    a.virial[0] += a.total[0]
            if broken:
                break
            if a.at_random:
                for axis in range(dim):
                    search[DRIFT] = max(search[DRIFT], abs(search[MOVED + axis] - state[i, axis]) * accept)
            else:
                search[DRIFT] = span / 2
        for j in range(n):
            place = a.places[j]
            state[j, 0], state[j, 1] = wrap(xs[place], a.box[0]), wrap(ys[place], a.box[1])
            if dim == 3:
                state[j, 2] = wrap(zs[place], a.box[2])
        a.energy[0] = energy
        if broken:
            raise ValueError("a pair's energy is NaN or -inf")
        a.accepted[0] += accepted
        a.proposed[0] += n
        due = a.proposed[0] % (n * RECOUNT_INTERVAL) == 0 or largest > CANCELLATION * abs(energy)
        if due and not a.hard:
            call(a.recount, 0)
            if a.energy[0] == np.inf:
                a.energy[0] = energy
        if a.virial_change and (due or not abs(a.virial[0]) < np.inf):
            call(a.recount_virial, 0)


def add_sweep(layout: "ParticleLayout", move: moves.SingleSite) -> None:
    mover, near, model = layout.add_mover("SingleSite"), layout.neighbours, layout.model
    hard, spacing = isinstance(model, HardSpheres), layout.spacing
    longest = model.box.max() / 2 / spacing if near.all_pairs else LONGEST_STEP
    step = StepSize(layout, mover, layout.first_step, longest, ACCEPTANCE)
    layout.step = step.array
    noise = layout.scratch((CHOICE + 1, AHEAD))
    # A sweep goes through the box as it was at the start, which keeps neighbours in the cache. An order that
    # followed the state would be biased.
    order = layout.allocate(f"{mover.key}/order", (model.size,), np.uint32, Role.OWN)
    layout.run([near.sort])
    np.put_along_axis(order, near.places, np.arange(model.size, dtype=np.uint32), axis=1)
    mover.routine = _sweep(
        order=order,
        state=layout.positions,
        box=layout.box,
        energy=layout.energy,
        beta=layout.beta,
        step=step.array,
        spacing=spacing / model.box[0],
        cutoff=model.cutoffs.max(),
        draw_ahead=_draw_ahead(
            streams=layout.streams(f"{mover.key}/streams"), noise=noise, rule=layout.problem.rule
        ),
        noise=noise,
        sort=near.sort,
        collect=near.collect(squares=not hard, moved=not hard, tags=near.kinds > 1 and not hard),
        search=near.search,
        places=near.places,
        **near.sorted,
        kinds=near.kinds,
        change=0 if hard else layout.potential.change("energy"),
        virial=layout.virial,
        virial_change=layout.potential.change("virial") if layout.keeps_virial else 0,
        recount_virial=layout.recount_virial,
        total=layout.potential.total,
        recount=layout.recount,
        accepted=mover.accepted,
        proposed=mover.proposed,
        hard=hard,
        at_random=int(move.order == "random"),
    )
