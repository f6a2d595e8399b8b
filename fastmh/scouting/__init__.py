"""Looking for the wells that no chain starts in, and for the ladder of temperatures that joins them.

`guide` is what a run calls. It sends out a `party` of scouts, sorts where they end into `basins`, and has
`pilot` heat them until the basins merge. `plan/scouts.py` says how many go, and how hot.
"""
