"""How each mechanism's time, peak memory and cache grow with the length, against what its card declares.

One layer (for a recipe, one round of its layers) with its default options passes over one text, in fp32 with
no gradients. A growth is the power of the length over the last two doublings. It exits with 1 on a miss.
Training is a pass forwards and backwards over a shorter text, since it keeps far more.
"""

import argparse
import ctypes
import math
import platform
import sys
from typing import NamedTuple

from headwise import HeadwiseError
from headwise.engine.hardware import choose_runtime, keep_freed_memory, processor_name
from headwise.lab.catalogue import catalogue
from headwise.lab.conformance.soundness import state_order
from headwise.lab.passes import FITTED, Pass, best_in_turns, layer_of, power, trial_of
from headwise.lab.studies.training_pass import TrainingPass

SHORTEST = 256
COSTS = {
    "constant": lambda n: 1,
    "logarithmic": math.log,
    "linear": lambda n: n,
    "n log n": lambda n: n * math.log(n),
    "n sqrt n": lambda n: n**1.5,
    "quadratic": lambda n: n**2,
}
TOLERANCE = 0.35  # of a power
SPEED_TARGET = 4
M_MMAP_MAX = -4


class Point(NamedTuple):
    length: int
    time: float
    memory: int
    state: int


def build(name, arguments):
    trial = trial_of(name, arguments.width, arguments.heads, max(arguments.longest, arguments.trained))
    return trial.entry, layer_of(trial, trial.forms[0])


def measure(specimen, length):
    whole = Pass(specimen, length)
    sizes, times = whole.sizes(), []
    while len(times) < 7 and sum(times) < 0.4:
        times.append(whole.seconds())
    return Point(length, min(times), *sizes)


def climb(specimen, arguments):
    """Doubles the length until the next pass would go over a cap. Gives the points, and which cap."""
    points = [measure(specimen, SHORTEST << doublings) for doublings in range(3)]
    while (last := points[-1]).length < arguments.longest:
        if last.memory**2 / points[-2].memory > arguments.gigabytes * 1e9:
            return points, "memory"
        if last.time * min(last.time / points[-2].time, 4) > arguments.seconds * len(specimen.mixers or [0]):
            return points, "time"
        points.append(measure(specimen, 2 * last.length))
    return points, None


def growth(points, quantity, declared):
    """In words, and whether it is as declared."""
    lengths = [point.length for point in points]
    measured = power(lengths, [getattr(point, quantity) for point in points])
    expected = power(lengths, [COSTS[declared](length) for length in lengths])
    # Lesser terms pull the power down, and no pass can be less than linear.
    least = min(expected - TOLERANCE, 1 + TOLERANCE) if expected > 1 + TOLERANCE else -math.inf
    fits = least <= measured <= expected + TOLERANCE
    return f"{measured:.2f}" if fits else f"**{measured:.2f}, not {expected:.1f}**", fits


def speed_over(dense, specimen, length, rounds):
    """For each layer."""
    theirs, own = best_in_turns([Pass(dense, length), Pass(specimen, length)], rounds)
    return theirs * len(specimen.mixers) / own


def training_costs(dense, specimen, length):
    """Its speed over dense attention's for each layer, and its peak memory."""
    passes = [TrainingPass(dense, length), TrainingPass(specimen, length)]
    peak, _ = passes[1].sizes()
    theirs, own = best_in_turns(passes, 3)
    speed = f"{theirs * len(specimen.mixers) / own:.2f}" if specimen.mixers else ""
    return f"{speed} | {peak / 1e6:,.0f}"


def row(name, arguments, dense):
    entry, specimen = build(name, arguments)
    card, (points, cap) = entry.card, climb(specimen, arguments)
    last = points[-1]
    if arguments.verbose:
        print(*points, sep="\n", file=sys.stderr)
    judged = [growth(points, each, getattr(card, each)) for each in ("time", "memory")]
    if specimen.form == "causal":
        order = state_order(*(point.state for point in points[-3:]))
        judged.append((order, True) if order == card.state else (f"**{order}, not {card.state}**", False))
    else:
        judged.append(("never decodes", True))
    if cap:
        judged.append((f"stops at {last.length:,}: {cap} cap", card.time == "quadratic"))
    elif specimen.mixers:
        speed = speed_over(dense, specimen, last.length, 1 if card.time == "quadratic" else 3)
        fits = card.time != "linear" or speed >= SPEED_TARGET
        judged.append((f"{speed:.2f}" if fits else f"**{speed:.2f}**", fits))
    else:
        judged.append(("", True))
    sizes = f"{1000 * last.time:,.0f} | {last.memory / 1e6:,.0f} | {last.state / 1e3:,.0f}"
    sizes += f" | {training_costs(dense, specimen, arguments.trained)}"
    print(f"| `{name}` | {card.time} | {' | '.join(text for text, _ in judged)} | {sizes} |", flush=True)
    return all(fits for _, fits in judged)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries, with any options; by default, the catalogue")
    parser.add_argument("--longest", type=int, default=16384, choices=[SHORTEST << n for n in range(2, 10)])
    parser.add_argument("--trained", type=int, default=4096, help="the length at which training is measured")
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--heads", type=int, default=2)
    parser.add_argument("--gigabytes", type=float, default=1.5, help="the cap on a pass's peak memory")
    parser.add_argument("--seconds", type=float, default=10, help="the cap on a layer's time")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--verbose", action="store_true", help="print the figures at every length")
    arguments = parser.parse_args()
    runtime = choose_runtime("cpu", "fp32", arguments.threads, training=False)
    keep_freed_memory()
    if (
        platform.libc_ver()[0] == "glibc"
    ):  # large tensors too, or only the longer texts would pay for page faults
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    _, dense = build("multi-head", arguments)
    Pass(dense, arguments.longest).run()  # the heap grows here, and not in a timing
    print(f"{processor_name()}, {runtime.threads} threads\n")
    print(
        "| name | declared time | time | memory | cache | speed over SDPA | ms | peak MB | cache kB "
        "| training speed over SDPA | training peak MB |"
    )
    print("|---" * 11 + "|")
    names = [
        FITTED.get(name, name) for name in arguments.names or (each.name for each in catalogue() if each.date)
    ]
    missed = [name for name in names if not row(name, arguments, dense)]
    return f"Missed: {', '.join(missed)}." if missed else None


if __name__ == "__main__":
    try:
        sys.exit(main())
    except HeadwiseError as error:
        sys.exit(str(error))
