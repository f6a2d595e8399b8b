"""Recorded pair functions as one expression of r squared and the pair's tag.

Powers of r are gathered up, so an even potential takes no square root and a single division. Pairs of types
that share a formula share its code, with each constant selected lane by lane.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.table import Entry
from fastmh.compiler.formula import Formula, expression_entry
from fastmh.compiler.graph import Graph, Symbol
from fastmh.compiler.templates import Template, template_of

# Powers of r and of the constants are taken apart only while each stays this many decades from overflow.
SAFE_DECADES = 100


@dataclass
class RecordedPair:
    """The potential between two kinds, which have one tag, or two if they differ."""

    formula: Formula
    tags: set[int]
    cutoff: float
    shift: float
    core: float  # the radius of a barrier that counts as a hard core, or 0

    def parts(self) -> tuple[Template, list[float | None]]:
        """Its template and leaves: constants, and None for r."""
        assert self.formula.recorded is not None
        recording = self.formula.recorded.recording
        nodes, data = recording.nodes, recording.data(self.formula.user.capture)
        template, leaves = template_of(nodes, recording.outputs[0], lambda number: False)
        return template, [
            None if kind == "input" else float(data[value] if kind == "data" else value)
            for kind, value, *_ in (nodes[leaf] for leaf in leaves)
        ]


class _Builder:
    def __init__(self, highest_power: float) -> None:
        self.graph, self.highest_power = Graph(10**6), highest_power
        self.square, self.tag = (Symbol(self.graph, self.graph.add(("input", i, 0)), True) for i in (0, 1))
        self.inverse = 1.0 / self.square
        self.is_pair = functools.cache(self._is_pair)

    def _is_pair(self, tags: frozenset[int]) -> Symbol:
        return functools.reduce(lambda a, b: a | b, (self.tag == tag for tag in sorted(tags)))

    def by_pair(self, groups: Sequence[set[int]], values: Sequence[Any]) -> Symbol:
        """In each lane, the value of the group that holds its tag."""
        chosen = Symbol(self.graph, self.graph.number_of(values[0]), True)
        if isinstance(values[0], Symbol) or len(set(values)) > 1:
            for tags, value in zip(groups[1:], values[1:], strict=True):
                chosen = self.graph.apply("select", self.is_pair(frozenset(tags)), value, chosen)
        return chosen

    def _plain(self, factor: Any, power: int) -> Any:
        """factor * r**power."""
        base, (half, odd) = self.square if power > 0 else self.inverse, divmod(abs(power), 2)
        if odd:
            factor = factor * self.graph.apply("sqrt", base)
        return factor * base**half if half else factor

    def rewrite(self, template: Template, leaves: Sequence[Symbol | None]) -> Any:
        """Each step is held as (factor, power of r) for as long as it is a product."""
        steps: list[tuple[Any, int]] = []
        remaining = iter(leaves)
        for name, *indices in template:
            operands = [steps[index] for index in indices]
            if not operands:
                leaf = next(remaining)
                steps.append((1.0, 1) if leaf is None else (leaf, 0))
                continue
            (first, p), (second, q) = operands[0], operands[-1]
            power = p - q if name == "divide" else p + q
            if name in ("multiply", "square", "divide") and abs(power) <= self.highest_power:
                steps.append((first / second if name == "divide" else first * second, power))
            else:
                steps.append((self.graph.apply(name, *(self._plain(*each) for each in operands)), 0))
        return self._plain(*steps[-1])


def pair_expression(pairs: list[RecordedPair]) -> Entry:
    """The cut and shifted potential, for `inlined` with the inputs (r squared, tag)."""
    builder = _Builder(SAFE_DECADES / max(1 + abs(math.log10(pair.cutoff)) for pair in pairs))
    alike: dict[Template, list[tuple[set[int], list[Any]]]] = {}
    for pair in pairs:
        template, leaves = pair.parts()
        alike.setdefault(template, []).append((pair.tags, leaves))
    groups, energies = [], []
    for template, members in alike.items():
        tags, rows = zip(*members, strict=True)
        columns = [
            None if each[0] is None else builder.by_pair(tags, each) for each in zip(*rows, strict=True)
        ]
        groups.append(set().union(*tags))
        energies.append(builder.rewrite(template, columns))
    every, energy = [pair.tags for pair in pairs], builder.by_pair(groups, energies)
    if any(pair.shift for pair in pairs):
        energy = energy - builder.by_pair(every, [pair.shift for pair in pairs])
    if any(pair.core for pair in pairs):
        within = builder.square < builder.by_pair(every, [pair.core**2 for pair in pairs])
        energy = builder.graph.apply("select", within, math.inf, energy)
    inside = builder.square < builder.by_pair(every, [pair.cutoff**2 for pair in pairs])
    root = builder.graph.apply("select", inside, energy, 0.0)
    return expression_entry(builder.graph.nodes, root.number, np.zeros(0), (1, 1))
