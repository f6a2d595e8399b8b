"""The parts of SciPy that users' functions call, written again so that they can be compiled.

`table` lists them, and finds the `substitute` for a function or object of SciPy's. `recording` applies one to
symbols, and `fallback.substitutes` does so in numba's code. The other files hold the definitions.
"""
