"""What a run offers besides steps, on the emulated GPU."""

import gc
import itertools
import math
import signal

import dimod
import numpy as np
import pytest
from scipy import special

import fastmh
from fastmh import lattices, models, moves
from fastmh.backend.cuda.emulator import Emulator
from fastmh.backend.cuda.memory import Allocation, allocation_of
from fastmh.extending import Args, inline, splat
from fastmh.ocean import Sampler
from fastmh.run.card_loop import CardLoop
from tests.cases.functions import wells, wells_energy
from tests.harness import assert_agrees, assert_same_bits

WALK = {"target": wells, "start": np.zeros(3), "chains": 10, "rng": 1}
LARGE = {
    "bits": models.Ising(lattices.square((130, 141)), h=0.1),
    "cubic bits": models.Ising(lattices.cubic((21, 26, 23))),
    "sites": models.Heisenberg(lattices.triangular(36), h=0.2),
    "graph": models.Ising(lattices.triangular(9), J=-1.0),
}


def on_gpu(**arguments):
    return fastmh.sample(**arguments, device="cuda")


def test_the_default_call_converges_with_many_short_chains():
    result = on_gpu(target=wells, start=np.zeros(2), rng=1)
    assert result.converged and len(result.energy) > 10**5
    assert_agrees(result.estimate("energy"), wells_energy(2, 1.0), cap=0.002)


def test_results_are_ordinary_arrays():
    result = on_gpu(**WALK, draws=20)
    assert [allocation_of(each) for each in (result.energy, result.states, result.final)] == [None] * 3


def test_a_scan_with_observables():
    result = on_gpu(
        **WALK,
        temperature=[1.0, 2.0, 3.0],
        draws=8000,
        observables={"twice": lambda x: 2 * x},
        pair_observables={"q": lambda a, b: a @ b},
    )
    assert_agrees(result.estimate("energy"), [wells_energy(3, each) for each in (1.0, 2.0, 3.0)], cap=0.03)
    np.testing.assert_array_equal(result["twice"], 2 * result.states)
    np.testing.assert_allclose(
        result["q"], np.sum(result.states[:, ::2] * result.states[:, 1::2], -1), atol=1e-13
    )


@pytest.mark.parametrize("chains", [1, 3])
@pytest.mark.parametrize("name", LARGE)
def test_kept_states_have_the_recorded_energies(name, chains, monkeypatch):
    model, ladder = LARGE[name], fastmh.Tempering([2.0, 2.001, 2.002]) if chains > 1 else 2.0
    call = {"target": model, "temperature": ladder, "chains": chains, "keep_states": 4, "rng": 1}
    result = on_gpu(**call, draws=32, warmup=0)
    states = result.states.reshape(-1, *model.state_shape)
    np.testing.assert_allclose(
        [model.energy(each) for each in states], result.energy[..., 3::4].ravel(), atol=1e-8
    )
    assert chains == 1 or result.swap_rate.min() > 0
    monkeypatch.setattr(Emulator, "backwards", True)
    np.testing.assert_array_equal(on_gpu(**call, draws=32, warmup=0).states, result.states)


def test_the_parts_of_a_huge_lattice_are_all_counted():
    model = models.Ising(lattices.square(2048))
    result = on_gpu(target=model, temperature=1e9, chains=2, draws=2, warmup=0, rng=1)
    assert result.energy[:, -1].tolist() == [model.energy(state) for state in result.final]
    np.testing.assert_allclose(
        result.acceptance_rate, 15 / 16, atol=4.5 * (15 / 16**2 / 2 / model.size) ** 0.5
    )


def test_spins_of_the_users_own_with_an_observable():
    model = models.Spins(lattices.chain(600), "angle", bond=lambda a, b: -np.cos(2 * (a - b)))
    result = on_gpu(
        target=model, chains=4, draws=1000, observables={"c": lambda s: np.cos(2 * (s[0] - s[1]))}, rng=1
    )
    assert_agrees(result.estimate("c"), 0.44638997, cap=0.03)  # I1(1) / I0(1)
    assert_agrees(result.estimate("energy"), -600 * 0.44638997)


