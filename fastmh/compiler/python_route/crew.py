"""Advancing several groups of chains at once, while worker processes make their slow calls.

The kernels stay in this process. Each worker has a thread here, its courier, which runs one group after
another and waits for the worker at each call. A value is the same wherever it is computed, so the clock may
decide whether there are workers. They last for one call of `sample` or `extend`, so their data is never old.
"""

import contextlib
import contextvars
import pickle
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any

import numpy as np
import threadpoolctl

from fastmh.compiler.python_route.function import PythonFunction, as_given, this_thread
from fastmh.compiler.python_route.pace import Pace
from fastmh.errors import WorkerError

if TYPE_CHECKING:
    from fastmh.compiler.python_route.processes import Launch, Worker

# Workers are started once slow calls have taken this long, and this long for each number of their data.
# Starting costs this process about a tenth of that.
PATIENCE_SECONDS, SECONDS_PER_NUMBER = 0.3, 1e-7
FEWEST_SHARED = 16  # of a batch of calls, since setting couriers to work takes as long as a few

Failure = tuple[BaseException, int]  # what a group raised, and its number
_crew: contextvars.ContextVar["Crew | None"] = contextvars.ContextVar("crew", default=None)


class Repeat(Exception):
    """A function has changed its data in a worker, where the user cannot see that. Make these steps again."""


class _Halted(Exception):
    """Ends a courier's group, since another has failed or the run was interrupted."""


class _OneThread:
    """BLAS may round differently on more threads than a worker has. Concurrent runs share the limit."""

    lock, runs, undo = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            _OneThread.runs += 1
            self.undo.enter_context(threadpoolctl.threadpool_limits(1))

    def __exit__(self, *_: Any) -> None:
        with self.lock:
            _OneThread.runs -= 1
            if not _OneThread.runs:
                self.undo.close()


class Shift:
    """One chunk of steps, whose groups the couriers take in turn."""

    def __init__(self, groups: int, advance: Callable[[int], Any], sent: dict[PythonFunction, int]) -> None:
        self.groups, self.advance, self.sent = iter(range(groups)), advance, sent
        self.failures: list[Failure] = []
        self.halted = False
        # For the calling thread: a future, a function and its arguments; or None from a courier that is done.
        self.errands: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run_errands(self, couriers: int) -> None:
        for _ in range(couriers):
            for future, action, arguments in iter(self.errands.get, None):
                try:
                    future.set_result(action(*arguments))
                except Exception as error:
                    future.set_exception(error)


class Courier(threading.Thread):
    def __init__(self, shift: Shift, worker: "Worker") -> None:
        super().__init__(name="fastmh", daemon=True)
        self._shift, self._worker = shift, worker
        self.changes: dict[int, str] = {}  # the functions that have changed their data in the worker

    def run(self) -> None:
        shift, this_thread.courier, group = self._shift, self, 0
        try:
            for group in shift.groups:
                shift.advance(group)
            self.changes = self._ask((None, False))
        except _Halted:
            pass
        except BaseException as error:
            shift.failures.append((error, group))
            shift.halted = True
        shift.errands.put(None)

    def _ask(self, request: tuple[Any, ...]) -> Any:
        if self._shift.halted:
            raise _Halted
        self._worker.send(pickle.dumps(request))
        return self._worker.receive()

    def fetch(
        self, function: PythonFunction, strict: bool, result: np.ndarray, states: list[np.ndarray]
    ) -> bool:
        """Have the worker fill `result`. If it does not, the call must be made at home."""
        if function.stays or (index := self._shift.sent.get(function)) is None:
            return False
        given = [as_given(each) for each in states]
        try:
            value = self._ask((index, strict, *((x.tobytes(), x.dtype.char, x.shape) for x in given)))
        except WorkerError as error:
            with np.printoptions(threshold=20):
                message = f"{error} while it called {function.user.name} at {given[0]}"
            raise WorkerError(
                f"{message}. The function may have crashed or run out of memory; threads=1 calls it in this "
                "process. A store keeps its draws, and the same call goes on from there.",
                given[0],
            ) from None
        if isinstance(value, str):
            function.stays = value
        elif value is not None and getattr(value, "size", 1) == result.size:
            result[...] = value
            function.fetched += 1
            return True
        return False

    def at_home(self, action: Callable[..., None], *arguments: Any) -> None:
        """Run this on the thread that called fastmh, where exceptions and warnings are what users expect."""
        future: futures.Future[None] = futures.Future()
        self._shift.errands.put((future, action, arguments))
        while not futures.wait([future], 0.05).done:
            if self._shift.halted:
                raise _Halted
        future.result()


