"""Complex numbers are recorded, with the values and the gradient that Python's arithmetic gives."""

import cmath

import numpy as np
import pytest

from tests.compiler.routes import compile_by, run_program, values

STATES = np.random.default_rng(0).normal(size=(8, 4))
MATRIX = np.random.default_rng(1).normal(size=(4, 4, 2)) @ [1, 1j]
FREQUENCIES, CHARGE = np.linspace(0.5, 2, 4), 0.3 - 0.8j


def both_parts(results):
    return np.concatenate([np.ravel(part(each)) for each in results for part in (np.real, np.imag)])


def numbers(x):
    z, w = x[0] + 1j * x[1], complex(x[2], x[3])
    total = 0
    total += z * w
    total *= CHARGE
    arithmetic = [total, z / w, 2 / w, z / x[2], x[0] / 2j, 1j - x[0], -z, abs(z), z.conjugate()]
    powers = [z**3, z**-2, z**0.5, z**1.7, z**w, 2**z, 1j ** x[0], x[0] ** 2j]
    in_cmath = [cmath.exp(z), cmath.sqrt(x[0]), cmath.log(z, 3), cmath.phase(w), cmath.rect(x[0], x[1])]
    return both_parts([*arithmetic, *powers, *in_cmath, np.sum([z, w, 1.0])])


def elementary(x):
    z = x[:2] + 1j * x[2:]
    functions = (
        np.exp,
        np.log,
        np.log10,
        np.sqrt,
        np.sin,
        np.cos,
        np.tan,
        np.sinh,
        np.cosh,
        np.tanh,
        np.angle,
    )
    return both_parts([*(f(z) for f in functions), np.tanh(1000 * z), 1e200 * z / (1e200 * z[::-1])])


def on_the_branch_cut(x):
    z = x.astype(complex)
    return both_parts([np.sqrt(z), np.sqrt(-z), np.log(z * x[0]), np.sqrt(z * z - 9), np.sqrt(z - z)])


def arrays(x):
    z = np.exp(1j * x * FREQUENCIES)
    grid = x[:, None] + 1j * x[:3]
    sums = [
        z.sum(),
        grid.mean(axis=0),
        np.cumsum(z),
        z.prod(),
        np.linalg.norm(z),
        np.polyval([1, x[0], 2], z),
    ]
    products = [MATRIX @ x, z.conj() @ MATRIX @ z, x.dot(z), np.vdot(z, MATRIX[0]), np.outer(z, x[:2])]
    moved = [np.roll(z, 1), grid.T[1], z.reshape(2, 2)[:, 0], np.concatenate([x, z]), np.where(x > 0, z, 2)]
    return both_parts([*sums, *products, *moved, np.einsum("i,ij,j", z, MATRIX, z), np.add.outer(z, x)])


def stores(x):
    field = np.zeros(4, complex)
    field[0], field[1:3] = x[0], 1j * x[1:3]
    view, reflected = field[2:], np.conj(field)
    view += CHARGE * x[3]
    field.imag *= 2
    other = np.ones_like(field)
    other[1] = field[2]
    layer = np.array([[np.cos(x[0]), 1j * np.sin(x[0])], [field[3], 1]])
    return both_parts(
        [field, reflected, other, np.linalg.matrix_power(layer, 3), np.array([x[0], 1], complex)]
    )


def constants(x):
    hopping = np.zeros((2, 2), complex)
    hopping[0, 1], hopping[1, 0] = CHARGE, CHARGE.conjugate()
    return x[:2] * np.linalg.eigvalsh(hopping) + np.arcsinh(hopping)[0].imag


@pytest.mark.parametrize("function", [constants, numbers, elementary, on_the_branch_cut, arrays, stores])
def test_values_are_pythons(function):
    found = values(compile_by("recorded", function, STATES[0]), STATES)
    np.testing.assert_allclose(found, [function(x) for x in STATES], rtol=1e-11, atol=1e-13)


def test_the_gradient_of_an_impedance_fit():
    def energy(x):
        impedance = x[0] + 1 / (1 / x[1] + np.exp(x[2]) * (1j * FREQUENCIES) ** x[3])
        return np.sum(np.abs(np.sqrt(impedance) - MATRIX[0]) ** 2)

    compiled = compile_by("recorded", energy, STATES[0])
    found = run_program(compiled, compiled.recorded.gradient, "gradient", STATES, (4,))
    differences = [
        [(energy(x + step) - energy(x - step)) / 2e-6 for step in 1e-6 * np.eye(4)] for x in STATES
    ]
    np.testing.assert_allclose(found, differences, rtol=1e-5, atol=1e-7)
