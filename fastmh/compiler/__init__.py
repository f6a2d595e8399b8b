"""From a user's Python function to checked machine code.

`compile.Compiled` is the way in. It has `capture` copy all that the function can reach, and then `verify`
chooses the first of three routes on which the function gives what it does in Python:

recorded
    The function runs once on symbols (`recording`, `symbolic`, `libraries`, `branches`), which leaves a
    `graph` of `operations`. `precision` simplifies that, `rolling` finds its loops, and `emitting` writes
    vector code for its value, its gradient, or the `terms` of one coordinate.
numba
    numba compiles it (`closures`) to be called for one lane at a time (`per_lane`). Where numba differs from
    Python, `rewriting` puts `arithmetic` and `idioms` in. A move's `rng` is in `generator`, with its methods
    in `variates`, `distributions` and `choices`.
python
    It is called as it is.
"""
