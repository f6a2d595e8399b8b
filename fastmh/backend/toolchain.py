"""What fastmh assumes about numba, and what it makes of numba's settings."""

import contextlib
import ctypes
import pkgutil
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import callconv, config, types
from numba.core.registry import cpu_target

from fastmh.simd.vector import for_gpu

TESTED = "numba>=0.68,<0.69"

# A routine returns a status. Its arguments are where to put its result and its exception, its table, and n.
SIGNATURE = (ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
SUCCESSES = (0, -2)  # it returned a value, or None


class Raised(ctypes.Structure):
    """numba's record of an exception."""

    _fields_ = (
        ("pickled", ctypes.c_void_p),
        ("size", ctypes.c_int32),
        ("hash", ctypes.c_void_p),
        ("unwrap", ctypes.c_void_p),
        ("has_runtime_arguments", ctypes.c_int32),
    )


_PRIVATE_NAMES = (
    "numba.core.codegen:JITCodeLibrary._ensure_finalized",
    "numba.core.codegen:JITCodeLibrary._get_compiled_object",
    "numba.core.codegen:JITCodeLibrary.has_dynamic_globals",
    "numba.core.registry:cpu_target.target_context._internal_codegen._tm",
    "numba.core.codegen:CPUCodegen._pass_builder",
    "numba.np.ufunc.parallel:_is_initialized",
    "numba.np.ufunc.parallel:_launch_threads",
)

# These change the machine code. The settings for the CPU are in numba's own description of it.
_SETTINGS = (
    "OPT", "BOUNDSCHECK", "EXTEND_VARIABLE_LIFETIMES", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML",
    "LLVM_REFPRUNE_PASS", "LLVM_REFPRUNE_FLAGS", "DEBUG_JIT", "DEBUG_NRT", "DEBUG_ARRAY_OPT_RUNTIME",
)  # fmt: skip


def _in_c(kinds: Any) -> tuple[Any, ...]:
    """LLVM's types as ctypes names them."""
    integers = {"i32": ctypes.c_int32, "i64": ctypes.c_int64}
    return tuple(
        ctypes.c_void_p if isinstance(kind, ir.PointerType) else integers.get(str(kind)) for kind in kinds
    )


def _differences() -> Iterator[str]:
    for name in _PRIVATE_NAMES:
        pkgutil.resolve_name(name)
    function = cpu_target.target_context.call_conv.get_function_type(types.int64, (types.int64, types.int64))
    if _in_c([function.return_type, *function.args]) != SIGNATURE:
        yield "it passes arguments in another way"
    if (callconv.RETCODE_OK.constant, callconv.RETCODE_NONE.constant) != SUCCESSES:
        yield "its functions report success in another way"
    fields = tuple(field[1] for field in Raised._fields_)
    if _in_c(callconv.excinfo_t) != fields or (callconv.PICKLE_BUF_IDX, callconv.PICKLE_BUFSZ_IDX) != (0, 1):
        yield "it records exceptions in another way"


def check_numba() -> None:
    """Raise unless numba works as we assume. No code is run to find out, since that could crash."""
    try:
        difference = next(_differences(), None)
    except (AttributeError, ImportError, TypeError) as error:
        difference = f"its internals have changed ({error})"
    if difference:
        raise RuntimeError(
            f"fastmh cannot use numba {numba.__version__}, because {difference}. Run: pip install '{TESTED}'"
        )


def describe_target() -> str:
    """The CPU that numba compiles for, and the settings that it compiles with."""
    settings = [getattr(config, name, None) for name in _SETTINGS]
    return repr((cpu_target.target_context.codegen().magic_tuple(), settings))


@contextlib.contextmanager
def our_settings() -> Iterator[None]:
    """Set aside some of the user's settings while we compile. They stay in force for numba's other work.

    Kernels cannot run as Python, as NUMBA_DISABLE_JIT asks. NUMBA_DEBUGINFO warns about their lambdas.
    NUMBA_BOUNDSCHECK=0 would let a wrong index in a user's function overwrite the chains.
    """
    # numba does this before each compilation, and would undo ours if the environment had changed.
    config.reload_config()
    ours = {"DISABLE_JIT": 0, "DEBUGINFO_DEFAULT": 0, "BOUNDSCHECK": config.BOUNDSCHECK or None}
    theirs = {name: getattr(config, name) for name in ours}
    vars(config).update(ours)
    codegen = cpu_target.target_context.codegen()
    if for_gpu():
        # What suits this CPU would stay in the IR, so loops are left for the GPU's linker.
        codegen._pass_builder = lambda **_: pass_builder(codegen._tm, level=2)
    try:
        yield
    finally:
        vars(config).update(theirs)
        vars(codegen).pop("_pass_builder", None)


def pass_builder(machine: Any, level: int, unrolls: bool = False) -> Any:
    """LLVM's optimiser, without its vectorisers."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_unrolling = unrolls
    return llvm.create_pass_builder(machine, tuning)
