"""Real ranks give the bits of one process, and fail together."""

import os
import pickle
import re
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import cloudpickle
import joblib
import numpy as np
import pytest

import fastmh
from tests.cases import CASES
from tests.harness import assert_same_bits
from tests.processes import environment
from tests.run import mpi_program

MPIEXEC = (
    os.environ.get("FASTMH_TEST_MPIEXEC")
    or shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    or shutil.which("mpiexec")
)
needs_mpi = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and mpiexec")


def launch(ranks, job, folder, **variables):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, mpi_program.__file__, job, str(folder)]
    # The launcher's own limit ends the ranks of a job that hangs, which killing the launcher would not.
    variables = environment(MPIEXEC_TIMEOUT=os.environ.get("MPIEXEC_TIMEOUT", 240), **variables)
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def on_ranks(ranks, job, folder):
    done = launch(ranks, job, folder)
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "found").read_bytes())


@needs_mpi
def test_the_same_bits_on_any_number_of_ranks(tmp_path_factory):
    alone = mpi_program.everything(tmp_path_factory.mktemp("alone"))
    for ranks in (1, 2, 3):
        found = on_ranks(ranks, "everything", tmp_path_factory.mktemp("ranks"))
        assert [
            index for index, (ours, theirs) in enumerate(zip(alone, found, strict=True)) if ours != theirs
        ] == []


@needs_mpi
def test_ranks_with_a_gpu_each_give_the_bits_of_one(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FASTMH_EMULATE_CUDA", "1")
    alone = mpi_program.on_gpu(tmp_path_factory.mktemp("alone"))
    found = on_ranks(2, "on_gpu", tmp_path_factory.mktemp("ranks"))
    assert [ours == theirs for ours, theirs in zip(alone, found, strict=True)] == [True] * 5


@needs_mpi
def test_trouble_on_one_rank_ends_all(tmp_path):
    assert on_ranks(2, "failures", tmp_path) == [["EnergyError", "EnergyError", "stopped", "Interrupted"]] * 2
    assert fastmh.load(tmp_path / "interrupted.zarr").energy.shape[1] > 0


@needs_mpi
def test_an_exception_at_any_line_of_any_rank_is_raised_on_all(tmp_path):
    """FASTMH_TEST_STRIDE=1 tries every line that calls a function."""
    found = on_ranks(3, "injected", tmp_path)
    assert sum(failed for _, failed, _ in found) > 30
    assert [place for place, failed, raised in found if raised != [failed] * 3] == []


@needs_mpi
def test_ranks_that_differ_end_alike(tmp_path):
    expected = {
        "bad": "ValueError: draws=-1",
        "bad steps": "ValueError: steps=0",
        "bad seed": "ValueError: rng=",
        "huge": "ValueError: chains=.*memory",
        "allowed": "returned",
        "rank in a function": "returned",
        "SystemExit": "SystemExit: 3",
        "KeyboardInterrupt": "Interrupted",
        "Local": ".*unpicklable",
        "warning": "ConvergenceWarning",
        "share": "ValueError: .*draws=.*memory",
    }
    if sys.platform == "linux":
        expected["unshared"] = "ValueError: store .* not every MPI rank sees"
    for name in ("draws", "chains", "temperature", "args", "store", "steps", "target"):
        expected[name] = f"ValueError: rank . and rank 0 differ in .*{name}"
    for ends in on_ranks(3, "differences", tmp_path):
        assert {name: ends[name] for name in expected if not re.match(expected[name], ends[name])} == {}


@needs_mpi
@pytest.mark.parametrize(("ranks", "handled"), [("1", False), ("012", False), ("2", True)])
def test_sigterm_on_any_rank_saves_the_run(ranks, handled, tmp_path):
    done = launch(3, "terminated", tmp_path, RANKS=ranks, HANDLED=handled)
    assert (done.returncode == 0) == handled, done.stderr
    stored = fastmh.load(tmp_path / "long.zarr")
    draws = stored.energy.shape[1]
    assert draws > 0
    assert [each.read_text() for each in tmp_path.glob("handled*")] == [str(draws)] * 3 * handled
    settings = {**mpi_program.LONG, "draws": draws + 3, "chains": 16, "warmup": 0}
    assert_same_bits(fastmh.sample(**settings, store=tmp_path / "long.zarr"), fastmh.sample(**settings))


@needs_mpi
def test_an_exchange_that_breaks_off_ends_the_job(tmp_path):
    done = launch(2, "broken_exchange", tmp_path)
    assert done.returncode == 1, done.stderr


@needs_mpi
def test_sub_communicators_without_a_seed(tmp_path):
    first, second, third = on_ranks(3, "unseeded_halves", tmp_path)
    assert third is None
    assert first[0] != second[0]
    assert first[1] == mpi_program.bits(fastmh.sample(mpi_program.wells, [0, 0], draws=20, rng=first[0]))


@needs_mpi
def test_a_killed_rank_resumes_on_another_count(tmp_path):
    assert launch(2, "killed", tmp_path).returncode != 0
    draws, found = on_ranks(3, "resumed", tmp_path)
    assert found == mpi_program.bits(fastmh.sample(**{**mpi_program.LONG, "draws": draws}, warmup=1000))


def test_models_moves_and_results_pickle():
    for case in CASES:
        call = case.call()
        copied = pickle.loads(cloudpickle.dumps(call))
        first, second = (
            fastmh.sample(**each, temperature=case.temperature, draws=5, warmup=5, rng=1)
            for each in (call, copied)
        )
        assert_same_bits(pickle.loads(pickle.dumps(first)), second)


def disorder_sample(seed):
    disorder, chains = seed.spawn(2)
    lattice = fastmh.lattices.square(4)
    couplings = np.random.default_rng(disorder).normal(size=len(lattice.bonds))
    return fastmh.sample(fastmh.models.Ising(lattice, couplings), draws=100, threads=1, rng=chains)


def test_a_task_farm():
    def seeds():
        return np.random.SeedSequence(1).spawn(6)

    serial = [disorder_sample(seed) for seed in seeds()]
    with ProcessPoolExecutor(2) as pool:
        farmed = list(pool.map(disorder_sample, seeds()))
    closures = joblib.Parallel(2)(
        joblib.delayed(lambda seed: disorder_sample(seed))(seed) for seed in seeds()
    )
    for results in zip(serial, farmed, closures, strict=True):
        assert_same_bits(results[0], results[1])
        assert_same_bits(results[0], results[2])
    assert len({result.energy.tobytes() for result in serial}) == 6
