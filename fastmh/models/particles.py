"""Particles in a periodic box, with a pair potential."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastmh.compiler.user import args_for
from fastmh.inputs import any_array, finite_array, positive_number, whole_number
from fastmh.labels import label_order
from fastmh.memory import require_memory
from fastmh.models.barriers import barrier_tops
from fastmh.models.base import Model
from fastmh.models.couplings import square_table

# By dimension: the volume of a ball of radius 1, and the greatest density of balls of diameter 1.
BALL = {2: math.pi, 3: 4 * math.pi / 3}
CLOSE_PACKING = {2: 2 / math.sqrt(3), 3: math.sqrt(2)}
# Tables have an entry, and tails an integral, for each pair of types.
MOST_TYPES, MOST_TYPES_WITH_TAIL = 2048, 64
# The cosine below which two edges of a cell are at right angles. Single precision gives 4e-8.
SQUARE_ENOUGH = 1e-6


def wrapped(positions: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Positions in [0, box). The remainder of a tiny negative number rounds to the box itself."""
    inside = np.mod(positions, box)
    return np.where(inside < box, inside, 0.0)


def pairs_within(positions: np.ndarray, box: np.ndarray, reach: float) -> tuple[np.ndarray, ...]:
    """i, j and the distance, for each pair whose nearest images are within reach."""
    from scipy.spatial import cKDTree

    inside = wrapped(positions, box)
    i, j = cKDTree(inside, boxsize=box).query_pairs(reach, output_type="ndarray").T
    apart = inside[i] - inside[j]
    return i, j, np.linalg.norm(apart - box * np.rint(apart / box), axis=1)


def _sides_of_cell(cell: np.ndarray, dim: int) -> np.ndarray:
    """The lengths of a cell whose rows are its edges. ASE gives a third one even in two dimensions."""
    rows = cell[:dim]
    lengths = np.linalg.norm(rows, axis=1)
    if np.any(np.abs(np.triu(rows @ rows.T, 1)) > SQUARE_ENOUGH * np.outer(lengths, lengths)):
        raise ValueError(f"box is a skewed cell, {rows.tolist()}; its edges must be at right angles")
    if np.any(np.abs(rows - np.eye(*rows.shape) * lengths[:, None]) > SQUARE_ENOUGH * lengths[:, None]):
        raise ValueError(
            f"box is a rotated cell, {rows.tolist()}; turn it, with any positions, so that its edges point "
            "along x, y and z"
        )
    return np.diagonal(rows)


def box_edges(box: Any, dim: int) -> np.ndarray:
    """A length for each axis, from one length, one for each, or an orthogonal cell."""
    edges = finite_array("box", box)
    if edges.shape in ((dim, dim), (3, 3)):
        edges = _sides_of_cell(edges, dim)
    if edges.shape not in ((), (dim,)) or np.any(edges <= 0):
        raise ValueError(f"box={box!r} must be one positive length, {dim} of them for dim={dim}, or a cell")
    return np.full(dim, edges)


def _types(types: Any, n: int) -> np.ndarray:
    values = finite_array("types", types)
    if values.shape != (n,) or np.any(values < 0) or np.any(values % 1):
        raise ValueError(f"types={types!r:.80} must hold a non-negative integer for each of {n} particles")
    if (count := len(np.unique(values))) > MOST_TYPES:
        raise ValueError(f"types has {count} different values; group them into at most {MOST_TYPES}")
    return values.astype(np.int64)


def _cutoff(cutoff: Any, types: np.ndarray | None) -> Any:
    if any_array("cutoff", cutoff).ndim == 0:
        return positive_number("cutoff", cutoff)
    if types is None:
        raise ValueError(f"cutoff={cutoff!r:.80} must be one number, unless you give types")
    cutoff, names = square_table("cutoff", cutoff)
    matrix, needed = finite_array("cutoff", cutoff), types.max() + 1
    if matrix.ndim != 2 or len(matrix) != len(matrix.T) or len(matrix) < needed:
        raise ValueError(f"cutoff has shape {matrix.shape}; these types need a {needed} by {needed} matrix")
    if np.any(matrix <= 0) or not np.allclose(matrix, matrix.T, rtol=1e-12, atol=0):
        raise ValueError(f"cutoff={cutoff!r:.80} must be positive and symmetric")
    order = label_order("cutoff", names, range(len(matrix)))
    return np.maximum(matrix, matrix.T)[order][:, order]


