"""A user's function as captured for one run: its arguments, its effects, and why it may need Python."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cachetools
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from fastmh.backend.table import Blocked, Entry
from fastmh.compiler.bytecode import usage_of
from fastmh.compiler.capture import Capture
from fastmh.compiler.clone import Clone, call_quietly
from fastmh.compiler.effects import Effects, observe_effects
from fastmh.compiler.fallback.closures import NotCompilable, closure_entry
from fastmh.compiler.fingerprint import fingerprint_captured
from fastmh.compiler.handlers import asks_for_python, raises_on_underflow
from fastmh.compiler.reasons import Reason, place_in, why_numba_refused
from fastmh.errors import SlowPathWarning, caller_level

Known = TypeVar("Known")

# What this process has found out about functions. An entry weighs 2000, plus the nodes of its graph if any.
_known: cachetools.LRUCache[Any, Any] = cachetools.LRUCache(
    2_000_000, lambda found: getattr(found, "nodes", 0) + 2000
)


def remembered(key: Any, find: Callable[[], Known]) -> Known:
    """What `find` gave for this key earlier in the process, or else gives now."""
    with global_compiler_lock:
        if key not in _known:
            _known[key] = find()
        return _known[key]


def forget(key: Any) -> None:
    with global_compiler_lock:
        _known.pop(key, None)


def required_parameters(function: Callable[..., Any]) -> int:
    """How many positional arguments it must be given."""
    try:
        parameters = inspect.signature(getattr(function, "py_func", function)).parameters.values()
    except (TypeError, ValueError):
        return 0
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters)


def require_signature(function: Callable[..., Any], count: int, complaint: str) -> None:
    """Refuse a function that cannot take so many arguments. A built-in one may not say what it takes."""
    try:
        signature = inspect.signature(getattr(function, "py_func", function), follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*[None] * count)
    except TypeError as error:
        raise ValueError(f"{complaint}: {error}") from None


def _form(value: Any) -> Any:
    return (
        tuple(map(_form, value)) if isinstance(value, tuple) else (np.shape(value), np.asarray(value).dtype)
    )


def args_for(function: Callable[..., Any], inputs: int, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`args` if the function requires more than its inputs, and otherwise nothing."""
    return args if required_parameters(function) > inputs else ()


class UserFunction:
    """`function(*inputs, *args)`. `examples` are tuples of inputs that are safe to call it on."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        examples: Sequence[tuple[Any, ...]],
    ) -> None:
        self.name, self.capture = name, Capture(function, args)
        capture = self.capture
        self.effects = (
            Effects(remembers=True)
            if capture.random
            else remembered(("effects", capture.key), lambda: observe_effects(capture, examples))
        )
        self._aliased = any(map(capture.shares_memory, self.effects.written))
        self._examples, self._given = examples, (function, args)
        # A rough measure of a call's work, with 1000 numbers for its overhead; see `seconds`.
        self._size = 1000 + capture.data_size + sum(getattr(each, "size", 1) for each in examples[0])
        self.not_recorded: Reason | None = None  # once the route is chosen
        self.known: list[tuple[tuple[Any, ...], np.ndarray]] = []  # inputs, and Python's values
        self._pace = remembered(("pace", capture.key), lambda: [0.0])
        self._own: Callable[..., Any] = lambda *inputs: function(*inputs, *args)
        # A clone runs `@njit` helpers as Python. Their compiled forms may have frozen older values of
        # globals, or would be compiled only for us to check one value.
        self.python = Clone(capture) if capture.has_dispatchers and not self._aliased else self._own

    @property
    def seconds(self) -> float:
        """How long comparing it with Python takes, going by the last time and the size of its data."""
        return self._pace[0] * self._size

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        self._pace[0] = seconds / self._size

    def remembered(self, what: str, find: Callable[[], Known]) -> Known:
        """What `find` gave earlier in the process for the same code and the same types of input."""
        key = (what, self.capture.key, self.capture.has_dispatchers, _form(self._examples[0]))
        return remembered(key, find) if self.capture.portable else find()

    def has_changed(self) -> bool:
        """Whether its data is no longer what was captured, as may happen before `extend`."""
        captures = self.capture, Capture(*self._given)
        first, second = (
            [fingerprint_captured(root, self.effects.written) for root in (each.function, each.args)]
            for each in captures
        )
        # Data inside another library's object shows only in the function's values.
        return first != second or not all(
            np.array_equal(call_quietly(self.python, inputs), value, True) for inputs, value in self.known
        )

    @functools.cached_property
    def obstacle(self) -> Reason | None:
        """What rules out compiling it, whatever numba would say."""
        if self.capture.random:
            return Reason(
                f"it draws random numbers from {self.capture.random}, which `rng` does not control",
                "In a move, draw from the `rng` that it is given. Elsewhere, draw the numbers beforehand.",
            )
        if self.effects.remembers or any(
            self.capture.parts[index].kind != "array" for index in self.effects.written
        ):
            return Reason(
                "it changes a global, an attribute or a container from one call to the next",
                "Keep what it computes in local variables; `observables=` records values along the way.",
            )
        if self._aliased:
            what = "it writes to an array that it also reads through another view"
            return Reason(what, "Slice the array inside the function.")
        codes = [part.value for part in self.capture.of_kind("function") if self.catching]
        for code in filter(asks_for_python, codes):
            remedy = "Take that out if you want it compiled."
            return Reason(
                "it asks for that with `except: raise`", remedy, place_in(code, code.co_firstlineno)
            )
        if self.catching and raises_on_underflow(codes):
            remedy = 'Name the errors that matter, as in np.errstate(over="raise", invalid="raise").'
            return Reason("it may catch NumPy's underflows", remedy, self.catching.place)
        return None

    @functools.cached_property
    def catching(self) -> Reason | None:
        """What to say of its `try`, if it has one, where that cannot be compiled."""
        for code in (part.value for part in self.capture.of_kind("function")):
            if usage_of(code).catches:
                remedy = "Test for the bad values with `if` instead."
                return Reason("it catches exceptions", remedy, place_in(code, code.co_firstlineno))
        return None

    def entry(self, scratch: Callable[..., Blocked], **extras: Blocked) -> Entry:
        """A kernel argument `f`, to be called as `f[0](*inputs, *f[1])`."""
        return closure_entry(self.capture, self.effects.written, scratch, extras)

    def fingerprints(self) -> dict[str, str]:
        """For a store: digests of its code and data, and of its arguments."""
        roots = {self.name: self.capture.function} | (
            {"args": self.capture.args} if self.capture.args.children else {}
        )
        return {name: fingerprint_captured(root, self.effects.written) for name, root in roots.items()}

    def use_own_dispatchers(self) -> None:
        """For the Python route: let `@njit` helpers run compiled, unless they prove to be stale."""

        def agree(inputs: tuple[Any, ...]) -> bool:
            return np.allclose(call_quietly(self.python, inputs), call_quietly(self._own, inputs), 1e-12, 0)

        with contextlib.suppress(Exception):
            if self.python is not self._own and all(map(agree, self._examples)):
                self.python = self._own

    def warn_slow(self, reason: Reason) -> None:
        message = f"{self.name} runs as plain Python because {reason}.\n{reason.remedy}"
        warnings.warn(SlowPathWarning(message), stacklevel=caller_level())

    def refusal(self, error: BaseException) -> Reason:
        """What numba's error means."""
        if isinstance(error, NotCompilable):
            return why_numba_refused(error.code, error.cause, self.capture)
        remedy = "Pass a Python function that returns a number or an array."
        return Reason("numba cannot call it, or cannot use what it returns", remedy)
