"""Room in temporary files, for per-row state that the memory limit cannot hold."""

import mmap
import tempfile
import weakref
from collections import Counter, defaultdict

import numpy as np

from tenalgos.core.backend import HostArray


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
        count, zeros = max(self._n_slots[size], 1), bytes(size)
        try:
            with tempfile.TemporaryFile() as file:
                file.writelines([zeros] * count)  # a full disk would crash a write to the map
                file.flush()
                whole = memoryview(mmap.mmap(file.fileno(), 0))
        except OSError as error:
            raise MemoryError(
                "The state for each row exceeds the memory limit, and a temporary file cannot take "
                f"it ({error}); raise the limit, or set TMPDIR to a folder with room."
            ) from error
        self._n_slots[size] += count
        self._vacant[size] += [whole[i * size : (i + 1) * size] for i in range(1, count)]
        return whole[:size]
