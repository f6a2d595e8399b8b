"""Recording both arms of a branch in one run. `branches` rewrites a function to call what is here.

A branch is *open* when its condition depends on the state and both arms are run. Variables are then joined
by selects, a store to an array takes effect only where the condition holds, and a `return` or `continue`
waits, with its condition, for the end of its function or of its pass through the loop.
"""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Literal

import numpy as np

from fastmh.compiler.complex import Complex
from fastmh.compiler.graph import NUMBERS, NotRecordable, Symbol, TooLarge, choose
from fastmh.compiler.picked import Picked

NAME = "_fastmh"  # what rewritten code calls its `Arms`
# A branch's place in the source, and its kind. A simple one only assigns what libraries compute. Any other
# is recorded path by path for as long as that is cheap, which it always is for one that leaves the function.
Site = tuple[str, Literal["simple", "leaves", "raises", "other"]]
Opens = Literal["any", "simple", "none"]  # the branches that may be opened, in the order of trying
MOST_FORKS = 4  # branches of the kind "other" in one run; each doubles the paths
MOST_EXITS = 16  # that a doubt takes account of; with fewer, Python is only asked more often
Values = tuple[Any, ...]  # of the variables that an arm or a loop assigns to
UNSET = object()
CHANGES_CHOSEN = "it changes an array that a branch on the state chose"
_CLOSED = contextlib.nullcontext()


class Retry(NotRecordable):
    """Some branch is to be treated in another way, so recording must start again."""


class _Left(BaseException):
    """An open arm has come to a `return` or `continue`."""


def _varies(value: Any) -> bool:
    return type(value) is Symbol and value.varies


def negate(value: Any) -> Any:
    return value.graph.apply("logical_not", value) if _varies(value) else not value


def _all(conditions: list[Symbol]) -> Symbol:
    return functools.reduce(functools.partial(conditions[0].graph.apply, "logical_and"), conditions)


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _contents(array: Any) -> list[bytes]:
    parts = (array.real, array.imag) if type(array) is Complex else (array,)
    return [np.asarray(getattr(part, "cells", part)).tobytes() for part in parts]


@dataclass
class _Scope:
    """A function's call, a pass through a loop, or an open arm."""

    arms: "Arms"
    kind: Literal["call", "pass", "arm"]
    site: Site | None = None  # the branch to blame for a failure
    condition: Any = None  # of an arm
    exits: list[tuple[Symbol, Any]] = field(default_factory=list)  # conditions, and the values left with
    left: bool = False
    ends: bool = True  # whether it can be left early, which an arm of an expression cannot

    def __enter__(self) -> None:
        self.arms.scopes.append(self)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        self.arms.scopes.pop()
        if self.site and isinstance(error, Exception | NotRecordable):
            self.arms.refuse(self.site, error)
        self.left = kind is _Left and self.kind == "arm"
        return self.left


class _Branch:
    """One execution of an `if`. Unless it is open, its test either `holds` or not."""

    def __init__(self, arms: "Arms", site: Site, test: Any, is_open: bool) -> None:
        self._arms, self._site, self._test = arms, site, test
        self.is_open, self.holds = is_open, not is_open and bool(test)
        self.arm: Any = _Scope(arms, "arm", site, test) if is_open else _CLOSED

    def start(self, values: Values) -> None:
        self._before = values

    def turn(self, values: Values) -> Values:
        """After the first arm: the values to start the second from."""
        # If the first arm left, the second is simply how the function goes on.
        self.is_open, self._first = not self.arm.left, values
        self.arm = _Scope(self._arms, "arm", self._site, negate(self._test)) if self.is_open else _CLOSED
        return self._before

    def join(self, values: Values) -> Any:
        """After the second arm: the values to go on with."""
        with self.arm:
            return self._first if self.arm.left else self._arms.merge(self._test, self._first, values)