class Crew:
    """The workers of one run, of which there are none until its `functions` have proved slow."""

    def __init__(self, functions: list[PythonFunction], threads: int, groups: int) -> None:
        self._functions, self._float_errors = functions, np.geterr() | {"divide": "ignore"}
        self._launch: Launch | None = None
        self._pace = Pace()
        # Groups take about equally long, so a fifth worker would not help with eight of them.
        self._size = -(-groups // -(-groups // threads))
        for function in functions:
            function.calls, function.seconds = 0, 0.0
            function.recent.clear()
            if self._size == 1:
                function.waits = "the run has one thread" if threads == 1 else "the run has one chain"

    def _has_waited(self, function: PythonFunction) -> bool:
        patience = PATIENCE_SECONDS + SECONDS_PER_NUMBER * function.user.capture.data_size
        return function.seconds > patience and len(function.recent) > 1

    def _ready(self) -> "Launch | None":
        """The workers, if they have started and have something to do."""
        slow = [each for each in self._functions if not each.stays and each.is_slow]
        if self._launch is None and self._size > 1 and any(map(self._has_waited, slow)):
            from fastmh.compiler.python_route.processes import Launch

            self._launch = Launch(self._functions, self._size, self._float_errors)
        if self._launch is None or not self._launch.done:
            return None
        if all(function.stays for function in self._launch.sent):
            self.end()
            return None
        return self._launch

    def each_group(self, groups: int, advance: Callable[[int], Any]) -> Failure | None:
        launch = self._ready() if self._pace.wants_workers else None
        started, before = time.perf_counter(), [each.calls + each.fetched for each in self._functions]
        failure = self._share_out(launch, groups, advance) if launch else _in_turn(groups, advance)
        counts = zip(self._functions, before, strict=True)
        calls = sum(each.calls + each.fetched - count for each, count in counts if each.is_slow)
        self._pace.note(launch is not None, time.perf_counter() - started, calls)
        return failure

    def _share_out(self, launch: "Launch", groups: int, advance: Callable[[int], Any]) -> Failure | None:
        shift = Shift(groups, advance, launch.sent)
        couriers = [Courier(shift, worker) for worker in launch.workers[:groups]]
        for function in launch.sent:
            function.processes = max(function.processes, len(couriers) * (not function.stays))
        try:
            for courier in couriers:
                courier.start()
            shift.run_errands(len(couriers))
        except BaseException:
            shift.halted = True
            self.end()
            raise
        finally:
            for courier in filter(Courier.is_alive, couriers):
                courier.join()
        if shift.failures:
            return shift.failures[0]
        if launch.heed({index: why for each in couriers for index, why in each.changes.items()}):
            self.end()
            raise Repeat
        return None

    def end(self) -> None:
        launch, self._launch, self._size = self._launch, None, 1
        if launch:
            launch.end()


@contextlib.contextmanager
def workers_for(functions: list[PythonFunction], threads: int, groups: int) -> Iterator[None]:
    """Within this, `each_group` may start workers for these functions. None outlives it."""
    with contextlib.ExitStack() as stack:
        crew = None
        if any(not function.stays for function in functions):
            stack.enter_context(_OneThread())
            crew = Crew(functions, threads, groups)
            stack.callback(crew.end)
        stack.callback(_crew.reset, _crew.set(crew))
        yield


def each_group(groups: int, advance: Callable[[int], Any]) -> Failure | None:
    """Advance groups whose kernels call Python. It stops at the first failure, before more Python runs."""
    crew = _crew.get()
    return crew.each_group(groups, advance) if crew else _in_turn(groups, advance)


def _in_turn(groups: int, advance: Callable[[int], Any]) -> Failure | None:
    for group in range(groups):
        try:
            advance(group)
        except Exception as error:
            return error, group
    return None


def values_at(function: PythonFunction, states: np.ndarray) -> np.ndarray:
    """The one number that it gives for each of these states, which no chain is in. A failure gives NaN."""
    values, used = np.empty(len(states)), np.ones(len(states), bool)
    calls = function.calls_by_lane(used, ~used, values, np.moveaxis(states, 0, -1))

    def find(index: int) -> None:
        function.spare_time.check()
        function.make(calls[index : index + 1])

    share = each_group if len(states) >= FEWEST_SHARED else _in_turn
    try:
        failure = share(len(states), find)
    except Repeat:
        failure = _in_turn(len(states), find)
    if failure:
        raise failure[0]
    return values
