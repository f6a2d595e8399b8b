"""Telling by its values that a function has changed since a store was written.

A fingerprint cannot see data inside a spline, another library's table or a cache. So a checkpoint also holds
what each function gives on fixed examples, and on the chains' states.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping

import numpy as np

from fastmh.core.fields import lanes_first
from fastmh.core.functions import NEGLIGIBLE_ENERGY
from fastmh.run.recorder import Recorder
from fastmh.run.simulation import Simulation

PREFIX = "values/"
# Another CPU or library may round a value differently: by a fraction of itself, and of a typical value.
ROUNDING, NOISE = 1e-6, 1e-9
# A running energy drifts by up to this fraction when the user's data is in single precision.
DRIFT = 1e-4

Values = Mapping[str, np.ndarray]


def _typical(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


def _require_close(
    name: str, stored: np.ndarray, evaluate: Callable[[], np.ndarray], slack: np.ndarray
) -> None:
    found = evaluate()
    if found.shape != stored.shape:
        return  # the examples are another version's
    with np.errstate(invalid="ignore"):
        changed = ~(np.abs(found - stored) <= slack) & (np.isfinite(found) | np.isfinite(stored))
    # A noisy function does not even agree with itself.
    if changed.any() and np.array_equal(found, evaluate(), equal_nan=True):
        raise ValueError(
            f"{name} has changed since the earlier draws were made: where it gave {stored[changed][0]:.9g}, "
            f"it now gives {found[changed][0]:.9g}. Restore its data, or start another run"
        )


def require_same_energies(simulation: Simulation, at_draw: bool) -> None:
    """Refuse a target that no longer gives the energies which were restored with the states."""
    if simulation.system.recounted and (simulation.system.keeps_energy or at_draw):
        live, recounted = simulation.slots.live, simulation.system.recounted
        energies = np.asarray(simulation.system.energy)[live]
        slack = DRIFT * np.abs(energies) + NEGLIGIBLE_ENERGY / np.asarray(simulation.system.beta)[live]
        _require_close("target", energies, lambda: recounted()[live], slack)


class FunctionValues:
    """`recorder` is the one that measures the energy and the observables."""

    def __init__(self, simulation: Simulation, recorder: Recorder) -> None:
        self._layout, self._recorder = simulation, recorder
        labels = {name: f"observables[{name!r}]" for name in recorder.sources}
        self._labels = {
            name: label for name, label in labels.items() if label in simulation.system.functions.on_examples
        }
        if simulation.system.functions.on_examples and not simulation.system.keeps_energy:
            self._labels["energy"] = "target"
        self.on_examples = {
            PREFIX + name: values() for name, values in simulation.system.functions.on_examples.items()
        }

    def on_states(self) -> dict[str, np.ndarray]:
        """What a draw would record now, as (block, ..., lane). It is NaN if a function fails."""
        sources, worked = self._recorder.sources, False
        # No draw is due, so a state of the warm-up that an observable refuses must not end the run.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            self._layout.system.run(self._recorder.prepare if self._labels else [])
            worked = True
        return {
            PREFIX + label: np.where(worked, sources[name], np.nan) for name, label in self._labels.items()
        }

    def require_same(self, on_examples: Values, on_states: Values) -> None:
        """Refuse a function that no longer gives these values. The simulation must hold the stored states."""
        simulation, live = self._layout, self._layout.slots.live

        def at_states(name: str) -> np.ndarray:
            return lanes_first(self.on_states()[PREFIX + name])[live]

        checks = [
            (name, on_examples[PREFIX + name], evaluate)
            for name, evaluate in simulation.system.functions.on_examples.items()
            if PREFIX + name in on_examples
        ] + [
            (name, lanes_first(on_states[PREFIX + name])[live], functools.partial(at_states, name))
            for name in self._labels.values()
            if PREFIX + name in on_states
        ]
        for name, stored, evaluate in checks:
            typical = max(_typical(stored), _typical(self.on_examples.get(PREFIX + name, stored)))
            _require_close(name, stored, evaluate, ROUNDING * np.abs(stored) + NOISE * typical)
