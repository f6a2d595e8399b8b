"""One outing of the scouts: find wells, see whether the run's own moves join them, and choose a ladder."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastmh.moves._multiscale.tuner import UNEVEN
from fastmh.moves._own import OwnMove
from fastmh.plan.scouts import TRACKED_WINDOWS, Search, landscape_of, search_for
from fastmh.run.simulation import Simulation
from fastmh.run.states import States, chosen
from fastmh.run.tuning import POOLED_CHAINS
from fastmh.scouting.basins import (
    Basin,
    as_wells,
    centres_and_widths,
    entropies,
    find_basins,
    join_slopes,
    join_stragglers,
    matters,
)
from fastmh.scouting.party import MOST_VALUES, Base, Party, Stopped, Tracks
from fastmh.scouting.pilot import pilot_ladder
from fastmh.scouting.report import Report
from fastmh.systems.finite import FiniteStates

# Jittered states are tried for this share of the search's work, until they hold this many numbers.
TRIED_SHARE, MOST_TRIED = 1 / 8, 2**15
# The scouts that go on with the run's own moves, and the windows that they get to mix, one after another.
FOLLOWERS, TRIALS = 16, (1, 2, 4)
# A window of theirs is this share of the first round, or of the steps that a stalled run has made.
OF_FIRST_ROUND, OF_STALL, SHORTEST_WINDOW = 1 / 8, 1 / 256, 16
# A start is far if the scouts end this many T lower, for each coordinate.
FAR = 10
# A fall of this many T for each coordinate has no floor, if the last track alone made a part of it.
ENDLESS, LAST_PART = 1000, 0.02
# A Python function is timed at most so often, and for this share of the scouts' time.
MOST_TIMINGS, TIMING_SHARE = 5, 0.1
NO_FLOOR = "Beyond a barrier, scouts fell without end. The result leaves that region out."


class Expedition:
    """For the temperature in `row`, before the run or at the `step` where it has stalled."""

    def __init__(
        self, main: Simulation, row: int, step: int, warmup: int | None, may_change: bool, added: list[float]
    ) -> None:
        problem = main.problem
        self._main, self._step, self._added = main, step, added
        self._temperature, self._users = (
            float(problem.temperatures[row]),
            problem.temperatures[: problem.shown],
        )
        self._search = None if step else search_for(main, warmup, self._temperature)
        self._landscape, self._report = landscape_of(main, self._temperature), Report()
        self._size = main.system.facts.size * math.prod(getattr(main.system, "shape", ()))
        self.is_needed = self._size <= MOST_VALUES if step else self._search is not None
        self.homes = max(POOLED_CHAINS, self._search.homes if self._search else 0)  # the chains that it takes
        # Starts that no scout took over may be in wells that no scout has seen.
        self._may_change = may_change and (
            not self._search or len(problem.starts or ()) <= self._search.homes
        )
        # A run of a given length pays for a glass's ladder only if scouts find several wells.
        self._wants_ladder = main.plan.glassy and (warmup is None or step > 0)
        self._start, self._start_energy = np.zeros(0), -math.inf  # A stalled run has no start to fall from.

    def carry_out(self, base: Base, starts: States) -> Report:
        try:
            if self._search is None:
                count = min(FOLLOWERS, len(starts["snapshot"]))
                self._follow(base, chosen(starts, np.arange(max(2, count))), None)
            else:
                self._look_around(base, starts, self._search)
        except Stopped:
            self._report.remarks.append("max_seconds left too little time to scout for other wells.")
        return self._report

    def _look_around(self, base: Base, starts: States, search: Search) -> None:
        system, clock = self._main.system, base.clock
        if system.functions.calls_python and clock.seconds < math.inf:
            # A search that cannot end in time would only take that time from the run.
            recount, timings = system.load_snapshot(), MOST_TIMINGS
            system.run(recount, blocks=[0])  # The first call also pays for linking.
            while True:
                before = clock.left()
                system.run(recount, blocks=[0])
                if (before - clock.left()) * search.work / system.lanes < before:
                    break
                # One slow call may be due to a busy machine.
                if clock.left() <= (1 - TIMING_SHARE) * clock.seconds or not (timings := timings - 1):
                    raise Stopped
        # A user's move may raise at a state that only heat can reach. If it does at T, the run will say so.
        for heat in (1, 1 / 2, 1 / 4):
            try:
                party, tracks = self._heat_and_cool(base, starts, search, heat)
                break
            except Stopped:
                raise
            except Exception:
                if not any(isinstance(move, OwnMove) for move in search.moves):
                    raise
        else:
            return
        entropy, homes = self._entropy(tracks), np.arange(search.homes)
        basins, heavy = self._survey(tracks, entropy)
        if not heavy:
            return
        if len(heavy) == 1 and heavy[0].holds(*homes) and not (self._wants_ladder and self._may_change):
            self._report.count = 1
            # From far above, the run's own moves might take another way down.
            if (
                self._may_change
                and self._start_energy - heavy[0].energy > FAR * self._size * self._temperature
            ):
                self._report.starts = chosen(party.states(), heavy[0].scouts)
            return
        self._report.moved = not any(basin.holds(0) for basin in heavy)
        kept = homes[: 0 if self._may_change else FOLLOWERS // 4]
        followers = np.append(kept, _in_turn(heavy, min(FOLLOWERS, party.count) - len(kept)))
        states = chosen(party.states(), followers)
        self._conclude(tracks, heavy, [each for each in basins if each.holds(0)], party.states())
        self._follow(base, states, entropy[:, followers])

    def _heat_and_cool(self, base: Base, starts: States, search: Search, heat: float) -> tuple[Party, Tracks]:
        party = Party(base, search.moves, len(search.peaks), search.chains, search.window, self._temperature)
        self._start = starts["snapshot"][0].ravel()
        self._start_energy = float(party.place(starts)[: search.homes].min())
        if self._landscape and search.jittered.any():
            given = chosen(starts, np.arange(party.count))["snapshot"]
            states, rng = given.reshape(party.count, -1).copy(), party.system.fields.generator("jitter", 0)
            # The most promising starts go to the scouts that are heated least.
            order = np.argsort(np.repeat(search.peaks, search.chains), kind="stable")
            order = order[search.jittered[order]]
            tries = math.ceil(min(TRIED_SHARE * search.work, MOST_TRIED / self._size))
            states[order] = self._landscape.starts(states[order], tries, rng)
            party.place({"snapshot": states.reshape(given.shape)})
        if isinstance(system := party.system, FiniteStates) and not system.problem.moves:
            # A walk through many states is slow however hot it is, so half of the scouts are drawn exactly.
            rows = system.slots.temperature
            drawn = system.exact_draws(self._temperature * search.peaks[rows] ** (rows > 1))
            np.copyto(system.state, drawn, where=rows % 2 == 1)
            system.run(system.load_snapshot())
        for height in search.heights:
            party.walk(self._temperature * search.peaks ** (heat * height))
        return party, party.track(self._temperature, TRACKED_WINDOWS)

    def _follow(self, base: Base, states: States, entropy: np.ndarray | None) -> None:
        """Give the run's own moves time to join the wells of these states. If they cannot, try heat."""
        plan, report, temperature = self._main.plan, self._report, self._temperature
        window = max(SHORTEST_WINDOW, int(plan.first_round * OF_FIRST_ROUND), int(self._step * OF_STALL))
        party = Party(base, plan.moves, 1, len(states["snapshot"]), window, temperature)
        party.place(states)
        if self._may_change and (self._wants_ladder or (plan.glassy and report.count > 1)):
            report.count, report.starts = max(1, report.count), states
            self._choose_ladder(party, party.track(temperature, 1))
            if report.added is not None:
                return
            party.place(states)
        for windows in TRIALS:
            party.walk(temperature, windows)
            tracks = party.track(temperature, windows)
            # These scouts share one step, which cannot suit every well, so the search's entropies count too.
            both = self._entropy(tracks)
            if entropy is not None:
                still = (tracks.states == tracks.states[:, :1]).all((1, 2)) & bool(self._landscape)
                both = np.append(np.where(still, entropy, both), entropy, 0)
            basins, heavy = self._survey(tracks, np.stack([both.min(0), both.max(0)]), windows == TRIALS[-1])
            if not heavy:
                self._report = Report(remarks=report.remarks)
                return
            places, states = np.arange(party.count), party.states()
            light = ~np.array([any(basin.holds(place) for basin in heavy) for place in places.tolist()])
            report.moved |= self._step > 0 and bool(light.any())
            self._conclude(tracks, heavy, [each for each in basins if each.holds(0)], states)
            if self._may_change and light.any():
                places[light] = _in_turn(heavy, int(light.sum()))
                party.place(chosen(states, places))
                entropy = None if entropy is None else entropy[:, places]
            if len(heavy) == 1 and not self._is_bottomless(heavy[0].energy, heavy[0].fall):
                return
        if not self._may_change:
            return
        # In a funnel, or where mass piles up at a bound, scouts differ because they are slow. That shows in
        # an energy which varies more than it could in a well. A ladder is then left for a stall to ask for.
        if (
            self._landscape
            and not self._step
            and tracks.energy.var(1).mean() > UNEVEN * (self._size + 1) * temperature**2
        ):
            report.count, report.wells = 1, []
        else:
            report.jumps = centres_and_widths(tracks, heavy) if self._landscape else None
            self._choose_ladder(
                party, replace(tracks, values=tracks.values[places], states=tracks.states[places])
            )

    def _conclude(self, tracks: Tracks, heavy: list[Basin], home: list[Basin], states: States) -> None:
        """Make the report true of what is known so far, in case time runs out."""
        report = self._report
        report.count = len(heavy)
        report.wells = as_wells(tracks, heavy, heavy if self._may_change else home, self._temperature)
        if self._may_change:
            report.starts = chosen(states, _in_turn(heavy, FOLLOWERS))

    def _choose_ladder(self, party: Party, cold: Tracks) -> None:
        # A ladder that has stalled was not hot enough.
        least = 4 * max(self._added, default=0)
        self._report.added = pilot_ladder(party, cold, self._temperature, self._users, least, self._landscape)

    def _entropy(self, tracks: Tracks) -> np.ndarray:
        continuous = self._main.system.facts.kind == "function" and tracks.states.dtype == float
        return entropies(tracks.states, continuous)

    def _is_bottomless(self, energy: Any, fall: Any) -> Any:
        """Whether scouts with this energy and last fall are going off to infinity, or into a singularity."""
        fallen = self._start_energy - energy
        at_the_limit = (fallen > 1e12 * self._temperature) & (-energy > 1e6 * abs(self._start_energy))
        return at_the_limit | (
            (fallen > ENDLESS * self._size * self._temperature) & (fall > LAST_PART * fallen)
        )

    def _survey(
        self, tracks: Tracks, entropy: np.ndarray, last: bool = False
    ) -> tuple[list[Basin], list[Basin]]:
        """The scouts' basins, and those that matter. A steep fall has until the `last` survey to end."""
        lost = self._is_bottomless(tracks.energy.mean(1), tracks.fall * last)
        deep = tracks.energy[:, -1] < self._start_energy - FAR * self._size * self._temperature
        if self._landscape and deep.any():
            lost[deep] |= self._landscape.falls_for_ever(
                self._start, tracks.states[deep, -1], tracks.energy[deep, -1]
            )
        if lost.any() and NO_FLOOR not in self._report.remarks:
            self._report.remarks.append(NO_FLOOR)
        # A stalled run's own chains are judged by its verdict, wherever they are.
        if self._landscape and self._search:
            lost |= self._landscape.are_adrift(self._start, tracks.states[:, -1])
        basins = find_basins(tracks, entropy, self._temperature, np.flatnonzero(~lost))
        if self._landscape and len(basins) > 1:
            basins = join_slopes(basins, tracks.states, self._temperature, self._landscape.energies)
            temperatures = np.append(self._temperature, self._users)
            basins = join_stragglers(basins, tracks, temperatures, self._landscape.energies, last)
        rivals = [basin for basin in basins if not self._is_bottomless(basin.energy, basin.fall)] or basins
        return basins, [basin for basin in basins if matters(tracks, basin, rivals, self._users)]


def _in_turn(basins: list[Basin], count: int) -> np.ndarray:
    """This many scouts, taken from each of the basins in turn."""
    turns = (divmod(place, len(basins)) for place in range(count))
    return np.array([basins[index].scouts[turn % len(basins[index].scouts)] for turn, index in turns], int)
