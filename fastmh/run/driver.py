"""The driver of `sample`: warm-up, draws, rounds and checkpoints, for any simulation."""

import contextlib
import dataclasses
import functools
import math
import signal
import threading
import time
import warnings
from typing import Any

from fastmh.core.events import NEVER
from fastmh.errors import ConvergenceWarning, Interrupted, caller_level
from fastmh.memory import refusing_memory_errors
from fastmh.results.convergence import Verdict, judge
from fastmh.results.record import Record
from fastmh.results.result import Result
from fastmh.run.archive import Archive
from fastmh.run.clock import Clock
from fastmh.run.engine import Engine
from fastmh.run.footprint import FEWER_DRAWS, require_room_to_gather
from fastmh.run.function_values import FunctionValues
from fastmh.run.length import MOST_STEPS
from fastmh.run.outcome import Outcome, make_record
from fastmh.run.progress import Progress
from fastmh.run.ranks import Ranks
from fastmh.run.rounds import Rounds, Stretch
from fastmh.run.tape import Series, Tape, draw_bytes
from fastmh.run.tracks import Track

# The draws that a stored run holds in memory between writes.
BUFFER_BYTES = 2**25


@dataclasses.dataclass
class Driver:
    engine: Engine
    ranks: Ranks
    tracks: list[Track]
    series: dict[str, Series]
    archive: Archive | None
    facts: dict[str, Any]  # fields of `About`
    compile_seconds: float
    progress: bool | None

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self.previous: Outcome | None = None  # the round before this one
        if self.archive:
            self.engine.function_values = FunctionValues(self.engine.simulation, self.tracks[0].recorder)

    def run(
        self,
        stretch: Stretch,
        rounds: Rounds | None = None,
        seconds: float = math.inf,
        warmup_given: bool = False,
        after: Outcome | None = None,
    ) -> Result | None:
        """Record one stretch, or rounds that begin with it. It continues a store, or the outcome `after`."""
        pacer, concluded = self.engine.pacer, None
        with self._lock:
            self._warmup_given, self._seconds = warmup_given, seconds
            # The run goes on from its store if SIGTERM meets a handler of the user's that returns.
            while concluded is None:
                try:
                    concluded = self._run_until_stopped(stretch, rounds, after)
                except BaseException:
                    self.ranks.signals.deliver([signal.SIGTERM])
                    raise
                self.ranks.deliver_sigterm()
                self._seconds = max(1e-3, -self.ranks.greatest([-pacer.clock.left()])[0])
        outcome, record = concluded
        if record is not None:
            result = Result(record, functools.partial(self._extend, outcome, record.about.warmup))
        if pacer.stop == "interrupted":
            kept = f"{outcome.draws} draws per chain are in this exception's .result"
            raise Interrupted(f"interrupted; {kept}", result if record else None)
        if record is None:
            return None
        if not record.about.converged:
            warnings.warn(
                ConvergenceWarning(" ".join(["The run has not converged.", *record.about.doubts])),
                stacklevel=caller_level(),
            )
        return result

    def _run_until_stopped(
        self, stretch: Stretch, rounds: Rounds | None, after: Outcome | None
    ) -> tuple[Outcome, Record | None] | None:
        """What the run came to; or None after SIGTERM, which leaves it in the store."""
        self.rounds, self.previous, self._cut = rounds, None, False
        self._verdict: Verdict | None = None
        self._doubts: list[str] = []
        pacer, bar = self.engine.pacer, Progress(self.progress if self.ranks.leads else False)
        with contextlib.ExitStack() as opened:
            if self.archive:
                opened.enter_context(self.archive)
            self._begin(stretch, after)
            self._owe_a_draw()
            # The store is closed within `running`, so that SIGTERM never leaves it locked.
            with pacer.running(Clock(self._seconds), bool(self.archive)), opened, contextlib.closing(bar):
                self._advance(bar)
                if pacer.stop != "terminated":
                    return self._conclude()
                if not pacer.torn:
                    self._checkpoint()
                self.engine.release()
        if pacer.stop == "interrupted":
            self.ranks.signals.pending.add(signal.SIGINT)
        return None

    def _begin(self, stretch: Stretch, after: Outcome | None) -> None:
        saved = self.archive.saved() if self.archive else [after] if after else []
        # An extension continues the round that was returned, and not a later one that was left unfinished.
        saved = saved if self.rounds else saved[:1]
        if saved:
            *earlier, last = saved
            self.engine.restore(last.snapshot.step, last.snapshot.arrays, last.snapshot.memory)
            if self.archive:
                self.engine.seconds = {name: self.archive.info[name] for name in self.engine.seconds}
            with self.ranks.together():
                at_draw = (
                    last.draws > 0 and last.snapshot.step == last.tape.stretch.warmup + last.recorded_steps
                )
                self.engine.require_same_functions(last.snapshot, at_draw)
            if self.rounds:
                self.previous, stretch = next(iter(earlier), None), last.tape.stretch
                if last.tape.capacity < last.draws < stretch.draws:
                    self.rounds = None  # an extension was stopped, and is all that is left to do
            elif last.draws != stretch.draws_by(last.snapshot.step) or (
                last.draws and last.tape.stretch.warmup != stretch.warmup
            ):
                raise ValueError(
                    f"draws={stretch.draws}, but the store has gone on to {last.draws}; use fastmh.load"
                )
        self._start_tape(stretch, saved[-1] if saved else None)
        if self.archive:
            self.archive.prepare()
            if not saved:
                self._checkpoint()
        self.engine.release()

    def _start_tape(self, stretch: Stretch, continued: Outcome | None = None) -> None:
        # Rounds are short enough to stay in memory. A stored run of fixed length streams.
        self.streams = self.archive is not None and self.rounds is None
        done = continued.draws if continued else 0
        if self.streams:
            self.tape = Tape(
                self.series, stretch, min(stretch.draws, max(1, BUFFER_BYTES // self._draw_bytes())), done
            )
        elif continued and continued.tape.stretch == stretch and continued.tape.capacity < done:
            self.tape = continued.tape  # it is complete, and its draws are in the store alone
        else:
            size = stretch.draws * self._draw_bytes()
            require_room_to_gather(self.ranks, size, f"draws={stretch.draws}", FEWER_DRAWS)
            self.tape = Tape(self.series, stretch, stretch.draws)
            for name, values in continued.tape.between(0, done).items() if continued else ():
                self.tape.buffers[name][:, : values.shape[1]] = values
        self.tape.receive(self.tracks)

    def _draw_bytes(self) -> int:
        return max(1, draw_bytes(self.series, self.engine.simulation.slots.temperatures) // self.ranks.size)

    def _advance(self, bar: Progress) -> None:
        engine, pacer, note = self.engine, self.engine.pacer, ""
        while pacer.stop in (None, "out of time"):
            stretch = self.tape.stretch
            if engine.step >= stretch.end:
                if not self.rounds or self.tape.capacity == 0:
                    return
                outcome = Outcome(self.tape, engine.snapshot())
                verdict = self._verdict = self._judge(self._record(outcome, self._collect(outcome)))
                if verdict.converged or pacer.stop or self._cut:
                    return
                if not self._start_round(self.rounds.after(stretch, verdict.ess, verdict.rhat), outcome):
                    verdict.doubts.append("A longer round would not fit in memory; give draws and a store.")
                    return
                note = f"ESS {verdict.ess:.0f} of {self.rounds.min_ess:.0f}, R-hat {verdict.rhat:.3f}"
                continue
            if self._must_cut_warmup():
                self._cut_warmup()
                continue
            if pacer.stop:
                return
            if self.archive and self.archive.is_due():
                self._checkpoint()
                engine.release()
            elif self.archive and engine.step == self.tape.full_at:
                self._flush(self.archive, self.tape, stretch.draws_by(engine.step))
            engine.advance(self.tape.full_at, stretch.warmup, NEVER if self.rounds else stretch.warmup)
            bar.show(
                "warm-up" if engine.step < stretch.warmup else "sampling", engine.step, stretch.end, note
            )

    def _start_round(self, following: Stretch, last: Outcome) -> bool:
        """Whether there is memory for it on every rank. If not, the run ends with the round that it has."""
        with contextlib.suppress(ValueError, MemoryError):
            self._start_tape(following, last if following.warmup == last.tape.stretch.warmup else None)
        if self.ranks.greatest([self.tape is last.tape])[0]:
            self.tape = last.tape
            return False
        self.previous, self._verdict = last, None
        return True

    def _owe_a_draw(self) -> None:
        stretch = self.tape.stretch
        self.engine.pacer.first_draw = (
            stretch.warmup + (stretch.draws_by(self.engine.step) + 1) * stretch.thin
        )

    def _must_cut_warmup(self) -> bool:
        """Whether to start drawing now, since the rest of the warm-up would leave too little time.

        A stored run is never cut, since it must resume to the same bits: the next call goes on warming up.
        """
        engine, pacer, stretch = self.engine, self.engine.pacer, self.tape.stretch
        if self.archive or self.previous or self._seconds == math.inf or not 0 < engine.step < stretch.warmup:
            return False
        if pacer.stop:
            return pacer.is_whole
        left, needed = pacer.clock.left(), (stretch.end - engine.step) * pacer.step_seconds
        hopeless = needed > 1.5 * left and not self._warmup_given
        last_chance = needed > left and left < max(self._seconds / 4, 2 * stretch.thin * pacer.step_seconds)
        return bool(self.ranks.greatest([left < self._seconds * 2 / 3 and (hopeless or last_chance)])[0])

    def _cut_warmup(self) -> None:
        step, stretch = self.engine.step, self.tape.stretch
        if self._warmup_given:
            self._doubts.append(f"max_seconds cut the warm-up to {step} of its {stretch.warmup} steps.")
        # A round's thinning was chosen for a length that there is no time for.
        thin = self.rounds.thin if self.rounds else stretch.thin
        self._cut, self.engine.pacer.stop = True, None
        self._start_tape(Stretch(step, thin, stretch.draws))
        self._owe_a_draw()

    def _outcomes(self) -> list[Outcome]:
        current = Outcome(self.tape, self.engine.snapshot())
        return (
            [self.previous, current]
            if self.previous and self.previous.recorded_steps > current.recorded_steps
            else [current]
        )

    def _collect(self, outcome: Outcome) -> dict[str, Any]:
        return outcome.tape.collect(outcome.draws, self.ranks, self.engine.simulation.slots.temperatures)

    def _record(self, outcome: Outcome, draws: Any, finished: bool = False) -> Record | None:
        info = {"compile_seconds": self.compile_seconds, **self.engine.seconds}
        record = make_record(
            self.engine.simulation, self.ranks, outcome, draws, {**self.facts, "finished": finished}, info
        )
        if record is not None and self._verdict is not None:
            record.about.converged, record.about.doubts = self._verdict.converged, self._verdict.doubts
        return record

    def _judge(self, record: Record | None) -> Verdict:
        verdict = record and judge(record, self.rounds.min_ess if self.rounds else None)
        if verdict and self._doubts:
            verdict.converged, verdict.doubts = False, self._doubts + verdict.doubts
        return self.ranks.broadcast(verdict)

    def _flush(self, archive: Archive, tape: Tape, draws: int) -> None:
        archive.write(tape, draws)
        if self.streams:
            tape.first = draws
            tape.receive(self.tracks)

    def _checkpoint(self, finished: bool = False) -> None:
        """Make the store show what this run would return now."""
        assert self.archive is not None
        archive, started, outcomes = self.archive, time.perf_counter(), self._outcomes()
        shown = outcomes[0]
        record = self._record(shown, {}, finished)
        with_tapes = self.rounds is not None and not finished
        if archive.written and archive.warmup != shown.tape.stretch.warmup:
            archive.written = 0
            archive.commit(self._record(shown, {}), outcomes, True, started)
            archive.prepare()
        archive.warmup = shown.tape.stretch.warmup
        self._flush(archive, shown.tape, shown.draws)
        archive.commit(record, outcomes, with_tapes, started)

    def _conclude(self) -> tuple[Outcome, Record | None]:
        pacer, outcome = self.engine.pacer, self._outcomes()[0]
        whole = self.engine.step >= self.tape.stretch.end and not self._cut
        settled = (
            not self.rounds or self.tape.capacity == 0 or bool(self._verdict and self._verdict.converged)
        )
        finished = whole and settled
        saves = self.archive is not None and not pacer.torn
        if saves:
            self._checkpoint(finished)
        if self.archive and outcome.snapshot.step < (warmup := outcome.tape.stretch.warmup):
            done = f"{outcome.snapshot.step} of its {warmup} steps of warm-up"
            self._doubts.append(f"It has made {done}; repeat the call to go on.")
        stored = self.archive.draws() if self.archive and self.ranks.leads else {}
        draws = stored if self.archive else self._collect(outcome)
        if pacer.stop == "interrupted":
            self._verdict = Verdict(converged=False, ess=0.0, rhat=math.nan, doubts=["It was interrupted."])
        elif self._verdict is None:
            self._verdict = self._judge(self._record(outcome, draws))
            if saves:
                self._checkpoint(finished)
        return outcome, self._record(outcome, draws, finished)

    def _extend(self, outcome: Outcome, warmup: int, draws: int) -> Any:
        if self.engine.simulation.problem.ranks > 1:
            raise ValueError(
                "a run with comm= is extended by every rank: give it a store, and repeat it with more draws"
            )
        if self.engine.pacer.torn:
            raise ValueError(
                "this run was stopped in mid-step, and its state is too large to have been copied"
            )
        stretch = outcome.tape.stretch
        # A run that stopped in warm-up keeps the warm-up that it has had.
        longer = Stretch(warmup, stretch.thin, outcome.draws + draws)
        if longer.end > MOST_STEPS:
            raise ValueError(f"draws={draws} more would make a run of more than 2**60 steps")
        with refusing_memory_errors(FEWER_DRAWS):
            return self.run(longer, after=outcome)
