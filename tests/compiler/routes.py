"""Compiling a function by a chosen route, and evaluating it on a batch of states."""

import warnings

import numpy as np

from fastmh.compiler.compile import Bench, Compiled


def compile_by(route, function, example, args=(), lanes=8):
    with warnings.catch_warnings(action="ignore"):
        limit = {} if route == "recorded" else {"most_nodes": 0}
        compiled = Compiled("f", function, args, [(example,)], lanes, **limit)
    if route == "python":
        compiled.route = "python"
    assert compiled.route == route
    return compiled


def on_lanes(states):
    inputs = Bench().scratch((*states.shape[1:], len(states)))
    inputs[0] = np.moveaxis(states, 0, -1)
    return inputs


def values(compiled, states):
    routine, output = compiled.bind([on_lanes(states)], Bench(), len(states))
    with np.errstate(all="ignore"):
        routine()
    return np.moveaxis(np.asarray(output[0]), -1, 0)


def run_program(compiled, program, what, states, shape, n=0):
    output = Bench().scratch((*shape, len(states)))
    compiled.program_routine(program, what, [on_lanes(states)], output, Bench())(n)
    return np.moveaxis(np.asarray(output[0]), -1, 0)
