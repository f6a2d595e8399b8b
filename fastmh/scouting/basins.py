"""Sorting scouts by the wells that they are in, and weighing those wells roughly."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastmh.results.wells import Well
from fastmh.scouting.descent import descend
from fastmh.scouting.party import Tracks

# Two scouts are in different wells if their means are this many times their joint deviation apart.
APART = 2.0
# A scout may have hopped if it spreads this many times wider than most. In one well, they differ by under 2.
HOPPED = 3.0
# Wells beyond this many are left out, the lightest first.
MOST_BASINS = 16
# With more wells, scouts have probably missed some. With more coordinates, they know too little of each.
FEW_WELLS, MOST_JUMPING = 8, 128
MOST_COMPONENTS = 32  # by which the verdict knows a well
# A well matters unless it would shift a mean by less than this many deviations: the error of 1e8 samples.
NEGLIGIBLE = 1e-4
# The uncertainty of a log weight, besides a part that grows with the size of the system. Over 32 samples,
# the mean energy and the entropy of one coordinate each scatter by about 0.3.
DOUBT = 1.5
# The points of a line at which a barrier is sought. They crowd at its ends, and no period can fit them.
FRACTIONS = np.array([0, 0.01, 0.04, 0.11, 0.21, 0.34, 0.44, 0.52, 0.63, 0.77, 0.88, 0.96, 0.99, 1])
# A lower barrier than this many T is none. Lines go to the lowest well, and to so many nearest ones.
LEAST_BARRIER, NEIGHBOURS = 1.0, 3


@dataclass
class Basin:
    """Scouts in one well. Its log weight at T lies between -energy/T + `least` and -energy/T + `most`."""

    scouts: np.ndarray
    energy: float
    least: float
    most: float
    fall: float  # see `Tracks`
    slopes: tuple[int, ...] = ()  # further scouts, from which the way down leads here

    def holds(self, *scouts: int) -> bool:
        return {*self.scouts, *self.slopes}.issuperset(scouts)


def _doubt(size: int) -> float:
    """The range of the entropy that one track allows."""
    return DOUBT + size / 4


def _variances(states: np.ndarray) -> np.ndarray:
    """Along the last axis but one. They are exactly 0 for what never moved, though its mean is rounded."""
    return (states - states[..., :1, :]).var(axis=-2)


def entropies(states: np.ndarray, continuous: bool) -> np.ndarray:
    """(2, scout): the least and the most that the entropy of each scout's well may be, up to a constant."""
    size = states.shape[2]
    if continuous:
        variances = _variances(states)
        # A coordinate that did not move says nothing, so it is given the spread that others found.
        usual = np.maximum(np.median(variances, axis=0), 1e-300)
        gaussian = np.log(np.where(variances > 0, variances, usual)).sum(1) / 2
        return gaussian + np.array([[-0.5], [0.5]]) * _doubt(size)
    variances, gaps = states.var(axis=1, dtype=float), np.diff(np.unique(states[:, :, :256]).astype(float))
    spacing = max(gaps.min(), 1e-100) if gaps.size else 1.0
    # No values that are this far apart can have more entropy for their variance.
    most = np.log1p(2 * math.pi * math.e * variances / spacing**2).sum(1) / 2
    return np.stack([0 * most, most + DOUBT])


def groups(values: np.ndarray, order: np.ndarray, most: int = MOST_BASINS) -> list[np.ndarray]:
    """Take the scouts in this order, and gather round each all that are left whose values overlap its own.

    The first half of a track finds the direction that tells two scouts apart, and the second half measures
    along it, so that noise in many numbers cannot pass for distance.
    """
    first, second = np.array_split(values, 2, axis=1)
    means, variances = first.mean(1), values.var(1)
    found: list[np.ndarray] = []
    while order.size and len(found) < most:
        gaps, leader = means[order] - means[order[0]], order[0]
        gaps[np.abs(gaps) <= 1e-9 * np.abs(means[leader])] = 0  # rounding, in a running energy
        directions = gaps / (variances[order] + variances[leader] + (1e-3 * gaps) ** 2 + 1e-300)
        ours, theirs = directions @ second[leader].T, np.einsum("smk,sk->sm", second[order], directions)
        apart = theirs.mean(1) - ours.mean(1) > APART * np.sqrt(ours.var(1) + theirs.var(1))
        found.append(order[~apart])
        order = order[apart]
    return found


