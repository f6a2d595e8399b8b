"""Wolff's embedding (1989) of an Ising model in any spin model, on which the cluster moves work.

Choose a mirror: a reflection that keeps a bond's energy when both of its ends are reflected. Two spins are
tied with probability 1 - exp(-d/T), where d > 0 is what reflecting only one of them would cost, and tied
spins are reflected together. That is exact for couplings of any sign. Site terms decide whether a cluster is
reflected.

A user's bond may keep its energy on every trial spin and not on others, so kernels do not rely on it: they
split each bond into a coupling and two fields, which is exact for any bond.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.models.spaces.base import Spin
from fastmh.simd import gather, inline, lanewise, select
from fastmh.simd.random import pick
from fastmh.simd.value import Value
from fastmh.systems.sites.neighbours import bond_inputs
from fastmh.systems.sites.system import Sites
from fastmh.systems.sites.terms import Term

# A coupling of this many T counts as infinite. The fields that come with it are as large, and adding them
# to a cluster's other fields would round those away.
HUGE = 1e6


class Embedding(Args):
    reflect: Static[Callable[..., Spin]]  # see `Space`
    mirrors: tuple[Array, ...]  # three numbers describe a mirror, and here is an array of each
    count: int  # of the mirrors
    certain: Static[bool]  # whether the mirrors are known to keep every bond
    has_field: Static[bool]  # whether reflecting a cluster can cost energy


def embedding_of(system: Sites, move: str, reflect: Callable[..., Spin] | None = None) -> Embedding:
    rows, _, certain = system.probe.mirrors
    if not len(rows):
        raise ValueError(
            f"move={move}() needs a reflection of the spins that keeps every bond's energy, "
            f"and none was found for {system.model!r}; use SingleSite()"
        )
    return Embedding(
        reflect=reflect or system.space.reflect,
        mirrors=tuple(np.ascontiguousarray(rows.T)),
        count=len(rows),
        certain=certain,
        has_field=system.model.site is not None or not certain,
    )


@lanewise
def random_mirror(embedding: Any, bits: Value) -> tuple[Value, ...]:
    index = pick(bits, embedding.count)
    return tuple(gather(column, index) for column in embedding.mirrors)


@lanewise
def reflected(embedding: Any, spin: Spin, mirror: Any) -> Spin:
    return embedding.reflect(spin, mirror)


@lanewise
def _coupling_and_field(
    beta: Value, neither: Value, own: Value, other: Value, both: Value
) -> tuple[Value, Value]:
    """From a bond's energies as its ends are reflected: what breaking it costs, and a site term for one end.

    Any function of two Ising spins is a coupling and two fields. If one of its values is forbidden or
    huge, the ends are tied for certain instead, and share the cost of reflecting both.
    """
    coupling = ((own - neither) + (other - both)) * 0.5
    finite = abs(coupling) * beta < HUGE
    return select(finite, coupling, math.inf), ((both - neither) + select(finite, own - other, 0.0)) * 0.5


@inline
def embedded(
    embedding: Embedding,
    bond: Term,
    beta: Any,
    mirror: Any,
    own: Spin,
    image: Spin,
    other: Spin,
    data: Any,
    outgoing: Any,
) -> tuple[Any, Any]:
    """A bond's coupling, and its field at the end `own`, which is zero if the mirror is certain."""
    now = both = bond.energy(bond.function, bond_inputs(own, other, data, outgoing))
    apart = opposite = bond.energy(bond.function, bond_inputs(image, other, data, outgoing))
    if not embedding.certain:
        far = reflected(embedding, other, mirror)
        opposite = bond.energy(bond.function, bond_inputs(own, far, data, outgoing))
        both = bond.energy(bond.function, bond_inputs(image, far, data, outgoing))
    coupling, field = _coupling_and_field(beta, now, apart, opposite, both)
    return apart - now if embedding.certain else coupling, field
