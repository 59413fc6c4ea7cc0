"""`headwise demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

import headwise
from headwise.cli import options
from headwise.cli.evaluate import print_scores
from headwise.files import write_text

TRAINING_PAIRS, TEST_PAIRS = 32_000, 500


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the model in this folder.")] = None,
    minutes: Annotated[float, Option(metavar="M", help="Train for this long.")] = 1.0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Train, score and try a small translator on synthetic English and German, with no download."""
    from headwise.tasks.translation.scoring import score
    from headwise.tasks.translation.synthetic import SHOWCASE, synthetic_pairs

    print(f"Making {TRAINING_PAIRS:,} synthetic English-German pairs from a small grammar.", flush=True)
    pairs = synthetic_pairs(TEST_PAIRS + TRAINING_PAIRS)
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"synthetic.{language}") for language in ("en", "de")]
        for file, lines in zip(files, zip(*pairs[TEST_PAIRS:], strict=True), strict=True):
            write_text(file, "\n".join(lines) + "\n")
        translator = headwise.train(
            files,
            out or Path(scratch, "model"),
            minutes=minutes,
            device=device,
            precision=precision,
            threads=threads,
        )

    sources, references = map(list, zip(*pairs[:TEST_PAIRS], strict=True))
    print("\nScores on unseen synthetic sentences, which are far easier than real text:")
    print_scores(score([result.text for result in translator.translate(sources)], references, "de"))
    print("\nSome more that it has never seen:")
    for source, result in zip(SHOWCASE, translator.translate(SHOWCASE), strict=True):
        print(f"  {source}\n  → {result.text}")
