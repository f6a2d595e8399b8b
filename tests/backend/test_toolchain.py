"""numba's settings, and the check of what we assume about numba."""

import tomllib

import pytest
from llvmlite import ir
from numba.core import callconv, codegen, config

from fastmh.backend import machine, toolchain
from fastmh.backend.args import Args
from fastmh.backend.kernel import kernel
from tests.processes import ROOT, output_of, start

SCRIPT = """
import os, warnings
import numba, numpy as np, fastmh

@numba.njit
def element(x):
    return x[2 if x[0] > LIMIT else int(x[0] > 0)]

def run():
    energy = lambda x: element(x) ** 2 + x @ x
    return fastmh.sample(energy, np.zeros(2), draws=200, chains=32, threads=2, rng=1)

warnings.simplefilter("error")
warnings.simplefilter("ignore", fastmh.ConvergenceWarning)
LIMIT = 1e9
print(run().energy.sum().round(6))
LIMIT = 2.0
try:
    run()
except IndexError:
    print("refused")
print(numba.config.DISABLE_JIT == int(os.environ.get("NUMBA_DISABLE_JIT", 0)))
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("settings") / "script.py"
    path.write_text(SCRIPT)
    return path


@pytest.fixture(scope="module")
def usual_output(script):
    return output_of(start(script))


@pytest.mark.parametrize(
    "settings",
    [
        {"NUMBA_DISABLE_JIT": 1},
        {"NUMBA_BOUNDSCHECK": 0, "NUMBA_DEBUGINFO": 1},
        {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": 3},
    ],
    ids=" ".join,
)
def test_settings_change_neither_the_draws_nor_the_errors(settings, script, usual_output, tmp_path):
    assert usual_output.endswith("refused\nTrue")
    assert output_of(start(script, FASTMH_CACHE_DIR=tmp_path, **settings)) == usual_output


def test_a_threading_layer_that_is_missing_is_named(script):
    process = start(script, NUMBA_THREADING_LAYER="absent", NUMBA_NUM_THREADS=2)
    assert "NUMBA_THREADING_LAYER=absent" in process.communicate()[1]


def test_code_is_cached_apart_for_each_setting(monkeypatch):
    usual = toolchain.describe_target()
    monkeypatch.setattr(config, "LOOP_VECTORIZE", not config.LOOP_VECTORIZE)
    assert toolchain.describe_target() != usual


class NumberArgs(Args):
    number: int


@kernel
def never_compiled(args: NumberArgs, n):
    return n


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        (callconv, "RETCODE_NONE", ir.IntType(32)(-5), "success"),
        (callconv, "excinfo_t", ir.LiteralStructType(callconv.excinfo_t.elements[1:]), "exceptions"),
        (
            callconv.CPUCallConv,
            "get_function_type",
            lambda *_: ir.FunctionType(ir.VoidType(), []),
            "arguments",
        ),
        (codegen, "JITCodeLibrary", object, "_ensure_finalized"),
    ],
)
def test_a_numba_that_differs_is_refused_before_any_code_runs(owner, name, value, message, monkeypatch):
    machine._prepare_process()
    machine._prepare_process.cache_clear()
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(RuntimeError, match=f"{message}.*pip install"):
        never_compiled(NumberArgs(number=1))


def test_the_advice_names_the_versions_that_we_require():
    assert toolchain.TESTED in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
