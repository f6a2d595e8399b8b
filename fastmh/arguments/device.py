"""Reading `device=`, and opening the card that it names."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from fastmh.backend.cuda.card import Card
from fastmh.run.ranks import Ranks
from fastmh.simd.vector import CPU_WIDTH, GPU_WIDTH, at_width


def _open(device: str, number: int | None, ranks: Ranks) -> Card:
    if os.environ.get("FASTMH_EMULATE_CUDA", "0") not in ("", "0"):
        from fastmh.backend.cuda.emulator import Emulator

        return Emulator()
    try:
        from fastmh.backend.cuda import driver

        count = driver.card_count()
    except ImportError as error:
        raise ValueError(f"device={device!r} needs cuda-bindings: pip install 'fastmh[cuda]'") from error
    except RuntimeError as error:
        if "NOT_INITIALIZED" in str(error):
            raise ValueError(
                f"device={device!r} fails in a fork of a process that has used a card; spawn the process"
            ) from error
        raise ValueError(f"device={device!r} needs an NVIDIA card and its driver: {error}") from error
    if (number or 0) >= count:
        raise ValueError(f"device={device!r}, but this machine has {count} cards, numbered from 0")
    return driver.RealCard(ranks.place_on_node % count if number is None else number)


@contextlib.contextmanager
def card_for(device: Any, ranks: Ranks) -> Iterator[Card | None]:
    """The card, or None for the CPU. Within this, vectors have that device's width."""
    found = isinstance(device, str) and re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", device)
    if not found:
        raise ValueError(f'device={device!r:.80} must be "cpu", "cuda", or a numbered card such as "cuda:1"')
    with at_width(CPU_WIDTH if device == "cpu" else GPU_WIDTH):
        yield None if device == "cpu" else _open(device, int(found[1]) if found[1] else None, ranks)
