"""Whether workers save time. They do not on a machine whose cores are all busy, or if states are huge."""

# Workers are judged after this long at work. If they lose, they rest for so many times as long.
TRIAL_SECONDS, RESTS = 1.0, 8


class Pace:
    """Compares the time for a slow call, with all that goes with it, with and without workers."""

    def __init__(self) -> None:
        self._alone, self._shared = [0.0, 0], [0.0, 0]  # seconds and calls
        self._rest = 0.0  # the seconds that are left of it

    @property
    def wants_workers(self) -> bool:
        return self._rest <= 0

    def note(self, shared: bool, seconds: float, calls: int) -> None:
        totals = self._shared if shared else self._alone
        totals[:] = totals[0] + seconds, totals[1] + calls
        self._rest -= seconds
        if self._shared[0] >= TRIAL_SECONDS:
            if self._shared[0] * self._alone[1] > self._alone[0] * self._shared[1]:
                # The function or the machine may have become slower, so the rest gives a new measure.
                self._alone, self._rest = [0.0, 0], RESTS * TRIAL_SECONDS
            self._shared = [0.0, 0]
