"""The matrix that gives a step its size and shape, for the moves that change every coordinate at once."""
