"""The windows of warm-up, and what tuners are shown at the end of each."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import threadpoolctl

from fastmh.core.events import NEVER, Event
from fastmh.core.fields import lanes_first
from fastmh.core.tuning import Tuner, Window
from fastmh.run.pool import assemble
from fastmh.run.ranks import Ranks
from fastmh.run.recorder import Recorder, item_shape
from fastmh.run.simulation import Simulation

# More chains than this add little to what a tuner knows, and much to what ranks must send.
POOLED_CHAINS = 64
SHORTEST_WINDOW = 16

_blas = functools.cache(lambda: threadpoolctl.ThreadpoolController().select(user_api="blas"))
_blas_lock = threading.Lock()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """BLAS's threads would spin against ours, and could make the bits depend on the machine."""
    with _blas_lock, _blas().limit(limits=1):
        yield


@functools.lru_cache(1024)
def window_around(step: int, first_round: int) -> tuple[int, int]:
    """The window [start, end) that holds a step. It does not depend on how long the warm-up is.

    From `first_round` on, windows end at 1, 9/8 and 5/4 of each power of two. A round of `min_ess` records
    from the last of those to the next power, so it repeats a run of fixed length with the same warm-up.
    """
    if step >= first_round:
        power = 1 << (step.bit_length() - 1)
        edges = [power, power * 9 // 8, power * 5 // 4, 2 * power]
    else:
        edges = [0]
        while edges[-1] < first_round * 0.65:
            edges.append(edges[-1] + SHORTEST_WINDOW * max(1, edges[-1] // 40))
        edges.append(first_round)
    return max(edge for edge in edges if edge <= step), min(edge for edge in edges if edge > step)


class Tuning:
    """Watches every window, and tunes at the end of those that fall in warm-up."""

    def __init__(
        self,
        simulation: Simulation,
        ranks: Ranks,
        tuners: list[Tuner],
        window_of: Callable[[int], tuple[int, int]],
    ) -> None:
        self.simulation, self.ranks, self.tuners, self.window_of = simulation, ranks, tuners, window_of
        fields, slots = simulation.fields, simulation.slots
        # Only the pooled slots have marks and samples. Their rows follow the order of the blocks.
        self._places = np.nonzero(slots.live & (slots.chain < POOLED_CHAINS))
        self._marks = {
            name: fields.add_apart(f"window/{name}", item_shape(tally), tally.dtype, POOLED_CHAINS)
            for name, tally in fields.tallies.items()
            if tuners
        }
        self._closed = fields.add("window/closed", (1,), np.int64)
        watched = {name: array for tuner in tuners for name, array in tuner.watch.items()}
        self._most = max((tuner.samples for tuner in tuners), default=0)
        self._buffers, self._offsets = {}, {}
        for name, array in watched.items():
            shape = (self._most, *item_shape(array))
            buffer = fields.add_apart(f"window/samples/{name}", shape, array.dtype, POOLED_CHAINS)
            self._buffers[name], self._offsets[name] = buffer, np.full(slots.live.shape, -1)
            self._offsets[name][self._places] = np.arange(len(buffer)) * buffer.strides[0]
        self._recorder = Recorder(slots, simulation.system.update_energy, watched) if watched else None
        self.events: list[Event] = [self._recorder] if self._recorder else []

    def _sample_count(self, start: int, end: int) -> int:
        return min(self._most, end - start)

    def watch(self, step: int, warmup: int, until: int) -> int:
        """Get ready for the steps after this one, and return the step at which to be called again.

        A window is tuned on if it ends by `warmup`. That may grow as rounds go by, but not beyond `until`.
        """
        start, end = self.window_of(step)
        if self.tuners and self._closed[0, 0] < step == start <= until:
            self._close(step, tune=step <= warmup)
        if not self.tuners or end > until:
            if self._recorder:
                self._recorder.rest()
            return NEVER
        if self._recorder:
            count = self._sample_count(start, end)
            period = (end - start) // count
            if (self._recorder.origin, self._recorder.period) != (end - count * period, period):
                self._recorder.aim(self._buffers, self._offsets, end - count * period, period)
        return end

    def skip_to(self, step: int) -> int:
        """The start of this step's window, which becomes the first to be watched."""
        self._closed[...] = start = self.window_of(step)[0]
        return start

    def _close(self, end: int, tune: bool) -> None:
        tallies, slots = self.simulation.fields.tallies, self.simulation.slots
        totals = {name: lanes_first(np.asarray(tallies[name]))[self._places] for name in self._marks}
        if tune:
            start, rows = self.window_of(end - 1)[0], slots.row[self._places]
            count, order = self._sample_count(start, end), np.argsort(rows)
            mine = {name: (totals[name] - mark)[order] for name, mark in self._marks.items()}
            mine |= {name: buffer[order, :count] for name, buffer in self._buffers.items()}
            parts = self.ranks.share((rows[order], mine))
            pooled = {
                name: assemble([(rows, part[name]) for rows, part in parts], slots.temperatures)
                for name in mine
            }
            window = Window(end - start, pooled, pooled)
            with _one_blas_thread() if any(each.uses_blas for each in self.tuners) else nullcontext():
                for tuner in self.tuners:
                    tuner.tune(window)
        for name, mark in self._marks.items():
            mark[...] = totals[name]
        self._closed[...] = end

    def memory(self) -> dict[str, np.ndarray]:
        return {
            f"{index}/{name}": np.array(array)
            for index, tuner in enumerate(self.tuners)
            for name, array in tuner.memory.items()
        }

    def remember(self, memory: dict[str, np.ndarray]) -> None:
        for key, array in memory.items():
            index, name = key.split("/", 1)
            self.tuners[int(index)].memory[name] = np.array(array)
        for tuner in self.tuners:
            tuner.restore()
