"""Scouting for a run: before its first step, and again if its chains stall."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.clock import Clock
from fastmh.results.convergence import RHAT_LIMIT, Verdict
from fastmh.results.wells import Findings
from fastmh.run.driver import Run
from fastmh.run.pool import pool
from fastmh.run.ranks import Ranks
from fastmh.run.schedule import TRUSTED_RHAT
from fastmh.run.states import States, chosen, put_states, take_states
from fastmh.scouting.expedition import Expedition
from fastmh.scouting.party import Base
from fastmh.scouting.report import Report

# A run has stalled if R-hat is still high after this many first rounds, times eight for each new attempt.
STALL_ROUNDS, MOST_ATTEMPTS = 16, 3
# Before a run, a longer ladder than this is left for a stall to ask for.
FEW_RUNGS = 24
# The same for many spins, whose scouts often freeze into domains that the run's own moves would melt.
FEW_SPIN_RUNGS = 12
# A ladder of k rungs needs some 20 k**2 steps of each. It is taken once the plain run has cost as much.
LADDER_STEPS = 20
TIME_SHARE = 1 / 3  # the most that scouts take of the time that is left


class Restart(Exception):
    """The run must begin again, on every rank. Its arguments are one `Attempt`."""


@dataclass(frozen=True)
class Attempt:
    """What a run that begins again takes over."""

    findings: Findings
    starts: States
    seed: int
    seconds: float  # spent so far


@dataclass
class Scouting:
    """The `Guide` of a sampling run. `findings` are None until the scouts have been out."""

    observables: Mapping[str, Any]
    keeps_states: bool
    warmup: int | None
    findings: Findings | None
    # Whether to scout at all. A ladder of the user's, no warm-up, and another build's draws rule it out.
    wanted: bool

    def before_run(self, run: Run, may_change: bool) -> None:
        if self.wanted and self.findings is None:
            simulation = run.engine.simulation
            many_spins = simulation.system.facts.kind == "spins" and not simulation.plan.glassy
            rungs = FEW_SPIN_RUNGS if many_spins else FEW_RUNGS
            coldest = int(simulation.problem.temperatures.argmin())
            self._scout(run, coldest, may_change and not simulation.problem.moves, rungs)

    def after_round(self, run: Run, verdict: Verdict) -> None:
        simulation, step, old = run.engine.simulation, run.engine.step, self.findings or Findings()
        due = max(old.next_look, STALL_ROUNDS * simulation.plan.first_round * 8**old.attempt)
        mixed = verdict.rhat < (RHAT_LIMIT if simulation.plan.glassy else TRUSTED_RHAT)
        stalled = step >= due and (verdict.unsettled or not mixed)
        if self.wanted and stalled and old.attempt < MOST_ATTEMPTS and not simulation.problem.moves:
            self._scout(run, verdict.row, True, (step / LADDER_STEPS) ** (1 / 3))

    def _scout(self, run: Run, row: int, may_change: bool, most_rungs: float) -> None:
        engine, ranks, old = run.engine, run.ranks, self.findings or Findings()
        simulation, clock = engine.simulation, engine.pacer.clock
        expedition = Expedition(simulation, row, engine.step, self.warmup, may_change, old.added or [])
        if not expedition.is_needed:
            return
        started = clock.elapsed()
        states = pool(
            simulation.slots, ranks, take_states(simulation.system), everywhere=False, chains=expedition.homes
        )
        report = Report()
        if ranks.leads:
            alone = Ranks()
            alone.signals = ranks.signals
            base = Base(
                simulation,
                self.observables,
                self.keeps_states,
                states["snapshot"][row, 0].ravel(),
                alone,
                Clock(clock.left() * TIME_SHARE),
            )
            with np.errstate(all="ignore"):
                report = expedition.carry_out(base, {name: each[row] for name, each in states.items()})
        report = ranks.broadcast(report)
        engine.seconds["warmup_seconds"] += clock.elapsed() - started
        if engine.pacer.heed_signals():
            return

        rungs = len(report.added or ()) + simulation.problem.shown
        next_look = max(4 * engine.step, LADDER_STEPS * rungs**3 * (report.added is not None))
        if len(report.added or ()) >= most_rungs:
            report.added = None
        restarts = report.added is not None or report.jumps is not None or (report.moved and engine.step > 0)
        if engine.step and not restarts:
            self.findings = dataclasses.replace(old, next_look=next_look)
            return
        report.added, report.jumps = (
            old.added if report.added is None else report.added,
            report.jumps or old.jumps,
        )
        wells, notes = [*old.wells, *report.wells], report.notes(engine.step)
        self.findings = Findings(old.attempt + restarts, report.added, report.jumps, wells, notes=notes)
        if report.starts is not None:
            if restarts:
                raise Restart(Attempt(self.findings, report.starts, simulation.problem.seed, clock.elapsed()))
            put_states(simulation.system, chosen(report.starts, simulation.slots.chain))
