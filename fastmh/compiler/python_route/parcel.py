"""A function with all that it can reach, as bytes for a worker."""

import contextlib
import functools
import importlib
import io
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

_registry_lock = threading.Lock()


def _has_source(module: Any) -> bool:
    return type(module) is ModuleType and str(vars(module).get("__file__")).endswith(".py")


def users_modules() -> dict[str, ModuleType]:
    """The imported modules that are no part of Python, of an installed library or of fastmh."""
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    installed += (str(Path(__file__).parents[2] / "_")[:-1],)
    return {
        name: module
        for name, module in list(sys.modules.items())
        if _has_source(module)
        and name == module.__name__ != "__main__"
        and not str(module.__file__).startswith(installed)
        and not {"site-packages", "dist-packages"} & set(Path(str(module.__file__)).parts)
    }


@contextlib.contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    with _registry_lock, contextlib.ExitStack() as undo:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy would send a strided view as a packed array, whose sums and products may round differently.
        if type(value) is np.ndarray and not value.flags.forc and not value.dtype.hasobject:
            base = value.base
            if type(base) is np.ndarray and base.flags.forc:
                offset = value.ctypes.data - base.ctypes.data
                return np.ndarray, (value.shape, value.dtype, base, offset, value.strides)
        if isinstance(value, ModuleType) and getattr(value, "__file__", None) and not _has_source(value):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, functools._lru_cache_wrapper) and value.__module__ in self.own:
            raise TypeError(f"{getattr(value, '__name__', 'a helper')} keeps a cache")
        return super().reducer_override(value)

    own: set[str]


def pack(value: Any, modules: dict[str, ModuleType]) -> bytes:
    """These modules are copied as they are now. An import would miss all that has changed in them."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.own = {"__main__", *modules}
    with _by_value(list(modules.values())):
        pickler.dump(value)
    return stream.getvalue()
