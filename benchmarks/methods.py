"""Ways of getting more from the same data, each against plain training for the same processor time.

    python benchmarks/methods.py --work FOLDER [multi30k|iwslt]:METHOD:MINUTES...

Each run has one thread, and its minutes are processor time, so several may share a machine. BLEU is of the
bare model on the validation set, at beam 4 with the paper's length penalty. A finished run is only scored.
"""

import argparse
import random
import time
from pathlib import Path
from unittest.mock import patch

from corpora import CORPORA, DATA, write_lines
from sacrebleu.metrics import BLEU

import headwise

SMALL = {"multi30k": 5000, "iwslt": 10_000}  # the pairs that count as a small corpus
METHODS = {
    "plain": "all the pairs",
    "rough": "the same, with roughening",
    "reverse": "the other direction",
    "both": "--both-directions",
    "small": "only the first pairs",
    "r-drop": "those, with R-Drop",
    "monolingual": "those, and the other targets as --monolingual",
    "shuffled": "up to 30,000 pairs, with every third target shuffled",
    "unshuffled": "only the other two thirds",
}


def sides_for(method: str, sources: list[str], targets: list[str], small: int) -> list[list[str]]:
    if method in ("small", "r-drop", "monolingual"):
        return [sources[:small], targets[:small]]
    if method not in ("shuffled", "unshuffled"):
        return [sources, targets]
    sources, targets = sources[:30_000], targets[:30_000]
    if method == "unshuffled":
        return [[line for number, line in enumerate(side) if number % 3] for side in (sources, targets)]
    thirds = targets[::3]
    random.Random(0).shuffle(thirds)
    targets[::3] = thirds
    return [sources, targets]


def run(name: str, data: Path, work: Path) -> None:
    corpus_name, method, minutes = name.split(":")
    corpus, small, own = CORPORA[corpus_name], SMALL[corpus_name], work / name.replace(":", "-")
    (sources, targets), valid = (corpus.read(data, split) for split in ("train", corpus.valid))
    files = corpus.write(own / "train", sides_for(method, sources, targets, small))
    text = [write_lines(own / f"text.{corpus.language}", targets[small:])] if method == "monolingual" else []
    order = -1 if method == "reverse" else 1
    languages, lines = corpus.languages[::order], dict(zip(corpus.languages, valid, strict=True))
    settings = {"valid_examples": 200, "length_penalty": 0.6, "r_drop": 3.0 if method == "r-drop" else 0.0}
    if method != "rough":
        settings["roughening"] = 0
    with patch("headwise.training.loop.monotonic", time.process_time):
        translator = headwise.train(
            files[::order],
            own / "model",
            valid=corpus.write(own / "valid", valid)[::order],
            both_directions=method == "both",
            monolingual=text,
            minutes=float(minutes),
            settings=settings,
            threads=1,
        )
    for source, target in [languages, languages[::-1]][: 2 if method == "both" else 1]:
        results = translator.translate(lines[source], source_lang=source, target_lang=target, raw=True)
        score = BLEU(force=True).corpus_score([result.text for result in results], [lines[target]]).score
        print(f"{name}, {source} → {target}: BLEU {score:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:13}{meaning}" for name, meaning in METHODS.items()),
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("runs", nargs="+", metavar="CORPUS:METHOD:MINUTES")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    if unknown := [
        name for name in arguments.runs if name.count(":") != 2 or name.split(":")[1] not in METHODS
    ]:
        parser.error(f"{unknown[0]} is not CORPUS:METHOD:MINUTES.")
    for name in arguments.runs:
        run(name, arguments.data, arguments.work)


if __name__ == "__main__":
    main()
