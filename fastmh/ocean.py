"""fastmh's annealer as a sampler for D-Wave's Ocean tools. It needs dimod (the ``ocean`` extra)."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import dimod
import numpy as np
from scipy.sparse import coo_array

from fastmh.annealing import DEFAULT_STEPS, anneal
from fastmh.inputs import finite_array, require_unmasked, seed_from, whole_number
from fastmh.labels import axis_labels, labelled_items
from fastmh.lattices import graph
from fastmh.memory import require_memory
from fastmh.models import Ising
from fastmh.models.couplings import square_table
from fastmh.moves import SingleSite
from fastmh.plan.two_valued import temperature_range

SCHEDULES = ("linear", "geometric", "custom")
RULES = {"metropolis": "metropolis", "gibbs": "barker"}
# An `interrupt_function` waits for no more reads than this.
BATCH = 64
# Stands for a beta of 0.
LEAST_BETA = 1e-200


class Sampler(dimod.Sampler, dimod.Initialized):
    """Simulated annealing, with the arguments of ``dwave.samplers.SimulatedAnnealingSampler``.

    Examples
    --------
    >>> found = Sampler().sample_ising({"a": 0.5}, {("a", "b"): -1.0}, num_reads=10, seed=1)
    >>> float(found.first.energy)
    -1.5
    """

    @property
    def parameters(self) -> dict[str, list[str]]:
        names = (
            "beta_range", "num_reads", "num_sweeps", "num_sweeps_per_beta", "beta_schedule", "seed",
            "interrupt_function", "initial_states", "initial_states_generator", "randomize_order",
            "proposal_acceptance_criteria", "threads", "device",
        )  # fmt: skip
        return {name: [] for name in names} | {"beta_schedule_type": ["beta_schedule_options"]}

    @property
    def properties(self) -> dict[str, Any]:
        return {"beta_schedule_options": SCHEDULES}

    def sample_ising(self, h: Any, J: Any, **parameters: Any) -> dimod.SampleSet:
        return super().sample_ising(_biases("h", h), _biases("J", J), **parameters)

    def sample_qubo(self, Q: Any, **parameters: Any) -> dimod.SampleSet:
        return super().sample_qubo(_biases("Q", Q), **parameters)

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        beta_range: Sequence[float] | None = None,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        num_sweeps_per_beta: int = 1,
        beta_schedule_type: str = "geometric",
        seed: Any = None,
        interrupt_function: Callable[[], bool] | None = None,
        beta_schedule: Any = None,
        initial_states: Any = None,
        initial_states_generator: Any = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
        threads: int | None = None,
        device: str = "cpu",
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Anneal a binary quadratic model, and return the last state of each read.

        Parameters
        ----------
        bqm : dimod.BinaryQuadraticModel
        beta_range : (first, last), optional
            Inverse temperatures. By default they are chosen from the model, as `fastmh.anneal` does.
        num_reads : int, optional
            Independent annealings: by default one, or one for each initial state.
        num_sweeps, num_sweeps_per_beta : int
            Sweeps in all (default 1000), and at each value of beta.
        beta_schedule_type : {"geometric", "linear", "custom"}
        seed : int, optional
        interrupt_function : callable, optional
            Called once for each finished read. If it returns True, that read is the last.
        beta_schedule : array, optional
            The values of beta, for the "custom" type.
        initial_states, initial_states_generator
            As for `dimod.Initialized.parse_initial_states`.
        randomize_order : bool
            Pick sites at random instead of in turn, which is slower.
        proposal_acceptance_criteria : {"Metropolis", "Gibbs"}
        threads, device : optional
            As for `fastmh.anneal`.
        """
        started = time.perf_counter_ns()
        self.remove_unknown_kwargs(**unknown)
        rule = RULES.get(str(proposal_acceptance_criteria).lower())
        if rule is None:
            raise ValueError(
                f"proposal_acceptance_criteria={proposal_acceptance_criteria!r} must be Metropolis or Gibbs"
            )
        if interrupt_function is not None and not callable(interrupt_function):
            raise TypeError(f"interrupt_function={interrupt_function!r} must be a function")
        rng = np.random.default_rng(seed_from(seed))
        spin = bqm.change_vartype(dimod.SPIN, inplace=False)
        reads = whole_number("num_reads", 1 if num_reads is None else num_reads)
        require_memory(8 * reads * (spin.num_variables + 1), f"num_reads={reads}", "use fewer")
        if initial_states is None and initial_states_generator == "random":
            variables, starts = list(spin.variables), None
        else:
            if initial_states is not None and not isinstance(initial_states, dimod.SampleSet):
                # dimod turns bits into spins in their own type, where an unsigned 0 becomes 255.
                values, labels = dimod.as_samples(_samples(initial_states))
                initial_states = values.astype(float), labels
            parsed = self.parse_initial_states(
                spin, initial_states, initial_states_generator, num_reads, int(rng.integers(2**31))
            )
            variables, starts = list(parsed.initial_states.variables), parsed.initial_states.record.sample
            reads, starts = parsed.num_reads, starts.astype(np.int8)

        model, offset = _as_ising(spin, variables)
        if beta_range is None and beta_schedule_type != "custom":
            beta_range = [1 / temperature for temperature in temperature_range(model)]
        betas = _betas(beta_schedule_type, beta_range, beta_schedule, num_sweeps, num_sweeps_per_beta)
        move = SingleSite("random" if randomize_order else "sweep")
        settings = {
            "move": move,
            "acceptance": rule,
            "threads": threads,
            "device": device,
            "rng": rng,
            "progress": False,
        }
        prepared = time.perf_counter_ns()

        batches, size = [], reads if interrupt_function is None else BATCH
        for first in range(0, reads, size):
            count = min(size, reads - first)
            given = None if starts is None or not variables else starts[first : first + count]
            states, energies = _read(model, betas, count, given, settings)
            last = interrupt_function and next((read for read in range(count) if interrupt_function()), None)
            kept = slice(None if last is None else last + 1)
            batches.append((states[kept, : len(variables)], energies[kept] + offset))
            if last is not None:
                break
        sampled = time.perf_counter_ns()

        states, energies = map(np.concatenate, zip(*batches, strict=True))
        info = {"beta_range": beta_range, "beta_schedule_type": beta_schedule_type}
        found = dimod.SampleSet.from_samples((states, variables), dimod.SPIN, energies, info)
        found.change_vartype(bqm.vartype, inplace=True)
        found.info["timing"] = {
            "preprocessing_ns": prepared - started,
            "sampling_ns": sampled - prepared,
            "postprocessing_ns": time.perf_counter_ns() - sampled,
        }
        return found


