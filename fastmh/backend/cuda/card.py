"""A GPU as a run sees it: memory, programs made from routines, and their launches."""

import abc
import functools
import itertools
import math
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastmh.backend import machine
from fastmh.backend.cuda.entry import FAILED, LENGTH, PICKLED, REPORT_WORDS
from fastmh.backend.cuda.link import GpuKernel
from fastmh.backend.cuda.memory import Allocation, Use
from fastmh.backend.cuda.work import Work
from fastmh.backend.routine import Routine, exception_from
from fastmh.backend.table import start_of
from fastmh.memory import require_memory

# Called with the number of threads, and the kernel's arguments from n on.
Loaded = Callable[[int, Sequence[int]], None]


class Card(abc.ABC):
    """One run's use of a card. Launches are queued, and the host must `wait` before it touches an array."""

    # Whether the host may read the card's memory while it works. Under Windows and WSL that is a crash.
    shares_memory = True

    def __init__(self, name: str, free_bytes: float) -> None:
        self.name, self._room = name, free_bytes
        self._allocations: weakref.WeakSet[Allocation] = weakref.WeakSet()
        self._uploads: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
        self._report, self._launches, self._waits = self.zeros((REPORT_WORDS,), np.uint64), 0, 0

    @abc.abstractmethod
    def _allocate(self, size: int) -> Allocation:
        """Memory that starts on a multiple of 16 bytes."""

    @abc.abstractmethod
    def _load(self, kernel: GpuKernel) -> Loaded: ...

    @abc.abstractmethod
    def _synchronize(self) -> None: ...

    def require_room(self, size: float, what: str, remedy: str) -> None:
        """The driver would page the excess to the host, and the run would crawl."""
        free = max(0, self._room - sum(each.size for each in self._allocations))
        if size > free:
            raise ValueError(
                f"{what} would take {size / 1e9:.3g} GB of the card's memory, and {free / 1e9:.3g} GB is "
                f"free; {remedy}"
            )

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self.require_room(size, "the run's tables", "use a smaller system")
        # Kernels read whole vectors, and so may pass the end.
        allocation = self._allocate(size + 16)
        self._allocations.add(part := Allocation(allocation.address, size, allocation))
        return np.asarray(part).view(dtype).reshape(shape)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def _uploaded(self, array: np.ndarray) -> np.ndarray:
        key = start_of(array), array.shape, array.strides, array.dtype
        if key not in self._uploads:
            # The original is kept, so that no other array comes to have its address.
            self._uploads[key] = array, self.empty(array.shape, array.dtype)
            self._uploads[key][1][...] = array
        return self._uploads[key][1]

    def program(
        self, routines: Sequence[Routine], parts: int = 1, uses: Mapping[Any, Use] | None = None
    ) -> Callable[[int], None]:
        """A function of n that launches a thread for each block and part. `Work` says what each does."""
        work = Work(routines, self._uploaded, uses or {})
        kernel = GpuKernel(work, parts)
        with machine.compiling():
            loaded = self._load(kernel)
            if folder := os.environ.get("FASTMH_DUMP_PTX"):
                Path(folder).mkdir(parents=True, exist_ok=True)
                Path(folder, f"{kernel.name}-{kernel.key[:8]}.ptx").write_text(kernel.ptx())
        threads = parts * max(routine.rows for routine in routines)
        inputs = list(zip((each.allocation for each in work.inputs), kernel.passed, strict=True))

        # The host changes arrays only after a wait, and must not read them while the card works.
        @functools.lru_cache(1)
        def arguments(waits: int) -> list[int]:
            passed = (np.asarray(each)[: 8 * words].view(np.uint64).tolist() for each, words in inputs)
            return [start_of(self._report), *(each.address for each, _ in inputs), *itertools.chain(*passed)]

        def launch(n: int) -> None:
            self._launches += 1
            loaded(threads, (n, self._launches, *arguments(self._waits)))

        return launch

    def wait(self) -> None:
        """Return when all that was launched has run, or raise what made it fail."""
        self._synchronize()
        self._waits += 1
        if self._report[FAILED]:
            pickled = self._report[PICKLED:].tobytes()[: self._report[LENGTH]]
            self._report.fill(0)
            raise exception_from(pickled) if pickled else RuntimeError("compiled code failed")


def require_room_with(card: Card | None, size: float, what: str, remedy: str) -> None:
    """An array on a card needs room on the host too, since its pages move between the two."""
    if card:
        card.require_room(size, what, remedy)
    require_memory(size, what, remedy)
