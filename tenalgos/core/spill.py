"""Room in temporary files, for what the memory limit cannot hold."""

import errno
import mmap
import shutil
import tempfile
import weakref
from collections import Counter, defaultdict

import numpy as np

from tenalgos.core.backend import HostArray

_ZEROS = 2**16  # written at once


def mapped_bytes(size: int, what: str) -> mmap.mmap:
    """A file that has no name, and goes when the map does."""
    try:
        if (free := shutil.disk_usage(tempfile.gettempdir()).free) < size:
            lack = f"it needs {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free"
            raise OSError(errno.ENOSPC, lack)
        with tempfile.TemporaryFile() as file:
            # The space is taken now, since a full disk would crash a write to the map.
            file.writelines(bytes(min(_ZEROS, size - at)) for at in range(0, size, _ZEROS))
            file.flush()
            return mmap.mmap(file.fileno(), 0)
    except OSError as error:
        raise MemoryError(
            f"{what} exceeds the memory limit, and a temporary file cannot take it "
            f"({error.strerror}); raise the limit, or set TMPDIR to a folder with room."
        ) from error


class Spill:
    """The system caches these files while memory allows, and removes them after their last use."""

    def __init__(self) -> None:
        self._vacant: defaultdict[int, list[memoryview]] = defaultdict(list)  # by size
        self._n_slots: Counter[int] = Counter()

    def copy_of(self, array: HostArray) -> HostArray:
        vacant = self._vacant[array.nbytes]
        slot = vacant.pop() if vacant else self._new_slots(array.nbytes)
        cells = np.frombuffer(slot, array.dtype)  # every view of the copy keeps this alive
        weakref.finalize(cells, vacant.append, slot)
        cells.reshape(array.shape)[...] = array
        return cells.reshape(array.shape)

    def _new_slots(self, size: int) -> memoryview:
        """Their number doubles each time, since every file takes a descriptor."""
        count = max(self._n_slots[size], 1)
        whole = memoryview(mapped_bytes(count * size, "The state for each row"))
        self._n_slots[size] += count
        self._vacant[size] += [whole[i * size : (i + 1) * size] for i in range(1, count)]
        return whole[:size]
