"""Sizes that cannot fit are refused, under each kind of limit."""

import subprocess
import sys

import numpy as np
import psutil
import pytest

import fastmh
from fastmh import exact, lattices, memory, models
from tests.cases.functions import wells
from tests.processes import environment

GB = 10**9
MOUNTS = {
    1: "40 36 0:36 {root} {point} rw,relatime shared:5 - cgroup cgroup rw,memory",
    2: "40 36 0:36 {root} {point} rw,nosuid - cgroup2 cgroup2 rw",
}


def write_group(folder, version, limit, used, cached=0):
    folder.mkdir(parents=True, exist_ok=True)
    if version == 1:
        files = {"limit_in_bytes": limit or 2**63 - 4096, "usage_in_bytes": used}
        files["stat"] = f"inactive_file 0\ntotal_inactive_file {cached // 2}\ntotal_active_file {cached // 2}"
    else:
        files = {"max": limit or "max", "current": used}
        files["stat"] = f"shmem {used - cached}\ninactive_file {cached // 2}\nactive_file {cached // 2}"
    for name, text in files.items():
        (folder / f"memory.{name}").write_text(f"{text}\n")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("root", ["/", "/slurm/job_7"], ids=["host", "container"])
def test_the_limit_of_a_slurm_job(version, root, tmp_path, monkeypatch):
    job, task = tmp_path / "slurm/job_7", "/slurm/job_7/step_0/task_1"
    write_group(job, version, limit=GB, used=9 * GB // 10, cached=GB // 5)
    write_group(job / "step_0", version, limit=2 * GB, used=GB // 2)
    write_group(job / "step_0/task_1", version, limit=None, used=GB // 4)
    (tmp_path / "cgroup").write_text(f"4:memory:{task}\n1:cpu:/\n0::/\n" if version == 1 else f"0::{task}\n")
    mount = MOUNTS[version].format(root=root, point=tmp_path / root[1:])
    (tmp_path / "mountinfo").write_text(f"27 1 8:1 / / rw - ext4 /dev/sda1 rw\n{mount}\n")
    monkeypatch.setattr(memory, "PROC", tmp_path)
    memory.require_memory(0.29 * GB, "it", "use less")
    with pytest.raises(ValueError, match=r"0\.3 GB is free within the limit of this job"):
        memory.require_memory(0.31 * GB, "it", "use less")


def test_a_system_without_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "PROC", tmp_path)
    assert list(memory.shared_memory()) == ["machine"]


def test_ranks_divide_only_the_limits_that_they_share():
    mine, other = {"machine": 90, "job": 40, "my task": 5}, {"machine": 90, "job": 40, "its task": 5}
    assert memory.fair_share(mine, [mine, other, {"machine": 90}]) == 20
    assert memory.fair_share(mine, [mine]) == np.inf


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these")
@pytest.mark.parametrize(("limit", "used", "flag"), [("AS", "vms", "-v"), ("DATA", "data", "-d")])
def test_ulimit(limit, used, flag):
    source = f"""if True:
        import resource, psutil, fastmh
        fastmh.sample(lambda x: x * x, 0.0, draws=10, chains=8)
        resource.setrlimit(resource.RLIMIT_{limit}, (psutil.Process().memory_info().{used} + 2**28, -1))
        fastmh.sample(lambda x: x * x, 0.0, draws=3 * 10**6, chains=8)
    """
    done = subprocess.run([sys.executable, "-c", source], env=environment(), capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ValueError: draws=3000000")
    assert f"ulimit {flag}" in last


def leave_free(monkeypatch, size):
    most = memory.resident() + size
    monkeypatch.setattr(memory, "shared_memory", lambda: {"machine": most - memory.resident()})


def test_arrays_that_fit_singly_but_not_together(monkeypatch):
    monkeypatch.setattr(memory, "SMALL", 0)
    settings = {"start": np.zeros(1000), "chains": 800, "move": fastmh.moves.RandomWalk(), "warmup": 0}
    fastmh.sample(wells, **{**settings, "chains": 8}, draws=1)
    leave_free(monkeypatch, 250 * 10**6)
    fastmh.sample(wells, **settings, draws=1)
    leave_free(monkeypatch, 250 * 10**6)
    # The draws take 237 MB, and the states with the samples that tuning keeps over 25 MB.
    with pytest.raises(ValueError, match="draws=37, with the states"):
        fastmh.sample(wells, **settings, draws=37)


def test_rounds_that_outgrow_memory_keep_their_draws(monkeypatch):
    monkeypatch.setattr(memory, "SMALL", 0)
    fastmh.sample(wells, np.zeros(2), draws=1)
    real = memory._require
    monkeypatch.setattr(memory, "_require", lambda size, _, *words: real(size, {"": 10**6}, *words))
    with pytest.warns(fastmh.ConvergenceWarning, match="would not fit in memory"):
        result = fastmh.sample(wells, np.zeros(2), min_ess=1e308, rng=1)
    assert not result.finished
    assert result.energy.shape[1] > 0


ISING, NOTHING = models.Ising(lattices.square(4)), np.broadcast_to(1e-7, (10**7, 10**7))


def run(**settings):
    return fastmh.sample(**{"target": wells, "start": np.zeros(2), "draws": 5, **settings})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run(draws=10**15), "draws=.*memory"),
        (lambda: run(chains=10**400), "chains=.*memory"),
        (lambda: run(target=ISING, start=None, chains=1e19), "chains=.*memory"),
        (lambda: run(keep_states=10**30), "keep_states="),
        (lambda: run(max_seconds=np.ones(2)), "max_seconds="),
        (lambda: run(observables={"a": lambda x: np.zeros(10**15) + x[0]}), "memory"),
        (lambda: run().extend(10**15), "draws=.*memory"),
        (lambda: run().extend(10**400), "draws="),
        (lambda: fastmh.anneal(ISING, steps=10**400), "steps=.*memory"),
        (lambda: fastmh.anneal(ISING, chains=10**15), "chains=.*memory"),
        (lambda: exact.spectral_gap(NOTHING), "memory"),
        (lambda: exact.transition_matrix(models.Finite(np.zeros(10**6))), "memory"),
    ],
)
def test_impossible_sizes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
