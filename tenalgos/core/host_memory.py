"""How much of the host's memory this process can still have."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# For each version of cgroups: the folder, the limit, the use, and the prefix of its statistics.
_V1 = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_V2 = "", "memory.max", "memory.current", ""


def free_host_bytes(root: Path = Path("/")) -> int:
    """What is available without swapping, within the limits of a container or a batch job."""
    import psutil  # small work never asks

    return max(min([int(psutil.virtual_memory().available), *_left_in_cgroups(root)]), 0)


def _left_in_cgroups(root: Path) -> Iterator[int]:
    """For the process's group and those above it. Cached files give way, so they count as free."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, used, prefix = _V1 if controllers else _V2
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / group
            with suppress(OSError, ValueError):  # a container hides some, and "max" is no limit
                left = int((folder / limit).read_text()) - int((folder / used).read_text())
                figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = (figures.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield left + sum(map(int, cached))
