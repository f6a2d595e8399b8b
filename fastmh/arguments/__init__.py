"""From the arguments of a call, as users write them, to a `Problem` and a run that is ready to start."""
