"""The arrays of draws in a store, and the checkpoints that make them true."""

import dataclasses
from typing import Any

import numpy as np

from fastmh import store
from fastmh.results.record import Record
from fastmh.run.buffer import DrawBuffer, Quantity
from fastmh.run.checkpoints import Checkpointer
from fastmh.run.ranks import Ranks
from fastmh.run.recording import Inheritance, Recording


class StoredDraws:
    """Opening it trims the arrays to the last checkpoint, which `shown` was read from.

    Each rank writes its own draws. Arrays that are retired keep the draws that they have, and get no more.
    """

    def __init__(
        self,
        checkpointer: Checkpointer,
        ranks: Ranks,
        quantities: dict[str, Quantity],
        inheritance: Inheritance,
        counts: dict[str, int],
        shown: Recording | None,
    ) -> None:
        self._checkpointer, self._ranks, self._quantities = checkpointer, ranks, quantities
        self._inheritance = inheritance
        self._retired = {name: counts.get(name, 0) for name in inheritance.retired}
        self._written = counts.get("energy", 0)
        self._warmup = shown and shown.schedule.warmup  # it tells which round the written draws are of
        self._appender = self._prepare()
        if shown and shown.buffer and shown.draws > self._written:
            self.write(shown.buffer, shown.draws)

    def _prepare(self) -> store.Appender:
        writer = self._checkpointer.writer
        with self._ranks.together():
            columns = {name: each.column for name, each in self._quantities.items()}
            appender = writer and writer.prepare(columns, self._retired)
        # Each rank has its own path, since nodes may mount the store in different places.
        return dataclasses.replace(self._ranks.broadcast(appender), root=self._checkpointer.path)

    def write(self, buffer: DrawBuffer, draws: int) -> None:
        """Bring the store's draws up to this count. They are not visible until `commit`."""
        new = buffer.between(self._written, draws)
        with self._ranks.together():
            for name, quantity in self._quantities.items():
                pieces, column = [(quantity.rows, new[name])] if new[name].shape[1] else [], quantity.column
                if pieces and np.any(np.mod(column.tile, self._appender.entries[name]["chunk"][:2])):
                    # Ranks would share the chunks of many chains or of another build, so the leader writes.
                    whole = quantity.gather(new[name], self._ranks)
                    rows = np.arange(column.temperatures * column.chains)
                    pieces = [] if whole is None else [(rows, whole.reshape(len(rows), *whole.shape[2:]))]
                for rows, values in pieces:
                    self._appender.write(name, rows, self._written // column.every, values)
        self._warmup, self._written = buffer.schedule.warmup, draws

    def commit(self, record: Record | None, recordings: list[Recording], in_rounds: bool) -> None:
        """Make the store show the first recording, which `record` describes.

        While a run is `in_rounds`, its checkpoints hold the draws of every recording too.
        """
        shown = recordings[0]
        assert shown.buffer is not None
        if self._written and self._warmup != shown.schedule.warmup:
            # A longer round replaces the stored one. Until it is written, only the checkpoint has it.
            self._written, self._retired = 0, dict.fromkeys(self._retired, 0)
            unfinished = record and dataclasses.replace(
                record, about=dataclasses.replace(record.about, finished=False)
            )
            self._commit(unfinished, recordings, True)
            self._appender = self._prepare()
        self.write(shown.buffer, shown.draws)
        self._commit(record, recordings, in_rounds)

    def _commit(self, record: Record | None, recordings: list[Recording], in_rounds: bool) -> None:
        sums = self._ranks.gather(self._appender.hand_over())
        arrays: dict[str, np.ndarray] = {}
        for index, each in enumerate(recordings if in_rounds else ()):
            held = each.gather(self._quantities, self._ranks).values()
            arrays |= {f"{index}/tape/{number}": values for number, values in enumerate(held)}
        header: dict[str, Any] = {}
        labels = {}
        if record is not None:
            header = {"about": dataclasses.asdict(record.about), "inheritance": self._inheritance.described()}
            arrays |= {"final": record.final()} | {
                f"extras/{name}": each for name, each in record.extras.items()
            }
            arrays |= {f"inherited/{name}": each for name, each in self._inheritance.totals.items()}
            labels = {**record.extras, "temperature": np.array(record.about.temperatures)}
        counts = {name: self._written // each.column.every for name, each in self._quantities.items()}
        states = [(each.state, {"stretch": dataclasses.asdict(each.schedule)}) for each in recordings]
        self._checkpointer.commit(
            header, arrays, states, counts=counts | self._retired, sums=sums, labels=labels
        )

    def draws(self) -> dict[str, Any]:
        """On the leader, the committed draws."""
        writer = self._checkpointer.writer
        return writer.committed().draws if writer else {}
