"""Starting worker processes in the background, talking to them, and ending them."""

import contextlib
import logging
import multiprocessing.resource_tracker
import os
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Mapping
from typing import Any

import loky.backend
import loky.backend.resource_tracker
import psutil

from fastmh.compiler.python_route import parcel, worker
from fastmh.compiler.python_route.function import PythonFunction
from fastmh.errors import WorkerError

# Each worker has one core. A module that imports mpi4py must not join the calling process's MPI job.
ENVIRONMENT = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "MPI4PY_RC_INITIALIZE": "0",
}
# A worker repeats known calls for about this long, and at least two of them.
PROOF_SECONDS = 0.05
# Python with NumPy and SciPy. A worker also holds up to three copies of its parcels while it unpacks them.
PROCESS_BYTES = 2**27


class Worker:
    def __init__(self) -> None:
        context = loky.backend.get_context("loky")
        self._connection, theirs = context.Pipe()
        # The target is a builtin, so that starting imports nothing of ours.
        code = parcel.pack(worker.serve, {worker.__name__: worker})
        start = "__import__('pickle').loads(code)(connection, parent)"
        names = {"code": code, "connection": theirs, "parent": os.getpid()}
        self._process = context.Process(target=exec, args=(start, names), env=ENVIRONMENT, daemon=True)
        with theirs:
            self._process.start()

    def send(self, request: bytes) -> None:
        # If it has died, `receive` will say so.
        with contextlib.suppress(OSError):
            self._connection.send_bytes(request)

    def receive(self) -> Any:
        try:
            return pickle.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            # A batch system signals every process of a job. Let ours hear of it first.
            time.sleep(0.1)
            code = self._process.exitcode or 0
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            raise WorkerError(f"a worker process {how}") from None

    def kill(self) -> None:
        if self._process.exitcode is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(self._process.pid).kill()
        self._process.join()


def _order(functions: list[PythonFunction], float_errors: Mapping[str, Any]) -> dict[str, Any]:
    """The functions as they are now, with the settings of this process that decide what a call does."""
    modules, parcels = parcel.users_modules(), {}
    for index, function in enumerate(functions):
        if not function.stays and function.is_slow and len(function.recent) > 1:
            count = max(2, int(PROOF_SECONDS * function.calls / function.seconds))
            try:
                parcels[index] = parcel.pack(function.user.python, modules), list(function.recent)[-count:]
            except Exception as error:
                function.stays = f"it cannot be sent to another process ({error!s:.200})"
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    filters = [each for each in warnings.filters if not each[2].__module__.startswith(("fastmh", "numba"))]
    return {
        "functions": parcels,
        "copied modules": set(modules),
        "log levels": {each.name: each.level for each in loggers if isinstance(each, logging.Logger)},
        "float errors": {
            kind: "warn" if mode in ("call", "log") else mode for kind, mode in float_errors.items()
        },
        "filters": parcel.pack(filters, modules),
    }


class Launch:
    """Starts workers while the run goes on. Once it is `done`, `workers` can call the functions in `sent`."""

    def __init__(self, functions: list[PythonFunction], count: int, float_errors: Mapping[str, Any]) -> None:
        self.workers: list[Worker] = []
        self.done, self._ended, self._lock = False, False, threading.Lock()
        self._functions, order = functions, _order(functions, float_errors)
        self.sent = {functions[index]: index for index in order["functions"]}
        threading.Thread(target=self._start, args=(order, count), name="fastmh", daemon=True).start()

    def _start(self, order: dict[str, Any], count: int) -> None:
        try:
            if self.sent:
                self._start_workers(pickle.dumps(order), count)
        except Exception as error:
            for function in () if self._ended else self.sent:
                function.stays = f"no worker could be started for it ({error!s:.200})"
        self.done = True

    def _start_workers(self, order: bytes, count: int) -> None:
        count = min(count, psutil.virtual_memory().available // 2 // (PROCESS_BYTES + 3 * len(order)))
        if count < 2:
            raise MemoryError("copies of its data would not fit in memory")
        if hasattr(signal, "pthread_sigmask"):
            # Ctrl-C reaches every process of a terminal, and workers inherit this thread's deafness to it.
            # Starting a resource tracker would undo that, so those come first.
            loky.backend.resource_tracker.ensure_running()
            multiprocessing.resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        for _ in range(count):
            with self._lock:
                if self._ended:
                    return
                self.workers.append(Worker())
        for each in self.workers:
            each.send(order)
        for each in self.workers:
            self.heed(each.receive())

    def heed(self, refusals: dict[int, str]) -> bool:
        """Keep these functions at home from now on, and say whether there are any."""
        for index, why in refusals.items():
            self._functions[index].stays = why
        return bool(refusals)

    def end(self) -> None:
        with self._lock:
            self._ended = True
        for each in self.workers:
            each.kill()
