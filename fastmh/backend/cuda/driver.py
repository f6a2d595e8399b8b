"""A real card, through NVIDIA's driver. This is all the code that the emulator does not share."""

import ctypes
import functools
import gc
import weakref
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from fastmh.backend.cuda.card import Card, Loaded
from fastmh.backend.cuda.link import GpuKernel
from fastmh.backend.cuda.memory import Allocation

TEAM = 128  # the threads of a CUDA block

_functions: dict[tuple[int, str], Any] = {}


def _ok(outcome: tuple[Any, ...]) -> Any:
    status, *values = outcome
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"NVIDIA's driver reports {status.name}")
    return values[0] if values else None


def card_count() -> int:
    """It raises RuntimeError if there is no driver, or no card."""
    _ok(cu.cuInit(0))
    return _ok(cu.cuDeviceGetCount())


@functools.cache
def _context(number: int) -> Any:
    return _ok(cu.cuDevicePrimaryCtxRetain(_ok(cu.cuDeviceGet(number))))


def _use(number: int) -> None:
    """Each of the host's threads has its own current card."""
    _ok(cu.cuCtxSetCurrent(_context(number)))


def _free(number: int, pointer: Any) -> None:
    # The collector may call this in the middle of a run on another card.
    cu.cuCtxPushCurrent(_context(number))
    cu.cuMemFree(pointer)
    cu.cuCtxPopCurrent()


class RealCard(Card):
    def __init__(self, number: int) -> None:
        self._number = number
        gc.collect()  # Earlier runs may still hold some of the card's memory.
        _use(number)
        device, shares = (
            _ok(cu.cuDeviceGet(number)),
            cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        )
        name, self.shares_memory = (
            _ok(cu.cuDeviceGetName(256, device)),
            bool(_ok(cu.cuDeviceGetAttribute(shares, device))),
        )
        super().__init__(name.partition(b"\0")[0].decode(), _ok(cu.cuMemGetInfo()))

    def _allocate(self, size: int) -> Allocation:
        _use(self._number)
        # The driver moves the pages of managed memory to whichever side touches them.
        pointer = _ok(cu.cuMemAllocManaged(size, cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL.value))
        allocation = Allocation(int(pointer), size)
        weakref.finalize(allocation, _free, self._number, pointer).atexit = False
        return allocation

    def _load(self, kernel: GpuKernel) -> Loaded:
        key = self._number, kernel.key
        if key not in _functions:
            _use(self._number)
            module = _ok(cu.cuModuleLoadData(kernel.ptx().encode() + b"\0"))
            _functions[key] = _ok(cu.cuModuleGetFunction(module, b"entry"))

        def launch(threads: int, words: Sequence[int]) -> None:
            _use(self._number)
            arguments = (0, threads, *words), (ctypes.c_uint64,) * (2 + len(words))
            _ok(cu.cuLaunchKernel(_functions[key], -(-threads // TEAM), 1, 1, TEAM, 1, 1, 0, 0, arguments, 0))

        return launch

    def _synchronize(self) -> None:
        _use(self._number)
        _ok(cu.cuCtxSynchronize())
