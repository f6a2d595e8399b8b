"""Every heuristic: the system, the chains, the moves. A file for each kind of target makes its `Plan`."""
