"""The written-out math library against C's own."""

import contextlib
import ctypes
import functools
import inspect
import math
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from scipy import special

from fastmh.compiler.operations import OPERATIONS
from fastmh.compiler.templates import QUICKER_IN_LIBM
from fastmh.simd.libm import FUNCTIONS
from fastmh.simd.value import Value

RNG = np.random.default_rng(0)
EDGES = [0.0, 5e-324, 1.5e-323, 1e-310, 2.0**-1022, 1e-200, 1e-17, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 20.0, 27.0]
EDGES += [700.0, 709.7, 710.3, 745.0, 746.0, 1023.5, 1074.0, 1e6, 2.0**28, 2.0**53, 1e22, 2e305, 1.7e308]
# No double is closer than the first to a multiple of pi / 2.
EDGES += [6381956970095103 * 2.0**797, math.inf, math.nan]
with np.errstate(all="ignore"):
    EDGES = np.concatenate([EDGES, np.nextafter(EDGES, 0), np.nextafter(EDGES, math.inf)])
EDGES = np.concatenate([EDGES, -EDGES])


def of_any_size(count):
    return RNG.integers(0, 2**64, count, np.uint64).view(np.float64)


def singles():
    sizes = [RNG.uniform(0, top, 4000) for top in (1, 4, 30, 1100, 2e6)]
    near_whole = RNG.integers(0, 25, 4000) + RNG.normal(size=4000) * 10 ** RNG.uniform(-16, 0, 4000)
    sizes = np.concatenate([*sizes, near_whole, np.arange(1, 1e6, 499) * np.pi / 2])
    return [np.concatenate([EDGES, sizes, -sizes, of_any_size(10000)])]


def pairs():
    halves = np.arange(-20, 21) / 2
    base = 1 + RNG.uniform(-1, 1, 8000) * 10 ** RNG.uniform(-15, 0, 8000) ** RNG.integers(0, 2, 8000) / 20
    base = np.concatenate([base[base != 1], RNG.uniform(0.5, 2, 4000)])
    groups = [
        np.meshgrid(EDGES, EDGES),
        np.meshgrid(halves, halves),
        RNG.normal(0, 5, (2, 4000)),
        RNG.normal(size=(2, 4000)) * 10 ** RNG.uniform(-323, 307, 4000),
        (of_any_size(4000), of_any_size(4000)),
        # Powers close to overflow and underflow magnify the error of the logarithm most.
        (base, RNG.uniform(-745, 710, len(base)) / np.log(base)),
    ]
    return [np.concatenate([np.ravel(group[side]) for group in groups]) for side in (0, 1)]


INPUTS = {1: singles(), 2: pairs()}


def remainder(x, y):
    with contextlib.suppress(ValueError):
        return math.remainder(x, y)
    return math.nan


def lgamma(x):
    """SciPy's, mended where it is not C's: at subnormal numbers, at -inf, and just below overflow."""
    cases = [abs(x) < 1e-300, x > 1e300, x == -math.inf]
    return np.select(cases, [-np.log(abs(x)), x * (np.log(x) - 1), math.inf], special.gammaln(x))


def reference(name, inputs):
    if name == "lgamma":
        return lgamma(*inputs)
    if name in ("remainder", "erf", "erfc"):
        return np.vectorize(remainder if name == "remainder" else getattr(math, name))(*inputs)
    # In doubles, glibc's cosine is itself 8 ulp out at the hardest argument.
    return getattr(np, name)(*inputs.astype(np.longdouble)).astype(np.float64)


def arity(function):
    return len(inspect.signature(function).parameters)


def emit(function, count):
    double = ir.DoubleType()
    wrapper = ir.Function(ir.Module(), ir.FunctionType(double, [double] * count), "wrapper")
    builder = ir.IRBuilder(wrapper.append_basic_block())
    builder.ret(function(*(Value(builder, each, np.float64) for each in wrapper.args)).ir)
    return wrapper.module


def external_calls(module):
    return {
        each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")
    }


def optimised(name, target):
    module = emit(FUNCTIONS[name], arity(FUNCTIONS[name]))
    module.triple, module.data_layout = target.triple, str(target.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    passes = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(parsed, passes)
    return parsed


@functools.cache
def compiled(name):
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )
    engine = llvm.create_mcjit_compiler(optimised(name, target), target)
    engine.finalize_object()
    kind = ctypes.CFUNCTYPE(*[ctypes.c_double] * (arity(FUNCTIONS[name]) + 1))
    function = kind(engine.get_function_address("wrapper"))
    function.engine = engine
    return np.vectorize(function)


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_are_those_of_c(name):
    inputs = np.array(INPUTS[arity(FUNCTIONS[name])])
    # Signalling NaNs are left out: C libraries disagree about them.
    inputs[np.isnan(inputs)] = math.nan
    found, expected = compiled(name)(*inputs), reference(name, inputs)
    ordinary = np.isfinite(expected) & (expected != 0)
    np.testing.assert_array_equal(found[~ordinary], expected[~ordinary])
    zero = expected == 0
    np.testing.assert_array_equal(np.signbit(found[zero]), np.signbit(expected[zero]))
    size = np.maximum(abs(expected), 1.0) if name == "lgamma" else abs(expected)
    ulps = np.where(ordinary, abs(found - expected) / np.spacing(size), 0)
    # This allows for the error of the reference too.
    assert ulps.max() <= (0 if name in ("floor", "fmod", "remainder") else 6), inputs[:, ulps.argmax()]


def test_whole_results_are_exact():
    """A condition such as `x**3 == 27` must hold where it does in Python."""
    n, k = np.arange(1.0, 2000), np.arange(-1074, 1024)
    tens = np.array([float(10**power) for power in range(23)])
    for name, inputs, expected in [
        ("pow", (n, 2.0), n * n),
        ("pow", (-n, 3.0), -n * n * n),
        ("pow", (n * n, 0.5), n),
        ("pow", (10.0, np.arange(23.0)), tens),
        ("cbrt", (n * n * n,), n),
        ("hypot", (3 * n, 4 * n), 5 * n),
        ("exp2", (k,), np.ldexp(1.0, k)),
        ("log2", (np.ldexp(1.0, k),), k),
        ("log10", (tens,), np.arange(23)),
        ("cos", (np.pi * n,), (-1) ** n),
    ]:
        np.testing.assert_array_equal(compiled(name)(*inputs), expected, name)


def test_every_function_that_operations_call_is_there():
    called = set(QUICKER_IN_LIBM)
    for operation in OPERATIONS.values():
        rules = [operation.compute]
        if operation.adjoints:
            rules.append(lambda *values, rule=operation.adjoints: (rule(*values), values[0])[1])
        for rule in rules:
            modules = []
            # A row does not say how many operands it takes.
            for count in range(1, 9):
                with contextlib.suppress(TypeError, ValueError, IndexError):
                    modules.append(emit(rule, count))
            assert modules, operation
            called.update(*map(external_calls, modules))
    in_c = {name for name in called if re.fullmatch("[a-z0-9]+", name)}
    assert {"fmod", "cbrt", "pow", "lgamma"} <= in_c <= FUNCTIONS.keys()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_code_for_a_gpu_calls_nothing_and_rounds_as_written(name):
    assert not external_calls(emit(FUNCTIONS[name], arity(FUNCTIONS[name])))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu="sm_75")
    ptx = target.emit_assembly(optimised(name, target))
    # The driver may fuse a sum and a product that name no rounding.
    assert not re.findall(r"\.extern|\bcall\b|\.approx|\b(?:add|sub|mul)\.f64", ptx)
