"""The two operations that Firefox's decoders have beyond the paper's.

A recurrence's state lives in its token's slot, as a key does, so beams share their past and none is copied.
"""

import math

from headwise.engine.int8.chains import Chains
from headwise.engine.vector.compiler import Work
from headwise.engine.vector.functions import ACTIVATIONS, sigmoid
from headwise.engine.vector.language import Pointer, Rows, Variable, constant, fma, loop, when


def rectified_mean(
    work: Work, values: Rows, gates: Rows, chains: Chains, means: Rows, out: Rows, *, width: int
) -> None:
    """SSRU's step. A row may follow an earlier row of the same pass, so threads divide the columns."""
    lanes = math.gcd(width, work.target.lanes)
    for row in loop(0, work.rows):
        slot = chains.last[row]
        for vector in loop(*work.part(width // lanes)):
            at, before = vector * lanes, Variable(constant(0.0, lanes))
            with when(chains.size[row] > 1):
                before.value = means[chains.parents[slot]].load(at, lanes)
            value = values[row].load(at, lanes)
            mean = fma(sigmoid(gates[row].load(at, lanes)), before.value - value, value)
            means[slot][at], out[row][at] = mean, ACTIVATIONS["relu"](mean)


def without_start(work: Work, x: Rows, pos: Pointer, out: Rows, *, width: int) -> None:
    """A copy of the rows, with zeros for those at position 0."""
    lanes = math.gcd(width, work.target.lanes)
    for row in loop(*work.part(work.rows)):
        for at in loop(0, width, lanes):
            out[row][at] = constant(0.0, lanes)
            with when(pos[row] > 0):
                out[row][at] = x[row].load(at, lanes)
