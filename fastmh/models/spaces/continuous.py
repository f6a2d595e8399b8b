"""Spins that are real numbers, angles or unit vectors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.models.spaces.base import Order, Space, Spin, mirror_rows, negated
from fastmh.simd import centred_pair, cos, elementary, fma, rint, sin

TURN = 2 * math.pi
# This many random mirrors stand for a continuous family: together they still reach every direction.
FAMILY = 1024
SEARCH_SPINS = 256


class Continuous(Space):
    dimension = 1  # the coordinates that a proposal changes
    largest_scale: float  # beyond this, a proposal's step mixes no better
    # about_field(spin, energies, linear) reflects a spin about its local field, which it finds from the local
    # energies of `test_spins`. If the energy is `linear` in the spin, it needs only the first half of them.
    about_field: Callable[..., Spin]
    test_spins: np.ndarray

    def search_spins(self) -> np.ndarray:
        return np.concatenate([self.trial_spins(), self.random(SEARCH_SPINS, np.random.default_rng(1))])


def _field(energies: Any, axes: int, linear: bool) -> list[Any]:
    """A vector along the local field, from the energies of a spin along each axis and then against each."""
    return [energies[axis] if linear else energies[axis] - energies[axes + axis] for axis in range(axes)]


class Real(Continuous):
    name, compact, largest_scale = "real", False, 1e60
    test_spins = np.array([[1.0], [-1.0], [0.0]])
    reflect = staticmethod(negated)

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(count)

    def trial_spins(self) -> np.ndarray:
        sizes = np.array([1.0, 0.03, 0.37, 0.71, 1.6, 3.1, 9.7])
        return np.concatenate([sizes, -sizes, [0.0]])

    def search_spins(self) -> np.ndarray:
        return np.append(self.trial_spins(), np.outer(np.geomspace(0.02, 1000, SEARCH_SPINS), [1, -1]))

    def mirrors(self) -> tuple[np.ndarray, Any]:
        return mirror_rows(0.0), []

    def images(self, spins: np.ndarray, mirror: np.ndarray) -> np.ndarray:
        return -spins

    @staticmethod
    def propose(spin: Spin, scale: Any, parameters: None, words: Any) -> Spin:
        return (fma(centred_pair(words[0])[1], scale, spin[0]),)

    @staticmethod
    def about_field(spin: Spin, energies: Any, linear: bool) -> Spin:
        """About the vertex of the parabola through the three energies."""
        up, down, middle = energies[:3]
        return ((down - up) / (up + down - middle * 2.0) - spin[0],)


def _wrapped(angle: Any) -> Spin:
    return (fma(rint(angle * (1 / TURN)), -TURN, angle),)


class Angle(Continuous):
    """An angle lies in [-pi, pi]. A mirror holds twice the angle of its line."""

    name, order, axes, largest_scale = "angle", Order.MODULUS, 2, TURN
    test_spins = np.arange(4)[:, None] * (math.pi / 2)

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-math.pi, math.pi, count)

    def trial_spins(self) -> np.ndarray:
        return np.concatenate([np.arange(-1, 3) * math.pi / 2, self.random(8, np.random.default_rng(0))])

    def checked(self, spins: np.ndarray, name: str) -> np.ndarray:
        return spins - TURN * np.rint(spins / TURN)

    def mirrors(self) -> tuple[np.ndarray, Any]:
        every = mirror_rows(self.random(FAMILY, np.random.default_rng(0)))
        return every, mirror_rows(self.test_spins)[:, None]

    def images(self, spins: np.ndarray, mirror: np.ndarray) -> np.ndarray:
        return (mirror[0] - spins + math.pi) % TURN - math.pi

    @staticmethod
    def propose(spin: Spin, scale: Any, parameters: None, words: Any) -> Spin:
        return _wrapped(*Real.propose(spin, scale, parameters, words))

    @staticmethod
    def reflect(spin: Spin, mirror: Any) -> Spin:
        return _wrapped(mirror[0] - spin[0])

    @staticmethod
    def about_field(spin: Spin, energies: Any, linear: bool) -> Spin:
        x, y = _field(energies, 2, linear)
        return _wrapped(fma(elementary.arctan2(y, x), 2.0, -spin[0]))

    @staticmethod
    def cartesian(spin: Spin) -> Spin:
        return cos(spin[0]), sin(spin[0])

    @staticmethod
    def canonical(spin: Spin) -> tuple[Spin, Any]:
        return (spin[0] - rint(spin[0] / TURN) * TURN,), 0.0


def _dot(u: Any, v: Any) -> Any:
    return fma(u[0], v[0], fma(u[1], v[1], u[2] * v[2]))


def _cross(u: Any, v: Any) -> Any:
    return tuple(fma(u[k - 2], v[k - 1], -(u[k - 1] * v[k - 2])) for k in range(3))


def _renormalised(spin: Any) -> Spin:
    """One of Newton's steps towards a length of 1 keeps rounding from adding up."""
    factor = fma(_dot(spin, spin), -0.5, 1.5)
    return tuple(component * factor for component in spin)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Sphere(Continuous):
    """Unit 3-vectors. A mirror is the normal of its plane."""

    name, shape, order, axes = "sphere", (3,), Order.MODULUS, 3
    dimension, largest_scale, words = 2, 3.0, 2
    test_spins = np.vstack([np.eye(3), -np.eye(3)])

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return _unit(rng.standard_normal((count, 3)))

    def trial_spins(self) -> np.ndarray:
        return np.concatenate([self.test_spins, self.random(8, np.random.default_rng(0))])

    def checked(self, spins: np.ndarray, name: str) -> np.ndarray:
        lengths = np.linalg.norm(spins, axis=1, keepdims=True)
        if np.any(wrong := np.abs(lengths - 1) > 1e-5):
            raise ValueError(f"{name} holds a vector of length {lengths[wrong][0]:g}; make each of length 1")
        return spins / lengths

    def mirrors(self) -> tuple[np.ndarray, Any]:
        every = self.random(FAMILY, np.random.default_rng(0))
        # The smaller families are the planes through one axis, and the plane across one axis.
        return every, [*(_unit(every * (1 - axis)) for axis in np.eye(3)), *np.eye(3)[:, None]]

    def images(self, spins: np.ndarray, mirror: np.ndarray) -> np.ndarray:
        return spins - 2 * np.outer(spins @ mirror, mirror)

    @staticmethod
    def propose(spin: Spin, scale: Any, parameters: None, words: Any) -> Spin:
        """Cayley's rotation about a vector v needs no trigonometry, and -v, which is as likely, undoes it."""
        v = [each * scale for each in (*centred_pair(words[0]), centred_pair(words[1])[1])]
        once, factor = _cross(v, spin), 2.0 / (_dot(v, v) + 1.0)
        terms = zip(once, _cross(v, once), spin, strict=True)
        return _renormalised([fma(a + b, factor, component) for a, b, component in terms])

    @staticmethod
    def reflect(spin: Spin, normal: Any) -> Spin:
        factor = _dot(spin, normal) * -2.0
        return _renormalised([fma(n, factor, component) for n, component in zip(normal, spin, strict=True)])

    @staticmethod
    def about_field(spin: Spin, energies: Any, linear: bool) -> Spin:
        field = _field(energies, 3, linear)
        factor = _dot(spin, field) * 2.0 / _dot(field, field)
        return _renormalised([fma(h, factor, -s) for h, s in zip(field, spin, strict=True)])

    @staticmethod
    def canonical(spin: Spin) -> tuple[Spin, Any]:
        return spin, abs(_dot(spin, spin) - 1.0)
