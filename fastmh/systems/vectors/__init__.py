"""States that are arrays of numbers, whose energy is a user's function."""
