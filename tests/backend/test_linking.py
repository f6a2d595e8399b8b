"""Machine code runs only when all that it refers to is there, in this process and in the next."""

import ctypes

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from fastmh.backend import machine
from tests.compiler.routes import compile_by, values
from tests.processes import output_of, start

SCRIPT = """
import ctypes, math, sys
import numba, numpy as np
from numba.extending import get_cython_function_address
from fastmh.backend import machine
from tests.compiler.routes import compile_by, values

compiled = []
machine.from_library = lambda *args, real=machine.from_library: (compiled.append(1), real(*args))[1]
bessel = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(
    get_cython_function_address("scipy.special.cython_special", "j0")
)

def hashes(x):
    weights = {"k": 2.0, "x0": 1.0}
    return weights["k"] * x[0] + len({1, 2, int(x[1])})

def algebra(x):
    return np.linalg.det(np.outer(x, x) @ np.eye(2) + np.eye(2))

def raises(x):
    if x[0] < 0:
        raise ValueError("negative", x[0])
    return math.gamma(x[1]) + sorted([x[0], x[1]])[0]

def calls_c(x):
    return bessel(x[0])

def prints(x):
    if x[0] > 2:
        print("at", x[0])
    return x[0]

function, states = globals()[sys.argv[1]], np.full((1, 2), 3.0)
assert np.isclose(values(compile_by("numba", function, np.ones(2), lanes=1), states)[0], function(states[0]))
print("compiled" if compiled else "loaded")
"""


@pytest.mark.parametrize(
    ("name", "second_output"),
    [
        ("hashes", "loaded"),
        ("algebra", "loaded"),
        ("raises", "loaded"),
        ("calls_c", "compiled"),
        ("prints", "at 3.0\nat 3.0\ncompiled"),
    ],
)
def test_a_second_process_gets_the_same_value(name, second_output, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    outputs = [output_of(start(script, name, FASTMH_CACHE_DIR=tmp_path / "cache")) for _ in range(2)]
    assert outputs[0].endswith("compiled")
    assert outputs[1] == second_output


def calling(name):
    module, kind = ir.Module(), ir.FunctionType(ir.DoubleType(), [ir.DoubleType()])
    function = ir.Function(module, kind, "routine")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(builder.call(ir.Function(module, kind, name), function.args))
    return machine.from_module(module, "routine")


def test_code_with_a_missing_symbol_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTMH_CACHE_DIR", str(tmp_path))
    with pytest.raises(RuntimeError, match="has not loaded"):
        machine.address_of("refused", lambda: calling("defined_nowhere"))
    assert not list(tmp_path.rglob("*.o"))


def test_cached_code_with_a_missing_symbol_is_compiled_again(monkeypatch):
    monkeypatch.setattr(machine.cache, "read", lambda name: b"routine\0\0" + calling("defined_nowhere").code)
    monkeypatch.setattr(machine.cache, "write", lambda name, content: None)
    address = machine.address_of("replaced", lambda: calling("exp"))
    assert llvm.address_of_symbol("defined_nowhere") is None
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)(0.0) == 1.0


def test_an_exception_with_values_in_it_keeps_its_type():
    def function(x):
        if x[0] > 2:
            raise OverflowError("too far", x[0])
        return x[0]

    with pytest.raises(OverflowError):
        values(compile_by("numba", function, np.ones(1)), np.full((8, 1), 3.0))
