"""Ways of getting more from the same data, each against plain training for the same processor time.

    python benchmarks/methods.py --work FOLDER [multi30k|iwslt]:METHOD:MINUTES...

Each run has one thread, and its minutes are processor time, so several may share a machine. BLEU is of the
bare model on the validation set, at beam 4 with the paper's length penalty. A finished run is only scored.
"""

import argparse
import html
import random
import time
from pathlib import Path
from unittest.mock import patch

from sacrebleu.metrics import BLEU

import headwise
from headwise.data.text import read_lines

# The folder, the target language, the validation set, and the pairs that count as a small corpus.
CORPORA = {"multi30k": ("multi30k", "de", "val", 5000), "iwslt": ("iwslt15-en-vi", "vi", "tst2012", 10_000)}
METHODS = {
    "plain": "all the pairs",
    "rough": "the same, with roughening",
    "reverse": "the other direction",
    "both": "--both-directions",
    "small": "only the first pairs",
    "monolingual": "those, and the other targets as --monolingual",
    "shuffled": "up to 30,000 pairs, with every third target shuffled",
    "unshuffled": "only the other two thirds",
}


def write(path: Path, lines: list[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def sides_for(method: str, sources: list[str], targets: list[str], small: int) -> list[list[str]]:
    if method in ("small", "monolingual"):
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
    corpus, method, minutes = name.split(":")
    folder, language, valid_name, small = CORPORA[corpus]
    (own := work / name.replace(":", "-")).mkdir(parents=True, exist_ok=True)
    languages = ["en", language]
    train, valid = (
        {
            tag: [html.unescape(line) for line in read_lines(str(data / folder / f"{split}.{tag}.gz"))]
            for tag in languages
        }
        for split in ("train", valid_name)
    )
    sides = dict(zip(languages, sides_for(method, train["en"], train[language], small), strict=True))
    text = [write(own / f"text.{language}", train[language][small:])] if method == "monolingual" else []
    if method == "reverse":
        languages.reverse()
    settings = {"valid_examples": 200, "length_penalty": 0.6} | (
        {} if method == "rough" else {"roughening": 0}
    )
    with patch("headwise.training.loop.monotonic", time.process_time):
        translator = headwise.train(
            [write(own / f"train.{tag}", sides[tag]) for tag in languages],
            own / "model",
            valid=[write(own / f"valid.{tag}", valid[tag]) for tag in languages],
            both_directions=method == "both",
            monolingual=text,
            minutes=float(minutes),
            settings=settings,
            threads=1,
        )
    for source, target in [languages, languages[::-1]][: 2 if method == "both" else 1]:
        results = translator.translate(valid[source], source_lang=source, target_lang=target, raw=True)
        score = BLEU(force=True).corpus_score([result.text for result in results], [valid[target]]).score
        print(f"{name}, {source} → {target}: BLEU {score:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:13}{meaning}" for name, meaning in METHODS.items()),
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("runs", nargs="+", metavar="CORPUS:METHOD:MINUTES")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    if unknown := [
        name for name in arguments.runs if name.count(":") != 2 or name.split(":")[1] not in METHODS
    ]:
        parser.error(f"{unknown[0]} is not CORPUS:METHOD:MINUTES.")
    for name in arguments.runs:
        run(name, arguments.data, arguments.work)


if __name__ == "__main__":
    main()
