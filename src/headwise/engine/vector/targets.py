"""The instruction sets that have int8 kernels."""

from typing import NamedTuple

import torch


class Coding(NamedTuple):
    """How one operand of a product is stored. Each byte is a number within ±127."""

    offset: int = 0  # what is added to it, on the side that the instruction takes unsigned
    pairs: bool = False  # each even number and the next add up to within ±128
    length: int = 0  # the greatest Euclidean length of a run, if there is one. See `product`.


class Target(NamedTuple):
    name: str
    architecture: str  # LLVM's base processor
    features: tuple[str, ...]  # what the kernels use beyond it
    lanes: int  # 32-bit numbers in a vector
    tile_rows: int  # a product's tile keeps tile_rows × tile_vectors sums in registers
    tile_vectors: int
    inputs: Coding
    weights: Coding
    two_streams: bool = False  # how a lone row fetches the weights

    def for_weights(self, count: int) -> "Target":
        """This target, tuned for a model with `count` weights.

        Fetching in two streams is faster from main memory, and slower if the model fits in the cache.
        """
        return self._replace(two_streams=self == AVX2 and count > 32 << 20)

    @property
    def panel(self) -> int:
        """The outputs in a tile."""
        return self.tile_vectors * self.lanes

    @property
    def sums_runs(self) -> bool:
        """Whether the product adds runs of 16 in 16 bits, as it must with no dot-product instruction."""
        return self.inputs.length > 0


# In 16 bits: a pair's products come to at most 255 × 128, and a run's to at most 170 × 192.
_SHORT_SUMS = Coding(pairs=True, length=170), Coding(offset=128, length=192)

VNNI = Target("AVX-512 VNNI", "x86-64-v4", ("avx512vnni",), 16, 6, 4, Coding(offset=128), Coding())
AVX512 = Target("AVX-512", "x86-64-v4", (), 16, 6, 4, *_SHORT_SUMS)
AVX2 = Target("AVX2", "x86-64-v3", ("fma", "f16c"), 8, 6, 2, *_SHORT_SUMS)
ARM = Target("Arm dot-product", "generic", ("dotprod",), 4, 4, 4, Coding(), Coding())


def host_targets() -> list[Target]:
    """Those that this processor can run, best first. PyTorch's ATEN_CPU_CAPABILITY lowers the choice."""
    has, level = torch.cpu.get_capabilities(), torch.backends.cpu.get_cpu_capability()
    runs = {
        VNNI: level == "AVX512" and has.get("avx512_vnni"),
        AVX512: level == "AVX512",
        AVX2: level in ("AVX512", "AVX2") and has.get("f16c"),
        ARM: has.get("dot"),
    }
    return [target for target in runs if runs[target]]
