"""Check a card against the emulator, time it, and rewrite the GPU table of docs/performance.md.

    python -m benchmarks.gpu [--device cuda:1] [--seconds 10]

With FASTMH_EMULATE_CUDA=1 it only rehearses, on small jobs, and writes nothing.
"""

import argparse
import importlib.util
import math
import os
import time
import warnings
from unittest import mock

import numpy as np

import fastmh
from benchmarks.tables import figure, rewrite
from fastmh import lattices, models, moves
from tests.cases.functions import wells
from tests.gpu.rows import ROWS
from tests.harness import assert_case_agrees, assert_same_bits

SWEEP = moves.SingleSite()


def check_rows(device):
    for case in ROWS:
        cold = case.temperature
        ladder = {"temperature": fastmh.Tempering([cold, 1.01 * cold]), "acceptance": "barker", "draws": 200}
        assert_case_agrees(case, case.sample(device=device), cold)
        for settings in ({"draws": 200}, ladder):
            on_card = case.sample(device=device, **settings)
            with mock.patch.dict(os.environ, FASTMH_EMULATE_CUDA="1"):
                assert_same_bits(on_card, case.sample(**settings))
        print(f"{case.name}: exact values, and the emulator's bits", flush=True)


def sampled(target, start, chains, steps, device, thin=None, **settings):
    """It returns the result, whose chains are fastmh's default ones on the CPU."""
    thin = min(steps, thin or max(1, steps // 4))
    return fastmh.sample(
        target, start, draws=steps // thin, thin=thin, chains=None if device == "cpu" else chains,
        keep_states=False, device=device, rng=1, **{"warmup": 0, **settings},
    )  # fmt: skip


def walk(size, chains):
    move = moves.RandomWalk(0.8 / math.sqrt(size))
    return lambda *run: sampled(wells, np.zeros(size), chains, *run, move=move).info["proposals"]


def leapfrog(chains):
    def run(steps, device):
        info = sampled(wells, np.zeros(10), chains, steps, device, move=moves.Hamiltonian(), warmup=200).info
        # Trajectories in warm-up are left out of the count, though not out of the time.
        return info["proposals"] * (1 - 200 / info["steps"]) * info["moves"][0]["leapfrog_steps"][0]

    return run


def sweeps(model, chains, temperature, thin=None):
    return lambda *run: sampled(model, None, chains, *run, thin, temperature=temperature, move=SWEEP).info[
        "proposals"
    ]


def annealing(model, chains):
    def run(steps, device):
        found = fastmh.anneal(
            model, steps=steps, chains=None if device == "cpu" else chains, device=device, rng=1
        )
        return len(found.energy) * steps * model.size

    return run


def blackjax_steps(size, chains, leapfrog_steps=0):
    import blackjax
    import jax

    jax.config.update("jax_enable_x64", True)

    def log_density(x):
        return -jax.numpy.sum((x**2 - 1) ** 2) - 0.5 * jax.numpy.sum(jax.numpy.diff(x) ** 2)

    ones = jax.numpy.ones(size)
    algorithm = (
        blackjax.hmc(log_density, 0.2, ones, leapfrog_steps)
        if leapfrog_steps
        else blackjax.additive_step_random_walk.normal_random_walk(log_density, 0.8 / math.sqrt(size) * ones)
    )

    def step(index, states):
        return jax.vmap(algorithm.step)(jax.random.split(jax.random.key(index), chains), states)[0]

    advance = jax.jit(lambda states, steps: jax.lax.fori_loop(0, steps, step, states))

    def run(steps):
        jax.block_until_ready(advance(jax.vmap(algorithm.init)(jax.numpy.zeros((chains, size))), steps))
        return steps * chains * max(1, leapfrog_steps)

    return run


def jobs(shrink):
    """The name, the goal per nanosecond, the run, and BlackJAX's arguments. `shrink` divides each side."""
    rng, chains = np.random.default_rng(1), 2**19 // shrink**2
    for size, goal in ((2, 240), (10, 100), (100, 5.5)):
        yield f"Walk, d = {size}", goal, walk(size, chains), (size, chains)
    yield "Leapfrog steps, d = 10", 30, leapfrog(chains), (10, chains, 10)
    huge, small, cube = lattices.square(2**16 // shrink), lattices.square(32), lattices.cubic(8)
    yield (
        "Ising, one lattice of 65536², measured every 100 sweeps",
        3500,
        sweeps(models.Ising(huge), 1, 2.0, 100),
        None,
    )
    yield "Ising, many of 32²", 2000, sweeps(models.Ising(small), chains, 2.0), None
    yield (
        "±J glasses, many of 8³",
        2000,
        sweeps(models.Ising(cube, J=rng.choice([-1, 1], cube.n_bonds)), chains, 1.5),
        None,
    )
    plane = lattices.square(2**10 // shrink)
    own = models.Spins(plane, "angle", bond=lambda a, b: -np.cos(a - b))
    for name, model in (
        ("XY", models.XY(plane)),
        ("Heisenberg", models.Heisenberg(plane)),
        ("XY as Spins", own),
    ):
        yield f"{name}, 16 of 1024²", 45, sweeps(model, 16, 1.0), None
    graph = lattices.graph(cube.bonds)
    yield (
        "Annealing a sparse ±J graph of 512 nodes",
        100,
        annealing(models.Ising(graph, J=rng.choice([-1, 1], graph.n_bonds)), chains),
        None,
    )


def per_nanosecond(run, seconds, *arguments):
    """Of the second call that takes at least half as long as this. The first may have had to compile."""
    steps, long_calls = 4, 0
    while long_calls < 2:
        started = time.perf_counter()
        work, taken = run(steps, *arguments), time.perf_counter() - started
        long_calls = long_calls + 1 if taken > seconds / 2 else 0
        steps = steps if long_calls else int(steps * min(10, seconds / taken))
    return work / taken / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=10.0, help="for each timed call on the card")
    parser.add_argument("--skip-rows", action="store_true", help="leave out the check, and so write nothing")
    given = parser.parse_args()
    warnings.simplefilter("ignore", fastmh.ConvergenceWarning)
    # JAX would otherwise take most of the card's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    card = fastmh.sample(wells, np.zeros(2), chains=2, draws=1, warmup=0, device=given.device).info["device"]
    if not given.skip_rows:
        check_rows(given.device)
    has_peer = bool(importlib.util.find_spec("blackjax"))
    peer = (
        f"BlackJAX on the {importlib.import_module('jax').default_backend().upper()}"
        if has_peer
        else "BlackJAX"
    )
    lines = [f"| Per nanosecond | {card} | Goal | {os.cpu_count()} cores | {peer} |", "|---|--:|--:|--:|--:|"]
    for name, goal, run, arguments in jobs(shrink=64 if card == "emulated" else 1):
        ours, cpu = (
            per_nanosecond(run, given.seconds, given.device),
            per_nanosecond(run, given.seconds / 3, "cpu"),
        )
        theirs = (
            has_peer and arguments and figure(per_nanosecond(blackjax_steps(*arguments), given.seconds / 3))
        )
        aim = figure(goal) + " **missed**" * (ours < goal)
        lines.append(f"| {name} | {figure(ours)} | {aim} | {figure(cpu)} | {theirs or ''} |")
        print(lines[-1], flush=True)
    if card != "emulated" and not given.skip_rows:
        rewrite({"gpu": "\n".join(lines) + "\n"})


if __name__ == "__main__":
    main()
