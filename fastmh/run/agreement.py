"""Refusing ranks that were not given the same call, whose pooled draws would mean nothing."""

import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh.compiler.cloning import call_quietly
from fastmh.compiler.user import UserFunction
from fastmh.run.ranks import Ranks
from fastmh.run.simulation import Simulation


def require_same_call(ranks: Ranks, simulation: Simulation, call: Mapping[str, Any]) -> None:
    """`call` holds plain values and fingerprints, by the names of the arguments."""
    leaders = ranks.broadcast(call)
    differing = {name for name in {*call, *leaders} if call.get(name) != leaders.get(name)}
    if not ranks.greatest([bool(differing)])[0]:
        return
    # A function that runs as Python may well hold its rank, or a folder of its own, if its values agree.
    names = [set(function.fingerprints()) for function in simulation.system.functions.all]
    excusable = simulation.system.functions.calls_python and differing <= set().union(*names)
    with ranks.together():
        if not ranks.greatest([not excusable])[0]:
            agreeing = [
                not ranks.greatest([bool(differing & own)])[0] or _agrees_in_value(ranks, function)
                for function, own in zip(simulation.system.functions.all, names, strict=True)
            ]
            differing = set() if all(agreeing) else differing or set(names[agreeing.index(False)])
        if differing:
            raise ValueError(
                f"rank {ranks.rank} and rank 0 differ in {', '.join(sorted(differing))}, or in the data that "
                "it uses. Every rank must make the same call: seed random data, or send it from rank 0 with "
                "comm.bcast. For a separate run on each rank, leave out comm"
            )


def _agrees_in_value(ranks: Ranks, function: object) -> bool:
    if not isinstance(function, UserFunction):
        return False
    examples = pickle.loads(ranks.broadcast(pickle.dumps(function._examples)))
    values = [call_quietly(function.python, inputs) for inputs in examples]
    leaders = pickle.loads(ranks.broadcast(pickle.dumps(values)))
    try:
        np.testing.assert_equal(values, leaders)
    except AssertionError:
        return False
    return True
