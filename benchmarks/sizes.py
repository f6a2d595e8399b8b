"""Time and peak memory of large jobs, each in a process of its own: python -m benchmarks.sizes"""

import subprocess
import sys

PRELUDE = """
import resource, tempfile, time, warnings
import numpy as np
import fastmh
from fastmh import lattices, models, moves
from benchmarks.cases.functions import wells
warnings.simplefilter("ignore")
short = {{"draws": 2, "warmup": 0, "rng": 1}}
folder = tempfile.TemporaryDirectory()
started = time.perf_counter()
{job}
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"{{seconds:.1f}} s | {{peak / 1024:,.0f}} MB")
"""
WALK = "fastmh.sample(wells, np.zeros(10), move=moves.RandomWalk(0.25), warmup=0, rng=1, {})"
ISING = "fastmh.sample(models.Ising(lattices.square({})), temperature=2.3, chains=1, **short)"
FLUID = "fastmh.sample(models.LennardJones({}, density=0.82), chains=1, **short)"
GLASS = """
rng = np.random.default_rng(0)
first = np.arange(3 * {0}) % {0}
graph = lattices.graph(np.transpose([first, (first + rng.integers(1, {0}, first.size)) % {0}]))
fastmh.anneal(models.Ising(graph, rng.choice([-1, 1], 3 * {0})), steps=20, chains=16, rng=1)
"""
REGRESSION = """
rng = np.random.default_rng(0)
design, y = rng.normal(size=({0}, 80)), rng.integers(2, size={0})
fastmh.sample(lambda b: np.sum(np.logaddexp(0, design @ b) - y * (design @ b)) + b @ b, np.zeros(80), **short)
"""
JOBS = {
    "A small run": "fastmh.sample(wells, np.zeros(10), **short)",
    "1,343 MB of draws in memory": WALK.format("draws=10**6"),
    "Ten times that, to a store": WALK.format("draws=10**7, store=folder.name"),
    **{
        f"Wells, d = {size:,}": f"fastmh.sample(wells, np.zeros({size}), **short)"
        for size in (1000, 10**4, 10**5)
    },
    **{f"Regression, {size:,} × 80": REGRESSION.format(size) for size in (4000, 40_000, 400_000)},
    **{f"Ising, {side}²": ISING.format(side) for side in (16384, 65536)},
    **{f"Annealing {size:,} nodes": GLASS.format(size) for size in (10**5, 10**6)},
    **{f"Lennard-Jones, N = {size:,}": FLUID.format(size) for size in (10**5, 10**6)},
}

for name, job in JOBS.items():
    figures = subprocess.check_output([sys.executable, "-c", PRELUDE.format(job=job)], text=True)
    print(f"| {name} | {figures.strip()} |", flush=True)
