"""Clusters as trees of positions in which a parent never comes after its child."""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.simd import inline, lanewise, width


@lanewise
def append(ties: Any, length: Any, tied: Any, first: Any, second: Any) -> Any:
    """List the tied lanes' pairs of positions, and return the new length. It may write one word more."""
    pairs, marks = (first << 32) | second, tied.view(np.uint8).astype(np.int64)
    for lane in range(width()):
        ties.store(length, pairs.lane(lane))
        length = length + ((marks >> lane) & 1)
    return length


class JoinArgs(Args):
    parents: Array
    ties: Array  # a row for each part, filled by `append`


@kernel
def join(args: JoinArgs, row: int) -> None:
    """Join the pairs in a row of `ties`, whose last word is their number."""
    parents, ties = args.parents, args.ties[row]
    for index in range(ties[-1]):
        first, second = np.uint32(ties[index] >> 32), np.uint32(ties[index])
        # Three steps nearly always reach the root, which makes the loop's branch predictable.
        one, two = parents[parents[parents[first]]], parents[parents[parents[second]]]
        while (parents[one] ^ one) | (parents[two] ^ two):
            above_one, above_two = parents[parents[one]], parents[parents[two]]
            parents[one], parents[two] = above_one, above_two
            one, two = above_one, above_two
        root = min(one, two)
        parents[max(one, two)] = parents[first] = parents[second] = root


@inline
def sum_into_roots(parents: np.ndarray, values: np.ndarray) -> None:
    """Give each root the sum over its cluster, and every other position 0."""
    for position in range(parents.size - 1, -1, -1):
        moved = values[position]
        values[position] = 0.0
        values[parents[position]] += moved


@inline
def copy_from_roots(parents: np.ndarray, values: np.ndarray) -> None:
    for position in range(parents.size):
        values[position] = values[parents[position]]
