"""A run's hold on its store: opening it on every rank, reading its checkpoint, and writing the next."""

import contextlib
import dataclasses
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastmh import store
from fastmh.run.engine import EngineState
from fastmh.run.ranks import Ranks
from fastmh.run.simulation import Simulation
from fastmh.store.checkpoint import read_checkpoint
from fastmh.store.files import CHECKPOINT, damaged
from fastmh.store.lock import require_writer

# Checkpoints come at least this far apart, then further as the run ages, and never cost over 1/30 of it.
SHORTEST_GAP, USUAL_GAP, COST_FACTOR = 1.0, 60.0, 30


def arrays_in(arrays: Mapping[str, np.ndarray], folder: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(folder): arrays[name] for name in arrays if name.startswith(folder)}


class Checkpointer:
    """Open it with `with`. The leader holds the store's lock, and writes the checkpoints.

    Of the `identity`, only the `portable` entries can be compared with those that another build has stored.
    """

    def __init__(
        self,
        path: Path,
        identity: dict[str, Any],
        portable: Collection[str],
        simulation: Simulation,
        ranks: Ranks,
    ) -> None:
        self.path, self.identity, self._portable = path, identity, portable
        self._simulation, self._ranks = simulation, ranks
        self.writer: Any = None  # on the leader, while the store is open
        self._token: str | None = None  # the store's, so that an extension continues no other store
        self._opened = self._due = 0.0

    def __enter__(self) -> "Checkpointer":
        self._opened = time.perf_counter()
        self._due = self._opened + SHORTEST_GAP
        try:
            with self._ranks.together():
                if self._ranks.leads:
                    self.writer = store.Writer(self.path, self.identity, self._token, self._portable)
                    self._token = self.writer.run
            token = self._ranks.broadcast(self.writer and self.writer.token)
            with self._ranks.together():
                require_writer(self.path, token)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        writer, self.writer = self.writer, None
        if writer is not None:
            writer.close()

    def found(self) -> store.Stored | None:
        """On every rank, the store as it was when opened; or None if nothing was committed."""
        opened = self.writer and self.writer.opened
        checkpoint: Any = opened and opened.checkpoint
        found = self._ranks.broadcast(checkpoint and (opened.file, opened.manifest, checkpoint.counts))
        if not found:
            return None
        file, manifest, counts = found
        with self._ranks.together():
            if opened:
                opened.warn_if_behind()
            checkpoint = checkpoint or read_checkpoint(self.path, file)
            stored = store.Stored(self.path, manifest, dataclasses.replace(checkpoint, counts=counts))
            if stored.next_generation > self._simulation.problem.generation:
                raise ValueError(
                    f"another build of fastmh has gone on with store '{self.path}'; repeat the call"
                )
        return stored

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Within this, whatever a checkpoint turns out to lack is reported as damage."""
        with self._ranks.together():
            try:
                yield
            except (LookupError, TypeError) as error:
                raise damaged(self.path, f"{CHECKPOINT} does not describe a run ({error!r})") from error

    def read_state(self, checkpoint: store.Checkpoint, index: int) -> EngineState:
        """This rank's part of one of the states that this build has saved."""
        described, fields = checkpoint.header["run"]["outcomes"][index], self._simulation.fields
        everyones = arrays_in(checkpoint.arrays, f"{index}/layout/")
        mine = {name: fields.share_of(name, array) for name, array in everyones.items()}
        memory = arrays_in(checkpoint.arrays, f"{index}/tuner/")
        return EngineState(described["step"], mine, memory, described["moves"])

    def amend(self, **identity: Any) -> None:
        """From the next checkpoint on, the store is that of the call with these arguments."""
        self.identity = self.identity | identity

    def is_due(self) -> bool:
        return bool(self._ranks.greatest([time.perf_counter() >= self._due])[0])

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """The longer that this takes, the later the next checkpoint is due."""
        started = time.perf_counter()
        yield
        now = time.perf_counter()
        self._due = now + max(
            SHORTEST_GAP, min(USUAL_GAP, (now - self._opened) / 20), COST_FACTOR * (now - started)
        )

    def commit(
        self,
        header: dict[str, Any],
        arrays: dict[str, np.ndarray],
        states: Sequence[tuple[EngineState, dict[str, Any]]],
        **draws: Any,
    ) -> None:
        """Write the leader's header and arrays, with every rank's states and some JSON about each.

        `draws` are the further arguments of `Writer.commit`.
        """
        slots, arrays, described = self._simulation.slots, dict(arrays), []
        for index, (state, notes) in enumerate(states):
            # Another build may seat the chains otherwise, so each slot's row in a result is saved too.
            parts = self._ranks.gather(state.arrays | {"rows": np.where(slots.live, slots.row, -1)})
            for name, first in parts[0].items() if parts else ():
                whole = first if len(parts) == 1 else np.concatenate([part[name] for part in parts])
                arrays[f"{index}/layout/{name}"] = whole
            arrays |= {f"{index}/tuner/{name}": array for name, array in state.memory.items()}
            described.append({**notes, "step": state.step, "moves": state.moves})
        with self._ranks.together():
            if self.writer:
                run = {"run": {"outcomes": described}, "generation": self._simulation.problem.generation}
                self.writer.commit(
                    header | run, arrays=arrays, identity=self.identity, **{"counts": {}, "sums": (), **draws}
                )
