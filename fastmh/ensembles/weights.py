"""The weight of a state. Its `cost` is compiled into the accept step."""

from fastmh.core.accept import Weight
from fastmh.simd.value import Value


class Canonical(Weight):
    """exp(-E/T)."""

    def cost(self, beta: Value, rise: Value, growth: Value | None) -> Value:
        return rise * beta


class Isobaric(Weight):
    """exp(-(E + PV)/T)."""

    pressure: float

    def cost(self, beta: Value, rise: Value, growth: Value | None) -> Value:
        return (rise if growth is None else rise + self.pressure * growth) * beta
