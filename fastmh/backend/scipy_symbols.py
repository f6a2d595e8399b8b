"""SciPy's compiled special functions, as external symbols that keep their names from process to process."""

import ctypes
import functools
import re

import llvmlite.binding as llvm

PREFIX = "scipy_special_"


@functools.cache
def link(name: str) -> str:
    """The symbol of a function of doubles. Cython gives it a last argument, an int that should be 0."""
    from scipy.special import cython_special

    signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # A function that takes several types is exported once for each, under prefixes that change with SciPy.
    for exported, capsule in cython_special.__pyx_capi__.items():
        signature = signature_of(capsule)
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{name}", exported) and re.fullmatch(
            rb"double \((double, )+int __pyx_skip_dispatch\)", signature
        ):
            llvm.add_symbol(PREFIX + name, address_of(capsule, signature))
            return PREFIX + name
    raise LookupError(f"this version of SciPy does not export scipy.special.{name}")


def link_all(code: bytes) -> None:
    """Provide the functions that this object code calls."""
    for name in re.findall(PREFIX.encode() + rb"(\w+)\0", code):
        link(name.decode())
