"""The ranks that `comm` stands for."""

import contextlib
from typing import Any

from fastmh.run.ranks import Ranks


def ranks_of(comm: Any) -> contextlib.AbstractContextManager[Ranks]:
    """Within this, an exception at any line on any rank is raised on all."""
    if comm is None:
        return contextlib.nullcontext(Ranks())
    # A null communicator is false.
    if not (hasattr(comm, "Dup") and comm and comm.Is_intra()):
        raise ValueError(
            f"comm={comm!r} must be an mpi4py communicator that holds this rank, such as MPI.COMM_WORLD"
        )
    if comm.Get_size() == 1:
        return contextlib.nullcontext(Ranks())
    from fastmh.run.mpi import joined

    return joined(comm)
