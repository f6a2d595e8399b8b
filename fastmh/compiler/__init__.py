"""From a user's Python function to checked machine code.

`compile.Compiled` is the way in. It has `capture` copy all that the function can reach, and then `verify`
chooses the first of three routes on which the function gives what it does in Python:

recorded
    The function runs once on symbols and `arrays` of them (`trace`, `symbolic`, `libraries`, `branches`),
    which leaves a `graph` of `operations`. `precision` simplifies that, `statements` and `loops` find its
    loops, and `codegen` writes vector code for its value, its gradient, or the `terms` of one coordinate.
numba
    numba compiles it (`fallback`), to be called for one lane at a time.
python
    It is called as it is.
"""
