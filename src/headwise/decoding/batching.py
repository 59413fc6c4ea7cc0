"""Batches of similar length, which waste little on padding."""

from collections.abc import Iterator, Mapping


def longest_first(costs: Mapping[int, int], budget: int) -> Iterator[list[int]]:
    """The keys of `costs`, in batches that stay within the budget if each costs what its dearest does."""
    waiting = sorted(costs, key=costs.__getitem__)
    while waiting:
        count = max(1, budget // costs[waiting[-1]])
        yield waiting[-count:]
        del waiting[-count:]
