"""The task of `anneal`: a step at each temperature of a schedule, with the moves tuned all the way down."""

from dataclasses import asdict

import numpy as np

from fastmh import store
from fastmh.core.fields import Role
from fastmh.ensembles.cooling import LOWEST, Cooling
from fastmh.many_chains import MANY_CHAINS
from fastmh.results.annealed import Annealed, stored_annealing
from fastmh.run.driver import Run, Task
from fastmh.run.engine import EngineState, Leg
from fastmh.run.handover import Handover
from fastmh.run.pool import pool

# Moves are tuned in about this many windows. More would follow the cooling better, but see fewer steps.
WINDOWS, SHORTEST_WINDOW = 200, 8


def window_around(step: int, steps: int) -> tuple[int, int]:
    width = max(SHORTEST_WINDOW, steps // WINDOWS)
    return step - step % width, step - step % width + width


class Annealing(Task):
    def __init__(self, run: Run, cooling: Cooling, schedule: np.ndarray) -> None:
        self._run, self._engine, self._cooling, self._schedule = run, run.engine, cooling, schedule
        self._as_found: Annealed | None = None  # a finished store's result, which is returned as it is
        if run.store is None:
            return
        if found := run.store.found():
            self._resume(found)
        if not self._as_found:
            with run.ranks.together():
                if run.store.writer:
                    run.store.writer.prepare({})
            self.save()

    def _resume(self, found: store.Stored) -> None:
        engine, checkpointer, checkpoint = self._engine, self._run.store, found.checkpoint
        assert checkpointer and checkpoint
        with checkpointer.reading():
            stored = stored_annealing(found)
            self._as_found = stored if stored.finished else None
            if checkpoint.is_ours:
                state = checkpointer.read_state(checkpoint, 0)
            else:
                handover, arrays = Handover(self._run, found), checkpoint.arrays
                engine.skip_to(len(stored.temperature))
                handover.load(
                    arrays["lowest"][None], {"energy": arrays["lowest energy"][None]}, folder=LOWEST
                )
                self._cooling.start_at(engine.step)
                handover.load_last(arrays["final"][None], {"energy": stored.energy[None]})
        if checkpoint.is_ours:
            engine.restore(state, at_draw=False)

    def next_leg(self) -> Leg | None:
        step, steps, returns_at = self._engine.step, len(self._schedule), self._cooling.returns_at
        if self._as_found or step >= steps or self._engine.pacer.stop:
            return None
        if 0 < step == returns_at:
            self._cooling.return_to_lowest()
        until = returns_at if step < returns_at else steps
        return Leg(until, warmup=steps, watch_until=steps - 1, owed=0, phase="annealing", end=steps)

    def _found(self, state: EngineState) -> tuple[Annealed | None, dict[str, np.ndarray]]:
        """On the leader: the result, and each chain's last and lowest states with their energies."""
        simulation, values = self._engine.simulation, {}
        system = simulation.system
        if simulation.slots.chains >= MANY_CHAINS:
            self._engine.pacer.await_chunk()  # It ends with the step of one group, which is a small share.
        for label, prefix in (("final", ""), ("lowest", LOWEST)):
            arrays = {name: state.arrays[prefix + name] for name in simulation.fields.with_role(Role.STATE)}
            values[label], values[f"{label} energy"] = (
                system.unpacked_states(arrays),
                system.exact_energies(arrays),
            )
        pooled = pool(simulation.slots, self._run.ranks, values, everywhere=False)
        chains = {name: array[0] for name, array in pooled.items()}
        if not self._run.ranks.leads:
            return None, {}
        best = int(np.argmin(chains["lowest energy"]))
        lowest, parameters = chains["lowest"][best], simulation.problem.parameters
        found = Annealed(
            best_state=parameters.as_given(lowest),
            best_energy=float(chains["lowest energy"][best])
            if system.reads_bookkeeping
            else system.energy_of(lowest),
            final=parameters.as_given(chains["final"]),
            energy=chains["final energy"],
            temperature=self._schedule[: state.step],
            seed=simulation.problem.seed,
            finished=state.step == len(self._schedule),
        )
        return found, chains

    def save(self) -> None:
        self.conclude()

    def conclude(self) -> Annealed | None:
        checkpointer, state = self._run.store, self._engine.passing_state()
        if self._as_found:
            return self._as_found if self._run.ranks.leads else None
        if checkpointer is None or self._engine.pacer.torn:
            return self._found(state)[0]
        with checkpointer.saving():
            found, chains = self._found(state)
            about = found and {"best_energy": found.best_energy, "seed": found.seed, "steps": state.step}
            header = {"annealing": about, "parameters": asdict(self._engine.simulation.problem.parameters)}
            checkpointer.commit(header, chains | {"schedule": self._schedule}, [(state, {})])
        return found

    def kept(self) -> str:
        return "the lowest state so far"
