"""Telling by its values that a function has changed since a store was written.

A fingerprint may not see data inside another library's table or a cache. So a checkpoint also holds
what each function gives on fixed examples, and on the chains' states.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping

import numpy as np

from fastmh.compiler.fingerprint import fingerprint
from fastmh.compiler.user import UserFunction
from fastmh.core.fields import lanes_first
from fastmh.core.functions import NEGLIGIBLE_ENERGY
from fastmh.run.recorder import Recorder
from fastmh.run.simulation import Simulation

PREFIX = "values/"
# Another CPU or library may round a value differently: by a fraction of itself, and of a typical value.
ROUNDING, NOISE = 1e-6, 1e-9
# A large constant must not hide a change, so rounding explains at most this fraction of the values' spread.
OF_SPREAD = 0.01
# A noisy function whose values are few may agree with itself by chance, but not this often.
REPEATS = 64
# A running energy drifts by up to this fraction when the user's data is in single precision.
DRIFT = 1e-4

Values = Mapping[str, np.ndarray]


def _typical(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


def _require_close(
    name: str, stored: np.ndarray, evaluate: Callable[[], np.ndarray], slack: np.ndarray, repeats: int = 1
) -> None:
    found = evaluate()
    if found.shape != stored.shape:
        raise ValueError(f"{name} has changed since the earlier draws were made: its value has another shape")
    with np.errstate(invalid="ignore"):
        changed = ~(np.abs(found - stored) <= slack) & (np.isfinite(found) | np.isfinite(stored))
    # A noisy function does not even agree with itself.
    if changed.any() and all(np.array_equal(found, evaluate(), equal_nan=True) for _ in range(repeats)):
        raise ValueError(
            f"{name} has changed since the earlier draws were made: where it gave {stored[changed][0]:.9g}, "
            f"it now gives {found[changed][0]:.9g}. Restore its data, or start another run"
        )


def _energy_slack(simulation: Simulation, energies: np.ndarray) -> np.ndarray:
    beta = np.asarray(simulation.system.beta)[simulation.slots.shown]
    return DRIFT * np.abs(energies) + NEGLIGIBLE_ENERGY / beta


def require_same_energies(simulation: Simulation, at_draw: bool) -> None:
    """Refuse a target that no longer gives the energies which were restored with the states."""
    system, live = simulation.system, simulation.slots.shown
    if (recounted := system.recounted) and (system.keeps_energy or at_draw):
        energies = np.asarray(system.energy)[live]
        _require_close("target", energies, lambda: recounted()[live], _energy_slack(simulation, energies))


class FunctionValues:
    """`recorder` measures the energy and the user's `observables`. Without one, there is only the energy."""

    def __init__(
        self, simulation: Simulation, recorder: Recorder | None = None, observables: Collection[str] = ()
    ) -> None:
        system, self._simulation = simulation.system, simulation
        self._prepare = recorder.prepare if recorder and observables else system.update_energy
        self._sources = recorder.sources if recorder else system.outputs
        # For each recorded quantity that a function decides, the name of that function.
        self.labels = {"energy": "target"} | {name: f"observables[{name!r}]" for name in observables}
        # Values are known by their examples too, since another build may choose others.
        users = {user.name: user for user in system.functions.all if isinstance(user, UserFunction)}
        self._repeats = REPEATS if any(user.capture.random for user in users.values()) else 1
        self._keys = {
            name: f"{PREFIX}{name} on {fingerprint(users[name]._examples if name in users else None)[:16]}"
            for name in system.functions.on_examples
        }
        self.on_examples = {key: system.functions.on_examples[name]() for name, key in self._keys.items()}

    def on_states(self) -> dict[str, np.ndarray]:
        """What a draw would record now, as (block, ..., lane). It is NaN if a function fails."""
        worked = False
        # No draw is due, so a state of the warm-up that an observable refuses must not end the run.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            self._simulation.system.run(self._prepare)
            worked = True
        return {
            PREFIX + label: np.where(worked, self._sources[name], np.nan)
            for name, label in self.labels.items()
        }

    def _slack(self, label: str, stored: np.ndarray) -> np.ndarray:
        typical = max(_typical(stored), _typical(self.on_examples.get(self._keys.get(label, ""), stored)))
        rounding, finite = ROUNDING * np.abs(stored), stored[np.isfinite(stored)]
        spread = np.ptp(finite) if finite.size else 0.0
        # Single precision, which may hide in another library's object, rounds by more than that.
        with np.errstate(over="ignore"):
            single = self._simulation.system.functions.has_float32 or np.all(finite == finite.astype("f4"))
        return (rounding if single else np.minimum(rounding, OF_SPREAD * spread)) + NOISE * typical

    def _at(self, label: str, chosen: np.ndarray) -> np.ndarray:
        return lanes_first(self.on_states()[PREFIX + label])[chosen]

    def require_same(self, on_examples: Values, on_states: Values) -> None:
        """Refuse a function that no longer gives these values. The simulation must hold the stored states."""
        functions, live = self._simulation.system.functions, self._simulation.slots.shown
        for name, key in self._keys.items():
            if key in on_examples:
                _require_close(
                    name,
                    on_examples[key],
                    functions.on_examples[name],
                    self._slack(name, on_examples[key]),
                    self._repeats,
                )
        for label in self.labels.values():
            if PREFIX + label in on_states:
                stored = lanes_first(on_states[PREFIX + label])[live]
                _require_close(
                    label,
                    stored,
                    functools.partial(self._at, label, live),
                    self._slack(label, stored),
                    self._repeats,
                )

    def require_recorded(self, recorded: Values) -> None:
        """The same, for quantities that another build has recorded, each (temperature, chain, ...)."""
        slots = self._simulation.slots
        for name, values in recorded.items():
            label, share = self.labels[name], slots.chains // values.shape[1]  # a pair has one value
            chosen = slots.shown & (slots.chain % share == 0)
            stored = np.asarray(values, float)[slots.temperature[chosen], slots.chain[chosen] // share]
            slack = (
                _energy_slack(self._simulation, stored) if name == "energy" else self._slack(label, stored)
            )
            _require_close(label, stored, functools.partial(self._at, label, chosen), slack, self._repeats)
