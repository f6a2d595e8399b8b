"""The plan for a spin model."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from fastmh.core.problem import Problem
from fastmh.core.slots import FEWEST_CHAINS
from fastmh.core.system import Facts
from fastmh.lattices import Regular
from fastmh.models.infer import Probe, spread
from fastmh.moves.base import Move
from fastmh.moves.single_site import SingleSite
from fastmh.plan import excitations
from fastmh.plan.gpu import chains_on_gpu
from fastmh.plan.spin_moves import default_moves, lacks_clusters, may_hide_wells
from fastmh.plan.spin_starts import DefaultStarts, as_placed, given_starts, only_rearranges
from fastmh.run.simulation import Plan
from fastmh.simd import width
from fastmh.systems.sites.arrangement import colouring_of
from fastmh.systems.sites.system import Sites

# Up to this many sites, eight chains stay in the cache, and their warm-up is short.
SMALL = 1024
# Up to this many sites a ladder is cheap, and a chain's first round of this many updates takes a millisecond.
SMALL_GLASS, GLASS_UPDATES = 128, 2**15
COLD = 0.6  # of the temperature at which the spins begin to freeze
BOND_COST = 4  # in a sweep, in vector operations
KEEPS_ENERGY = "These moves never change the energy, so the temperature has no effect; add SingleSite()."


def plan_spins(problem: Problem) -> Plan:
    probe = Probe(problem.target, problem.args, problem.temperatures.min())
    given = given_starts(problem)
    probe.require_energy_of_terms()
    chosen = problem.moves or default_moves(problem, probe)
    _require_every_value(probe, chosen)
    hides, ladder = may_hide_wells(problem, probe), lacks_clusters(problem, probe)
    glassy = hides and _is_small_glass(problem, probe)
    facts, defaults = _facts(problem, probe, chosen, glassy), DefaultStarts(problem, probe, chosen)
    scouting: dict[str, Any] = {"may_hide_wells": hides or ladder, "glassy": glassy or ladder}
    if glassy and not problem.tempering:
        scouting["first_round"] = GLASS_UPDATES >> (max(probe.model.size, 16) - 1).bit_length()
    # Only the general system goes on comparing an overridden `energy` with the terms as it runs.
    if probe.declared and probe.declared.two_valued and _is_one_sweep(chosen) and not probe.overrides_energy:
        from fastmh.plan.two_valued import plan_two_valued

        if plan := plan_two_valued(problem, chosen, facts, given, defaults.uniform):
            return dataclasses.replace(plan, **scouting)
    system = functools.partial(
        Sites,
        probe=probe,
        facts=facts,
        starts=defaults.states if given is None else functools.partial(as_placed, given),
        # A random state is seldom allowed by hard constraints, and a uniform one often is.
        fallback=functools.partial(defaults.best_uniform, 0.0)
        if given is None and not defaults.rearranges
        else None,
    )
    return Plan(
        system,
        *_chains_and_lanes(problem),
        chosen,
        lambda system: _temperature_range(probe),
        **scouting,
    )


def _is_small_glass(problem: Problem, probe: Probe) -> bool:
    """Whether the spins are few, cold, and disordered or frustrated."""
    model = probe.model
    if problem.annealing or not model.discrete or model.size > SMALL_GLASS:
        return False
    disordered = np.ndim(model.bond_data) or np.ndim(model.site_data) or not probe.ferromagnetic
    return bool(disordered and problem.temperatures.min() < COLD * _temperature_range(probe)[0])


def _is_one_sweep(chosen: list[Move]) -> bool:
    """A subclass of `SingleSite` that has its own `on_sites` is another move."""
    move = chosen[0]
    plain = (
        isinstance(move, SingleSite) and type(move).on_sites is SingleSite.on_sites and move.order == "sweep"
    )
    return plain and not {"values", "scale"} & vars(move).keys() and len(chosen) == 1


def _require_every_value(probe: Probe, chosen: list[Move]) -> None:
    """Refuse moves that only reflect and rearrange the spins, unless reflections reach every value."""
    changing = [move for move in chosen if "composition" not in move.conserves]
    if not changing or any("orbits" not in move.conserves for move in changing):
        return
    if len(probe.mirrors.rows) and not probe.mirrors.reach_every_value:
        name = changing[0].name
        raise ValueError(
            f"move={name}() only reflects spins, which cannot reach every state of {probe.model!r}; "
            f"use move=[{name}(), SingleSite()]"
        )


def _facts(problem: Problem, probe: Probe, chosen: list[Move], glassy: bool) -> Facts:
    model, lattice = probe.model, probe.model.lattice
    positions = lattice.positions if isinstance(lattice, Regular) and not lattice.is_hypercubic else None
    # Moves that try every spin show by failing that excitations are rare, unless hard constraints lock them.
    tested = model.discrete and not problem.annealing and any(isinstance(m, SingleSite) for m in chosen)
    tested = tested and bool(probe.declared or np.isfinite(probe.bonds).all())
    keep_energy = all("energy" in move.conserves for move in chosen)
    return Facts(
        "spins",
        model.size,
        symmetric=["magnetization"] if probe.sign_is_arbitrary else [],
        conserved=["magnetization"] if only_rearranges(chosen) else [],
        excitations={} if problem.annealing else excitations.of_spins(probe, glassy),
        ground_energy=excitations.ground_energy(probe) if tested else None,
        varied_starts=tested and problem.starts is None and (problem.chains or math.inf) >= FEWEST_CHAINS,
        doubts=[KEEPS_ENERGY] if probe.declared and probe.declared.bilinear and keep_energy else [],
        picture={"values": "discrete" if model.discrete else model.kind},
        extras={} if positions is None else {"positions": positions},
    )


def _chains_and_lanes(problem: Problem) -> tuple[int, int]:
    """Chains go in the lanes of a small or awkward lattice, and sites in those of any other."""
    lattice, temperatures = problem.target.lattice, len(problem.temperatures)
    if problem.card:
        lanes = 1 if problem.chains == temperatures == 1 else width()
        parts = colouring_of(lattice).arrangement(width() // lanes, lanes).parts(on_card=True)
        return chains_on_gpu(problem, lanes, parts, BOND_COST * (lattice.size + lattice.n_bonds)), lanes
    # The speed with sites in lanes, against full lanes of chains. Scattered neighbours must be gathered.
    own_sites = colouring_of(lattice).fill * (0.8 if isinstance(lattice, Regular) else 0.6)
    favoured = lattice.size <= SMALL or own_sites < 0.4
    chains = problem.chains or (max(4, 2 * -(-width() // temperatures)) if favoured else 4)
    slots = chains * temperatures
    return chains, width() if favoured and slots / (slots + -slots % width()) > own_sites else 1


def _temperature_range(probe: Probe) -> tuple[float, float]:
    """From just above where the spins begin to order or freeze, to where the cheapest excitation dies out."""
    model: Any = probe.model
    declared = probe.declared
    if declared and declared.two_valued:
        from fastmh.plan.two_valued import temperature_range

        return temperature_range(model)
    # Half the range of each term's energies.
    if declared and (declared.bilinear or declared.permutations):
        scale = 0.5 if declared.permutations else 1.0
        bonds, sites = scale * np.abs(np.atleast_1d(declared.J)), np.abs(np.atleast_1d(declared.h))
    else:
        # Real spins are judged where they are of order 1.
        usual = np.full(len(probe.spins), True) if model.space.compact else np.abs(probe.spins) <= 1
        bonds = np.array([spread(table[usual][:, usual]) / 2 for table in probe.bonds])
        sites = np.array([spread(table[usual]) / 2 for table in probe.sites])
    bonds = bonds if probe.neighbours else np.zeros(1)
    hot = 1.2 * math.sqrt(probe.neighbours * np.mean(bonds**2) + np.mean(sites**2))
    if probe.ferromagnetic:
        hot = max(hot, probe.neighbours * bonds.mean())
    if hot == 0:
        return 1.0, 1.0
    if not model.discrete:
        return float(hot), 1e-5 * hot
    # A few tiny terms should not leave most of the run frozen.
    smallest = min(np.quantile(terms[terms > 0], 0.1) for terms in (bonds, sites) if terms.any())
    return hot, min(hot / 4, 2 * float(smallest) / math.log(100 * model.size))
