"""The CuPy backend's own code on the CPU: NumPy for CuPy, and the interpreter for the launch."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tenalgos.core.backend import Backend
from tenalgos_cupy.backend import CupyBackend
from tenalgos_cupy.card import Card

H100 = Card(0, "H100", "0000:01:00.0", capability=90, memory=80 * 10**9, driver=13000)
A100 = H100._replace(name="A100", capability=80)


@dataclass(frozen=True)
class StandIn(CupyBackend):
    tensor_cores: bool = False  # whether `tl.dot` rounds as they do
    launches: Counter = field(default_factory=Counter, compare=False)  # instances of each program
    outputs: list = field(default_factory=list, compare=False)  # made since the last launch

    scope, has_own_memory, free_bytes = Backend.scope, False, Backend.free_bytes

    def to_host(self, array):
        return np.asarray(array)

    def output(self, shape, dtype):
        poison = {"f": np.nan, "i": -(2**30), "b": True}[np.dtype(dtype).kind]
        self.outputs.append(np.full(shape, poison, dtype))
        return self.outputs[-1]

    def launch(self, program, count, *arguments, warps, stages=1, vector_loads=False, **constants):
        from .interpreter import interpret

        outputs, self.outputs[:] = self.outputs[:], []
        self.launches[program.__name__] += count
        interpret(program, count, arguments, constants, outputs, self.tensor_cores)


def stand_in(card=H100, kernels="fused", kind=StandIn, **settings):
    return kind("cupy", np, "cpu", kernels, card=card, **settings)
