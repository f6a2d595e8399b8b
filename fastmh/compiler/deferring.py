"""Compiled code that leaves some states to Python: those where the function might have raised."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, per_block
from fastmh.compiler.python_route.function import as_given

# The function may write to a scratch array, of which Python has only one.
_one_at_a_time = threading.RLock()


@intrinsic
def _call_with_gil(typer: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        held = python.gil_ensure()
        python.decref(python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), []))
        python.err_clear()
        python.gil_release(held)
        return context.get_dummy_value()

    return types.none(types.int64), emit


class DeferringArgs(Args):
    compiled: Routine
    output: Array  # (element, lane)
    busy: Array  # a lane plus one if Python has failed there; then for each lane, whether Python is needed
    live: int
    ask: int  # the address of a Python function


@kernel
def _deferring(args: DeferringArgs, _: int) -> None:
    """Run the compiled routine, and then Python for the lanes that raised an alarm or gave NaN."""
    call(args.compiled, 0)
    needed = 0
    for lane in range(args.live):
        for element in range(len(args.output)):
            args.busy[1 + lane] += args.output[element, lane] != args.output[element, lane]
        needed += args.busy[1 + lane]
    if needed:
        _call_with_gil(args.ask)
        if args.busy[0]:
            raise RuntimeError("the function raised an exception")


def deferring(
    compiled: Routine,
    function: Callable[..., Any],
    inputs: list[Blocked],
    output: Blocked,
    busy: Blocked,
    strict: np.ndarray,
    live: Any,
) -> Routine:
    """`function` decides where `compiled` does not. If it raises, a lane that is not `strict` gets NaN."""

    def asker(block: int) -> Callable[[], None]:
        flags, results = np.asarray(busy)[block], np.asarray(output)[block]

        def ask() -> None:
            for lane in np.flatnonzero(flags[1:]).tolist():
                flags[0], flags[1 + lane] = lane + 1, 0  # It stays if anything at all is raised.
                states = [as_given(np.asarray(array)[block, ..., lane]) for array in inputs]
                try:
                    with _one_at_a_time, np.errstate(all=None if strict[block, lane] else "ignore"):
                        results[..., lane] = function(*states)
                except Exception:
                    if strict[block, lane]:
                        return
                    results[..., lane] = np.nan
                flags[0] = 0

        return ask

    askers = [asker(block) for block in range(len(output))]
    addresses = per_block([id(each) for each in askers])
    addresses.owner = askers
    flat = output.reshape(len(output), -1, output.shape[-1])
    return _deferring(
        DeferringArgs(compiled=compiled, output=flat, busy=busy, live=per_block(live), ask=addresses)
    )
