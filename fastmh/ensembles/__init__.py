"""What weight a state has, and what acts on all chains at once. It never knows how a state is stored."""
