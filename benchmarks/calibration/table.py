"""The table in docs/error-bars.md."""

import re

import numpy as np

from benchmarks.calibration.scoring import pooled, pooled_spread
from benchmarks.calibration.targets import TARGETS

TABLE = re.compile(r"(<!-- calibration -->\n)((?:\|.*\n)*)")
COLUMNS = {
    "fastmh": ["fastmh", "wrong", "spread", "ms"],
    "emcee": ["emcee", "wrong"],
    "NUTS": ["NUTS", "wrong"],
}
POOLED = "**All**"


def _cell(number, style):
    return "" if np.isnan(number) else format(number, style)


def _share(number):
    """One wrong run in thousands must not be rounded to none."""
    return _cell(number, ".2%" if 0 < number < 0.01 or 0.99 < number < 1 else ".0%")


def _cells(score, spread):
    return [
        _share(score.converged),
        _share(score.wrong),
        _cell(spread, ".2f" if spread < 100 else ".0e"),
        _cell(score.milliseconds, ".0f"),
    ]


def rewritten(page, scores):
    """The page with new cells for the samplers in `scores`, which holds a score by sampler and target."""
    old = {}
    for line in TABLE.search(page)[2].splitlines()[2:]:
        name, *cells = (cell.strip() for cell in line[1:-1].split("|"))
        old[name] = cells
    headings = [heading for group in COLUMNS.values() for heading in group]
    rows = {name: old.get(name, [""] * len(headings)) for name in [*TARGETS, POOLED]}
    for sampler, by_target in scores.items():
        new = {name: _cells(score, score.spread) for name, score in by_target.items()}
        new[POOLED] = _cells(pooled(by_target), pooled_spread(by_target))
        first, width = headings.index(sampler), len(COLUMNS[sampler])
        for name, cells in new.items():
            rows[name][first : first + width] = cells[:width]
    lines = [f"| {' | '.join([name, *cells])} |\n" for name, cells in {"Target": headings, **rows}.items()]
    lines.insert(1, "|---|" + "--:|" * len(headings) + "\n")
    return TABLE.sub(lambda match: match[1] + "".join(lines), page)
