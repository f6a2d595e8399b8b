"""Arguments as a table of 64-bit words, which compiled code reads as attributes of one pointer.

Every compiled routine thus has the same signature, and can be called by address.
"""

import dataclasses
import functools
import hashlib
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.imputils import lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
    signature,
)
from numba.extending import lower_builtin, models, register_model
from numba.np.numpy_support import from_dtype

from fastmh.simd.vector import unwrap

WORD = ir.IntType(64)


class Blocked(np.ndarray):
    """An array whose first axis runs over blocks. A kernel sees only its own block's part."""


class Address(NamedTuple):
    """A word that points to an array, or to a routine's table. A GPU has these in other places."""

    target: Any


@dataclasses.dataclass
class Entry:
    """One argument: how compiled code reads it, its words, and the memory that they point to."""

    reader: "Reader"
    words: list[Any]  # each an integer, an array of one integer per block, or an `Address`
    owner: Any = None


class Reader:
    """How to read a value from a table. Readers with the same `key` give the same machine code."""

    key: str
    width = 1
    # False when the key cannot describe the code well enough to share it with another process.
    portable = True

    def numba_type(self, context: Any) -> Any:
        raise NotImplementedError

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        raise NotImplementedError


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def identify(definition: Any) -> tuple[str, bool]:
    """A key for a function or class, and whether it means the same code in another process.

    The cache knows the source of fastmh and the version of NumPy. Anything else may be edited or redefined.
    """
    name = f"{definition.__module__}.{definition.__qualname__}"
    known = name.startswith(("fastmh.", "numpy.", "builtins.")) and "<" not in name
    return name if known else f"{name} at {id(definition)}", known


def read_word(builder: Any, words: Any, offset: int, kind: Any = WORD) -> Any:
    value = builder.load(builder.bitcast(builder.gep(words, [WORD(offset)]), kind.as_pointer()))
    # Tables never change while a routine runs, which lets LLVM keep what it reads in registers.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


class _Number(Reader):
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.key = dtype, dtype.str

    def numba_type(self, context: Any) -> Any:
        return from_dtype(self.dtype)

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        model = context.data_model_manager[from_dtype(self.dtype)]
        return model.from_data(builder, read_word(builder, words, 0, model.get_data_type()))


class _Constant(Reader):
    width = 0

    def __init__(self, value: Any) -> None:
        self.value = value
        function = getattr(value, "py_func", value)
        named = hasattr(function, "__qualname__") and hasattr(function, "__module__")
        self.key, self.portable = identify(function) if named else (repr(value), True)

    def numba_type(self, context: Any) -> Any:
        if type(self.value) in (int, bool, str):
            return types.literal(self.value)
        return context.resolve_value_type(self.value)

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        return context.get_constant_generic(builder, self.numba_type(context.typing_context), self.value)


# Readers of arrays are made once, since spelling out a dtype is a good part of the time of a short call.
@functools.cache
class _Array(Reader):
    def __init__(self, dtype: np.dtype, ndim: int, writeable: bool) -> None:
        self.dtype, self.ndim, self.writeable, self.width = dtype, ndim, writeable, 1 + ndim
        self.key = f"{dtype}[{ndim}{'w' if writeable else 'r'}]"

    def numba_type(self, context: Any) -> Any:
        return types.Array(from_dtype(self.dtype), self.ndim, "C", readonly=not self.writeable)

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        array = context.make_array(self.numba_type(None))(context, builder)
        shape = [read_word(builder, words, 1 + axis) for axis in range(self.ndim)]
        strides, stride = [], WORD(self.dtype.itemsize)
        for length in reversed(shape):
            strides.append(stride)
            stride = builder.mul(stride, length)
        data = read_word(builder, words, 0, array.data.type)
        context.populate_array(
            array,
            data=data,
            shape=shape,
            strides=strides[::-1],
            itemsize=WORD(self.dtype.itemsize),
            meminfo=None,
        )
        return array._getvalue()


class _Sequence(Reader):
    def __init__(self, parts: list[Reader]) -> None:
        self.parts = parts
        self.offsets = [0]
        for part in parts:
            self.offsets.append(self.offsets[-1] + part.width)
        self.portable = all(part.portable for part in parts)
        self.width, self.key = self.offsets[-1], f"({','.join(part.key for part in parts)})"

    def numba_type(self, context: Any) -> Any:
        return types.BaseTuple.from_types([part.numba_type(context) for part in self.parts])

    def read_part(self, context: Any, builder: Any, words: Any, index: int) -> Any:
        return self.parts[index].read(context, builder, builder.gep(words, [WORD(self.offsets[index])]))

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        values = [self.read_part(context, builder, words, index) for index in range(len(self.parts))]
        return context.make_tuple(builder, self.numba_type(context.typing_context), values)


