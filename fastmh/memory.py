"""How much memory this process may still take, and the refusal of sizes that exceed it."""

import contextlib
import contextvars
import decimal
import functools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

# Smaller sizes are not worth the time that it takes to ask the system.
SMALL = 2**26
PROC = Path("/proc/self")
# By the type of a cgroup file system: the files of its limit and its use, and the prefix in memory.stat of
# the counts that include its children.
CGROUP_FILES = {
    "cgroup2": ("memory.max", "memory.current", ""),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}

# The size to which this process may grow, while other ranks take their own shares of the node.
_ceiling = contextvars.ContextVar("ceiling", default=math.inf)


@functools.cache
def _cgroups(process: Path) -> list[tuple[Path, str]]:
    """The folder and type of each cgroup that holds this process. Slurm limits the job, a parent of ours."""
    ours, found = {}, []
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            ours["cgroup" if controllers else "cgroup2"] = group
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, system = line.partition(" - ")
        (root, point), kind = mount.split()[3:5], system.split()[0]
        # A container mounts only its own part of the tree, from `root` down.
        if kind in ours and (path := Path(ours[kind])).is_relative_to(root):
            inner = path.relative_to(root)
            found += [(Path(point, each), kind) for each in (inner, *inner.parents)]
    return [(folder, kind) for folder, kind in found if (folder / CGROUP_FILES[kind][0]).exists()]


def _free_in_cgroup(folder: Path, kind: str) -> int:
    limit, used, prefix = CGROUP_FILES[kind]
    free = int((folder / limit).read_text()) - int((folder / used).read_text())
    counts = {}
    with contextlib.suppress(OSError):
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    # Cached files count as used, but the kernel drops them before it kills anything.
    return free + sum(int(counts.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))


def shared_memory() -> dict[str, int]:
    """The free bytes under each limit that other processes may share, by a name that is the same in all."""
    free = {"machine": psutil.virtual_memory().available}
    # Only Linux has these files. A group without a limit lacks them too, or says "max".
    with contextlib.suppress(OSError, ValueError):
        for folder, kind in _cgroups(PROC):
            with contextlib.suppress(OSError, ValueError):
                free[f"cgroup {folder.stat().st_ino}"] = _free_in_cgroup(folder, kind)
    return free


def resident() -> int:
    """The bytes that this process has in memory."""
    return psutil.Process().memory_info().rss


def _free_pages() -> dict[str, float]:
    """The bytes that may yet be written, by the words for each limit."""
    shared = shared_memory()
    return {
        "": shared.pop("machine"),
        " within the limit of this job or container": min(shared.values(), default=math.inf),
        " for each of the ranks on this node": _ceiling.get() - resident(),
    }


def _free_addresses() -> dict[str, float]:
    """The bytes that may yet be allocated, whether they are written or not. Only Linux enforces these."""
    if not psutil.LINUX:
        return {}
    process = psutil.Process()
    used = process.memory_info()
    return {
        f" under `ulimit -{flag}`": most - taken
        for flag, limit, taken in (("v", psutil.RLIMIT_AS, used.vms), ("d", psutil.RLIMIT_DATA, used.data))
        if (most := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY
    }


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse at once what the out-of-memory killer would end later."""
    if size > SMALL:
        _require(size, _free_pages() | _free_addresses(), what, remedy)


def require_pages(size: float, what: str, remedy: str) -> None:
    """The same for arrays that may be allocated already, but have not been written."""
    if size > SMALL:
        _require(size, _free_pages(), what, remedy)


def _require(size: float, limits: dict[str, float], what: str, remedy: str) -> None:
    free, limit = min((max(0, free), words) for words, free in limits.items())
    if size > free:
        # An integer may be too large for a float.
        wanted = size / 1e9 if size < 2**1000 else decimal.Decimal(size).scaleb(-9)
        raise ValueError(
            f"{what} would take {wanted:.3g} GB of memory, and {free / 1e9:.3g} GB is free{limit}; {remedy}"
        )


def fair_share(mine: Mapping[str, int], everyones: list[Mapping[str, int]]) -> float:
    """One process's part of its `shared_memory`, given that of every process on the node."""
    sharers = {name: sum(name in theirs for theirs in everyones) for name in mine}
    return min((mine[name] / count for name, count in sharers.items() if count > 1), default=math.inf)


@contextlib.contextmanager
def growing_by_at_most(size: float) -> Iterator[None]:
    """Within this, `require_memory` refuses what would make the process larger by more than `size` in all."""
    token = _ceiling.set(resident() + size)
    try:
        yield
    finally:
        _ceiling.reset(token)


@contextlib.contextmanager
def refusing_memory_errors(remedy: str) -> Iterator[None]:
    """Turn a failed allocation, of a size that nothing could foresee, into the same refusal."""
    try:
        yield
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        raise ValueError(f"this call needs more memory than is free{cause}; {remedy}") from error
