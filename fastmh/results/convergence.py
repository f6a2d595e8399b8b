"""Whether a run can be trusted."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastmh.many_chains import MANY_CHAINS
from fastmh.results.autocorrelation import error_and_ess, skewness_of_mean
from fastmh.results.blocks import LEAST_DRAWS, Blocks, reduce_series
from fastmh.results.drift import without_drift
from fastmh.results.record import Record
from fastmh.results.series import Mapped, Series, extremes, narrow, tiles
from fastmh.results.settling import Settling
from fastmh.results.unseen import ROUNDING, boltzmann_weights, steadied
from fastmh.results.wells import unvisited_wells
from fastmh.spin_bits import unpack_spins

RHAT_LIMIT = 1.01
# Many chains need only be some four autocorrelation times long, since `Settling` has the last word.
SHORT_RHAT_LIMIT = 1.25
ESS_FLOOR = 100  # when the user names none
# In equilibrium only entropy can hold a chain at a higher energy, and all float64s span less than e**1500.
_GREATEST_ENTROPY = 1500  # per coordinate
# A long tail needs this many effective samples for each unit of its squared skewness (Cochran's rule has 25).
_PER_SKEWNESS = 100
# Longer rounds only thin more, which gains little once this share of the draws is effective.
_INDEPENDENT = 0.6
_EXCITED_DRAWS = 10  # a chain that should have had this many, and never moved, is stuck
_MANY_QUENCHES = 8
_LARGE = 1 << 20  # values in one series


@dataclass
class Verdict:
    converged: bool
    ess: float  # the least; 0 if unknown
    rhat: float  # the worst; inf if unknown
    doubts: list[str]
    row: int = 0  # the temperature with the worst R-hat
    lasts: bool = False  # whether a longer run will probably not help, as with a well that no chain finds
    unsettled: bool = False  # whether many chains show drift or memory


def measured_names(record: Record) -> list[str]:
    """The recorded quantities whose means matter, energy first. A single spin or particle is not one."""
    skipped = ("energy", "states") if record.about.kind in ("spins", "particles") else ("energy",)
    return ["energy", *(name for name in record.draws if name not in skipped)]


def _label_at(record: Record, name: str, shape: tuple[int, ...], place: str, component: Any) -> str:
    return record.named.label(name, shape, int(component)) + place


def has_many_chains(record: Record) -> bool:
    return record.draws["energy"].shape[1] >= MANY_CHAINS


def judge(record: Record, min_ess: float | None) -> Verdict:
    """Judge a run by its effective sample size and R-hat, its stuck chains and its round trips.

    Without ``min_ess`` it looks at evenly spaced draws, some hundreds per chain, and leaves out large
    quantities once it has a doubt. The verdict's ``ess`` then speaks only of what it saw.
    Many chains must also show neither drift nor memory, in all of their draws.
    """
    record = without_drift(record, "the internal coordinates")
    about = record.about
    draws = record.draws["energy"].shape[2]
    if draws < LEAST_DRAWS:
        return Verdict(False, 0.0, math.inf, [f"{draws} draws per chain are too few to judge."])
    wanted = ESS_FLOOR if min_ess is None else min_ess
    least, worst, tail, worst_row = (math.inf, ""), (0.0, ""), (1.0, ""), 0
    effective = 1.0  # the least share of a quantity's draws
    many, settling = has_many_chains(record), Settling()
    limit = SHORT_RHAT_LIMIT if many else RHAT_LIMIT
    for name in measured_names(record):
        # States kept too seldom to judge are snapshots. Rounds go on until there are enough of them.
        if name in about.conserved or (min_ess is None and record.draws[name].shape[2] < min(draws, 100)):
            continue
        for row, temperature in enumerate(about.temperatures):
            symmetric, whole = name in about.symmetric, steadied(record, name, row)
            whole = series = Mapped(np.abs, whole) if symmetric else whole
            if min_ess is None:
                series = _Thinned(series)
                if math.prod(series.shape) > _LARGE and (least[0] < wanted or worst[0] >= limit):
                    continue
            blocks = reduce_series(series)
            # No length of run cures an observable that is not finite.
            finite = np.isfinite(blocks.mean)
            if not finite.any():
                continue
            ess = np.where(finite, np.nan_to_num(error_and_ess(blocks)[1]), math.inf)
            rhat = np.where(finite, np.where(np.isnan(blocks.rhat), math.inf, blocks.rhat), 0.0)
            place = "" if about.mode == "single" else f" at T = {temperature:.6g}"
            label = partial(_label_at, record, f"|{name}|" if symmetric else name, blocks.shape, place)
            if ess.min() < least[0]:
                least = float(ess.min()), label(ess.argmin())
            if rhat.max() > worst[0]:
                worst = float(rhat.max()), label(rhat.argmax())
                worst_row = row
            effective = min(effective, float(ess.min()) / blocks.draws)
            if about.kind == "function" and (shares := _share_of_tail(blocks, wanted)).min() < tail[0]:
                tail = float(shares.min()), label(shares.argmin())
            if many and worst[0] < limit:
                settling.look_at(whole, finite & (blocks.variance > 0), label)

    stuck = stuck_chains(record)
    doubts = _movement_doubts(record, stuck)
    if worst[0] >= limit:
        value = f"{worst[0]:.3f}" if worst[0] < 100 else "over 100"
        doubts.append(f"R-hat of {worst[1]} is {value}, and should be below {limit}.")
    doubts += (unsettled := settling.doubts())
    if least[0] < wanted:
        doubts.append(f"The effective sample size of {least[1]} is {int(least[0])}, below {wanted:g}.")
    doubts = doubts or _descent_doubts(record)
    if not doubts and (share := max(tail[0], effective / _INDEPENDENT)) < 1:
        doubts.append(f"The mean of {tail[1]} rests on a few draws far out in its tail.")
        least = share * wanted, tail[1]  # so that the next round is long enough
    missed = [
        f"Scouts found a well with {well.label}, which no chain has visited; try Tempering, or other moves."
        for well in ([] if doubts else unvisited_wells(record)[:1])
    ]
    known = least[0] if least[1] and not stuck.any() else 0.0
    doubts += missed
    return Verdict(not doubts, known, worst[0] or 1.0, doubts, worst_row, bool(missed), bool(unsettled))


def _share_of_tail(blocks: Blocks, wanted: float) -> np.ndarray:
    """The run's length over that which each component's tail needs, for its mean to be nearly normal."""
    with np.errstate(all="ignore"):
        strictness = min(1.0, wanted / 1000)
        share = skewness_of_mean(blocks.deviations) ** -2 / _PER_SKEWNESS
    share = np.nan_to_num(share / strictness, nan=1.0)
    # A quantity that mostly stands still has no tail, but rare jumps. Its error allows for those.
    for component in np.flatnonzero(share < 1):
        means = blocks.deviations[component]
        if np.mean(np.abs(means - np.median(means)) <= 1e-9 * np.ptp(means)) > 0.5:
            share[component] = 1.0
    return share


class _Thinned:
    """Evenly spaced draws of a series, enough of them that chance alone does not raise R-hat to its limit."""

    def __init__(self, series: Series) -> None:
        chains, draws, *state = series.shape
        self._series = series
        self._kept = range(0, draws, max(1, draws // max(256, 8192 // max(1, chains))))
        self.shape = (chains, len(self._kept), *state)

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        kept = self._kept[index[1]]
        return self._series[index[0], kept.start : kept.stop : kept.step]


def _descent_doubts(record: Record) -> list[str]:
    """A steep fall that is the same in every chain swells the variance until R-hat sees nothing wrong."""
    if record.about.kind != "function":
        return []
    energy = record.draws["energy"]
    fall = np.max((energy[:, :, 0] - energy[:, :, -1]).max(1) / np.array(record.about.temperatures))
    if fall <= _GREATEST_ENTROPY or fall <= _GREATEST_ENTROPY * record.final()[0, 0].size:
        return []
    return [f"The energy fell by {fall:.3g} T during the draws; start nearer to where it is low."]


def _movement_doubts(record: Record, stuck: np.ndarray) -> list[str]:
    about, doubts = record.about, []
    if stuck.any():
        row = int(stuck.any(axis=1).argmax())
        place = f" at T = {about.temperatures[row]:.6g}" if about.mode == "scan" else ""
        doubts.append(f"{stuck[row].sum()} of {stuck.shape[1]} chains never moved{place}.")
    if "round_trips" in record.extras and (about.mode != "tempering" or len(about.temperatures) > 1):
        trips = np.asarray(record.extras["round_trips"])
        idle = trips == 0
        # Among many ladders some are idle by chance, so one trip for each on average will do.
        if trips.mean() < 1 if has_many_chains(record) else idle.any():
            doubts.append(
                f"{idle.sum()} of {idle.size} ladders made no round trip between the coldest and the hottest "
                "temperature."
            )
    return doubts


def stuck_chains(record: Record) -> np.ndarray:
    """Which chains never moved, by (temperature, chain), other than those that rest in the ground state.

    Among many short chains some rest by chance, so they count as stuck only if all do.
    """

    def pool() -> None:
        if has_many_chains(record):
            stuck[~stuck.all(axis=1)] = False

    witnesses, stuck = ["energy"], np.ones(record.draws["energy"].shape[:2], dtype=bool)
    if record.about.states_every == 1 and "states" in record.draws:
        # Better evidence than acceptance, which may count a proposal to stay.
        witnesses.append("states")
    else:
        stuck &= ~(np.asarray(record.extras.get("acceptance_rate", 0.0)) > 0)
    # The last draw settles nearly every chain, so the full search seldom runs.
    for thorough in (False, True):
        for witness in witnesses:
            pool()
            for row in np.flatnonzero(stuck.any(axis=1)).tolist():
                series = steadied(record, witness, row)
                for chains, draws in tiles(series if thorough else np.broadcast_to(0, _one_draw(series))):
                    if stuck[row, chains].any():
                        same = series[chains, draws if thorough else slice(-1, None)] == series[chains, :1]
                        stuck[row, chains] &= same.all(axis=tuple(range(1, same.ndim)))
    if record.about.mode == "tempering":
        # The cold end of a working ladder may rightly hold the ground state throughout.
        stuck[:] = stuck.all(axis=0)
    elif "round_trips" in record.extras and record.about.kind in ("spins", "finite"):
        # Other states came to it from the temperatures that are not shown, and all ended as this one.
        stuck &= np.asarray(record.extras["round_trips"]) == 0
    pool()
    for row in np.flatnonzero(stuck.any(axis=1)).tolist():
        stuck[row] &= not _in_ground_state(record, row, stuck[row])
    return stuck


def _in_ground_state(record: Record, row: int, still: np.ndarray) -> bool:
    """Whether the chains that never moved had no reason to."""
    about, energy = record.about, narrow(record.draws["energy"], row)
    if not energy.size or (about.ground_energy is None and not about.varied_starts):
        return False
    lowest, level = extremes(energy)[0], np.asarray(energy[:, 0])[still].max()
    rounding = ROUNDING * abs(lowest)
    if about.kind == "finite":
        excited = boltzmann_weights(about, about.temperatures[row]).sum()
        draws = energy.size if has_many_chains(record) else energy.shape[1]
        return level == about.ground_energy and excited * draws < _EXCITED_DRAWS
    if about.ground_energy is not None and level <= about.ground_energy + rounding:
        return True
    if not about.varied_starts or level > lowest + rounding:
        return False
    # So many quenches that all end at one energy have found the ground states, however many there are.
    if len(still) >= _MANY_QUENCHES and np.asarray(energy[:, -1]).max() <= lowest + rounding:
        return True
    states = record.final()[row]
    states = states if about.packed_shape is None else unpack_spins(states, about.packed_shape)
    states = states.reshape(len(states), -1)
    if about.kind == "spins" and about.picture.get("values") == "discrete":
        states = states == states[:, :1]  # the same state, whichever way it points
    same = (states == states[still.argmax()]).all(axis=1)
    return bool(same[still].all() and same.mean() > 0.5)


def _one_draw(series: Series) -> tuple[int, ...]:
    return (series.shape[0], 1, *series.shape[2:])
