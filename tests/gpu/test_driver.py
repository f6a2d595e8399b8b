"""The calls to NVIDIA's driver, against a stand-in that runs each launch on the emulator."""

import ctypes
import gc
import os
import signal
import threading
import time
import types

import numpy as np
import pytest

import fastmh
from fastmh.backend.cuda.emulator import Emulator
from fastmh.backend.cuda.link import GpuKernel
from fastmh.run.pacer import GRACE_SECONDS
from fastmh.run.ranks import Ranks
from tests.cases.functions import wells
from tests.harness import assert_same_bits
from tests.processes import output_of, start

real = pytest.importorskip("cuda.bindings.driver")
OK = real.CUresult.CUDA_SUCCESS
CALL = {"target": wells, "start": np.zeros(3), "chains": 301, "draws": 20, "warmup": 50, "rng": 1}


@pytest.fixture
def machine(monkeypatch):
    """Two cards with 100 MB each."""
    from fastmh.backend.cuda import driver

    state = types.SimpleNamespace(memory={}, kernels={}, current=None, queue=[], status=OK)
    ptx_of = GpuKernel.ptx

    def noted(kernel):
        state.kernels[ptx_of(kernel).encode() + b"\0"] = Emulator()._load(kernel)
        return ptx_of(kernel)

    def allocate(size, flags):
        memory = np.full(size + 16, 0xA5, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % 16
        state.memory[address] = memory
        return OK, real.CUdeviceptr(address)

    def launch(image, teams, y, z, size, team_y, team_z, shared, stream, arguments, extra):
        (first, threads, *words), kinds = arguments
        assert kinds == (ctypes.c_uint64,) * image.count(b".param .u64")
        assert first == 0 and (teams - 1) * size < threads <= teams * size
        # Nothing happens until the host waits, so a host that does not wait sees stale arrays.
        state.queue.append(lambda: state.kernels[image](threads, words))
        return (OK,)

    def synchronize():
        while state.queue:
            state.queue.pop(0)()
        return (OK,)

    calls = {
        "cuInit": lambda flags: (state.status,),
        "cuDeviceGetCount": lambda: (OK, 2),
        "cuDeviceGet": lambda number: (OK, number),
        "cuDevicePrimaryCtxRetain": lambda number: (OK, number),
        "cuCtxSetCurrent": lambda context: (setattr(state, "current", context) or OK,),
        "cuCtxPushCurrent": lambda context: (OK,),
        "cuCtxPopCurrent": lambda: (OK, None),
        "cuDeviceGetName": lambda size, number: (OK, f"Card {number}".encode().ljust(size, b"\0")),
        "cuDeviceGetAttribute": lambda attribute, number: (OK, 0),
        "cuMemGetInfo": lambda: (OK, 10**8, 10**9),
        "cuMemAllocManaged": allocate,
        "cuMemFree": lambda pointer: (state.memory.pop(int(pointer)) is None or OK,),
        "cuModuleLoadData": lambda image: (OK, image),
        "cuModuleGetFunction": lambda module, name: (OK, module),
        "cuLaunchKernel": launch,
        "cuCtxSynchronize": synchronize,
    }
    for name, stand_in in calls.items():
        monkeypatch.setattr(real, name, stand_in)
    monkeypatch.setattr(GpuKernel, "ptx", noted)
    monkeypatch.setattr(driver, "_functions", {})
    monkeypatch.setenv("FASTMH_EMULATE_CUDA", "0")
    yield state
    gc.collect()
    driver._context.cache_clear()


def test_a_card_gives_the_emulators_bits_and_its_memory_is_freed(machine, monkeypatch):
    result = fastmh.sample(**CALL, device="cuda:1")
    assert result.info["device"] == "Card 1" and machine.current == 1 and machine.memory
    monkeypatch.setenv("FASTMH_EMULATE_CUDA", "1")
    assert_same_bits(result, fastmh.sample(**CALL, device="cuda"))
    del result
    gc.collect()
    assert not machine.memory


def test_ranks_share_out_the_cards_of_their_node(machine, monkeypatch):
    for place, card in enumerate(["Card 0", "Card 1", "Card 0"]):
        monkeypatch.setattr(Ranks, "place_on_node", place)
        assert fastmh.sample(**CALL, device="cuda").info["device"] == card


@pytest.mark.parametrize("change", [{"chains": 2 * 10**6}, {"draws": 10**5}], ids=str)
def test_a_run_that_is_too_large_is_refused(machine, change):
    with pytest.raises(ValueError, match="GB of the card's memory"):
        fastmh.sample(**CALL | change, device="cuda")
    assert not machine.queue


def test_a_missing_card_is_refused(machine):
    with pytest.raises(ValueError, match="has 2 cards"):
        fastmh.sample(**CALL, device="cuda:2")
    machine.status = real.CUresult.CUDA_ERROR_NO_DEVICE
    with pytest.raises(ValueError, match=r"needs an NVIDIA card.*NO_DEVICE"):
        fastmh.anneal(wells, np.zeros(2), device="cuda")
    machine.status = real.CUresult.CUDA_ERROR_NOT_INITIALIZED
    with pytest.raises(ValueError, match="fork"):
        fastmh.sample(**CALL, device="cuda")


def test_ctrl_c_waits_for_a_card_that_cannot_share_its_memory(machine, monkeypatch):
    synchronize, finished = real.cuCtxSynchronize, []

    def slowly():
        if threading.current_thread() is not threading.main_thread():
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(4 * GRACE_SECONDS)
            finished.append(True)
        return synchronize()

    monkeypatch.setattr(real, "cuCtxSynchronize", slowly)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(fastmh.Interrupted):
        fastmh.sample(**CALL | {"thin": 10**4}, device="cuda")
    signal.signal(signal.SIGINT, before)
    assert finished and not machine.queue


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CUDA", 0, None])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(ValueError, match='must be "cpu", "cuda"'):
        fastmh.sample(**CALL, device=device)


def test_without_the_extra_nothing_changes(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "import fastmh\n"
        "print(fastmh.sample(lambda x: x * x, 0.0, draws=5).info['device'], 'cuda' in sys.modules)\n"
        "sys.modules['cuda'] = None\n"
        "try:\n"
        "    fastmh.sample(lambda x: x * x, 0.0, device='cuda')\n"
        "except ValueError as error:\n"
        "    print(error)\n"
    )
    output = output_of(start(script, FASTMH_EMULATE_CUDA=0))
    assert "cpu False" in output and "fastmh[cuda]" in output
