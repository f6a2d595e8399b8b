"""What each rank runs for test_mpi.py: `mpi_program.py JOB DIRECTORY`."""

import contextlib
import inspect
import itertools
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import fastmh
from fastmh.arguments.comm import ranks_of
from fastmh.run.progress import Progress
from fastmh.store import checkpoint
from tests.cases import MODULES
from tests.cases.functions import wells
from tests.run.test_continuing import another_build, out_of_time_at

# One case of each family, in every mode.
FAMILIES = [module.CASES[0] for module in MODULES]
LONG = {"target": wells, "start": np.zeros(6), "draws": 400, "thin": 500, "chains": 24, "rng": 1}


def runs():
    yield lambda **extra: fastmh.sample(
        lambda x: wells(x), np.zeros(5), chains=20, min_ess=5000, rng=1, **extra
    )
    yield lambda **extra: fastmh.sample(wells, [0, 0], chains=1, draws=50, rng=1, **extra)
    yield lambda **extra: fastmh.sample(
        wells,
        [0, 0],
        chains=6,
        temperature=[1, 2, 3],
        draws=50,
        pair_observables={"q": np.dot},
        rng=1,
        **extra,
    )
    # Scouts give this one a ladder, which has work for more ranks than its first two blocks had.
    yield lambda **extra: fastmh.sample(wells, [1, 1], temperature=0.05, draws=50, rng=1, **extra)
    for case in FAMILIES:
        cold = case.temperature
        for temperature in (cold, [cold, 1.2 * cold], fastmh.Tempering.between(cold, 1.5 * cold, 3)):
            settings = {"temperature": temperature, "chains": 20, "draws": 30, "warmup": 100}
            yield lambda case=case, settings=settings, **extra: case.sample(**settings, **extra)


def bits(result):
    return result and [np.asarray(each).tobytes() for each in (result.energy, result.final)]


def everything(folder, **extra):
    found = [bits(run(**extra)) for run in runs()]
    found += [
        bits(run(store=folder / f"{index}.zarr", **extra)) for index, run in enumerate(runs()) if index < 6
    ]
    for case in FAMILIES:
        call = {name: value for name, value in case.call().items() if "observables" not in name}
        found.append(bits(fastmh.anneal(**{**call, "chains": 20}, steps=50, rng=1, **extra)))
    return found + stopped_and_resumed(folder, **extra)


def on_gpu(folder, **extra):
    lattice = {"target": fastmh.models.Ising(fastmh.lattices.square((130, 141))), "chains": 5}
    walk, extra = (
        {"target": wells, "start": np.zeros(3), "chains": 1030},
        {"device": "cuda", "rng": 1, **extra},
    )
    ladder = {"temperature": fastmh.Tempering([2.0, 2.001, 2.002]), "draws": 20, "warmup": 70}
    found = [fastmh.sample(**walk, min_ess=5000, store=folder / "walk.zarr", **extra)]
    for call in (walk, lattice):
        found += [fastmh.sample(**call, **ladder, **extra), fastmh.anneal(**call, steps=20, **extra)]
    return [bits(each) for each in found]


def stopped_and_resumed(folder, **extra):
    """Annealings, and stores of another build, whose chunks hold the chains of several ranks."""
    found = []
    for build in (checkpoint.BUILD, "another"):
        settings = {"chains": 24, "steps": 60, "store": folder / f"annealed {len(found)}", "rng": 1, **extra}
        with another_build(build), out_of_time_at(20):
            fastmh.anneal(wells, np.zeros(2), **settings)
        found.append(bits(fastmh.anneal(wells, np.zeros(2), **settings)))
    for length in ({"draws": 60}, {"min_ess": 3000}):
        settings = {
            "chains": 24,
            "warmup": 40,
            "store": folder / f"handed over {len(found)}",
            "rng": 1,
            **length,
        }
        with another_build(), out_of_time_at(70), pytest.MonkeyPatch.context() as patch:
            patch.setattr(fastmh.store.Column, "chunk", lambda self: [1, self.chains, 16])
            if "comm" not in extra or extra["comm"].rank == 0:
                fastmh.sample(wells, np.zeros(2), **settings)
        with out_of_time_at(10):
            fastmh.sample(wells, np.zeros(2), **settings, **extra)
        result = fastmh.sample(wells, np.zeros(2), **settings, **extra)
        found.append(result and [*bits(result), result.acceptance_rate.tobytes()])
    return found


