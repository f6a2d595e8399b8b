"""The rounds of many chains: each chain keeps a few draws, and runs only until it has forgotten its start."""

import math
from dataclasses import dataclass

from fastmh.results.blocks import LEAST_DRAWS
from fastmh.run.schedule import DRAWS_PER_SAMPLE, GREATEST_GROWTH, TRUSTED_RHAT, Rounds, Schedule

# A round ends up five to ten autocorrelation times long, so more draws than this would add nothing.
MOST_DRAWS, MOST_BYTES = 16, 2**28
# With a higher R-hat than this, a round twice as long would fail too.
FAR_RHAT = 2.0


@dataclass(frozen=True)
class ShortRounds(Rounds):
    """A round records the last quarter of the steps.

    The verdict sees memory over half of that. What passes it has had six times as long to die out in the
    warm-up, and as long again since the last tuning, which may have moved the temperatures of a ladder.
    """

    states_every: int = 1

    def first(self, warmup: int | None) -> Schedule:
        if warmup is None:
            return self._round(self.first_round * 3 // 2, self.first_round // 2)
        return self._round(warmup, max(self.first_round // 2, warmup // 3))

    def after(self, last: Schedule, ess: float, rhat: float) -> Schedule:
        power = max(self.first_round, 1 << (last.end - 1).bit_length()) * (2 if rhat > FAR_RHAT else 1)
        growth = min(GREATEST_GROWTH, 1.3 * self.min_ess / ess) if rhat < TRUSTED_RHAT and ess > 0 else 1.0
        return self._round(power * 3 // 2, max(power // 2, math.ceil(growth * last.thin * last.draws)))

    def _fewest_draws(self) -> int:
        return LEAST_DRAWS * max(1, self.states_every)

    def _most_draws(self) -> int:
        # A power of two divides the steps of a round.
        affordable = 1 << max(1, min(MOST_DRAWS, MOST_BYTES // self.draw_bytes)).bit_length() - 1
        wanted = math.ceil(
            min(DRAWS_PER_SAMPLE * self.min_ess * max(1, self.states_every) / self.chains, 2**60)
        )
        return max(affordable, wanted, self._fewest_draws())
