"""`check`: test a move of your own before trusting a run with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.arguments.problem import make_problem
from fastmh.inputs import positive_number, seed_from
from fastmh.memory import refusing_memory_errors
from fastmh.moves._own import OwnMove
from fastmh.plan.choose import simulation_for


@dataclass
class Report:
    """What `check` found. Print it to read that.

    Attributes
    ----------
    problems : list of str
        What is wrong.
    passed, untested : list of str
        What was tested and found right, and what could not be tested.
    """

    problems: list[str]
    passed: list[str]
    untested: list[str]

    @property
    def ok(self) -> bool:
        """Whether nothing was found wrong."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        groups = (("WRONG", self.problems), ("not tested", self.untested), ("passed", self.passed))
        lines = [f"  {label}: {line}" for label, group in groups for line in group]
        return "\n".join(["No fault found." if self.ok else "The move is faulty.", *lines])


@refusing_memory_errors("use a smaller system")
def check(
    target: Any,
    start: Any = None,
    *,
    move: Any,
    args: Any = (),
    temperature: float = 1.0,
    bounds: Any = None,
    rng: Any = None,
) -> Report:
    """Test a `moves.Proposal` or `moves.Local`, or each in a list.

    It looks for a missing or wrong Hastings ratio, a wrong delta_energy, a `propose` that changes the
    state, and a move that goes nowhere. The move runs in plain Python for a few seconds, so use a small
    system. A right Hastings ratio is called wrong in at most one check in 10,000.

    Parameters
    ----------
    target, start, move, args, temperature, bounds, rng
        As for `sample`, with a single temperature.

    Returns
    -------
    Report

    Examples
    --------
    >>> from fastmh import moves
    >>> def multiply(x, rng):
    ...     return x * np.exp(rng.normal())  # it needs a log_ratio
    >>> check(lambda x: x, 1.0, move=moves.Proposal(multiply), rng=1).ok
    False
    """
    from fastmh.checking.balance import judge_balance
    from fastmh.checking.walk import Walk

    temperatures, seed = np.array([positive_number("temperature", temperature)]), seed_from(rng)
    problem = make_problem(
        target, start, chains=1, args=args, move=move, temperatures=temperatures, seed=seed, bounds=bounds
    )
    if not any(isinstance(each, OwnMove) for each in problem.moves or ()):
        raise ValueError(f"move={move!r} has nothing of your own to check: give a Proposal or a Local")
    report = Report([], [], [])
    with np.errstate(all="ignore"):
        walk = Walk(simulation_for(problem).system, np.random.default_rng(seed))
        for log in walk.logs:
            name = log.function.user.name
            if faults := log.faults():
                report.problems += [f"{name} {fault}" for fault in faults]
                continue
            if log.audited:
                report.passed.append(f"{name} gave the right delta_energy for {log.audited:,} changes.")
            verdict, text = judge_balance(walk, log)
            {False: report.problems, True: report.passed, None: report.untested}[verdict].append(
                f"{name} {text}"
            )
    return report
