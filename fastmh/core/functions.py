"""What a run knows of the user's functions: their routes, their failures, and how to check on them."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from fastmh.compiler.compile import Compiled
from fastmh.compiler.python_route.function import PythonFunction
from fastmh.compiler.user import UserFunction

# Gaps between compiled code and Python that do not count. That in an energy is in units of T.
NEGLIGIBLE_ENERGY, NEGLIGIBLE_OBSERVATION = 1e-3, 1e-9

Adopted = TypeVar("Adopted", bound=Compiled)
# Compares a compiled function with Python at the state in a block and lane, and raises if they differ.
Comparison = Callable[[int, int], None]


class UserFunctions:
    def __init__(self) -> None:
        self.all: list[UserFunction] = []
        self.routes: set[str] = set()
        self.in_python: list[PythonFunction] = []
        self.audits: list[tuple[UserFunction, Comparison]] = []
        # By the name of a function: its values on inputs that are the same in every process.
        self.on_examples: dict[str, Callable[[], np.ndarray]] = {}
        # After a kernel fails, each is called with a block, and raises if it knows what happened there.
        self.explainers: list[Callable[[int], None]] = []

    @property
    def calls_python(self) -> bool:
        return "python" in self.routes

    @property
    def has_float32(self) -> bool:
        """Whether any has data in single precision, and so rounds far more than usual."""
        return any(user.capture.has_float32 for user in self.all if isinstance(user, UserFunction))

    @property
    def not_recorded(self) -> dict[str, str]:
        """By the name of a function: why it was not recorded."""
        users = [user for user in self.all if isinstance(user, UserFunction)]
        return {user.name: str(user.not_recorded) for user in users if user.not_recorded}

    def add(
        self,
        user: UserFunction,
        route: str,
        explain: Callable[[int], None] | None = None,
        on_examples: Callable[[], np.ndarray] | None = None,
        compare: Comparison | None = None,
    ) -> None:
        self.all.append(user)
        self.routes.add(route)
        if explain:
            self.explainers.append(explain)
        if on_examples:
            self.on_examples[user.name] = on_examples
        if compare and route != "python":
            self.audits.append((user, compare))

    def adopt(self, compiled: Adopted, compare: Comparison | None = None) -> Adopted:
        self.add(compiled.user, compiled.route, compiled.explain, compiled.on_examples, compare)
        if compiled.route == "python":
            self.in_python.append(compiled.in_python)
        return compiled

    def explain(self, error: BaseException, blocks: Iterable[int]) -> BaseException:
        """The most telling exception for a kernel's failure in one of these blocks."""
        try:
            for block in blocks:
                for explainer in self.explainers:
                    explainer(block)
        except Exception as better:
            return better
        return error
