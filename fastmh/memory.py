"""How much memory this process may still take, and the refusal of sizes that exceed it."""

import psutil


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse at once what the out-of-memory killer would end later."""
    if size > 2**26 and size > (free := psutil.virtual_memory().available):
        raise ValueError(
            f"{what} would take {size / 1e9:.3g} GB of memory, and {free / 1e9:.3g} GB is free; {remedy}"
        )
