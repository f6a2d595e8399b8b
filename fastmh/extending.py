"""What a move of your own that runs in SIMD lanes is written with. docs/moves.md has an example."""

from fastmh.backend.args import Args, Array, Static, Streams, Vector
from fastmh.core.chains import load_chains, one_per_chain, store_chains
from fastmh.simd import cos, exp, inline, log, next_bits, normal_pair, select, sin, splat, sqrt, uniform

__all__ = [
    "Args", "Array", "Static", "Streams", "Vector", "cos", "exp", "inline", "load_chains", "log", "next_bits",
    "normal_pair", "one_per_chain", "select", "sin", "splat", "sqrt", "store_chains", "uniform",
]  # fmt: skip
