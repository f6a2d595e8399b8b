"""One outing of the scouts: find wells, see whether the run's own moves join them, and choose a ladder."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmh.plan.scouts import HEIGHTS, TRACKED_WINDOWS, Search, landscape_of, search_for
from fastmh.results.wells import Well
from fastmh.run.simulation import Simulation
from fastmh.run.states import States, chosen
from fastmh.scouting.basins import Basin, as_wells, entropies, find_basins, join_slopes, matters
from fastmh.scouting.party import MOST_VALUES, Base, Party, Stopped, Tracks
from fastmh.scouting.pilot import pilot_ladder
from fastmh.systems.vectors.landscape import Landscape

# A forbidden start is drawn again, each time this much nearer to the run's own.
SHRINKS = (1, 1, 1, 0.3, 0.1, 0.03, 0.01, 0)
TRIES = 12  # jittered states that are tried for each scout
# The scouts that go on with the run's own moves, and the windows that they get to mix, one after another.
FOLLOWERS, TRIALS = 16, (1, 2, 4)
# A window of theirs is this share of the first round, or of the steps that a stalled run has made.
OF_FIRST_ROUND, OF_STALL, SHORTEST_WINDOW = 1 / 8, 1 / 256, 16
# A start is far if the scouts end this many T lower, for each coordinate.
FAR = 10
# A fall of this many T for each coordinate has no floor, if the last track alone made a part of it.
ENDLESS, LAST_PART = 1000, 0.02
# A hot scout has run away if it is this many times further out than an exponential tail would hold it.
RUNAWAY = 30
NO_FLOOR = "Beyond a barrier, scouts fell without end. The result leaves that region out."


@dataclass
class Report:
    starts: States | None = None  # for the run's chains, in turn
    added: list[float] | None = None  # the temperatures that would join the wells
    wells: list[Well] = field(default_factory=list)
    count: int = 0  # of the wells that matter
    moved: bool = False  # whether some chains are in a well that does not
    remarks: list[str] = field(default_factory=list)

    def notes(self, ladders: bool, step: int) -> list[str]:
        """For the summary: what was found, and what was done about it."""
        wells = f"Scouts found {self.count} or more wells"
        found = f"The chains disagreed after {step:,} steps and began again" if step else wells
        if ladders and self.added is not None:
            added = f", with {len(self.added)} added up to T = {max(self.added):.3g}" if self.added else ""
            text = f"{found}, so states were swapped between temperatures{added}."
        elif self.count > 1:
            text = f"{found}." if self.starts is None else f"{found}, and chains were started in each."
        elif self.moved:
            text = "Scouts found a well that outweighs the start's" + (
                ", and began there." * bool(self.starts) or "."
            )
        else:
            text = "Scouts found no other well that matters."
        return [text] * bool(self.count) + self.remarks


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
        self._landscape, self._report = landscape_of(main), Report()
        self._size = main.system.facts.size * math.prod(getattr(main.system, "shape", ()))
        self.is_needed = self._size <= MOST_VALUES if step else self._search is not None
        # Starts that no scout took over may be in wells that no scout has seen.
        self._may_change = may_change and (
            not self._search or len(problem.starts or ()) <= self._search.homes
        )
        self._start, self._start_energy = np.zeros(0), -math.inf  # A stalled run has no start to fall from.

    def carry_out(self, base: Base, starts: States) -> Report:
        try:
            if self._search is None:
                count = min(FOLLOWERS, len(starts["snapshot"]))
                self._follow(base, chosen(starts, np.arange(max(2, count))), None)
            else:
                self._look_around(base, starts, self._search)
        except Stopped:
            self._report.remarks.append("max_seconds cut the scouting short.")
        return self._report

    def _look_around(self, base: Base, starts: States, search: Search) -> None:
        # A user's move may raise at a state that only heat can reach. If it does at T, the run will say so.
        for heat in (1, 1 / 2, 1 / 4):
            try:
                party, tracks = self._heat_and_cool(base, starts, search, heat)
                break
            except Stopped:
                raise
            except Exception:
                continue
        else:
            return
        entropy, homes = self._entropy(tracks), np.arange(search.homes)
        basins, heavy = self._survey(tracks, entropy)
        if not heavy:
            return
        if len(heavy) == 1 and heavy[0].holds(*homes):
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
            states = given.reshape(party.count, -1).copy()
            rng = party.system.fields.generator("jitter", 0)
            states[search.jittered] = self._jittered(self._landscape, states[search.jittered], rng)
            party.place({"snapshot": states.reshape(given.shape)})
        for height in HEIGHTS:
            party.walk(self._temperature * search.peaks ** (heat * height))
        return party, party.track(self._temperature, TRACKED_WINDOWS)

    def _jittered(self, landscape: Landscape, origins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An allowed state about each origin. A few are the lowest of many, to find a hole in a plateau."""
        origins = np.tile(origins, (TRIES, 1))
        states, energies, count = origins.copy(), np.full(len(origins), math.inf), len(origins) // TRIES
        wanting = np.ones(len(states), bool)
        for shrink in SHRINKS:
            states[wanting] = landscape.jitter(origins[wanting], rng, shrink)
            energies[wanting] = np.nan_to_num(
                landscape.energies(states[wanting]), nan=math.inf, neginf=math.inf, posinf=math.inf
            )
            wanting = np.isinf(energies) & (np.arange(len(states)) < count)
            if not wanting.any():
                break
        lowest = np.argsort(energies, kind="stable")[: 1 + count // 8]
        lowest = lowest[energies[lowest] < self._start_energy]
        states[: len(lowest)] = states[lowest]
        return states[:count]

    def _follow(self, base: Base, states: States, entropy: np.ndarray | None) -> None:
        """Give the run's own moves time to join the wells of these states. If they cannot, try heat."""
        plan, report, temperature = self._main.plan, self._report, self._temperature
        window = max(SHORTEST_WINDOW, int(plan.first_round * OF_FIRST_ROUND), int(self._step * OF_STALL))
        party = Party(base, plan.moves, 1, len(states["snapshot"]), window, temperature)
        party.place(states)
        for windows in TRIALS:
            party.walk(temperature, windows)
            tracks = party.track(temperature, windows)
            # These scouts share one step, which cannot suit every well, so the search's entropies count too.
            both = self._entropy(tracks) if entropy is None else np.append(self._entropy(tracks), entropy, 0)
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
        if self._may_change:
            self._choose_ladder(party, Tracks(tracks.values[places], tracks.states[places], tracks.names))

    def _conclude(self, tracks: Tracks, heavy: list[Basin], home: list[Basin], states: States) -> None:
        """Make the report true of what is known so far, in case time runs out."""
        report = self._report
        report.count = len(heavy)
        report.wells = as_wells(tracks, heavy, heavy if self._may_change else home, self._temperature)
        if self._may_change:
            report.starts = chosen(states, _in_turn(heavy, FOLLOWERS))

    def _choose_ladder(self, party: Party, cold: Tracks) -> None:
        landscape, temperature, most = self._landscape, self._temperature, math.inf
        states = cold.states.reshape(-1, cold.states.shape[2])
        if landscape:
            most = landscape.hottest(states, temperature)

        def runs_away(tracks: Tracks, hot: float) -> bool:
            if landscape is None:
                return False
            centre = np.median(states, axis=0)
            held = RUNAWAY * (np.ptp(states, axis=0) * hot / temperature + landscape.reach(centre))
            unbounded = landscape.high - landscape.low == math.inf
            return bool(np.any(unbounded & (np.abs(tracks.states - centre) > held)))

        # A ladder that has stalled was not hot enough.
        limits = 4 * max(self._added, default=0), most
        self._report.added = pilot_ladder(party, cold, temperature, self._users, limits, runs_away)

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
        basins = find_basins(tracks, entropy, self._temperature, np.flatnonzero(~lost))
        if self._landscape and len(basins) > 1:
            basins = join_slopes(basins, tracks.states, self._temperature, self._landscape.energies)
        rivals = [basin for basin in basins if not self._is_bottomless(basin.energy, basin.fall)] or basins
        return basins, [basin for basin in basins if matters(tracks, basin, rivals, self._users)]


def _in_turn(basins: list[Basin], count: int) -> np.ndarray:
    """This many scouts, taken from each of the basins in turn."""
    turns = (divmod(place, len(basins)) for place in range(count))
    return np.array([basins[index].scouts[turn % len(basins[index].scouts)] for turn, index in turns], int)
