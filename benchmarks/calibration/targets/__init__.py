"""The table of targets, by "kind: name". Every module here is a kind, and has a list `TARGETS`."""

from benchmarks.calibration.targets import easy, free, names, rare, reweighted, scales, values, wells

TARGETS = {
    f"{module.__name__.rpartition('.')[2]}: {target.name}": target
    for module in (easy, wells, free, scales, rare, reweighted, names, values)
    for target in module.TARGETS
}
