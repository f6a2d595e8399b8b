"""Where a sampling run stands according to its store, whichever build wrote that."""

from dataclasses import dataclass, field

import numpy as np

from fastmh import store
from fastmh.results.loading import stored_record
from fastmh.results.record import Record
from fastmh.results.wells import Findings
from fastmh.run.buffer import DrawBuffer, Quantity
from fastmh.run.checkpoints import arrays_in
from fastmh.run.driver import Run
from fastmh.run.handover import Handover
from fastmh.run.recording import Inheritance, Recording
from fastmh.run.schedule import Schedule
from fastmh.spin_bits import unpack_spins
from fastmh.store.reader import TAPE

# The chains are warm already, so retuning gets the shortest default warm-up, or a quarter of a long one.
RETUNING_STEPS, RETUNING_SHARE = 1000, 4


@dataclass(frozen=True)
class Resumed:
    quantities: dict[str, Quantity]  # those that the result has
    # The one that the result shows and, if that is an earlier round, the one under way. A new run has none.
    recordings: list[Recording] = field(default_factory=list)
    in_rounds: bool = True  # False once a run with `min_ess` has converged or been extended
    counts: dict[str, int] = field(default_factory=dict)  # the draws in each of the store's arrays
    inheritance: Inheritance = field(default_factory=Inheritance)
    handed_over: Record | None = None  # the store's record, if another build wrote it


def resume(run: Run, quantities: dict[str, Quantity], in_rounds: bool, attempt: int) -> Resumed:
    """Put the engine where the store left off. Unless the run is `in_rounds`, that is the shown recording."""
    found = run.store and run.store.found()
    if not run.store or not found or not (checkpoint := found.checkpoint):
        return Resumed(quantities)
    engine, record = run.engine, None
    with run.store.reading():
        if (Findings.of(checkpoint.header["about"]["info"]) or Findings()).attempt != attempt:
            return Resumed(quantities, counts=checkpoint.counts)  # The run has just begun again.
        described = checkpoint.header["run"]["outcomes"][: None if in_rounds else 1]
        schedules = [Schedule(**each["stretch"]) for each in described]
        engine.count_seconds_from(checkpoint.header["about"]["info"])
        if checkpoint.is_ours:
            totals = arrays_in(checkpoint.arrays, "inherited/")
            inheritance = Inheritance(**checkpoint.header["inheritance"], totals=totals)
            states = [run.store.read_state(checkpoint, index) for index in range(len(described))]
        else:
            record = stored_record(found)
            inheritance, schedule = _take_over(
                run, found, record, quantities, schedules[0], described[0]["step"]
            )
            schedules, states = [schedule], [engine.passing_state()]
        # A quantity that the other build did not record cannot begin in the middle of a run.
        stored = set(found.manifest["arrays"] if inheritance.info else quantities) - set(inheritance.retired)
        kept = {name: each for name, each in quantities.items() if name in stored}
        recordings = [
            Recording(schedule, state, _held_draws(checkpoint, index, quantities, kept, schedule))
            for index, (schedule, state) in enumerate(zip(schedules, states, strict=True))
        ]
    if checkpoint.is_ours:
        engine.restore(states[-1], schedules[-1].is_draw(states[-1].step))
    return Resumed(kept, recordings, f"{TAPE}0" in checkpoint.arrays, checkpoint.counts, inheritance, record)


def _take_over(
    run: Run, found: store.Stored, record: Record, quantities: dict[str, Quantity], old: Schedule, step: int
) -> tuple[Inheritance, Schedule]:
    """Load another build's last states. The schedule keeps its draws, and retunes before it makes more."""
    final, shape = record.final(), record.about.packed_shape
    final = final if shape is None else unpack_spins(final, shape)
    inheritance = Handover(run, found).take_draws(record, final, old.is_draw(step), quantities)
    whole = max(old.warmup, record.about.warmup)
    retuning = min(whole, max(RETUNING_STEPS, whole // RETUNING_SHARE)) if run.engine.tuning.tuners else 0
    return inheritance, Schedule(max(retuning, old.warmup - step), old.thin, old.draws, inheritance.draws)


def _held_draws(
    checkpoint: store.Checkpoint,
    index: int,
    quantities: dict[str, Quantity],
    kept: dict[str, Quantity],
    schedule: Schedule,
) -> DrawBuffer | None:
    """The draws that a checkpoint holds itself, as it does between rounds. It numbers them as in `counts`."""
    if f"{index}/tape/0" not in checkpoint.arrays:
        return None
    buffer, numbers = DrawBuffer(quantities, schedule, schedule.draws), list(checkpoint.counts)
    for name, each in kept.items():
        values = checkpoint.arrays[f"{index}/tape/{numbers.index(name)}"]
        buffer.fill({name: values[np.divmod(each.rows, each.column.chains)]})
    return buffer
