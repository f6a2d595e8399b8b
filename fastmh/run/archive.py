"""A run's side of its store: writing draws and checkpoints, and reading a checkpoint back."""

import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastmh import store
from fastmh.core.slots import Slots
from fastmh.results.record import Record
from fastmh.run.engine import Snapshot
from fastmh.run.outcome import Outcome
from fastmh.run.ranks import Ranks
from fastmh.run.rounds import Stretch
from fastmh.run.tape import Series, Tape
from fastmh.store.checkpoint import read_checkpoint
from fastmh.store.files import damaged
from fastmh.store.locking import require_writer

# Checkpoints come at least this far apart, then further as the run ages, and never cost over 1/30 of it.
SHORTEST_GAP, USUAL_GAP, COST_FACTOR = 1.0, 60.0, 30


class Archive:
    """Open it with `with`. Every rank writes its own draws, and the leader writes the checkpoint."""

    def __init__(
        self, path: Path, identity: dict[str, Any], slots: Slots, series: dict[str, Series], ranks: Ranks
    ) -> None:
        self.path, self.identity, self.slots, self.series, self.ranks = path, identity, slots, series, ranks
        self._writer: Any = None
        self._run: str | None = None  # the store's token, so that an extension continues no other store

    def __enter__(self) -> "Archive":
        self.warmup, self.written = -1, 0  # which stretch the store's draws belong to, and how many it has
        self._unwritten: Outcome | None = None  # a round whose draws are in the checkpoint alone
        self._opened = time.perf_counter()
        self._next = self._opened + SHORTEST_GAP
        try:
            with self.ranks.together():
                if self.ranks.leads:
                    self._writer = store.Writer(self.path, self.identity, self._run)
                    self._run = self._writer.run
            token = self.ranks.broadcast(self._writer and self._writer.token)
            with self.ranks.together():
                require_writer(self.path, token)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def saved(self) -> list[Outcome]:
        """The stored round before last, if any, and the stretch under way; or nothing from a new store."""
        opened = self._writer and self._writer.opened
        found = self.ranks.broadcast(opened and opened.checkpoint and (opened.file, opened.checkpoint.counts))
        if not found:
            return []
        file, counts = found
        with self.ranks.together():
            if opened:
                opened.warn_if_behind()
            checkpoint: Any = opened.checkpoint if opened else read_checkpoint(self.path, file)
            try:
                self.warmup, self.written = checkpoint.header["about"]["warmup"], counts["energy"]
                self.info = checkpoint.header["about"]["info"]
                outcomes = [
                    self._read(each, f"{index}/", checkpoint.arrays)
                    for index, each in enumerate(checkpoint.header["run"]["outcomes"])
                ]
                self._unwritten = outcomes[0] if outcomes[0].draws > self.written else None
            except (LookupError, TypeError) as error:
                raise damaged(self.path, f"{file} does not describe a run ({error!r})") from error
        return outcomes

    def _read(self, described: dict[str, Any], prefix: str, arrays: Mapping[str, np.ndarray]) -> Outcome:
        def part(name: str) -> dict[str, np.ndarray]:
            return {
                key.removeprefix(prefix + name): arrays[key]
                for key in arrays
                if key.startswith(prefix + name)
            }

        stretch, blocks = Stretch(**described["stretch"]), self.slots.block_numbers
        mine = {name: array[blocks[0] : blocks[-1] + 1] for name, array in part("layout/").items()}
        snapshot = Snapshot(described["step"], mine, part("tuner/"), described["moves"])
        held = {list(self.series)[int(index)]: values for index, values in part("tape/").items()}
        tape = Tape(self.series, stretch, stretch.draws if held else 0, 0 if held else self.written)
        tape.fill(held)
        return Outcome(tape, snapshot)

    def prepare(self) -> None:
        """Create the arrays, or trim them to the last checkpoint."""
        with self.ranks.together():
            temperatures = self.slots.temperatures
            columns = {
                name: store.Column(
                    temperatures, each.chains, each.shape, each.dtype, each.tile, each.every, each.counter
                )
                for name, each in self.series.items()
            }
            appender = self._writer and self._writer.prepare(columns)
        # Each rank has its own path, since nodes may mount the store in different places.
        self._appender = dataclasses.replace(self.ranks.broadcast(appender), root=self.path)
        outcome, self._unwritten = self._unwritten, None
        if outcome is not None:
            self.write(outcome.tape, outcome.draws)

    def is_due(self) -> bool:
        return bool(self.ranks.greatest([time.perf_counter() >= self._next])[0])

    def write(self, tape: Tape, draws: int) -> None:
        """Bring the store's draws up to this count. They are not visible until `commit`."""
        with self.ranks.together():
            for name, values in tape.between(self.written, draws).items():
                if values.shape[1] and name in self._appender.entries:
                    self._appender.write(
                        name, self.series[name].rows, self.written // self.series[name].every, values
                    )
        self.warmup, self.written = tape.stretch.warmup, draws

    def commit(
        self, record: Record | None, outcomes: list[Outcome], with_tapes: bool, started: float
    ) -> None:
        """Make the draws written so far visible, with all that resuming needs."""
        sums = self.ranks.gather(self._appender.hand_over())
        layouts = [self.ranks.gather(each.snapshot.arrays) for each in outcomes]
        tapes = [
            each.tape.collect(each.draws, self.ranks, self.slots.temperatures) if with_tapes else {}
            for each in outcomes
        ]
        with self.ranks.together():
            if record is not None:
                stored = [name for name in self.series if name in self._appender.entries]
                arrays = {"final": record.final()}
                arrays |= {f"extras/{name}": array for name, array in record.extras.items()}
                for index, (outcome, parts, tape) in enumerate(zip(outcomes, layouts, tapes, strict=True)):
                    for name, first in parts[0].items():
                        whole = first if len(parts) == 1 else np.concatenate([part[name] for part in parts])
                        arrays[f"{index}/layout/{name}"] = whole
                    memory = outcome.snapshot.memory
                    arrays |= {f"{index}/tuner/{name}": array for name, array in memory.items()}
                    arrays |= {f"{index}/tape/{i}": tape[name] for i, name in enumerate(stored) if tape}
                described = [
                    {
                        "stretch": dataclasses.asdict(each.tape.stretch),
                        "step": each.snapshot.step,
                        "moves": each.snapshot.moves,
                    }
                    for each in outcomes
                ]
                header = {"about": dataclasses.asdict(record.about), "run": {"outcomes": described}}
                counts = {name: self.written // self.series[name].every for name in stored}
                labels = {**record.extras, "temperature": np.array(record.about.temperatures)}
                self._writer.commit(header, counts, arrays, sums, labels)
        now = time.perf_counter()
        self._next = now + max(
            SHORTEST_GAP, min(USUAL_GAP, (now - self._opened) / 20), COST_FACTOR * (now - started)
        )

    def draws(self) -> Mapping[str, Any]:
        return self._writer.committed().draws
