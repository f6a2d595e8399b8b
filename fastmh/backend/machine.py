"""Object code: made from LLVM IR, kept on disk, and loaded into this process."""

import ctypes
import dataclasses
import functools
import importlib
import re
import time
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import lookup_environment
from numba.core.registry import cpu_target
from numba.core.runtime import nrt

from fastmh.backend import cache, scipy_symbols, signals, toolchain
from fastmh.simd import width

# When any symbol is missing, LLVM says nothing, and fills in no address at all. This one then stays 0.
_WITNESS = "declare void @Py_IncRef()\n@witness = constant ptr @Py_IncRef"


@dataclasses.dataclass(frozen=True)
class ObjectCode:
    symbol: str
    code: bytes
    # False when the code holds addresses that mean nothing in another process.
    portable: bool = True
    # The Python objects that numba's code needs in order to print, by the name of the pointer to each.
    environments: dict[str, Any] = dataclasses.field(default_factory=dict)


class _Clock:
    """Seconds that this process has spent compiling and loading."""

    seconds = 0.0


_loaded: dict[str, tuple[int, Any]] = {}


def compile_seconds() -> float:
    return _Clock.seconds


def _codegen() -> Any:
    return cpu_target.target_context.codegen()


@functools.cache
def _prepare_process() -> None:
    toolchain.check_numba()
    nrt.rtsys.initialize(cpu_target.target_context)


def _load(made: ObjectCode) -> int | None:
    """The code's address, or None if it names a symbol that this process lacks."""
    scipy_symbols.link_all(made.code)
    # An engine each, because numba's symbol names are unique only within the process that chose them.
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_WITNESS), target)
    engine.add_object_file(llvm.ObjectFileRef.from_data(made.code))
    engine.finalize_object()

    def variable(name: str) -> ctypes.c_void_p:
        return ctypes.c_void_p.from_address(engine.get_global_value_address(name))

    address = engine.get_function_address(made.symbol)
    if not (address and variable("witness").value):
        engine.close()
        return None
    for name, environment in made.environments.items():
        variable(name).value = id(environment)
    if re.search(rb"numba_(xx|xgesv|ez_)", made.code):
        # numba's BLAS and LAPACK wrappers import this in mid-run, and abort the process if that is cut short.
        importlib.import_module("scipy.linalg.cython_lapack")
    # Never freed: at exit, a step that Ctrl-C gave up on may still be running.
    engine.detach()
    return address


def _from_disk(name: str) -> int | None:
    stored = cache.read(name)
    if stored is None:
        return None
    symbol, _, code = stored.partition(b"\0")
    found = ObjectCode(symbol.decode(), code)
    if address := _load(found):
        return address
    # numba defines some symbols, such as those for hashing, only when it gets ready to compile. That is slow.
    with toolchain.our_settings():
        cpu_target.target_context.refresh()
    return _load(found)


def _find(key: str, make: Callable[[], ObjectCode], portable: bool) -> tuple[int, Any]:
    """The code's address, and what must be kept alive for it."""
    _prepare_process()
    name = key + toolchain.describe_target()
    if portable and (address := _from_disk(name)):
        return address, None
    with toolchain.our_settings():
        made = make()
    if not (address := _load(made)):
        raise RuntimeError("compiled code calls a function that this process has not loaded")
    if not (portable and made.portable):
        return address, (make, made.environments)
    cache.write(name, made.symbol.encode() + b"\0" + made.code)
    return address, None


def address_of(key: str, make: Callable[[], ObjectCode], portable: bool = True) -> int:
    """The address of the code that `key` describes: from memory, from disk, or by calling `make`."""
    key += f" in vectors of {width()}"
    if key not in _loaded:
        with signals.postponed(), global_compiler_lock:
            started = time.perf_counter()
            try:
                # Another thread may have loaded it while we waited for the lock.
                if key not in _loaded:
                    _loaded[key] = _find(key, make, portable)
            finally:
                _Clock.seconds += time.perf_counter() - started
    return _loaded[key][0]


def from_library(library: Any, symbol: str) -> ObjectCode:
    """The object code of one of numba's libraries."""
    library._ensure_finalized()
    # We never call the functions that turn an exception's arguments into Python objects.
    ours = (each for each in library.get_defined_functions() if not each.name.startswith("__excinfo_unwrap"))
    names = {name for each in ours for name in re.findall(r'@"?(_ZN08NumbaEnv[\w$.]+)', str(each))}
    environments = {name: found for name in names if (found := lookup_environment(name)) is not None}
    portable = not (library.has_dynamic_globals or names)
    return ObjectCode(symbol, library._get_compiled_object(), portable, environments)


def from_module(module: Any, symbol: str) -> ObjectCode:
    """Optimise and compile a module of LLVM IR for this CPU."""
    codegen = _codegen()
    module.triple, module.data_layout = llvm.get_process_triple(), str(codegen.target_data)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization, tuning.loop_unrolling = True, False
    passes = llvm.create_pass_builder(codegen._tm, tuning)
    # For a long formula without repeated terms, each of these takes seconds.
    signals.awaited(passes.getModulePassManager().run, parsed, passes)
    return ObjectCode(symbol, signals.awaited(codegen._tm.emit_object, parsed))
