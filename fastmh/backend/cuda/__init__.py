"""Running routines on an NVIDIA GPU.

`work` lays out the tables of a routine and of all that it calls, `link` joins their LLVM IR into a function,
and `entry` makes that a GPU kernel. A `card.Card` holds the memory and launches the kernels. It is either
a real one (`driver`) or the `emulator`, which runs the same IR on the CPU.
"""