def failures(folder, comm):
    """How each kind of trouble, on the last rank alone, ends on this one."""
    last, ends = comm.rank == comm.size - 1, []

    def attempt(**settings):
        try:
            result = fastmh.sample(**{**LONG, "thin": 10**6, "warmup": 0, "comm": comm, **settings})
            ends.append("stopped" if result is None or not result.finished else "finished")
        except (ValueError, KeyboardInterrupt) as error:
            ends.append(type(error).__name__)

    starts = np.repeat([0.0, 100.0], [23, 1])
    attempt(
        target=lambda x: np.nan if x > 101 else np.sin(x) + (abs(x - 50) - 50) ** 2,
        start=None,
        starts=starts,
        move=fastmh.moves.RandomWalk(1),
    )
    attempt(start=np.full(6, np.nan if last else 0))
    attempt(max_seconds=0.3 if last else None)
    if last:
        Progress.show = lambda _, phase, step, *rest: step > 10**4 and signal.raise_signal(signal.SIGINT)
    attempt(store=folder / "interrupted.zarr", thin=10**4, draws=10**6)
    return comm.gather(ends)


class Injected(BaseException):
    """Not an Exception, since the run rightly passes over some of those from users' functions."""


def calls_made(run, failing=None):
    """The places in the driver that call a function while `run` runs. The call from `failing` raises."""
    package, places = Path(fastmh.__file__).parent, {}
    files = {
        *package.glob("run/*.py"),
        *(package / name for name in ("sampling.py", "annealing.py", "arguments/call.py")),
    }
    # An exception cannot be made to come from within an exchange, or from the code that cleans up.
    files = {str(each) for each in files if each.stem not in ("ranks", "mpi")}

    def trace(frame, event, argument):
        code, caller = frame.f_code, frame.f_back
        cleans = code.co_flags & inspect.CO_GENERATOR or code.co_name in ("__exit__", "__del__", "<lambda>")
        joins = code.co_name in ("ranks_of", "helper", "__enter__")
        if caller.f_code.co_filename in files and not (cleans or joins):
            place = (caller.f_code.co_filename, caller.f_lineno)
            places[place] = None
            if place == failing:
                places["failed"] = None
                raise Injected

    sys.settrace(trace)
    try:
        run()
    except (Injected, ValueError):
        # A leader that fails closes its store, which another rank may notice before it hears why.
        places["raised"] = None
    finally:
        sys.settrace(None)
    return list(places)


def injected(folder, comm):
    """By place: whether the victim failed there, and which ranks raised. Rank 2 is idle."""
    stride, numbers = int(os.environ.get("FASTMH_TEST_STRIDE", 16)), itertools.count()
    call = {"target": wells, "start": np.zeros(2), "chains": 16, "rng": 1, "comm": comm, "threads": 1}
    runs = [
        lambda: fastmh.sample(**call, draws=5, warmup=20, store=folder / f"{next(numbers)}"),
        lambda: fastmh.sample(**call, min_ess=10, warmup=20, max_seconds=100),
        lambda: fastmh.anneal(**call, steps=20, store=folder / f"{next(numbers)}"),
    ]
    found, tried = [], set()
    for run, victim in itertools.product(runs, range(comm.size)):
        run()
        places = comm.bcast(calls_made(run), victim)
        for place in [each for each in places if (each, victim) not in tried][victim % stride :: stride]:
            ends = comm.allgather(calls_made(run, place if comm.rank == victim else None))
            found.append((place, "failed" in ends[victim], ["raised" in each for each in ends]))
        tried |= {(place, victim) for place in places}
    return found


def shifted(x, centre):
    return np.sum((x - centre) ** 2)


