"""Score many targets, each in one process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.calibration.scoring import Score, run_fastmh
from benchmarks.calibration.targets import TARGETS


def score_fastmh(name, seeds, **options):
    return {"fastmh": Score([run_fastmh(TARGETS[name], seed, **options) for seed in seeds])}


def score_peers(name, seeds):
    from benchmarks.calibration.peers import PEERS, suits

    target = TARGETS[name]
    return {peer: Score(run(target, seeds)) for peer, run in PEERS.items() if suits(target)}


def scored(score, names, jobs):
    """Each target's scores by sampler, in order."""
    if jobs == 1:
        yield from map(score, names)
        return
    # A fork would copy the locks of BLAS's threads.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(score, names)