def _biases(name: str, given: Any) -> Any:
    """Labelled biases as a dict, since dimod would read them by position."""
    require_unmasked(name, list(given.values()) if isinstance(given, dict) else given)
    items, (table, labels) = labelled_items(given), square_table(name, given)
    if labels is not None:
        matrix = finite_array(name, table)
        items = [((labels[i], labels[j]), bias) for (i, j), bias in np.ndenumerate(matrix) if bias]
        items += [((label, label), 0.0) for label in labels if name == "Q"]
    if items is None:
        return given
    biases: dict[Any, float] = {}
    for key, bias in items:
        biases[key] = biases.get(key, 0.0) + bias
    return biases


def _samples(given: Any) -> Any:
    """States in a form whose labels dimod reads."""
    require_unmasked("initial_states", given)
    axes = axis_labels(given)
    return given if not axes or axes[-1] is None else (finite_array("initial_states", given), axes[-1])


def _as_ising(bqm: dimod.BinaryQuadraticModel, variables: list[Any]) -> tuple[Ising, float]:
    """dimod's biases have the opposite sign to ours. An empty model becomes one free spin."""
    linear, (rows, columns, quadratic), offset = bqm.to_numpy_vectors(variables)[:3]
    J, h, shift = (finite_array("bqm", np.asarray(biases, float)) for biases in (quadratic, linear, offset))
    return Ising(graph(np.stack([rows, columns], 1), len(h) or 1), -J, -h if len(h) else 0.0), float(shift)


def _betas(kind: str, ends: Any, custom: Any, sweeps: int | None, per_beta: int) -> np.ndarray:
    """Beta for every sweep."""
    if kind not in SCHEDULES:
        raise ValueError(f"beta_schedule_type={kind!r} must be one of {SCHEDULES}")
    if (kind == "custom") == (custom is None):
        raise ValueError("give beta_schedule together with beta_schedule_type='custom', or neither")
    per_beta = whole_number("num_sweeps_per_beta", per_beta)
    if kind == "custom":
        betas = finite_array("beta_schedule", custom)
        if betas.ndim != 1 or np.any(betas < 0):
            raise ValueError(f"beta_schedule={custom!r:.80} must list numbers that are not negative")
        if sweeps not in (None, len(betas) * per_beta):
            raise ValueError(f"num_sweeps={sweeps}, but beta_schedule makes {len(betas) * per_beta}; omit it")
        if ends is not None and list(ends) != [*betas[:1], *betas[-1:]]:
            raise ValueError(f"beta_range={ends!r} is not the ends of beta_schedule; omit it")
        require_memory(32 * len(betas) * per_beta, f"num_sweeps_per_beta={per_beta}", "use fewer")
        return np.repeat(betas, per_beta)
    sweeps = whole_number("num_sweeps", DEFAULT_STEPS if sweeps is None else sweeps, least=0)
    require_memory(32 * sweeps, f"the schedule of num_sweeps={sweeps}", "use fewer")
    if sweeps % per_beta:
        raise ValueError(f"num_sweeps={sweeps} must be a multiple of num_sweeps_per_beta={per_beta}")
    pair = finite_array("beta_range", ends)
    if pair.shape != (2,) or pair.min() < 0 or (kind == "geometric" and pair.min() == 0):
        raise ValueError(f"beta_range={ends!r} must be two positive numbers; 0 needs the 'linear' schedule")
    space = np.geomspace if kind == "geometric" else np.linspace
    # From the last beta backwards, so that a single one is the last.
    return np.repeat(space(pair[1], pair[0], sweeps // per_beta)[::-1], per_beta)


def _read(
    model: Ising, betas: np.ndarray, reads: int, starts: Any, settings: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The last states, and their energies."""
    if len(betas) == 0:
        states = (
            settings["rng"].choice(np.array([-1, 1], np.int8), (reads, model.size))
            if starts is None
            else starts
        )
        first, second = model.lattice.bonds.T
        couplings = coo_array((np.broadcast_to(model.J, len(first)), (first, second)), (model.size,) * 2)
        return states, -np.sum((states @ couplings + model.h) * states, axis=1)
    temperatures = 1 / np.maximum(betas, LEAST_BETA)
    # `anneal` would take two temperatures for the ends of a cooling.
    for part in np.split(temperatures, 2 if len(betas) == 2 else 1):
        found = anneal(model, temperature=part, steps=len(part), chains=reads, starts=starts, **settings)
        starts = found.final
    return found.final, found.energy