@pytest.mark.parametrize(
    "model",
    [models.Ising(lattices.square(5)), models.Potts(lattices.square(5), 3), LARGE["graph"]],
    ids=["bits", "sites", "graph"],
)
def test_observables_of_whole_spins_whose_partners_are_in_other_blocks(model):
    def own(s):
        return [abs(s.sum()) // 2, np.mean(s * np.roll(s, 1, 0)), np.sum(s == 1)]

    result = on_gpu(
        target=model,
        temperature=fastmh.Tempering([2.0, 2.1, 2.2]),
        observables={"own": own},
        pair_observables={"q": lambda a, b: np.sum(a == b)},
        **{"chains": 6, "draws": 20, "warmup": 0, "keep_states": True, "rng": 1},
    )
    states = result.states.reshape(3, 6, 20, -1).astype(int)
    expected = [own(each) for each in states.reshape(-1, *model.state_shape)]
    np.testing.assert_allclose(result["own"].reshape(-1, 3), expected, atol=1e-15)
    np.testing.assert_array_equal(result["q"], np.sum(states[:, ::2] == states[:, 1::2], -1))


def test_listed_integers():
    def energy(s):
        return 0.7 * s[0] * s[1] * s[2] + 0.3 * np.sum(s**2)

    move = moves.SingleSite(values=[-1, 0, 2])
    result = on_gpu(target=energy, start=[0, 0, 0], move=move, chains=16, draws=2000, rng=1)
    energies = np.array([energy(np.array(s)) for s in itertools.product([-1, 0, 2], repeat=3)])
    assert_agrees(result.estimate("energy"), np.average(energies, weights=np.exp(-energies)), cap=0.03)


def test_functions_of_the_c_library():
    def energy(x):
        return (
            np.arcsinh(x[0]) ** 2 + np.log10(2 + x[1] ** 2) + np.sin(1e9 * x[1]) + np.exp2(x[0] % 3) + x @ x
        )

    result = on_gpu(target=energy, start=np.ones(2), chains=2, draws=50, move=moves.RandomWalk(), rng=1)
    np.testing.assert_allclose(result.energy[0], [energy(x) for x in result.states[0]], rtol=1e-9)


def test_scouts_add_a_ladder():
    result = on_gpu(target=lambda x: 20 * (x**2 - 1) ** 2 + 0.3 * x, start=1.0, chains=16, rng=1)
    x = np.linspace(-2, 2, 4001)
    weights = np.exp(-20 * (x**2 - 1) ** 2 - 0.3 * x)
    assert result.converged
    assert_agrees(result.estimate("states"), weights @ x / weights.sum(), cap=0.04)


def test_angles_wind_round_a_cold_ring_without_clusters():
    # The transfer matrix has the eigenvalues I_k(1/T). Without windings the energy would be 0.028 lower.
    size, temperature, k = 64, 0.1, np.arange(-50, 51)
    below, values, above = (special.ive(k + shift, 1 / temperature) for shift in (-1, 0, 1))
    exact = -size * values ** (size - 1) @ (below + above) / 2 / np.sum(values**size)
    model = models.XY(lattices.chain(size))
    result = on_gpu(target=model, temperature=temperature, chains=8, min_ess=2000, rng=1)
    assert result.converged and "round trips" in str(result)
    assert_agrees(result.estimate("energy"), exact, cap=0.001)


def test_a_weak_field_favours_one_sign_without_clusters():
    model, temperature = models.Ising(lattices.square(12), h=0.004), 1.0
    result = on_gpu(target=model, temperature=temperature, chains=8, rng=1)
    m = (1 - math.sinh(2 / temperature) ** -4) ** (1 / 8)  # Yang's formula
    assert result.converged
    assert_agrees(result.estimate("magnetization"), m * math.tanh(0.004 * 144 * m / temperature), cap=0.1)


@pytest.mark.parametrize("name", LARGE)
def test_annealing_keeps_the_lowest_state(name, monkeypatch):
    model, call = (
        LARGE[name],
        {"temperature": [0.1] * 10 + [50.0] * 5, "chains": 3, "device": "cuda", "rng": 1},
    )
    found = fastmh.anneal(model, **call)
    assert found.best_energy == pytest.approx(model.energy(found.best_state))
    assert found.best_energy < found.energy.min() - 0.3 * model.size
    monkeypatch.setattr(Emulator, "backwards", True)
    np.testing.assert_array_equal(fastmh.anneal(model, **call).best_state, found.best_state)


def test_annealing_finds_the_minimum_of_a_function():
    found = fastmh.anneal(lambda x: (x**2 - 1) ** 2 + 0.3 * x, 1.0, chains=8, device="cuda", rng=1)
    assert found.best_state == pytest.approx(np.roots([4, 0, -4, 0.3]).min(), abs=1e-3)


@pytest.mark.parametrize("randomize_order", [False, True])
def test_ocean_finds_the_ground_state(randomize_order, kernels):
    rng = np.random.default_rng(1)
    model = dimod.BQM.from_ising({}, {pair: rng.normal() for pair in itertools.combinations(range(12), 2)})
    found = Sampler().sample(model, num_reads=20, seed=1, device="cuda", randomize_order=randomize_order)
    assert found.first.energy == pytest.approx(dimod.ExactSolver().sample(model).first.energy)
    assert list(kernels.iterdir())


def test_a_stored_run_resumes_to_the_same_bits(tmp_path):
    on_gpu(**WALK, draws=13, warmup=70, store=tmp_path / "run")
    assert_same_bits(on_gpu(**WALK, draws=40, store=tmp_path / "run"), on_gpu(**WALK, draws=40, warmup=70))


@pytest.mark.parametrize("devices", [("cpu", "cuda", "cpu"), ("cuda", "cpu", "cuda")])
@pytest.mark.parametrize(
    "target",
    [WALK, {"target": models.Ising(lattices.square(16)), "temperature": 3.0, "chains": 6}],
    ids=["function", "bits"],
)
def test_a_store_moves_between_devices(target, devices, tmp_path):
    call, earlier = {**target, "store": tmp_path / "run", "keep_states": True, "rng": 1}, None
    for index, device in enumerate(devices, 1):
        result = fastmh.sample(**call, draws=2000 * index, warmup=500, device=device)
        if earlier is not None:
            np.testing.assert_array_equal(np.asarray(result.states)[:, : earlier.shape[1]], earlier)
        earlier = np.array(result.states)
        assert result.info["device"] == {"cpu": "cpu", "cuda": "emulated"}[device]
        call.pop("chains", None)
    assert earlier.shape[:2] == (target["chains"], 6000)
    exact = wells_energy(3, 1.0) if target is WALK else -0.8177 * 256  # Kaufman's formula
    assert_agrees(result.estimate("energy"), exact, cap=0.03)


def test_ctrl_c_keeps_the_draws(monkeypatch):
    advance = CardLoop.advance

    def interrupted(self, first, last):
        advance(self, first, last)
        if last > 1000:
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(fastmh.Interrupted) as caught:
        patch.setattr(CardLoop, "advance", interrupted)
        on_gpu(**WALK, draws=10**6, warmup=100)
    signal.signal(signal.SIGINT, before)
    result = caught.value.result
    draws = result.energy.shape[1]
    assert 0 < draws < 10**6
    assert_same_bits(result.extend(10), on_gpu(**WALK, draws=draws + 10, warmup=100))


@pytest.mark.parametrize("move", [moves.RandomWalk(0.5), moves.SingleSite(scale=0.5)], ids=repr)
def test_an_error_names_the_state(move):
    with pytest.raises(fastmh.EnergyError, match="NaN at the state") as caught:
        on_gpu(
            target=lambda x: x @ x - np.log(2 - x[1]),
            start=np.ones(2),
            chains=50,
            draws=1000,
            move=move,
            warmup=0,
            rng=1,
        )
    assert caught.value.state[1] > 2


def test_an_error_in_one_part_of_a_lattice_names_the_state():
    model = models.Spins(
        lattices.chain(1200), "real", lambda a, b: 0.1 * a * b, site=lambda s: s * s - np.log(3 - s)
    )
    with pytest.raises(fastmh.EnergyError) as caught:
        on_gpu(
            target=model,
            start=np.zeros(1200),
            chains=4,
            draws=1000,
            warmup=0,
            move=moves.SingleSite(scale=0.8),
            rng=1,
        )
    assert caught.value.state.max() > 3


@inline
def no_ratio(move, x, y, streams):
    return splat(np.nan), streams


class Faulty(moves.Move):
    runs_on_gpu = True

    def on_vectors(self, system, mover):
        return system.whole_state(mover, no_ratio, Args())


def test_a_kernels_own_exception_reaches_the_user():
    with pytest.raises(ValueError, match="log_ratio is NaN"):
        on_gpu(**WALK, move=Faulty(), draws=5, warmup=0)


class Shift(moves.Move):
    """It proposes x + function(x), for the first lane's x."""

    runs_on_gpu = True

    def __init__(self, function):
        self.function = function

    def on_vectors(self, system, mover):
        function = inline(self.function)

        @inline
        def propose(move, x, y, streams):
            y[0] = y[1] = x[0] + function(x[0])
            return splat(np.inf), streams

        return system.whole_state(mover, propose, Args())


SHIFTED = {"target": lambda x: x * x, "start": 0.7, "chains": 4, "draws": 1, "warmup": 0, "rng": 1}


def test_a_moves_own_arithmetic_is_exact(kernels):
    def function(x):
        return x * 1e17 % 0.3 + 3.0**x + math.erf(x)

    np.testing.assert_allclose(on_gpu(**SHIFTED, move=Shift(function)).final, 0.7 + function(0.7), rtol=1e-14)
    assert any("our_fmod" in path.read_text() for path in kernels.iterdir())


@pytest.mark.parametrize("function", [lambda x: np.sin(np.float32(x)), lambda x: math.ldexp(x, 2)])
def test_what_a_card_lacks_is_refused(function):
    with pytest.raises(ValueError, match="cannot run on a GPU"):
        on_gpu(**SHIFTED, move=Shift(function))


def test_the_cpu_is_unchanged_by_a_run_on_the_gpu():
    call = {"target": models.XY(lattices.square(5)), "chains": 4, "draws": 30, "rng": 1}
    before = fastmh.sample(**call)
    on_gpu(**call)
    assert_same_bits(fastmh.sample(**call), before)


def test_a_repeat_call_links_nothing_and_leaves_no_memory_behind(kernels):
    call = {"target": LARGE["bits"], "temperature": fastmh.Tempering([2.0, 2.1]), "chains": 1, "draws": 9}
    first = on_gpu(**call, warmup=0)
    linked = set(kernels.iterdir())
    gc.disable()
    try:
        result = on_gpu(**call, warmup=0)
        before = sum(type(each) is Allocation for each in gc.get_objects())
        del first, result
        assert sum(type(each) is Allocation for each in gc.get_objects()) < before - 20
    finally:
        gc.enable()
    assert set(kernels.iterdir()) == linked
