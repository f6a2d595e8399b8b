"""What a store knows its call by, so that the same call resumes it and any other is refused."""

from pathlib import Path
from typing import Any

from fastmh import store
from fastmh.compiler.fingerprint import fingerprint
from fastmh.run.simulation import Simulation
from fastmh.temperatures import Tempering


def describe_call(
    simulation: Simulation, temperature: Any, observables: dict[str, Any], pairs: dict[str, Any]
) -> dict[str, Any]:
    problem = simulation.problem
    functions = {
        name: value
        for function in simulation.system.functions.all
        for name, value in function.fingerprints().items()
    }
    return {
        "target": fingerprint(problem.target),
        **functions,
        "start": fingerprint(problem.starts),
        "bounds": fingerprint(problem.bounds),
        "temperature": repr(temperature)
        if isinstance(temperature, Tempering)
        else problem.temperatures.tolist(),
        "chains": simulation.slots.chains,
        "move": fingerprint(problem.moves),
        "acceptance": problem.rule.name.lower(),
        "observables": sorted(observables),
        "pair_observables": sorted(pairs),
        "rng": str(problem.seed),
    }


def stored_call(path: Path | None) -> dict[str, Any]:
    """The identity in a store, or nothing. A bad directory is refused when it is opened to write."""
    if path is None or not path.exists():
        return {}
    try:
        return dict(store.read(path).identity)
    except (OSError, ValueError):
        return {}
