"""The route for a function that cannot be recorded: numba compiles it, with the meaning it has in Python.

`closures` has it read its data from a table, and `per_lane` calls it for one lane at a time. Where numba
differs from Python, `passes` puts `arithmetic` and `idioms` in. A move's `rng` is in `generator`, with its
methods in `variates`, `distributions` and `choices`. All this relies on numba's internals.
"""
