"""One run under MPI: prints its proposals and seconds, then what the last rank sent and received.

mpiexec -n 2 python -m benchmarks.on_ranks
"""

import collections
import pickle
import time

import numpy as np
from mpi4py import MPI

import fastmh
from benchmarks.cases.functions import wells
from fastmh.run.mpi import MpiRanks

calls, sizes = collections.Counter(), collections.Counter()


def count(name):
    real = getattr(MpiRanks, name)

    def counted(self, value):
        answer = real(self, value)
        calls[name] += 1
        sizes[name] += (
            8 * len(value) if name == "greatest" else len(pickle.dumps(value if name == "gather" else answer))
        )
        return answer

    setattr(MpiRanks, name, counted)


def run(thin):
    move = fastmh.moves.RandomWalk()
    return fastmh.sample(
        wells, np.zeros(10), move=move, draws=1000, thin=thin, threads=1, comm=MPI.COMM_WORLD, rng=1
    )


run(1)
for name in ("greatest", "gather", "broadcast"):
    count(name)
MPI.COMM_WORLD.Barrier()
started = time.perf_counter()
result = run(30_000)
seconds = time.perf_counter() - started
traffic = MPI.COMM_WORLD.gather({name: (calls[name], sizes[name]) for name in calls})
if result is not None:
    print(result.info["proposals"], seconds)
    for name, (number, size) in traffic[-1].items():
        print(f"{name}: {number} calls, {size} bytes")
