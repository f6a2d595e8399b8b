"""Ctrl-C in a compilation raises KeyboardInterrupt, and does no harm to the next call."""

import signal
import threading

import numpy as np
import pytest
from numba.core import event
from numba.core.codegen import JITCodeLibrary

from fastmh.backend import machine, signals
from fastmh.backend.args import Args
from fastmh.backend.kernel import kernel
from tests.compiler.routes import compile_by, values


@pytest.fixture(autouse=True)
def nothing_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTMH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine, "_loaded", {})
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


class NumberArgs(Args):
    number: int


@kernel
def doubled(args: NumberArgs, n):
    return 2 * args.number + n


class Passes(event.Listener):
    """Counts numba's passes over functions with this name, and presses Ctrl-C at one of them."""

    def __init__(self, name, at):
        self.name, self.at, self.count = name, at, 0

    def on_start(self, _):
        pass

    def on_end(self, ended):
        if ended.data["qualname"].endswith(self.name):
            self.count += 1
            if self.count == self.at:
                signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("at", [1, 10, 20])
def test_it_is_heard_before_the_next_pass(at):
    with event.install_listener("numba:run_pass", Passes("doubled", at)) as passes:
        with pytest.raises(KeyboardInterrupt):
            doubled(NumberArgs(number=3))
        assert passes.count <= at + 1
    assert doubled(NumberArgs(number=3))(1) == 7


def test_a_users_function_still_compiles_afterwards():
    def cubed(x):
        return x[0] ** 3

    # The exception holds on to what numba had made, as it does in a notebook.
    with (
        event.install_listener("numba:run_pass", Passes("cubed", 5)),
        pytest.raises(KeyboardInterrupt) as held,
    ):
        compile_by("numba", cubed, np.ones(1))
    assert values(compile_by("numba", cubed, np.ones(1)), np.full((8, 1), 2.0))[0] == 8.0, held


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_is_not_lost_in_a_callback_from_llvm(number, monkeypatch):
    def noting(library, code):
        signal.raise_signal(number)
        vars(library)["code"] = code

    machine._prepare_process()
    before = signal.signal(number, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # LLVM's callback sets this to hand over the machine code, and ctypes drops what a callback raises.
        stored = property(
            lambda library: vars(library).get("code"), lambda library, code: code and noting(library, code)
        )
        patch.setattr(JITCodeLibrary, "_compiled_object", stored, raising=False)
        doubled(NumberArgs(number=3))
    signal.signal(number, before)
    assert doubled(NumberArgs(number=3))(1) == 7


def test_a_long_call_to_llvm_is_not_waited_for():
    released, ended = threading.Event(), threading.Event()

    def slow():
        signal.raise_signal(signal.SIGINT)
        released.wait(30)
        ended.set()

    with pytest.raises(KeyboardInterrupt), signals.postponed():
        signals.awaited(slow)
    assert not ended.is_set()
    released.set()


def test_a_handler_that_only_takes_note_lets_the_compilation_finish():
    heard = []
    signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    with event.install_listener("numba:run_pass", Passes("doubled", 5)):
        assert doubled(NumberArgs(number=3))(1) == 7
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert heard == [signal.SIGINT]


def test_another_thread_can_compile():
    found = []

    def work():
        found.append(values(compile_by("recorded", lambda x: 3 * x[0], np.ones(1)), np.full((8, 1), 2.0))[0])
        found.append(doubled(NumberArgs(number=3))(1))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert found == [6.0, 7]
