"""Chains that go far: along free directions, which is harmless, or off to infinity, which is an error.

Nothing is probed until chains or steps have outgrown the widths, so a confined target pays next to nothing.
"""

import functools
import math
from typing import Any

import numpy as np

from fastmh.core.problem import Problem
from fastmh.free_directions import Direction, as_vector, reduced
from fastmh.systems.vectors import flat, runaway
from fastmh.systems.vectors.energy import Energy
from fastmh.systems.vectors.free import LEVEL_STEP, Freedom
from fastmh.systems.vectors.lines import WALL
from fastmh.systems.vectors.probe import Probe
from fastmh.systems.vectors.widths import probe_widths

# In widths. Sixteen draws of a Gaussian span under 8, and wells that are seldom left lie over 10 apart.
STRAYED, FAR_APART = 10.0, 100.0
# Scouts are heated up to 1e6 times above the temperature that their widths are for.
HEATED = 1000.0
FEW_CHAINS = 4
TRIED_PROPOSALS = 64


class Wandering:
    """States are flat here. `starts` are (1 or chains, coordinate)."""

    def __init__(self, problem: Problem, energy: Energy, starts: np.ndarray) -> None:
        self._problem, self._energy, self._starts = problem, energy, starts
        self._coldest = float(problem.temperatures.min())
        # The energy cannot be asked about a state without its bookkeeping.
        self.probes = not energy.reads_bookkeeping and starts.dtype.kind in "fi"
        # Nor about one between listed values.
        self.probes &= all(getattr(move, "values", None) is None for move in problem.moves or ())
        self._own = [(i, move) for i, move in enumerate(problem.moves or ()) if hasattr(move, "function")]

    @functools.cached_property
    def _origin(self) -> np.ndarray:
        """(1, coordinate): the start; or a state near it, if atoms that overlap there hide all else."""
        start = self._starts[:1]
        if start.dtype == float and self._energy.at(start)[0] > WALL * start.size * self._coldest:
            with np.errstate(all="ignore"):
                probe = Probe(self._energy, start, (np.abs(start[0]) + 1) / 4, self._coldest)
            if probe.values.min() < probe.values[-1] / WALL:
                return probe.points[None, probe.values.argmin()]
        return start

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """(temperature, coordinate)"""
        real = self._starts.dtype == float
        widths = (
            probe_widths(self._energy, self._origin[0], self._coldest) if real else np.ones(self._energy.size)
        )
        return np.sqrt(self._problem.temperatures / self._coldest)[:, None] * widths

    @functools.cached_property
    def usual(self) -> np.ndarray:
        """Like `widths`: steps within a few of these are no reason to probe."""
        return self.widths * (1.0 if self._problem.shown else HEATED)

    @np.errstate(all="ignore")
    def _probe(self, known: np.ndarray, row: int | None = None) -> Probe:
        row = int(self._problem.temperatures.argmin()) if row is None else row
        return Probe(self._energy, known, self.widths[row], float(self._problem.temperatures[row]))

    @functools.cached_property
    def freedom(self) -> Freedom:
        """What is free around the start. It follows from the arguments alone."""
        # Scouts have a system of their own, and would ask the same.
        known, key = self._energy.freedoms, (self._coldest, self._origin.tobytes())
        if key not in known:
            known[key] = Freedom(self._probe(self._origin))
        return known[key]

    def limit_steps(self, steps: np.ndarray) -> np.ndarray:
        """Steps (temperature, ...), shortened where a longer one would only lose digits."""
        rows = steps.reshape(len(steps), -1)
        if np.all(rows <= LEVEL_STEP * self.usual):
            return steps
        longest = self.freedom.longest_steps(self.widths, self._problem.shown)
        return np.minimum(rows, longest).reshape(steps.shape)

    def has_strayed(self, states: np.ndarray, row: int, widths: float = STRAYED) -> bool:
        """Whether (state, coordinate) of one temperature lie over so many widths apart."""
        low, high = states.min(0), states.max(0)
        if self._own and self._starts.min() <= low.min() and high.max() <= self._starts.max():
            return False  # such as permutations, where the energy may mean nothing between the states
        if len(states) < FEW_CHAINS:
            low, high = np.minimum(low, self._starts[0]), np.maximum(high, self._starts[0])
        # Under the user's moves the energy may mean nothing elsewhere, so even the widths wait for a sign.
        if self._own and np.max(high - low) <= STRAYED * min(1.0, np.ptp(self._starts) or 1.0):
            return False
        return bool(np.any(high - low > widths * self.widths[row]))

    def _freedom_at(self, states: np.ndarray, afresh: bool = False) -> Freedom:
        """What is free at these states as well as at the start, where some forces may have been idle."""
        few = states[:: -(-len(states) // 16)]
        if not afresh and (not self.freedom.directions or self.freedom.holds_for(self._probe(few))):
            return self.freedom
        return Freedom(self._probe(np.concatenate([self._origin, few])))

    def directions(self, states: np.ndarray) -> list[Direction]:
        """The free directions of chains that are now at (temperature, chain, coordinate), if they drift."""
        states = states[: self._problem.shown]
        if not self.probes or not any(self.has_strayed(each, row) for row, each in enumerate(states)):
            return []
        states = states.reshape(-1, states.shape[-1])
        found = self._freedom_at(states).directions
        if not self._own or not found:
            return found
        # What the energy allows, the user's moves may not: they may conserve it, wrap it or keep to a sphere.
        travels, vectors = (
            states - self._starts[0],
            np.array([as_vector(each, states.shape[1]) for each in found]),
        )
        taken = np.flatnonzero(np.abs(travels @ vectors.T).max(0) > 1e-9 * np.abs(travels).max())
        if len(taken) and not self._moves_roam(states, vectors[taken].sum(0)):
            taken = taken[[len(taken) <= 8 and self._moves_roam(states, vectors[each]) for each in taken]]
        return [found[each] for each in taken]

    def _moves_roam(self, states: np.ndarray, vector: np.ndarray) -> bool:
        """Whether the user's moves still take their usual short steps, far along a vector."""
        travel, rng, jumps = np.abs(states - self._starts[0]).max(), np.random.default_rng(0), [0.0]
        far = states[0] + 1000 * travel * vector / np.abs(vector).max()
        far = far.astype(states.dtype).reshape(self._energy.shape)
        try:
            for function in self._own_functions * TRIED_PROPOSALS:
                with np.errstate(all="ignore"):
                    after, _, log_ratio = function.advance(far.copy()[()], rng)
                if log_ratio > -math.inf:
                    jumps.append(np.abs(after - far).max())
        except Exception:
            return False
        return 0 < max(jumps) < 2 * travel

    @functools.cached_property
    def _own_functions(self) -> list[Any]:
        example = self._starts[0].reshape(self._energy.shape)
        return [move.function(index, self._problem.args, example.copy()[()]) for index, move in self._own]

    def runaway(self, states: np.ndarray, row: int) -> str | None:
        """If one of these (chain, coordinate) of one temperature is running off, a message that says so."""
        if not self.probes or not self.has_strayed(states, row, FAR_APART):
            return None
        with self._energy.compiled.in_python.spare_time.search():
            # Before refusing a run, look for free directions again where the chains are now.
            if self._escapee(states, row, self._freedom_at(states)):
                return self._escapee(states, row, self._freedom_at(states, afresh=True))
        return None

    @np.errstate(all="ignore")
    def _escapee(self, states: np.ndarray, row: int, freedom: Freedom) -> str | None:
        temperature, widths = float(self._problem.temperatures[row]), self.widths[row]
        travels = reduced(states - self._starts[0], freedom.directions)
        distances = np.max(np.abs(travels) / widths, axis=1)
        farthest = [chain for chain in np.argsort(-distances)[:2] if distances[chain] > FAR_APART / 2]
        for chain in farthest:
            if how := self._escape(self._probe(self._origin, row), states[chain], travels[chain]):
                state = np.array2string(states[chain], precision=3, threshold=8, max_line_width=200)
                return (
                    f"the chains run off without limit at T = {temperature:.6g}: one has reached {state}, "
                    f"and beyond that the energy {how}, {self.advice()}"
                )
        return None

    @functools.cached_property
    def _valleys(self) -> np.ndarray:
        """(coordinate, direction): straight valleys. A chain that rushes down one keeps to it poorly."""
        return np.transpose(flat.combinations(self._probe(self._origin), tilted=True))

    def _escape(self, probe: Probe, state: np.ndarray, travel: np.ndarray) -> str | None:
        # Only the chain's own heading keeps what the user's moves conserve.
        headings = runaway.headings(travel, probe.widths)[: 2 if self._own else None]
        if not self._own and probe(state) < probe.values[-1] - WALL and self._valleys.size:
            headings.append(self._valleys @ np.linalg.lstsq(self._valleys, travel)[0])
        for heading in headings:
            if how := runaway.escapes(probe, state, heading):
                return how if not self._own or self._moves_roam(state[None], heading) else None
        # The density must also fall fast enough over all the axes in which it is as wide as the distance.
        far = np.flatnonzero(np.abs(travel) > FAR_APART / 10 * probe.widths)
        if self._own or not 1 < len(far) <= 100:
            return None
        sideways = np.zeros((len(far), len(state)))
        sideways[np.arange(len(far)), far] = travel[far] / 10
        wide = far[np.abs(probe(state + sideways) - probe(state)) < len(far)]
        heading = np.where(np.isin(np.arange(len(state)), wide), travel, 0.0)
        return runaway.escapes(probe, state, heading, len(wide)) if len(wide) > 1 else None

    def has_overflowed(self, state: np.ndarray) -> bool:
        """Whether a state's energy is -inf because it fell all the way there from the start."""
        if not self.probes or self._problem.annealing:
            return False
        with np.errstate(all="ignore"):
            way = self._starts[0] + np.geomspace(1e-6, 1, 100)[:, None] * (state - self._starts[0])
            values = self._probe(self._starts[:1])(way)
        return bool(np.any(np.isfinite(values) & (values < -runaway.BOTTOMLESS)))

    def advice(self) -> str:
        given = np.asarray(self._problem.starts[0]) if self._problem.starts and not self._own else None
        # Zeros say nothing of the user's intent, unless they were given as integers.
        whole = given is not None and (
            given.dtype.kind in "biu" or (self._starts.any() and not np.any(self._starts % 1))
        )
        return (
            runaway.ADVICE + runaway.WRONG_SIGN[self._energy.form] + (runaway.WHOLE_NUMBERS if whole else "")
        )
