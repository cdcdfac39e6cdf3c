"""Host arrays that are cut into consecutive segments."""

import numpy as np

from tenalgos.core.backend import HostArray


def starts_of(sizes: HostArray) -> HostArray:
    return sizes.cumsum() - sizes


def members_of(starts: HostArray, sizes: HostArray) -> tuple[HostArray, HostArray]:
    """For ranges laid end to end, the range that each member is from, and the member."""
    owners = np.arange(len(sizes)).repeat(sizes)
    return owners, np.arange(len(owners)) + (starts - starts_of(sizes))[owners]


def runs_of(keys: HostArray) -> tuple[HostArray, HostArray]:
    """Where each run of equal keys starts, and the run of each key."""
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return is_first.nonzero()[0], is_first.cumsum() - 1


def first_flagged(flags: HostArray, starts: HostArray) -> HostArray:
    """The place of the first true flag of each segment, all of which have one."""
    places = flags.nonzero()[0]
    return places[places.searchsorted(starts)]
