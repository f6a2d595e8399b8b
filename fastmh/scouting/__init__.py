"""Looking for the wells that no chain starts in, and for the ladder of temperatures that joins them.

`guide` is what a run calls. Its `expedition` sends out a `party` of scouts, sorts where they end into
`basins`, has `pilot` heat them until those merge, and makes a `report`.
`plan/scouts.py` says how many go, and how hot.
"""
