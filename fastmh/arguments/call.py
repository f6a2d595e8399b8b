"""What `sample` and `anneal` share: the seed, the store, the ranks' agreement, and the room to run."""

import contextlib
import dataclasses
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastmh import memory, store
from fastmh.arguments.problem import make_problem
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.fingerprint import fingerprint
from fastmh.core.fields import Role
from fastmh.core.slots import require_slots
from fastmh.inputs import seed_from
from fastmh.moves._well_jumps import WellJumps
from fastmh.plan.choose import plan_for
from fastmh.results.wells import Findings
from fastmh.run.buffer import FEWER_DRAWS
from fastmh.run.checkpoints import Checkpointer
from fastmh.run.driver import Run
from fastmh.run.engine import Engine
from fastmh.run.ranks import Ranks
from fastmh.run.simulation import Simulation


@dataclasses.dataclass(frozen=True)
class StoredCall:
    """What a store says of its call. This is needed before the store can be opened to write."""

    identity: dict[str, Any] = dataclasses.field(default_factory=dict)
    generation: int = 0  # see `Problem`
    temperatures: np.ndarray | None = None  # those that were sampled, or an annealing's schedule
    may_be_default_moves: bool = False
    findings: Findings | None = None


def _stored_call(path: Path | None) -> StoredCall:
    """A bad directory counts as empty here, and is refused when it is opened to write."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if path is not None and (checkpoint := (found := store.read(path)).checkpoint):
            about = checkpoint.header.get("about")
            if about is None:
                return StoredCall(found.identity, found.next_generation, checkpoint.arrays["schedule"])
            # Format 1 knows a spin model's default moves as if they had been given.
            names = {move["name"] for move in about["info"]["moves"]}
            unclear = not checkpoint.build and about["kind"] == "spins"
            default = unclear and not names & {"Exchange", "Proposal", "Local"}
            temperatures, findings = np.array(about["temperatures"], float), Findings.of(about["info"])
            return StoredCall(found.identity, found.next_generation, temperatures, default, findings)
    return StoredCall()


class Call:
    """One call on one rank. `temperature` is that argument in plain JSON, as a store knows it."""

    def __init__(self, ranks: Ranks, path: Any, rng: Any, temperature: Any) -> None:
        if path is not None and (not isinstance(path, str | os.PathLike) or not os.fspath(path)):
            raise ValueError(f"store={path!r} must be the path of a directory")
        self.ranks, self.path = ranks, None if path is None else Path(path).expanduser().absolute()
        stored = _stored_call(self.path if ranks.leads else None)
        old = str(stored.identity.get("rng"))
        seed = int(old) if rng is None and old.isdecimal() else seed_from(rng)
        self.stored: StoredCall
        self.stored, self._seed = ranks.broadcast((stored, seed))
        # Once another build has had a part in the run, the store's choices stand in for today's defaults.
        self.inherited = self.stored.identity if self.stored.generation else {}
        same = self.inherited.get("temperature") == temperature
        self.inherited_temperatures = self.stored.temperatures if same else None
        self._temperature, self._resident = temperature, memory.resident()

    def simulation(
        self, target: Any, start: Any, threads: Any, findings: Findings | None = None, **arguments: Any
    ) -> Simulation:
        """`arguments` are those of `make_problem`. The `findings` of scouts may add a ladder and jumps."""
        ranks = self.ranks
        problem = make_problem(
            target,
            start,
            threads=ranks.default_threads() if threads is None else threads,
            seed=self._seed,
            generation=self.stored.generation,
            rank=ranks.rank,
            ranks=ranks.size,
            **arguments,
        )
        problem = dataclasses.replace(problem, chains=problem.chains or self.inherited.get("chains"))
        if problem.paired and (problem.chains or 0) % 2:
            raise ValueError(f"pair_observables need an even number of chains, not {problem.chains}")
        require_slots(problem)
        plan = plan_for(problem)
        if findings and findings.attempt:
            problem = dataclasses.replace(problem, purpose=f" attempt {findings.attempt}")
        if findings and findings.jumps:
            plan = dataclasses.replace(plan, moves=[*plan.moves, WellJumps(*np.array(findings.jumps))])
        if findings and findings.added is not None:
            ladder = np.append(problem.temperatures, findings.added)
            problem = dataclasses.replace(
                problem, temperatures=ladder, added=len(findings.added), tempering=True
            )
        return Simulation(problem, plan)

    def run(
        self, engine: Engine, progress: bool | None, plain: dict[str, Any], draws: int | None = None
    ) -> Run | None:
        """The run; or None on a rank that has no chains, once the others have finished.

        `plain` holds the further arguments that decide the draws. `draws` may differ from the store's.
        """
        simulation, ranks, checkpointer = engine.simulation, self.ranks, None
        if self.path or ranks.size > 1:
            problem, plain = simulation.problem, self._plain_arguments(simulation) | plain
            functions = [each.fingerprints() for each in simulation.system.functions.all]
            digests = {name: digest for each in functions for name, digest in each.items()}
            identity = {"target": fingerprint(problem.target), **digests, **plain}
            where = self.path and os.path.normpath(self.path)
            _require_agreement(ranks, simulation, identity | {"draws": draws, "store": where})
            portable = plain.keys() - (
                {"move"} if not problem.moves and self.stored.may_be_default_moves else set()
            )
            if self.path:
                checkpointer = Checkpointer(self.path, identity, portable, simulation, ranks)
        busy = ranks.first(simulation.slots.busy_ranks, stored=self.path is not None)
        return Run(engine, ranks, checkpointer, progress) if busy else None

    def _plain_arguments(self, simulation: Simulation) -> dict[str, Any]:
        """These are compared with a store of any build, so the digests of plain data must never change."""
        problem = simulation.problem
        return {
            "start": fingerprint(problem.starts),
            "bounds": fingerprint(problem.bounds),
            "temperature": self._temperature,
            "chains": simulation.slots.chains,
            "move": fingerprint(problem.moves),
            "acceptance": problem.rule.name.lower(),
            "rng": str(problem.seed),
            "names": [problem.parameters.names, problem.parameters.shapes] if problem.parameters else None,
        }

    def require_room(self, simulation: Simulation, copies: int, draws: int = 0, each: int = 0) -> None:
        """Refuse a run whose arrays, `copies` of its state, and `draws` of `each` bytes do not all fit.

        Fresh arrays take no memory until they are written, so the check of each one missed the others.
        """
        sizes = dict.fromkeys(Role, 0)
        for name, array in simulation.fields.arrays.items():
            sizes[simulation.fields.roles[name]] += array.nbytes
        saved = sum(sizes.values()) - sizes[Role.SCRATCH]
        size = sum(sizes.values()) + copies * saved + draws * each
        written = max(0, memory.resident() - self._resident)
        what = f"the states of {simulation.slots.chains} chains"
        if draws * each > size / 2:
            memory.require_pages(size - written, f"draws={draws}, with {what},", FEWER_DRAWS)
        memory.require_pages(size - written, what, "use fewer chains or a smaller system")
        # A checkpoint or an annealing brings nearly all to the leader, and a result brings the last states.
        everything = self.path or simulation.problem.annealing
        self.ranks.require_room_to_gather(
            saved if everything else sizes[Role.STATE], what, "use fewer chains"
        )


def _require_agreement(ranks: Ranks, simulation: Simulation, call: Mapping[str, Any]) -> None:
    """Refuse ranks that were not given the same call, whose pooled draws would mean nothing."""
    leaders, functions = ranks.broadcast(call), simulation.system.functions
    differing = {name for name in {*call, *leaders} if call.get(name) != leaders.get(name)}
    if not ranks.greatest([bool(differing)])[0]:
        return
    # A function that runs as Python may well hold its rank, or a folder of its own, if its values agree.
    names = [set(function.fingerprints()) for function in functions.all]
    excusable = functions.calls_python and differing <= set().union(*names)
    with ranks.together():
        if not ranks.greatest([not excusable])[0]:
            suspects, differing = differing, set()
            for function, own in zip(functions.all, names, strict=True):
                if ranks.greatest([bool(suspects & own)])[0]:
                    examples = pickle.loads(ranks.broadcast(pickle.dumps(function._examples)))
                    values = fingerprint([call_quietly(function.python, inputs) for inputs in examples])
                    differing |= set() if values == ranks.broadcast(values) else suspects & own or own
        if differing:
            raise ValueError(
                f"rank {ranks.rank} and rank 0 differ in {', '.join(sorted(differing))}, or in the data that "
                "it uses. Every rank must make the same call: seed random data, or send it from rank 0 with "
                "comm.bcast. For a separate run on each rank, leave out comm"
            )
