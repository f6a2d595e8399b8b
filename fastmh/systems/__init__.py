"""The ways of storing states, with their energy differences. None knows a move, or another system."""
