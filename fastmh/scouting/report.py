"""What one outing of the scouts has found, and how the summary puts it."""

from dataclasses import dataclass, field

from fastmh.results.wells import Well
from fastmh.run.states import States


@dataclass
class Report:
    starts: States | None = None  # for the run's chains, in turn
    added: list[float] | None = None  # the temperatures that would join the wells
    jumps: list[list[list[float]]] | None = None  # see `Findings`
    wells: list[Well] = field(default_factory=list)
    count: int = 0  # of the wells that matter
    moved: bool = False  # whether some chains are in a well that does not
    remarks: list[str] = field(default_factory=list)

    def notes(self, step: int) -> list[str]:
        """What was found and what was done about it, before the run or at the `step` where it stalled."""
        if not self.count:
            return self.remarks
        if step:
            found = f"The chains still disagreed after {step:,} steps, so the run began again"
        elif self.count > 1:
            found = f"Scouts found {self.count} or more wells" + ", and chains began in each" * bool(
                self.starts
            )
        elif self.moved:
            found = "Scouts found a region that outweighs the start's" + ", and began there" * bool(
                self.starts
            )
        else:
            found = "Scouts found no other well that matters"
        done = ["jump between the wells"] if self.jumps else []
        if self.added is not None:
            added = f" ({len(self.added)} added, up to T = {max(self.added):.3g})" if self.added else ""
            done.append(f"swap states between temperatures{added}")
        return [f"{found}. The chains {' and '.join(done)}." if done else f"{found}.", *self.remarks]