class _Guarded:
    """An array or list whose items change only where a condition holds."""

    def __init__(self, arms: "Arms", target: Any, condition: Any) -> None:
        self._arms, self._target, self._condition = arms, target, condition

    def __getitem__(self, index: Any) -> Any:
        item = self._target[index]  # for `target[index] += ...`, which must not write through a view
        return item.copy() if _is_array(item) or type(item) is list else item

    def __setitem__(self, index: Any, value: Any) -> None:
        before = self._target[index]
        if _is_array(self._target) and _is_array(before):
            self._target[index] = np.where(self._condition, value, before)
        else:
            self._target[index] = self._arms.merge(self._condition, value, before)


class Arms:
    """Which of a function's branches are opened, and the state of the present run."""

    negate = staticmethod(negate)

    def __init__(self, opens: Opens) -> None:
        self.opens, self.has_opened = opens, False
        self.opened: set[Site] = set()  # those that are not simple
        self.refused: dict[Site, BaseException] = {}
        self.begin()

    def begin(self) -> None:
        """Start a run."""
        self.scopes: list[_Scope] = []
        self._forks: list[Site] = []
        # Nodes that Python might have raised on, or None for a `raise`; each with when it is reached.
        self.doubts: list[tuple[int | None, list[Symbol]]] = []
        # In Python a merged array is one of its two sources, so a change to any of the three is not recorded.
        self._shared: dict[int, tuple[Any, list[bytes]]] = {}

    def end(self) -> None:
        """Finish a run. Only now does a change show that was made through a view, or by a library."""
        if any(_contents(array) != before for array, before in self._shared.values()):
            raise NotRecordable(CHANGES_CHOSEN)

    def refuse(self, site: Site, error: BaseException) -> None:
        if not isinstance(error, Retry | TooLarge):
            self.refused[site] = error
            raise Retry

    def _is_open(self, site: Site, test: Any) -> bool:
        if not _varies(test) or site in self.refused:
            return False
        if site[1] == "simple" or site in self.opened:
            self.has_opened = True
            return True
        if self.opens == "any":
            doubling = [each for each in self._forks if each[1] == "other"]
            # A path cannot leave a loop while some states wait for its next pass.
            waiting = any(scope.kind == "pass" and scope.exits for scope in self.scopes)
            crowded = site[1] == "other" and len(doubling) == MOST_FORKS
            if site in self._forks or waiting or crowded or site[1] == "raises":
                self.opened |= {site, *doubling} if crowded else {site}
                raise Retry
            self._forks.append(site)
        return False

    @staticmethod
    def values(variables: dict[str, Any], names: tuple[str, ...]) -> Values:
        return tuple([variables.get(name, UNSET) for name in names])

    def branch(self, site: Site, test: Any) -> _Branch:
        return _Branch(self, site, test, self._is_open(site, test))

    def merge(self, condition: Any, yes: Any, no: Any) -> Any:
        if yes is no:
            return yes
        if isinstance(yes, (Symbol, *NUMBERS)) and isinstance(no, (Symbol, *NUMBERS)):
            return yes if type(yes) is type(no) is int and yes == no else choose(condition, yes, no)
        if yes is UNSET or no is UNSET:
            # Python would raise on reading it where it was not set.
            if isinstance(no if yes is UNSET else yes, (Symbol, *NUMBERS)):
                doubts, self.doubts = self.doubts, []
                merged = choose(condition, *(math.nan if each is UNSET else each for each in (yes, no)))
                self.doubts = doubts
                return merged
            return UNSET
        if type(yes) is type(no) is tuple and len(yes) == len(no):
            return tuple(map(functools.partial(self.merge, condition), yes, no))
        numeric = all(hasattr(each, "shape") or isinstance(each, (complex, *NUMBERS)) for each in (yes, no))
        if not numeric or np.shape(yes) != np.shape(no):
            raise NotRecordable("the arms of a branch on the state give values of different kinds or shapes")
        merged = np.where(condition, yes, no)
        for each in (yes, no, merged):
            if _is_array(each) and id(each) not in self._shared:
                self._shared[id(each)] = each, _contents(each)
        return merged

    def either(self, site: Site, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """`yes() if test else no()`."""
        if not self._is_open(site, test):
            return yes() if test else no()
        with _Scope(self, "arm", site, test, ends=False):
            first = yes()
        with _Scope(self, "arm", site, negate(test), ends=False):
            return self.merge(test, first, no())

    def both(self, site: Site, first: Any, second: Callable[[], Any]) -> Any:
        if not self._is_open(site, first):
            return first and second()
        with _Scope(self, "arm", site, first, ends=False):
            return first.graph.apply("logical_and", first, second())

    def one(self, site: Site, first: Any, second: Callable[[], Any]) -> Any:
        if not self._is_open(site, first):
            return first or second()
        with _Scope(self, "arm", site, negate(first), ends=False):
            return first.graph.apply("logical_or", first, second())

    def scope(self, kind: Literal["call", "pass"]) -> _Scope:
        return _Scope(self, kind)

    def _inside(self, kind: str) -> tuple[_Scope, list[_Scope]]:
        """The innermost scope of a kind, and those within it."""
        depth = max(index for index, scope in enumerate(self.scopes) if scope.kind == kind)
        return self.scopes[depth], self.scopes[depth + 1 :]

    @staticmethod
    def _conditions(scopes: list[_Scope]) -> list[Symbol]:
        """What holds wherever the present line is reached, as far as these scopes say."""
        arms = [scope.condition for scope in scopes if scope.kind == "arm"]
        return arms + [negate(condition) for scope in scopes for condition, _ in scope.exits]

    def leave(self, kind: Literal["call", "pass"], value: Any) -> Any:
        """A `return`, or the end of a pass. In an open arm it is kept for later, and ends only the arm."""
        target, inner = self._inside(kind)
        for scope in reversed(inner):
            if scope.kind == "arm":
                target.exits.append((_all(self._conditions(inner)), value))
                target.site = scope.site
                raise _Left
            if scope.exits:
                raise NotRecordable("it returns from a loop after a `continue` that depends on the state")
        for condition, earlier in reversed(target.exits):
            value = self.merge(condition, earlier, value)
        return value

    def doubt(self, number: int | None) -> None:
        """Note that Python is needed if the present line is reached, and this node is not finite."""
        recent = [dataclasses.replace(scope, exits=scope.exits[-MOST_EXITS:]) for scope in self.scopes]
        self.doubts.append((number, self._conditions(recent)))

    def raises(self) -> None:
        """A `raise`. In an open arm it ends only that arm, and Python raises it where it is reached."""
        for scope in reversed(self.scopes):
            if scope.exits or not scope.ends:
                return
            if scope.kind != "arm":
                continue
            self.doubt(None)
            raise _Left

    def breaks(self) -> None:
        if self._inside("pass")[0].exits:
            raise NotRecordable("it breaks from a loop after a `continue` that depends on the state")

    def _is_guarded(self) -> bool:
        return any(scope.kind == "arm" or scope.exits for scope in self.scopes)

    def stored_in(self, target: Any) -> Any:
        """What `target[index] = value` stores in."""
        if id(target) in self._shared:
            raise NotRecordable(CHANGES_CHOSEN)
        return _Guarded(self, target, _all(self._conditions(self.scopes))) if self._is_guarded() else target

    def update(self, name: str, target: Any, operand: Any) -> Any:
        """`target += operand` and the like, which change an array or a list in place."""
        operation = getattr(operator, name)
        if type(target) is Symbol or not _is_array(target):
            changes = type(target) in (list, set, dict, Picked)
            return operation(self.changing(target) if changes else target, operand)
        if (guarded := self.stored_in(target)) is target:
            return operation(target, operand)
        guarded[...] = operation(target.copy(), operand)
        return target

    def changing(self, value: Any) -> Any:
        """A function that may change something, or an object to be changed. The user's own take care."""
        function = getattr(value, "func", value)
        ours = isinstance(function, FunctionType) and NAME in function.__builtins__  # type: ignore[attr-defined]
        if not ours and (self._is_guarded() or id(getattr(value, "__self__", None)) in self._shared):
            raise NotRecordable("it changes a list or an object in a branch that depends on the state")
        return value
