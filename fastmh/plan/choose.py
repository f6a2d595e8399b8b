"""The plan for any target. What serves each kind is imported when it is first needed."""

import dataclasses

from fastmh import models
from fastmh.core.problem import Problem
from fastmh.plan.gpu import require_runs_on_gpu
from fastmh.run.simulation import Plan, Simulation


def plan_for(problem: Problem) -> Plan:
    target = problem.target
    if isinstance(target, models.Finite | models.Spins | models.Particles) and problem.bounds is not None:
        raise ValueError(f"bounds apply to functions, not to {type(target).__name__}")
    if problem.card:
        require_runs_on_gpu(problem)
    if isinstance(target, models.Finite):
        from fastmh.plan.finite import plan_finite

        return plan_finite(problem)
    if isinstance(target, models.Spins):
        from fastmh.plan.spins import plan_spins

        return plan_spins(problem)
    if isinstance(target, models.Particles):
        from fastmh.plan.particles import plan_particles

        return plan_particles(problem)
    from fastmh.plan.functions import plan_function
    from fastmh.plan.mistakes import planned

    if isinstance(target, models.Model):
        return planned(plan_function, dataclasses.replace(problem, target=target.energy))
    if isinstance(target, type) or not callable(target):
        raise ValueError(
            f"target={target!r:.80} must be an energy function, or a model such as "
            "fastmh.models.Ising(lattice)"
        )
    return planned(plan_function, problem)


def simulation_for(problem: Problem) -> Simulation:
    return Simulation(problem, plan_for(problem))