class Particles(Model):
    """Particles in a periodic box, whose energy is the sum of ``pair(r)`` over the pairs within a cutoff.

    A state is the positions, ``(n, dim)``. Runs record ``"pressure"``, ``"density"`` and ``"box"``.

    Parameters
    ----------
    n : int
        The number of particles.
    pair : callable
        ``pair(r)``, or ``pair(r, a, b)`` with `types`. It may return ``np.inf`` for a hard core.
        A barrier with a bottomless well inside it, as in Buckingham's potential, is a hard core too.
    cutoff : float or matrix
        At most half the box. A matrix gives the cutoff for each pair of types.
    density, box : float, or a length per axis
        Give one of them. `density` makes a square or a cube. `box` may be an orthogonal cell, as in ASE.
    dim : {2, 3}
    shift : bool
        Subtract ``pair(cutoff)``, so that the energy is continuous.
    tail : bool
        Add the energy and pressure of the pairs beyond the cutoff, taking g(r) = 1 there.
    types : array of int, optional
        One for each particle.
    pressure : float, optional
        Hold this pressure and let the volume move. `density` or `box` is then the box of a `start` that you
        give, and otherwise only a hint.

    Examples
    --------
    >>> soft = Particles(2, lambda r: r**-12, cutoff=2.5, box=6.0, dim=2)
    >>> soft.energy([[0.5, 0.0], [5.5, 0.0]])
    1.0
    """

    _arrays = ("box", "types", "cutoff")

    def __init__(
        self,
        n: int,
        pair: Callable[..., Any],
        cutoff: Any,
        *,
        density: float | None = None,
        box: Any = None,
        dim: int = 3,
        shift: bool = False,
        tail: bool = False,
        types: Any = None,
        pressure: float | None = None,
    ) -> None:
        self.size, self.dim = whole_number("n", n), whole_number("dim", dim)
        if self.dim not in BALL:
            raise ValueError(f"dim={dim!r} must be 2 or 3")
        require_memory(8 * self.dim * self.size, f"the positions of n={self.size} particles", "use fewer")
        if not callable(pair):
            raise ValueError(f"pair={pair!r:.80} must be a function of the distance")
        if (density is None) == (box is None):
            raise ValueError(f"give either density or box, not density={density!r} and box={box!r}")
        if box is None:
            box = (self.size / positive_number("density", density)) ** (1 / self.dim)
        # A subclass may have a `pair` of its own, such as a method, which an attribute would hide.
        if not hasattr(self, "pair"):
            self.pair = pair
        self.box, self.shift, self.tail = box_edges(box, self.dim), bool(shift), bool(tail)
        self.types = None if types is None else _types(types, self.size)
        self.cutoff = _cutoff(cutoff, self.types)
        self.pressure = None if pressure is None else positive_number("pressure", pressure)
        self._require_room(self.box)
        if self.tail and len(self.labels) > MOST_TYPES_WITH_TAIL:
            raise ValueError(f"tail=True takes at most {MOST_TYPES_WITH_TAIL} types; use shift=True instead")

    def __repr__(self) -> str:
        held = "" if self.pressure is None else f", pressure={self.pressure:g}"
        return f"{type(self).__name__}({self.size}, density={self.density:.6g}, dim={self.dim}{held})"

    @property
    def density(self) -> float:
        """Particles per volume; at constant pressure, only a hint."""
        return self.size / float(self.box.prod())

    def box_at(self, density: float) -> np.ndarray:
        """The box of the same shape that gives this density."""
        return self.box * (self.density / density) ** (1 / self.dim)

    @property
    def labels(self) -> np.ndarray:
        """The types that occur, in order. A particle's *kind* is its type's place here."""
        return np.zeros(1, np.int64) if self.types is None else np.unique(self.types)

    @property
    def kinds(self) -> np.ndarray:
        return np.zeros(self.size, int) if self.types is None else np.searchsorted(self.labels, self.types)

    @property
    def cutoffs(self) -> np.ndarray:
        """The cutoff for each pair of kinds."""
        labels = self.labels
        if np.ndim(self.cutoff):
            return self.cutoff[np.ix_(labels, labels)]
        return np.full((len(labels), len(labels)), self.cutoff)

    @property
    def is_hard(self) -> bool:
        """Whether `pair` is known to forbid every distance below one cutoff, and to do nothing else."""
        return self.pair is _hard_core and np.ptp(self.cutoffs) == 0

    def _require_room(self, box: np.ndarray) -> None:
        # The margin forgives the rounding of a cube root.
        if (cutoff := self.cutoffs.max()) > box.min() / 2 * (1 + 1e-14):
            raise ValueError(
                f"cutoff={cutoff:g} is over half the box, whose shortest side is {box.min():g}; "
                "use more particles, a larger box or a shorter cutoff"
            )

    def positions(self, state: Any, name: str = "state") -> np.ndarray:
        """A state as a fresh array of floats."""
        positions = finite_array(name, state)
        if positions.shape != (self.size, self.dim):
            raise ValueError(f"{name} has shape {positions.shape}; give positions, {(self.size, self.dim)}")
        return positions

    def extra_args(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """What `pair` takes of a run's `args`."""
        return args_for(self.pair, 1 if self.types is None else 3, args)

    def potential(self, r: Any, first: Any = 0, second: Any = 0, args: tuple[Any, ...] = ()) -> np.ndarray:
        """`pair`, neither cut nor shifted, on arrays of distances and kinds."""
        labels, extra = self.labels, self.extra_args(args)
        inputs = np.broadcast_arrays(np.asarray(r, float), labels[first], labels[second])
        columns = [column.flatten() for column in inputs[: 1 if self.types is None else 3]]

        def one_by_one(count: int | None) -> np.ndarray:
            rows = zip(*(column[:count] for column in columns), strict=True)
            return np.array([self.pair(*row, *extra) for row in rows], float).reshape(-1)

        with np.errstate(all="ignore"):
            # Many functions take whole arrays; one that is written for numbers fails, or gives other values.
            try:
                values = np.asarray(self.pair(*(column.copy() for column in columns), *extra), float)
                whole = values.shape == columns[0].shape and np.allclose(values[:8], one_by_one(8), atol=0)
            except Exception:
                whole = False
            return (values if whole else one_by_one(None)).reshape(inputs[0].shape)

    def probe(self, r: Any, first: Any, second: Any, args: tuple[Any, ...]) -> np.ndarray:
        """As `potential`, at distances that no chain may ever reach. It is NaN wherever `pair` raises."""
        try:
            return self.potential(r, first, second, args)
        except Exception:
            inputs = np.broadcast(r, first, second)
            if inputs.size == 1:
                return np.full(inputs.shape, np.nan)
            return np.reshape([self.probe(at, a, b, args) for at, a, b in inputs], inputs.shape)

    def barriers(self, args: tuple[Any, ...] = ()) -> np.ndarray:
        """For each pair of kinds, the radius of a barrier that counts as a hard core, or 0."""
        if self.pair in (_lennard_jones, _hard_core):
            return np.zeros_like(self.cutoffs)
        return barrier_tops(lambda r, first, second: self.probe(r, first, second, args), self.cutoffs)

    def shifts(self, args: tuple[Any, ...] = ()) -> np.ndarray:
        """What is subtracted from the potential, for each pair of kinds."""
        cutoffs = self.cutoffs
        if not self.shift:
            return np.zeros_like(cutoffs)
        shifts = self.potential(cutoffs, *np.indices(cutoffs.shape), args=args)  # type: ignore[misc]
        if not np.isfinite(shifts).all():
            raise ValueError("shift=True needs pair(cutoff) to be finite; use a longer cutoff")
        return shifts

    def _tail_integral(self, first: Any, second: Any, args: tuple[Any, ...]) -> float:
        """The integral of pair(r) r^(dim - 1) from the cutoff on."""
        cutoff, dim, extra = self.cutoffs[first, second], self.dim, self.extra_args(args)
        if self.pair is _lennard_jones:
            return 4 * (cutoff ** (dim - 12) / (12 - dim) - cutoff ** (dim - 6) / (6 - dim))
        from scipy.integrate import quad

        types = () if self.types is None else self.labels[[first, second]].tolist()

        def integrand(s: float) -> float:
            return float(self.pair(np.float64(cutoff * s), *types, *extra)) * s ** (self.dim - 1)

        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            value, error = quad(integrand, 1, math.inf, epsabs=0, epsrel=1e-11, limit=200)
            near, far = (abs(integrand(s)) * s for s in (1.0, 1e6))
        # Extrapolation gives a finite value even for a power that diverges.
        if not (math.isfinite(value) and error <= 1e-6 * max(abs(value), near)) or far > max(
            near, abs(value)
        ):
            raise ValueError(
                f"tail=True, but the integral of pair(r) beyond the cutoff does not converge; "
                f"it must fall faster than r**-{self.dim}, or use tail=False"
            )
        return value * cutoff**self.dim

    def tail_terms(self, args: tuple[Any, ...] = ()) -> tuple[float, float]:
        """The tail's energy times the volume, and its pressure times the volume squared."""
        if not self.tail:
            return 0.0, 0.0
        counts, cutoffs = np.bincount(self.kinds).astype(float), self.cutoffs
        first, second = np.triu_indices(len(counts))
        integrals = np.array([self._tail_integral(a, b, args) for a, b in zip(first, second, strict=True)])
        weights = counts[first] * counts[second] * np.where(first == second, 0.5, 1.0) * BALL[self.dim]
        # The virial's integral, by parts.
        edge = cutoffs[first, second]
        virials = self.dim * integrals + edge**self.dim * self.potential(edge, first, second, args)
        return self.dim * float(weights @ integrals), float(weights @ virials)

    def energy(self, state: Any, box: Any = None, args: tuple[Any, ...] = ()) -> float:
        """The total energy, tail included. At constant pressure, give the `box` that goes with the state."""
        box = self.box if box is None else box_edges(box, self.dim)
        self._require_room(box)
        cutoffs, kinds = self.cutoffs, self.kinds
        i, j, r = pairs_within(self.positions(state), box, cutoffs.max())
        inside = r < cutoffs[kinds[i], kinds[j]]
        first, second = kinds[i[inside]], kinds[j[inside]]
        energies = self.potential(r[inside], first, second, args) - self.shifts(args)[first, second]
        energies[r[inside] < self.barriers(args)[first, second]] = math.inf
        return float(energies.sum() + self.tail_terms(args)[0] / box.prod())


def require_pair_energy(model: Particles, state: np.ndarray, args: tuple[Any, ...]) -> None:
    """Refuse a subclass whose `energy` or `potential` disagrees with `pair`, which is all that runs use."""
    model._require_room(model.box)
    distances = np.linspace(0.05, 1.55, 16) * model.cutoffs.max()

    def probes() -> Iterator[np.ndarray]:
        """An allowed state, and then the same with its first particle at each distance from its last."""
        yield state
        for r in distances:
            yield wrapped(np.vstack([state[-1] + r * np.eye(model.dim)[0], state[1:]]), model.box)

    given = {"args": args} if model.extra_args(args) else {}
    for name, inputs in (("potential", distances), ("energy", probes())):
        own, inherited = getattr(type(model), name), getattr(Particles, name)
        for each in inputs if own is not inherited else ():
            found, wanted = own(model, each, **given), inherited(model, each, **given)
            if np.all(wanted == math.inf) and model.barriers(args).any():
                continue
            if not np.allclose(found, wanted, rtol=1e-8, atol=0, equal_nan=True):
                raise ValueError(
                    f"{type(model).__name__}.{name} gives {found} where its pair function gives {wanted}. "
                    "Particles are sampled with `pair` alone, so override that instead; for any other "
                    "energy, give `sample` a function of the positions"
                )


def _lennard_jones(r: Any, a: int = 0, b: int = 0) -> Any:
    attraction = r**-6
    return 4 * attraction * (attraction - 1)


def _hard_core(r: Any, a: int = 0, b: int = 0) -> float:
    return math.inf


class LennardJones(Particles):
    """The Lennard-Jones fluid, 4(r^-12 - r^-6), in reduced units. The arguments are those of `Particles`.

    Examples
    --------
    >>> dimer = LennardJones(2, box=8.0, tail=False)
    >>> round(dimer.energy([[0, 0, 0], [2 ** (1 / 6), 0, 0]]), 12)
    -1.0
    """

    def __init__(
        self,
        n: int,
        *,
        density: float | None = None,
        cutoff: Any = 3.0,
        shift: bool = False,
        tail: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(n, _lennard_jones, cutoff, density=density, shift=shift, tail=tail, **options)


class HardSpheres(Particles):
    """Hard spheres of diameter 1, or disks with ``dim=2``. The arguments are those of `Particles`.

    Examples
    --------
    >>> disks = HardSpheres(2, box=4.0, dim=2)
    >>> disks.energy([[0, 0], [1.5, 0]]), disks.energy([[0, 0], [3.5, 0]])
    (0.0, inf)
    """

    def __init__(
        self,
        n: int,
        *,
        density: float | None = None,
        dim: int = 3,
        box: Any = None,
        types: Any = None,
        pressure: float | None = None,
    ) -> None:
        super().__init__(
            n, _hard_core, 1.0, density=density, dim=dim, box=box, types=types, pressure=pressure
        )
        if self.is_hard and self.density >= CLOSE_PACKING[self.dim]:
            raise ValueError(
                f"density={self.density:g} is impossible: close packing is {CLOSE_PACKING[self.dim]:.4f}"
            )