def find_basins(tracks: Tracks, entropy: np.ndarray, temperature: float, scouts: np.ndarray) -> list[Basin]:
    """The wells of these scouts, the heaviest first. That of scout 0 is never left out."""
    energy = tracks.energy.mean(1)
    order = scouts[np.argsort((energy / temperature - entropy[0])[scouts], kind="stable")]
    # A scout that hopped between wells overlaps both, and would gather them into one. So it goes last.
    spreads = tracks.states.std(1)
    wide = np.any(spreads > HOPPED * np.quantile(spreads, 0.25, axis=0), axis=1)
    order = order[np.argsort(wide[order] & (tracks.states.dtype == float), kind="stable")]
    each = np.stack([energy, *entropy, tracks.fall])
    found = groups(tracks.marks, order)
    found += [np.zeros(1, int)] * (0 in scouts and not any(0 in group for group in found))
    basins = [Basin(group, *np.median(each[:, group], axis=1)) for group in found]
    return sorted(basins, key=lambda basin: basin.energy / temperature - basin.least)


def join_slopes(
    basins: list[Basin], states: np.ndarray, temperature: float, energies: Callable[[np.ndarray], np.ndarray]
) -> list[Basin]:
    """Drop each basin from which a straight line leads down to another, as on a long, narrow valley.

    Entropy may hold a chain in one that is far wider than the other, so then the line must be convex too.
    """
    rising = sorted(basins, key=lambda basin: basin.energy)
    centres = np.array([states[basin.scouts[0]].mean(0) for basin in rising])
    widths, bottoms = states[rising[0].scouts[0]].std(0) + 1e-300, list(range(len(rising)))
    for index, basin in enumerate(rising[1:], 1):
        distances = np.abs((centres[:index] - centres[index]) / widths).max(1)
        for lower in dict.fromkeys([0, *np.argsort(distances, kind="stable")[:NEIGHBOURS].tolist()]):
            bottom = rising[bottoms[lower]]
            wider = basin.least > bottom.most
            top = states[basin.scouts[0], -1] if wider else centres[index]
            line = energies(top + FRACTIONS[:, None] * (centres[lower] - top))
            ceiling = line[0] + FRACTIONS * (line[-1] - line[0]) if wider else max(line[0], line[-1])
            if np.max(line - ceiling) < LEAST_BARRIER * temperature:
                bottoms[index], bottom.slopes = bottoms[lower], (*bottom.slopes, *basin.scouts, *basin.slopes)
                break
    # The lowest scouts of a well may have been too slow to show its weight, which is at least a slope's.
    for basin, bottom in zip(rising, map(rising.__getitem__, bottoms), strict=True):
        bottom.most = max(bottom.most, basin.most - (basin.energy - bottom.energy) / temperature)
    kept = [basin for index, basin in enumerate(rising) if bottoms[index] == index]
    return sorted(kept, key=lambda basin: basin.energy / temperature - basin.least)


def _is_level(line: np.ndarray, temperature: float) -> bool:
    """Whether these energies along a line show no barrier."""
    return bool(line.max() < max(line[0], line[-1]) + LEAST_BARRIER * temperature)


def join_stragglers(
    basins: list[Basin],
    tracks: Tracks,
    temperatures: np.ndarray,
    energies: Callable[[np.ndarray], np.ndarray],
    thorough: bool,
) -> list[Basin]:
    """Drop basins from which a bent way leads down to a heavier one, as in a curved valley or a funnel.

    That takes many energies. So unless it is `thorough`, it is tried only for basins that matter by what is
    not known of them. The scouts' own temperature comes first, and then the user's.
    """

    doubt = _doubt(tracks.states.shape[2])

    def surely_matters(basin: Basin) -> bool:
        """Without the allowances for chance and for a further fall."""
        likely = replace(basin, most=basin.most - doubt, fall=0.0)
        return basin is basins[0] or matters(tracks, likely, basins, temperatures)

    def way_down(basin: Basin, bottoms: list[Basin]) -> Basin | None:
        scout, temperature = basin.scouts[0], temperatures[0]
        centres = np.array([tracks.states[bottom.scouts[0]].mean(0) for bottom in bottoms])
        start, widths = tracks.states[scout, tracks.energy[scout].argmin()], tracks.states[scout].std(0)
        path = descend(
            lambda x: energies(x) / temperature, start, widths, energies(centres).min() / temperature
        )
        for bottom, centre in zip(bottoms, centres, strict=True):
            legs = list(itertools.pairwise([*path, centre]))[::-1]
            if all(_is_level(energies(a + FRACTIONS[:, None] * (b - a)), temperature) for a, b in legs):
                return bottom
        return None

    kept: list[Basin] = []
    for basin in basins:
        bottoms = []
        if kept and matters(tracks, basin, basins, temperatures):
            bottoms = [
                each for each in kept[:NEIGHBOURS] if each.energy < basin.energy and surely_matters(each)
            ]
        if bottoms and surely_matters(basin):
            # Entropy may hold a chain in one that is far wider than the other.
            bottoms = [each for each in bottoms if thorough and basin.most - each.least < 3 * doubt]
        if bottoms and (bottom := way_down(basin, bottoms)):
            bottom.slopes = (*bottom.slopes, *basin.scouts, *basin.slopes)
        else:
            kept.append(basin)
    return kept


