"""The Ocean sampler, with dimod's own tests."""

import unittest

import numpy as np
import pytest

from tests.two_valued import assert_count

dimod = pytest.importorskip("dimod")
testing = pytest.importorskip("dimod.testing")
Sampler = pytest.importorskip("fastmh.ocean").Sampler


@testing.load_sampler_bqm_tests(Sampler)
class TestWithDimod(unittest.TestCase):
    def test_interface(self):
        testing.assert_sampler_api(Sampler())


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"beta_schedule_type": "linear", "beta_range": (0, 9), "num_sweeps_per_beta": 10},
        {"randomize_order": True},
    ],
)
def test_finds_what_the_exact_solver_finds(vartype, arguments):
    bqm = dimod.generators.gnp_random_bqm(12, 0.6, vartype, random_state=1)
    bqm.relabel_variables({0: "a", 1: (2, 3), 2: -7, 3: 10**15})
    bqm.scale(-1)
    bqm.add_linear_from(dict.fromkeys(bqm.variables, 1.5))
    bqm.add_variable("alone")
    found = Sampler().sample(bqm, num_reads=20, seed=1, **arguments)
    testing.assert_sampleset_energies(found, bqm)
    assert (len(found), found.vartype) == (20, bqm.vartype)
    assert found.first.energy == pytest.approx(dimod.ExactSolver().sample(bqm).first.energy)


@pytest.mark.parametrize("rule", ["Metropolis", "Gibbs"])
def test_beta_is_the_inverse_temperature(rule):
    found = Sampler().sample_ising(
        {"a": 0.5},
        {},
        num_reads=4000,
        beta_range=(1, 1),
        num_sweeps=30,
        seed=1,
        proposal_acceptance_criteria=rule,
    )
    assert_count((found.record.sample == 1).sum(), 4000, 1 / (1 + np.e))


RING = dimod.BQM({}, {(i, (i + 1) % 30): -1.0 for i in range(30)}, 0.0, "SPIN")


def test_a_seed_repeats_a_run():
    first, again, other = (Sampler().sample(RING, num_reads=5, num_sweeps=3, seed=seed) for seed in (1, 1, 2))
    assert first.record.sample.tolist() == again.record.sample.tolist() != other.record.sample.tolist()


@pytest.mark.parametrize("betas", [[], [50], [60, 50], [50, 60, 70]])
def test_initial_states_are_where_reads_start(betas):
    states = dimod.SampleSet.from_samples(([[1] * 30, [0] * 30], range(29, -1, -1)), "BINARY", 0)
    found = Sampler().sample(
        RING, num_reads=4, initial_states=states, initial_states_generator="tile",
        beta_schedule_type="custom", beta_schedule=betas,
    )  # fmt: skip
    assert found.record.sample.sum(1).tolist() == [30, -30, 30, -30]
    assert found.record.energy.tolist() == [-30] * 4


@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
def test_initial_bits_may_have_any_type(dtype):
    bqm = dimod.BQM({"a": 1, "b": 2}, {}, 0, "BINARY")
    found = Sampler().sample(bqm, initial_states=(np.array([[1, 0]], dtype), ["b", "a"]), num_sweeps=0)
    assert (found.first.sample, found.first.energy) == ({"a": 0, "b": 1}, 2)


def test_an_interrupt_ends_the_reads():
    answers = iter([False] * 69 + [True])
    assert len(Sampler().sample(RING, num_reads=500, num_sweeps=5, interrupt_function=answers.__next__)) == 70


def test_an_unknown_argument_warns():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning):
        Sampler().sample(RING, annealing_time=20)


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_reads": 0},
        {"num_sweeps": -1},
        {"num_sweeps": 10, "num_sweeps_per_beta": 3},
        {"beta_range": (0, 1)},
        {"beta_range": (1, 2, 3)},
        {"beta_schedule": [1, 2]},
        {"beta_schedule": [1, -2], "beta_schedule_type": "custom"},
        {"num_sweeps": 3, "beta_schedule": [1, 2], "beta_schedule_type": "custom"},
        {"beta_schedule_type": "cubic"},
        {"proposal_acceptance_criteria": "greedy"},
    ],
)
def test_refusals_name_the_argument(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Sampler().sample(RING, **arguments)
