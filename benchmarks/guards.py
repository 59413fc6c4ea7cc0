"""What the guards cost, in speed and in BLEU, and whether the segments that they flag are really worse.

python benchmarks/guards.py [--year 2013] [--every 10]

The guards were tuned on newstest2013. The bare model and the guarded one take turns on the same chunks.
A shared machine drifts by more than the guards cost, so each chunk's time is the median of several rounds.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import sacrebleu

import headwise
from headwise.data.text import read_lines

CHUNK = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data/wmt-newstest")
    parser.add_argument("--year", default="2014")
    parser.add_argument("--every", type=int, default=1, help="use every Nth line")
    parser.add_argument(
        "--threads", type=int, help="with 1, time is CPU time, which other work does not disturb"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--show", action="store_true", help="print what was flagged or changed")
    args = parser.parse_args()
    sources, references = (
        list(read_lines(str(args.data / f"newstest{args.year}.en-de.{side}")))[:: args.every]
        for side in ("en", "de")
    )
    translator = headwise.load(args.model, threads=args.threads)
    clock = time.process_time if args.threads == 1 else time.perf_counter
    translator.translate([*sources[:20], "A <b>warm</b> start for %s."], target_lang="de")

    results: dict[bool, list[headwise.Translation]] = {True: [], False: []}
    seconds = dict.fromkeys(results, 0.0)
    for start in range(0, len(sources), CHUNK):
        found, times = {}, {True: [], False: []}
        for turn in range(args.rounds):
            for raw in (True, False) if turn % 2 else (False, True):
                began = clock()
                found[raw] = translator.translate(sources[start : start + CHUNK], target_lang="de", raw=raw)
                times[raw].append(clock() - began)
        for raw in results:
            results[raw] += found[raw]
            seconds[raw] += np.median(times[raw])

    def scores(raw: bool, lines: list[int]) -> str:
        texts, wanted = [results[raw][line].text for line in lines], [[references[line] for line in lines]]
        bleu, chrf = sacrebleu.corpus_bleu(texts, wanted), sacrebleu.corpus_chrf(texts, wanted)
        return f"BLEU {bleu.score:.2f}, chrF {chrf.score:.2f}"

    lines = list(range(len(sources)))
    for raw, name in ((True, "bare"), (False, "guarded")):
        print(f"{name:8} {len(lines) / seconds[raw]:.1f} lines/s, {scores(raw, lines)}")
    print(f"The guards cost {1 - seconds[True] / seconds[False]:.1%} of throughput (target: under 10%).")

    guarded = results[False]
    flagged = [line for line in lines if guarded[line].flags]
    print(f"Flags: {dict(Counter(flag for result in guarded for flag in result.flags))}")
    if flagged:
        print(f"{len(flagged)} flagged lines: {scores(False, flagged)}")
        print(f"{len(lines) - len(flagged)} others: {scores(False, sorted(set(lines) - set(flagged)))}")
        each = np.array(
            [sacrebleu.sentence_chrf(guarded[line].text, [references[line]]).score for line in lines]
        )
        random = np.random.default_rng(0)
        means = [random.choice(each, len(flagged), replace=False).mean() for _ in range(9999)]
        p_value = (1 + np.sum(means <= each[flagged].mean())) / 10_000
        print(f"The chance that as many lines, taken at random, have so low a mean chrF: {p_value:.4f}")
    for line in lines if args.show else ():
        if guarded[line].flags or guarded[line].text != results[True][line].text:
            print(
                f"\n{sources[line]}\n{results[True][line].text}\n{guarded[line].text}\n{guarded[line].notes}"
            )


if __name__ == "__main__":
    main()
