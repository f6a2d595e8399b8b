"""The vector type, elementary functions and random streams that kernels are written with."""

from fastmh.simd import elementary, value
from fastmh.simd.lanes import (
    any_set,
    convert,
    count_bits,
    filled,
    first_set,
    fold,
    gather,
    lane_numbers,
    lane_of,
    lane_sum,
    load,
    splat,
    store,
    view,
)
from fastmh.simd.options import inline
from fastmh.simd.random import centred_pair, load_streams, next_bits, normal_pair, store_streams, uniform
from fastmh.simd.vector import lanewise, width

select = lanewise(value.select)
fma = lanewise(value.fma)
exp = lanewise(elementary.exp)
log = lanewise(elementary.log)
sin = lanewise(elementary.sin)
cos = lanewise(elementary.cos)
sqrt = lanewise(elementary.sqrt)
floor = lanewise(elementary.floor)
rint = lanewise(elementary.rint)
minimum = lanewise(elementary.minimum)
maximum = lanewise(elementary.maximum)

__all__ = [
    "any_set",
    "centred_pair",
    "convert",
    "cos",
    "count_bits",
    "exp",
    "filled",
    "first_set",
    "floor",
    "fma",
    "fold",
    "gather",
    "inline",
    "lane_numbers",
    "lane_of",
    "lane_sum",
    "lanewise",
    "load",
    "load_streams",
    "log",
    "maximum",
    "minimum",
    "next_bits",
    "normal_pair",
    "rint",
    "select",
    "sin",
    "splat",
    "sqrt",
    "store",
    "store_streams",
    "uniform",
    "view",
    "width",
]
