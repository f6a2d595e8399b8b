"""What can run on a GPU, and how many chains fill one. Nothing here depends on which card it is."""

from fastmh import models
from fastmh.core.problem import Problem
from fastmh.core.slots import FEWEST_CHAINS

# An H200 is full with four times as many threads, and 2,048 give a tenth of its rate. More chains would make
# a default run no quicker, since each must warm up.
THREADS, FEWEST_THREADS = 2**16, 2**11
# Threads that have more operations in a step are fewer, which also bounds their memory.
OPERATIONS = 2**26
# The steps of a function are quicker than a launch, so swaps are made this many times less often.
SWAP_SPACING = 4


def require_runs_on_gpu(problem: Problem) -> None:
    if isinstance(problem.target, models.Finite | models.Particles):
        raise ValueError(
            f"{type(problem.target).__name__} cannot run on a GPU, which takes functions and spin models; "
            'use device="cpu"'
        )
    for move in problem.moves or ():
        if not move.runs_on_gpu:
            raise ValueError(
                f"move={move.name}() cannot run on a GPU, which has RandomWalk, SingleSite, Hamiltonian, "
                'Langevin and Overrelax; use one of those, or device="cpu"'
            )


def chains_on_gpu(problem: Problem, lanes: int, parts: int, cost: float) -> int:
    """The user's chains, or an even number that fills the card. A block's step takes `cost` operations."""
    threads = min(THREADS, max(FEWEST_THREADS, int(OPERATIONS * parts / cost)))
    slots = threads * lanes // parts
    return problem.chains or max(FEWEST_CHAINS, slots // len(problem.temperatures) // 2 * 2)