class Struct(_Sequence):
    """Named values, read as attributes or by literal key. `declared` is the class that has their methods."""

    def __init__(self, fields: Mapping[str, Reader], declared: type = dict) -> None:
        super().__init__(list(fields.values()))
        self.index, self.declared = {name: index for index, name in enumerate(fields)}, declared
        name, portable = identify(declared)
        self.key, self.portable = digest(name + repr(list(fields)) + self.key), self.portable and portable

    def numba_type(self, context: Any) -> Any:
        return TableType(self)

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        return words


class WordPointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, WORD.as_pointer())


class TableType(types.Type):
    def __init__(self, fields: Struct) -> None:
        self.fields = fields
        super().__init__(f"Table({fields.key})")

    def field_type(self, context: Any, name: Any) -> Any:
        index = self.fields.index.get(name)
        return None if index is None else self.fields.parts[index].numba_type(context)

    def as_lanewise_argument(self, builder: Any, words: Any) -> Any:
        return _StructView(self.fields, builder, words)


class _StructView:
    """A struct as a lanewise function sees it. What is compiled in is a plain Python value there."""

    def __init__(self, struct: Struct, builder: Any, words: Any) -> None:
        self._struct, self._builder, self._words = struct, builder, words

    def __getattr__(self, name: str) -> Any:
        struct, context = self._struct, cpu_target.target_context
        if name not in struct.index:
            return getattr(struct.declared, name).__get__(self)
        reader = struct.parts[struct.index[name]]
        if isinstance(reader, _Constant):
            return reader.value
        value = struct.read_part(context, self._builder, self._words, struct.index[name])
        return unwrap(context, self._builder, reader.numba_type(context.typing_context), value)


register_model(TableType)(WordPointerModel)


@infer_getattr
class _Attribute(AttributeTemplate):
    key = TableType

    def generic_resolve(self, table: TableType, name: str) -> Any:
        return table.field_type(self.context, name)


@lower_getattr_generic(TableType)
def _read_attribute(context: Any, builder: Any, table: TableType, words: Any, name: str) -> Any:
    return table.fields.read_part(context, builder, words, table.fields.index[name])


@infer_global(operator.getitem)
class _Item(AbstractTemplate):
    prefer_literal = True

    def generic(self, kinds: Any, keywords: Any) -> Any:
        table, name = kinds
        if isinstance(table, TableType) and isinstance(name, types.StringLiteral):
            found = table.field_type(self.context, name.literal_value)
            return found and signature(found, table, name)
        return None


@lower_builtin(operator.getitem, TableType, types.StringLiteral)
def _read_item(context: Any, builder: Any, sig: Any, values: Any) -> Any:
    return _read_attribute(context, builder, sig.args[0], values[0], sig.args[1].literal_value)


def start_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _array_entry(array: np.ndarray) -> Entry:
    seen = array[0, ...] if isinstance(array, Blocked) else array
    if not seen.flags.c_contiguous:
        raise TypeError("a kernel's arrays must be contiguous")
    return Entry(_Array(array.dtype, seen.ndim, array.flags.writeable), [Address(array), *seen.shape])


def constant_entry(value: Any) -> Entry:
    """A flag, number, string, tuple or function that is compiled into the kernel."""
    return Entry(_Constant(value.item() if isinstance(value, np.bool_ | np.integer) else value), [])


def per_block(values: Any) -> Any:
    """The argument for an integer that differs from block to block."""
    return Entry(entry(0).reader, [np.asarray(values, np.int64) if np.ndim(values) else values])


def entry(value: Any) -> Entry:
    """The entry for a number, array, tuple, dict, or object with a `table_entry` method.

    None, strings and Python's booleans are compiled in.
    """
    if isinstance(value, Entry):
        return value
    if isinstance(value, np.ndarray):
        return _array_entry(value)
    if value is None or isinstance(value, bool | str):
        return Entry(_Constant(value), [])
    if isinstance(value, int | float | np.generic):
        number = np.asarray(int(value) if isinstance(value, int) else value)
        raw = number.tobytes().ljust(8, b"\0")
        reader = _Number(number.dtype)
        reader.width = len(raw) // 8
        return Entry(reader, np.frombuffer(raw, np.int64).tolist())
    if isinstance(value, tuple | dict):
        parts = [entry(part) for part in (value.values() if isinstance(value, dict) else value)]
        readers = [part.reader for part in parts]
        whole = (
            Struct(dict(zip(value, readers, strict=True))) if isinstance(value, dict) else _Sequence(readers)
        )
        return Entry(whole, [word for part in parts for word in part.words], parts)
    return value.table_entry()
