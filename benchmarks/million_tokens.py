"""One layer reads a million tokens a piece at a time, through `headwise.attention.Layer` and its state.

It prints the process's peak memory as the text goes by (on Linux), and exits with 1 if that grows after the
first tenth, or if an output is not finite.
"""

import argparse
import sys
import time

import torch
from turns import peak_mb

from headwise.attention import Layer

PIECE = 2000
TOLERANCE_MB = 10  # dense attention's cache would take this for each 10,000 tokens


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="gated-delta-net", help="a mechanism, with any options")
    parser.add_argument("--tokens", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    layer = Layer(arguments.name, d_model=128, heads=2).eval()
    state, peaks, tenth = layer.new_state(), [], arguments.tokens // 10
    print("| tokens read | peak MB | tokens for each second of CPU time |\n|---|---|---|")
    for part in range(1, 11):
        began = time.process_time()
        for start in range(0, tenth, PIECE):
            output = layer(torch.randn(1, min(PIECE, tenth - start), 128), state=state)
            if not output.isfinite().all():
                return "An output is not finite."
        peaks.append(peak_mb())
        print(f"| {part * tenth:,} | {peaks[-1]:.0f} | {tenth / (time.process_time() - began):,.0f} |")
    growth = peaks[-1] - peaks[0]
    return f"Memory grew by {growth:.0f} MB." if growth > TOLERANCE_MB else None


if __name__ == "__main__":
    sys.exit(main())
