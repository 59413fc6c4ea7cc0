"""From `headwise translate` to its first line of output, against a process that only imports PyTorch.

The processes take turns, and each model runs once beforehand, so that its files and kernels are cached.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

# Its number and its few common words make the guards load CLDR and the language identifier.
SENTENCE = b"A man in a blue shirt paid 25 dollars on Monday.\n"
BASELINE, TARGET = "import torch", 0.5
# Without this, as in no installed copy, every start would compile the source again.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def timed(arguments):
    """The seconds until its first line, and until its end."""
    began, pipe = time.perf_counter(), subprocess.PIPE
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=ENVIRONMENT) as process:
        process.stdin.write(SENTENCE)
        process.stdin.close()
        assert process.stdout.readline(), process.stderr.read().decode()
        first_line = time.perf_counter() - began
    return first_line, time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["google-t5/t5-small"], help="from English into German")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    commands = {BASELINE: ["-c", "import torch; print(flush=True)"]}
    for model in args.models:
        commands[model] = ["-m", "headwise", "translate", model, "--target-lang=de", "--device=cpu"]
    _, *rounds = [list(map(timed, commands.values())) for _ in range(args.rounds + 1)]
    medians = {
        label: [statistics.median(each) for each in zip(*times, strict=True)]
        for label, *times in zip(commands, *rounds, strict=True)
    }
    imported, ended = medians.pop(BASELINE)
    print(f"Importing PyTorch takes {imported:.2f} s, and its process ends after {ended:.2f} s.")
    for model, (first_line, end) in medians.items():
        print(
            f"{model}: first line {first_line - imported:+.2f} s (target {TARGET}), end {end - ended:+.2f} s"
        )
    sys.exit(any(first_line - imported > TARGET for first_line, _ in medians.values()))


if __name__ == "__main__":
    main()
