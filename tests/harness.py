"""The checks that every model and move goes through."""

import dataclasses
from collections.abc import Callable

import numpy as np

import fastmh

# A right sampler strays further than this in about one check in 150,000.
SIGMAS = 4.5


@dataclasses.dataclass
class Case:
    """A small run with known answers.

    `call()` gives the arguments of `sample` apart from the temperature, the length and the seed.
    `exact(T)` gives values for names that `Result.estimate` takes, at `temperature` and up to twice that.
    `cap` bounds each standard error after `draws` draws, as a fraction of max(1, |exact value|).
    """

    name: str
    call: Callable[[], dict]
    exact: Callable[[float], dict]
    temperature: float = 1.0
    draws: int = 20_000
    cap: float = 0.02

    def sample(self, **overrides):
        defaults = {"temperature": self.temperature, "draws": self.draws, "rng": 1}
        return fastmh.sample(**{**defaults, **self.call(), **overrides})


def assert_agrees(estimate, exact, cap=0.02, exact_error=0.0):
    """Within SIGMAS errors of the exact value, with an error small enough to mean something."""
    value, error = np.broadcast_arrays(estimate.value, estimate.error)
    assert np.all(error <= cap * np.maximum(1, np.abs(exact))), (
        f"the error {error} is too large to test {exact}"
    )
    allowed = SIGMAS * np.hypot(error, exact_error) + 1e-12
    assert np.all(np.abs(value - exact) <= allowed), f"{value} +- {error} is not {exact}"


def assert_case_agrees(case, result, temperature):
    for name, exact in case.exact(temperature).items():
        assert_agrees(result.estimate(name), exact, case.cap)


def assert_invariant(call, starts, temperature):
    """One step from exact draws must move the chains, and leave their distribution as it was.

    It needs no warm-up and no estimate of autocorrelation, since the chains are independent.
    """
    options = {**call, "start": None, "starts": starts, "chains": None, "temperature": temperature}
    result = fastmh.sample(**options, draws=1, warmup=0, rng=1)
    before = np.array([start[0] if isinstance(start, tuple) else start for start in starts])
    energy = getattr(call["target"], "energy", call["target"])
    changes = [result.energy[:, 0] - [energy(state) for state in before]]
    before, after = (np.reshape(states, (len(starts), -1)).astype(float) for states in (before, result.final))
    assert np.any(before != after, axis=1).mean() > 0.05, "the step hardly moves"
    changes += [(after**power - before**power).sum(1) for power in (1, 2)]
    limits = SIGMAS * np.std(changes, axis=1) / np.sqrt(len(starts)) + 1e-12
    shifts = np.mean(changes, axis=1)
    assert np.all(np.abs(shifts) <= limits), f"the step shifts means by {shifts}, beyond {limits}"


def assert_same_bits(first, second):
    np.testing.assert_array_equal(np.asarray(first.energy), np.asarray(second.energy))
    np.testing.assert_array_equal(first.final, second.final)
    np.testing.assert_array_equal(first.acceptance_rate, second.acceptance_rate)