def differences(folder, comm):
    """How each rank ends when the last alone is given something else, or does something else."""
    last, ends = comm.rank == comm.size - 1, {}
    call = {"target": shifted, "start": np.zeros(2), "args": (0.0,), "chains": 16, "rng": 1, "comm": comm}

    def attempt(label, function=fastmh.sample, everywhere=None, **changes):
        length = {"draws": 20, "warmup": 20} if function is fastmh.sample else {"steps": 20}
        try:
            function(**{**call, **length, **(everywhere or {}), **(changes if last else {})})
            ends[label] = "returned"
        except BaseException as error:
            ends[label] = f"{type(error).__name__}: {error}"

    def in_python(centre=0.0, error=None):
        calls, name = [], f"rank {comm.rank}"

        def energy(x, _):
            calls.append(name)
            if error and len(calls) > 200:
                raise error
            return shifted(x, centre)

        return energy

    class Local(Exception):
        pass

    attempt("bad", draws=-1)
    attempt("bad steps", fastmh.anneal, steps=0)
    attempt("bad seed", fastmh.anneal, rng="seed")
    attempt("huge", chains=10**15)
    for name, value in {"draws": 21, "chains": 24, "temperature": 2, "args": (1.0,), "store": folder}.items():
        attempt(name, **{name: value})
    attempt("steps", fastmh.anneal, steps=21)
    attempt("allowed", rng=2, threads=1, max_seconds=100, progress=False)
    attempt("rank in a function", everywhere={"target": in_python()})
    attempt("target", everywhere={"target": in_python(centre=float(last))})
    for error in (SystemExit(3), KeyboardInterrupt(), Local("unpicklable")):
        attempt(type(error).__name__, everywhere={"target": in_python(error=comm.rank == 1 and error)})
    if Path("/proc/self/cwd").exists():
        # The same path leads each rank to a folder of its own, as a node's own disk would.
        (folder / f"node {comm.rank}").mkdir()
        with contextlib.chdir(folder / f"node {comm.rank}"):
            attempt("unshared", everywhere={"store": "/proc/self/cwd/run"})
    with warnings.catch_warnings():
        warnings.simplefilter("error", fastmh.ConvergenceWarning)
        attempt("warning")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fastmh.memory, "shared_memory", lambda: {"machine": 2**31})
        # Each of two ranks wants 1.2 GB.
        attempt("share", everywhere={"draws": 6 * 10**6})
    return comm.gather(ends)


def terminated(folder, comm):
    """SIGTERM comes to the ranks that are named, in a run with no other checkpoint. Rank 2 is idle."""

    def terminate():
        while not (folder / "drawing").exists():
            time.sleep(0.005)
        os.kill(os.getpid(), signal.SIGTERM)

    def handler(*_):
        draws = comm.allgather(fastmh.load(folder / "long.zarr").energy.shape[1])
        (folder / f"handled {comm.rank}").write_text(str(min(draws)))
        sys.exit(0)

    if os.environ["HANDLED"] == "True":
        signal.signal(signal.SIGTERM, handler)
    fastmh.run.checkpoints.SHORTEST_GAP = 1e9
    Progress.show = lambda _, phase, step, *rest: step > LONG["thin"] and (folder / "drawing").touch()
    if str(comm.rank) in os.environ["RANKS"]:
        threading.Thread(target=terminate, daemon=True).start()
    fastmh.sample(**{**LONG, "draws": 10**9, "chains": 16}, warmup=0, store=folder / "long.zarr", comm=comm)


def broken_exchange(folder, comm):
    class Unsendable:
        def __reduce__(self):
            raise MemoryError

    with contextlib.suppress(MemoryError), ranks_of(comm) as ranks:
        ranks.gather(Unsendable() if comm.rank else None)


def unseeded_halves(folder, comm):
    half = comm.Split(comm.rank % 2)
    result = fastmh.sample(wells, [0, 0], draws=20, comm=half)
    return comm.gather(result and (result.seed, bits(result)))


def killed(folder, comm):
    def die():
        while not (folder / "long.zarr").exists() or not fastmh.store.read(folder / "long.zarr").checkpoint:
            time.sleep(0.01)
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGKILL)

    fastmh.run.checkpoints.SHORTEST_GAP = fastmh.run.checkpoints.COST_FACTOR = 0
    if comm.rank == 1:
        threading.Thread(target=die).start()
    fastmh.sample(**{**LONG, "draws": 10**6}, warmup=1000, store=folder / "long.zarr", comm=comm)


def resumed(folder, comm):
    draws = comm.bcast(fastmh.load(folder / "long.zarr").energy.shape[1]) + 10
    return draws, bits(fastmh.sample(**{**LONG, "draws": draws}, store=folder / "long.zarr", comm=comm))


if __name__ == "__main__":
    from mpi4py import MPI

    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    folder = Path(sys.argv[2])
    found = globals()[sys.argv[1]](folder, comm=MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        (folder / "found").write_bytes(pickle.dumps(found))