def _contrast(tracks: Tracks, basin: Basin, other: Basin) -> tuple[np.ndarray, np.ndarray]:
    """The gap in each of the values from the `other` basin to this one; and its size in deviations."""
    ours, theirs = tracks.values[basin.scouts[0]], tracks.values[other.scouts[0]]
    gaps = ours.mean(0) - theirs.mean(0)
    return gaps, np.abs(gaps) / np.sqrt(ours.var(0) + theirs.var(0) + (1e-3 * gaps) ** 2 + 1e-300)


def matters(tracks: Tracks, basin: Basin, rivals: list[Basin], temperatures: np.ndarray) -> bool:
    """Whether it may outweigh its rivals, or shift a mean, at any of these temperatures."""
    # Scouts that are still on their way down may end much lower.
    log_weight = basin.most - (basin.energy - 4 * max(basin.fall, 0)) / temperatures
    best = np.max([rival.least - rival.energy / temperatures for rival in rivals], axis=0)
    distance = max(1.0, _contrast(tracks, basin, rivals[0])[1].max())
    return bool(np.any(log_weight - best > math.log(NEGLIGIBLE / distance)))


def centres_and_widths(tracks: Tracks, basins: list[Basin]) -> list[list[list[float]]] | None:
    """Those of a function's wells, if they are few enough to jump between."""
    size = tracks.states.shape[2]
    if tracks.free or not 1 < len(basins) <= FEW_WELLS or size > MOST_JUMPING:
        return None
    states = [tracks.states[basin.scouts].reshape(-1, size) for basin in basins]
    widths = np.sqrt([_variances(each) for each in states])
    # A scout that never moved is in a well far narrower than the others.
    widths = np.where(widths > 0, widths, widths.max(0) / 100)
    return [[each.mean(0).tolist() for each in states], widths.tolist()] if widths.all() else None


def as_wells(tracks: Tracks, basins: list[Basin], started: list[Basin], temperature: float) -> list[Well]:
    """The basins, for the verdict of a run whose chains start in some of them.

    One without a chain gets the most weight that it may have. One that chains have left for good gets the
    least, since their leaving shows that it is probably light.
    """
    wells = []
    for basin in basins:
        others = [other for other in started if other is not basin]
        if not others:
            continue
        left = len(others) < len(started)
        best = max(others, key=lambda other: other.least - other.energy / temperature)
        entropy = basin.least - best.most if left else basin.most - best.least
        log_odds = float(entropy - (basin.energy - best.energy) / temperature)
        gaps, distances = _contrast(tracks, basin, best)
        if distances.max() > APART:
            place = _place(tracks, tracks.values[basin.scouts[0]], gaps, distances)
            wells.append(Well(temperature, *place, log_odds, float(best.energy)))
    return wells


def _place(
    tracks: Tracks, values: np.ndarray, gaps: np.ndarray, distances: np.ndarray
) -> tuple[str, list[int], list[float], float, float, str]:
    """The fields of a `Well` that say where it is. One spin that flips is no visit to another phase."""
    name, first, shape = tracks.quantity_at(furthest := int(distances.argmax()))
    own = np.arange(first, first + math.prod(shape))
    columns = own[np.argsort(-distances[own], kind="stable")[:MOST_COMPONENTS]]
    columns = columns[distances[columns] > APART]
    # The sum grows by 1 from the other well to this one. Many components need to come only most of the way.
    direction, margin = 1 / gaps[columns] / len(columns), (1 - 1 / len(columns)) / 3
    sums = values[:, columns] @ direction
    if tracks.states.dtype == float and not np.ptp(sums):
        margin = max(margin, 0.01)  # No chain would hit the very spot where a scout was stuck.
    low, high = np.quantile(sums, [0.1, 0.9]) + np.array([-1, 1]) * (margin + 1e-9 * np.abs(sums).max())
    label = f"{tracks.parameters.label(name, shape, furthest - first)} near {values[:, furthest].mean():.3g}"
    return name, (columns - first).tolist(), direction.tolist(), float(low), float(high), label
