"""Calling a function that could not be compiled, here or in worker processes.

`function` applies it to the lanes of a block. When calls are slow, a run's `crew` starts processes that run
`worker`, sends each a `parcel` with a copy of the function, and then advances several groups of chains at
once. Only values come back. A call that does anything else is made again in the calling process.
"""
