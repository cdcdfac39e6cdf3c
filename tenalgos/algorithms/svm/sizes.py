"""The shapes that the solver works in: of working sets, of padded problems and of their parts."""

import math
from typing import NamedTuple

import numpy as np

from tenalgos.core.backend import Backend, HostArray, power_above, power_below
from tenalgos.core.memory import within_limit
from tenalgos.kernels.smo import SEATS

SMALLEST_SET, _WHOLE_SET, _LARGEST_SET = 16, 128, 1024
_ROUND_VALUES = 2**18  # kernel values that cost as much as the calls of a round
_COMPILE_VALUES = 2**27  # and those after which it pays to compile for a smaller shape


def batch_bytes(ops: Backend) -> int:
    """About the most that the working sets and the state of one batch should take."""
    return within_limit(ops.block_bytes, share=0.25) // 4


def set_size(ops: Backend, n_problems: int, n_members: int, n_steps: int = 0) -> int:
    """How many members a working set should have: more for a large or a stubborn problem."""
    if ops.prefers_few_calls or n_members <= _WHOLE_SET:
        wanted = n_members
    else:
        worth_a_round = math.isqrt(_ROUND_VALUES // n_problems)
        wanted = power_below(max(worth_a_round, 4 * math.isqrt(n_members + n_steps)))
    wanted = power_above(ops.coarse(min(wanted, n_members)))
    return min(max(wanted, SMALLEST_SET), _LARGEST_SET)


class Sizes(NamedTuple):
    """For one batch. `n_steps` is the most that any of its problems has taken."""

    ops: Backend
    n_members: int  # before shrinking
    most_rows: int  # of a working set, that the kernel matrix can serve
    shrinking: bool

    def of_set(self, n_problems: int, width: int, n_steps: int) -> int:
        return min(self._wanted(n_problems, n_steps), power_below(width))

    def width(self, n_problems: int, n_members: int, n_steps: int) -> int:
        """With padding, to be one working set or to fill the buckets of any that fits."""
        if n_members <= self._wanted(n_problems, n_steps):
            return max(power_above(n_members), SMALLEST_SET)
        n_buckets = min(power_below(n_members), _LARGEST_SET) // SEATS
        return -(-n_members // n_buckets) * n_buckets

    def part(
        self,
        shape: tuple[int, int],
        unsolved: HostArray,
        n_active: int,
        n_steps: int,
        n_values: int,
    ) -> tuple[HostArray, int] | None:
        """The problems and the width to go on with, if they are enough smaller than `shape`.

        Args:
            n_values: The kernel values that the rounds in this shape have taken.
        """
        ops, (n_problems, width) = self.ops, shape
        if ops.compiles_each_shape:
            if n_values < _COMPILE_VALUES:
                return None
            # A problem that is repeated has the same answer twice.
            unsolved = np.resize(unsolved, power_above(math.isqrt(len(unsolved) - 1) + 1) ** 2)
        share = 0.5 if ops.prefers_few_calls else 0.75  # or it is not worth the calls that make it
        narrow = self.width(len(unsolved), ops.coarse(n_active), n_steps)
        narrow = narrow if self.shrinking and narrow <= share * width else width
        return (unsolved, narrow) if len(unsolved) * narrow <= share * n_problems * width else None

    def _wanted(self, n_problems: int, n_steps: int) -> int:
        wanted = set_size(self.ops, n_problems, self.n_members, n_steps)
        fitting = max(math.isqrt(batch_bytes(self.ops) // (8 * n_problems)), _WHOLE_SET)
        return min(wanted, power_below(min(fitting, self.most_rows)))
