"""The calls with which version 0.1.0 wrote the stores in tests/fixtures/format-1-kinds.zip.

Never change them, and never make the stores again. Beside each store is `<name>.npz`, with what 0.1.0 itself
read from it: every recorded quantity, `final`, `acceptance_rate`, `temperature` and `finished`.
"""

import numpy as np

import fastmh
from fastmh import lattices, models, moves


def wells(x):
    return np.sum((x**2 - 1) ** 2) + 0.5 * np.sum(np.diff(x) ** 2)


def first(x):
    return x[0]


def overlap(a, b):
    return a @ b


def soft(r):
    return 4 * (r**-12 - r**-6)


def hop(s, rng):
    s[rng.integers(2)] += 2 * rng.integers(2) - 1
    return s


def spring(s):
    return 0.1 * (s[0] ** 2 + s[1] ** 2)


SHORT = {"draws": 24, "warmup": 64, "chains": 4}
CALLS = {
    "packed_ising": lambda: {
        "target": models.Ising(lattices.square(16)),
        "temperature": 2.5,
        "move": moves.SingleSite(),
        "keep_states": 3,
        **SHORT,
    },
    "tuned_ladder": lambda: {
        "target": wells,
        "start": np.zeros(2),
        "temperature": fastmh.Tempering.between(0.3, 3, 4),
        "observables": {"x₀": first},
        "pair_observables": {"q": overlap},
        **SHORT,
        "warmup": 2000,
    },
    "particles": lambda: {
        "target": models.Particles(27, soft, 1.6, density=0.5),
        "temperature": 1.5,
        "keep_states": True,
        **SHORT,
    },
    "xy": lambda: {"target": models.XY(lattices.square(4)), "temperature": [0.8, 1.2], **SHORT},
    "finite": lambda: {"target": models.Finite([0.0, 1.0, np.inf, 0.3, 2.0]), **SHORT},
    "proposal": lambda: {"target": spring, "start": np.array([3, -2]), "move": moves.Proposal(hop), **SHORT},
    "hamiltonian": lambda: {"target": wells, "start": np.zeros(3), "move": moves.Hamiltonian(), **SHORT},
    "min_ess": lambda: {"target": wells, "start": np.zeros(2), "min_ess": 200, "chains": 4},
    # It was stopped in the middle of a round, so its checkpoint holds that round and the one before.
    "out_of_time": lambda: {"target": wells, "start": np.zeros(2), "min_ess": 2000, "chains": 4},
    # It got SIGKILL in a commit: its chunks and Zarr shapes are ahead of its checkpoint.
    "killed": lambda: {"target": wells, "start": np.zeros(2), **SHORT, "draws": 200, "thin": 5},
}


def sample(name, **changes):
    return fastmh.sample(**{**CALLS[name](), "rng": 7, **changes})
