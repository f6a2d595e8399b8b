"""Repeating the comparison of compiled functions with Python, on the states that the chains reach."""

import itertools
import math
import time

import numpy as np

from fastmh.run.simulation import Simulation

# Comparisons may take this share of the time since the call began.
SHARE = 0.01
# At the end of a run or a round they get this long besides, which is about eight states of a small function.
CLOSING_SECONDS = 3e-4
# There the first comparison of each function is made unless it would take this share of the time.
MOST_FOR_ONE = 0.05
# No comparison takes less.
LEAST_SECONDS = 2e-5


class Auditor:
    """Takes the slots in turn. The clock decides how many it sees, since looking never alters a chain."""

    def __init__(self, simulation: Simulation) -> None:
        self._audits, self._spent = simulation.system.functions.audits, 0.0
        self._elapsed = time.perf_counter() - simulation.problem.made
        self._places, self._lanes = np.flatnonzero(simulation.slots.shown), simulation.slots.lanes
        # A stride through the slots reaches every temperature of a long scan early, and each slot in the end.
        count = len(self._places)
        stride = next(n for n in itertools.count(round(0.618 * count) or 1) if math.gcd(n, count) == 1)
        self._turns = [itertools.count(0, stride) for _ in self._audits]

    def after_chunk(self, seconds: float, closing: bool) -> None:
        self._elapsed += seconds
        credit = SHARE * self._elapsed - self._spent
        # Most of the credit is saved for later, when the chains have gone further.
        share = (max(credit, 0) + CLOSING_SECONDS if closing else credit / 4) / max(1, len(self._audits))
        for (user, compare), turns in zip(self._audits, self._turns, strict=True):
            left = share
            for done in range(len(self._places)):
                forced = closing and not done and user.seconds < MOST_FOR_ONE * self._elapsed
                if left < max(user.seconds, LEAST_SECONDS) and not forced:
                    break
                started = time.perf_counter()
                compare(*divmod(int(self._places[next(turns) % len(self._places)]), self._lanes))
                user.seconds = time.perf_counter() - started
                left, self._spent = left - user.seconds, self._spent + user.seconds
