"""Which steps are recorded: a fixed number, or rounds that grow until the chains converge."""

import dataclasses
import math
from dataclasses import dataclass

# In a round, draws per effective sample wanted. Thinning to this loses a few per cent of the information.
DRAWS_PER_SAMPLE = 3
FEWEST_DRAWS, USUAL_DRAWS, USUAL_BYTES = 128, 1024, 2**27
# A round may skip doublings when the last one shows how long it must be, but not so many that tuning stalls.
GREATEST_GROWTH = 32
TRUSTED_RHAT = 1.1
CLOSE_RHAT, CLOSE_GROWTH = 1.015, 2.5
MOST_STEPS = 2**60


@dataclass(frozen=True)
class Schedule:
    """`draws` draws, one after every `thin` steps that follow the first `warmup`."""

    warmup: int
    thin: int
    draws: int
    inherited: int = 0  # the first draws, which another build made before these steps

    @property
    def end(self) -> int:
        return self.step_of(self.draws)

    def step_of(self, draws: int) -> int:
        """The step at which there are this many draws."""
        return self.warmup + self.thin * (draws - self.inherited)

    def is_draw(self, step: int) -> bool:
        return step > self.warmup and step == self.step_of(self.draws_by(step))

    def draws_by(self, step: int) -> int:
        return min(self.draws, self.inherited + max(0, step - self.warmup) // self.thin)


@dataclass(frozen=True)
class Rounds:
    min_ess: float
    thin: int  # the least thinning; rounds use multiples of it
    chains: int
    draw_bytes: int  # of one draw of every slot
    first_round: int
    fewest_steps: int = dataclasses.field(default=0, kw_only=True)  # that the first round records

    def first(self, warmup: int | None) -> Schedule:
        power = self.first_round
        if warmup is None:
            return self._round(power * 5 // 4, max(power * 3 // 4, self.fewest_steps))
        return self._round(warmup, max(max(power, warmup) * 3 // 4, self.fewest_steps))

    def after(self, last: Schedule, ess: float, rhat: float) -> Schedule:
        """A longer round, once the moves are tuned again; or the same one continued, if it came close."""
        power = max(self.first_round, 1 << (last.end - 1).bit_length())
        steps, growth = last.thin * last.draws, 1.0
        if rhat < TRUSTED_RHAT and ess > 0:
            # R-hat's excess over 1 falls in inverse proportion to the length, as ESS grows in proportion.
            growth = min(GREATEST_GROWTH, 1.3 * max(self.min_ess / ess, (rhat - 1) / 0.01))
        if rhat < CLOSE_RHAT and 1 < growth <= CLOSE_GROWTH and last.draws <= self._most_draws():
            return dataclasses.replace(last, draws=math.ceil(growth * last.draws))
        # Draws that another build made cannot be made again, so their round goes on for as long as it fits.
        if last.inherited and 2 * last.draws * self.draw_bytes <= USUAL_BYTES:
            return dataclasses.replace(last, draws=2 * last.draws)
        return self._round(power * 5 // 4, max(power * 3 // 4, math.ceil(growth * steps)))

    def _fewest_draws(self) -> int:
        return 8

    def _most_draws(self) -> int:
        affordable = min(USUAL_DRAWS, max(FEWEST_DRAWS, USUAL_BYTES // self.draw_bytes))
        return max(affordable, math.ceil(min(DRAWS_PER_SAMPLE * self.min_ess / self.chains, 2**60)))

    def _round(self, warmup: int, steps: int) -> Schedule:
        thin = self.thin * -(-steps // (self._most_draws() * self.thin))
        return Schedule(warmup, thin, max(self._fewest_draws(), steps // thin))
