"""The inner loop of every tile: a panel's features against those of four probes."""

from collections.abc import Callable
from typing import Any

from tenalgos.core.backend import HostArray
from tenalgos_numpy.jit import inline, unsigned
from tenalgos_numpy.simd import Vector, load, panel_zeros

PROBES = 4
type Scores = tuple[Vector, Vector, Vector, Vector]


def sweep_of(term: Callable[..., Vector]) -> Callable[..., Scores]:
    """The loop over features, with `term(total, feature, probe's feature)` as its body."""

    @inline
    def sweep(
        panel: HostArray, probes: HostArray, which: Any, start: int, stop: int, initial: Any = None
    ) -> Scores:
        a = b = c = d = panel_zeros(panel) if initial is None else initial
        for f in range(unsigned(start), unsigned(stop)):
            x = load(panel, (f, 0), a)
            a = term(a, x, probes[which[0], f])
            b = term(b, x, probes[which[1], f])
            c = term(c, x, probes[which[2], f])
            d = term(d, x, probes[which[3], f])
        return a, b, c, d

    return sweep
