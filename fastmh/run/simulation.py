"""A plan, and the system and moves that are made from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fastmh.backend.routine import Routine
from fastmh.core.accept import Weight
from fastmh.core.fields import ARENA_BYTES, Fields
from fastmh.core.mover import Mover
from fastmh.core.problem import Problem
from fastmh.core.slots import Slots
from fastmh.core.system import System
from fastmh.ensembles.weights import Canonical
from fastmh.many_chains import MANY_CHAINS
from fastmh.memory import require_memory
from fastmh.moves.base import Move
from fastmh.simd import width

# The first round of many chains is no longer than this, which still gives tuners nine windows.
SHORT_FIRST_ROUND = 128


@dataclass(frozen=True)
class Plan:
    """Every choice that was made for a problem. It follows from the arguments, and never from the machine."""

    system: Callable[[Problem, Fields], System]
    chains: int
    lanes: int  # the slots in a block
    moves: Sequence[Move]
    # The hot and the cold end of an annealing, given the system at its start. Every rank must find the same.
    temperature_range: Callable[..., tuple[float, float]]
    weight: Weight = field(default_factory=Canonical)
    first_round: int = 64  # steps before the first round of `min_ess`; a power of two
    fewest_steps: int = 0  # that the first round records, if that is more than follows from `first_round`
    swap_interval: int = 4  # steps between swaps, which should cost far less than those steps
    keeps_states: bool = False  # the default for `keep_states`
    # Whether an annealing goes back to each chain's lowest state halfway. In a continuous space, a low state
    # that was seen while hot is still far from the bottom of its well.
    polishes: bool = False
    # Whether it has light wells, which scouts may miss and the moves seldom enter, and so gets a ladder.
    glassy: bool = False
    may_hide_wells: bool = True  # whether there may be wells that no start is in, so that scouts should look

    @property
    def rounds_begin(self) -> int:
        """`first_round` for the run itself, which is sooner for many chains. Scouts are always few."""
        return min(self.first_round, SHORT_FIRST_ROUND) if self.chains >= MANY_CHAINS else self.first_round


class Simulation:
    def __init__(self, problem: Problem, plan: Plan) -> None:
        slots = plan.chains * len(problem.temperatures)
        if not problem.card:
            require_memory(slots // plan.lanes * ARENA_BYTES, f"chains={plan.chains}", "use fewer")
        self.width = width()
        self.problem, self.plan, self.slots = problem, plan, Slots(problem, plan.chains, plan.lanes)
        self.fields = Fields(self.slots, problem.stream_seed)
        self.system = plan.system(problem, self.fields)
        self.movers: list[Mover] = []
        for move in plan.moves:
            mover = Mover(move.name, self.system, plan.weight, self.movers)
            mover.routine = move.bind(self.system, mover)
            self.movers.append(mover)

    def awake_moves(self) -> list[Routine]:
        """The routines of the moves that do not rest. One that wakes may be compiled now."""
        routines = (each.when_awake() if each.when_awake else each.routine for each in self.movers)
        return [routine for routine in routines if routine]
