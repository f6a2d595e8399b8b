"""Object code: made from LLVM IR, kept on disk, and loaded into this process."""

import contextlib
import ctypes
import dataclasses
import functools
import importlib
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import lookup_environment
from numba.core.registry import cpu_target
from numba.core.runtime import nrt

from fastmh.backend import cache, scipy_symbols, signals, toolchain
from fastmh.simd.vector import for_gpu, width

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
    ir: str = ""  # the LLVM IR that it came from, which is kept if a GPU is to run it


class Source(NamedTuple):
    """What a GPU's program is linked from."""

    key: str
    symbol: str
    ir: str
    portable: bool


class _Clock:
    """Seconds that this process has spent compiling and loading."""

    seconds = 0.0


_loaded: dict[str, tuple[int, Any]] = {}
sources: dict[int, Source] = {}  # by the address of the code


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


def _from_disk(name: str) -> ObjectCode | None:
    stored = cache.read(name)
    if stored is None:
        return None
    symbol, ir, code = stored.split(b"\0", 2)
    return ObjectCode(symbol.decode(), code, ir=ir.decode())


def _load_stored(found: ObjectCode) -> int | None:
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
    made = _from_disk(name) if portable else None
    if not (made and (address := _load_stored(made))):
        with toolchain.our_settings():
            made = make()
        if not (address := _load(made)):
            raise RuntimeError("compiled code calls a function that this process has not loaded")
        if portable := portable and made.portable:
            cache.write(name, b"\0".join([made.symbol.encode(), made.ir.encode(), made.code]))
    if made.ir:
        sources[address] = Source(key, made.symbol, made.ir, portable)
    return address, None if portable else (make, made.environments)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """One thread at a time may use LLVM. It is not interrupted, and its time counts as compiling."""
    with signals.postponed(), global_compiler_lock:
        started, before = time.perf_counter(), _Clock.seconds
        try:
            yield
        finally:
            _Clock.seconds = before + time.perf_counter() - started


def address_of(key: str, make: Callable[[], ObjectCode], portable: bool = True) -> int:
    """The address of the code that `key` describes: from memory, from disk, or by calling `make`."""
    key += f" in vectors of {width()}"
    if key not in _loaded:
        with compiling():
            # Another thread may have loaded it while we waited for the lock.
            if key not in _loaded:
                _loaded[key] = _find(key, make, portable)
    return _loaded[key][0]


def from_library(library: Any, symbol: str) -> ObjectCode:
    """The object code of one of numba's libraries."""
    library._ensure_finalized()
    # We never call the functions that turn an exception's arguments into Python objects.
    ours = (each for each in library.get_defined_functions() if not each.name.startswith("__excinfo_unwrap"))
    names = {name for each in ours for name in re.findall(r'@"?(_ZN08NumbaEnv[\w$.]+)', str(each))}
    environments = {name: found for name in names if (found := lookup_environment(name)) is not None}
    portable = not (library.has_dynamic_globals or names)
    ir = library.get_llvm_str() if for_gpu() else ""
    return ObjectCode(symbol, library._get_compiled_object(), portable, environments, ir)


def from_module(module: Any, symbol: str) -> ObjectCode:
    """Optimise and compile a module of LLVM IR for this CPU."""
    codegen = _codegen()
    module.triple, module.data_layout = llvm.get_process_triple(), str(codegen.target_data)
    parsed = llvm.parse_assembly(text := str(module))
    parsed.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization, tuning.loop_unrolling = True, False
    passes = llvm.create_pass_builder(codegen._tm, tuning)
    # For a long formula without repeated terms, each of these takes seconds.
    signals.awaited(passes.getModulePassManager().run, parsed, passes)
    return dataclasses.replace(emitted(parsed, symbol), ir=text if for_gpu() else "")


def emitted(parsed: Any, symbol: str) -> ObjectCode:
    """Compile a parsed module for this CPU, as it is."""
    parsed.triple, parsed.data_layout = llvm.get_process_triple(), str(_codegen().target_data)
    return ObjectCode(symbol, signals.awaited(_codegen()._tm.emit_object, parsed))
