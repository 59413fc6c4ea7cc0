"""Mathematics on a kernel's vectors. It is emitted inline, since libm would take one lane at a time."""

import math
import operator
from collections.abc import Callable, Sequence

from headwise.engine.vector.language import FLOAT, INT32, Value, choose, constant, fma, maximum

ROUNDING_BIAS = 1.5 * 2**23  # adding it leaves the nearest whole number in the low bits of an fp32
MASKED_SCORE = -1e30  # below any score, but finite, since -inf minus -inf is NaN


def reduce_lanes(x: Value, combine: Callable[[Value, Value], Value] = operator.add) -> Value:
    """Combine a vector's lanes into one number, by default their sum."""
    while x.lanes > 2:
        x = combine(x.shuffle(range(x.lanes // 2)), x.shuffle(range(x.lanes // 2, x.lanes)))
    return combine(x[0], x[1]) if x.lanes == 2 else x


def sum_each(vectors: Sequence[Value]) -> Value:
    """Lane i is the sum of vectors[i]'s lanes; there are as many vectors as lanes."""
    lanes, size = vectors[0].lanes, 1
    while size < lanes:  # each round transposes blocks of `size` between neighbours, and adds
        low = [lane + lanes - size if lane & size else lane for lane in range(lanes)]
        high = [lane + size for lane in low]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors, size = [a.shuffle(low, b) + a.shuffle(high, b) for a, b in pairs], 2 * size
    return vectors[0]


def transpose(vectors: Sequence[Value]) -> list[Value]:
    """Lane j of the i-th result is lane i of vectors[j]; there are as many vectors as lanes."""
    vectors, lanes = list(vectors), len(vectors)
    for size in (1 << level for level in range(lanes.bit_length() - 1)):
        low = [lane + lanes - size if lane & size else lane for lane in range(lanes)]
        high = [lane + size for lane in low]
        vectors = [
            vectors[i - size].shuffle(high, x) if i & size else x.shuffle(low, vectors[i + size])
            for i, x in enumerate(vectors)
        ]
    return vectors


def hadamard(vectors: Sequence[Value]) -> list[Value]:
    """The Walsh-Hadamard transform of the vectors laid end to end.

    It is not normalised, so applying it twice multiplies by the total length.
    """
    vectors, lanes = list(vectors), vectors[0].lanes
    for size in (1 << level for level in range(lanes.bit_length() - 1)):
        signs = constant([-1.0 if lane & size else 1.0 for lane in range(lanes)])
        vectors = [fma(x, signs, x.shuffle([lane ^ size for lane in range(lanes)])) for x in vectors]
    for size in (1 << level for level in range(len(vectors).bit_length() - 1)):
        vectors = [
            vectors[i ^ size] - x if i & size else x + vectors[i ^ size] for i, x in enumerate(vectors)
        ]
    return vectors


def polynomial(x: Value, *coefficients: float) -> Value:
    """The polynomial in x with these coefficients, lowest power first."""
    result = constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def exp(x: Value) -> Value:
    """For x < 80, to 4 parts in a million. The floor of e^-60 keeps clear of subnormals, which are slow."""
    x = maximum(x, -60.0)
    whole = fma(x, math.log2(math.e), ROUNDING_BIAS)
    return _two_to_the(whole, fma(x, math.log2(math.e), ROUNDING_BIAS - whole))


def exp2(x: Value) -> Value:
    """For x < 120. It is exactly 0 below 2^-80."""
    whole = x + ROUNDING_BIAS
    return choose(x > -80.0, _two_to_the(whole, x - (whole - ROUNDING_BIAS)), 0.0)


def power_of_two(whole: Value) -> Value:
    """`exp2` of a whole number."""
    return choose(whole > -80.0, ((whole + (ROUNDING_BIAS + 127)).bits(INT32) << 23).bits(FLOAT), 0.0)


def _two_to_the(whole: Value, rest: Value) -> Value:
    """`whole` has had ROUNDING_BIAS added, and `rest` is from -1/2 to 1/2."""
    power = polynomial(rest, 1.0, 0.693121034, 0.240223490, 0.055921976, 0.009666368)
    return (power.bits(INT32) + (whole.bits(INT32) << 23)).bits(FLOAT)


def sigmoid(x: Value) -> Value:
    small = exp(0 - abs(x))
    return choose(x < 0, small, 1.0) / (1 + small)


def _gelu(x: Value) -> Value:
    """xΦ(x), with erfc from Abramowitz and Stegun 7.1.26."""
    t = 1 / fma(abs(x), 0.3275911 / math.sqrt(2), 1.0)
    series = polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
    tail = 0.5 * t * series * exp(-0.5 * x * x)
    return x * choose(x < 0, tail, 1 - tail)


ACTIVATIONS: dict[str | None, Callable[[Value], Value]] = {
    None: lambda x: x,
    "relu": lambda x: choose(x < 0, 0.0, x),
    "gelu": _gelu,
    "gelu-tanh": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * x * fma(0.044715 * x, x, 1.0)),
    "silu": lambda x: x * sigmoid(x),
}
